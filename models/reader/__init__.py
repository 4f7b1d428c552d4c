"""A reader of licence plates and other short printed codes."""

from compjax.models.reader.model import Reader
from compjax.models.reader.training import fit_reader

__all__ = ["Reader", "fit_reader"]
