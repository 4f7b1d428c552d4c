"""The default classifier, in which every example is a template that bends."""

from compjax.models.classifier.exemplars.model import Exemplars
from compjax.models.classifier.exemplars.selection import fit_exemplars

__all__ = ["Exemplars", "fit_exemplars"]
