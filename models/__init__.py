"""The zoo: ready models, each a short composition of the subject packages and `inference`."""

from compjax.models import roc

__all__ = [
    "roc",
]
