"""The zoo: ready models, each a short composition of the subject packages and `inference`."""

from compjax.models.background import Background, fit_background

__all__ = [
    "Background",
    "fit_background",
]
