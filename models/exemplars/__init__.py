"""The default classifier, in which every example is a template that bends."""

from compjax.models.exemplars.model import Exemplars
from compjax.models.exemplars.selection import fit_exemplars

__all__ = ["Exemplars", "fit_exemplars"]
