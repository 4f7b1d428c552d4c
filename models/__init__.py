"""The zoo: ready models, each a short composition of the subject packages and `inference`."""

from compjax.models import animals, roc
from compjax.models.background import Background, fit_background
from compjax.models.strokes import DigitStrings, digit_strings

__all__ = [
    "Background",
    "DigitStrings",
    "animals",
    "digit_strings",
    "fit_background",
    "roc",
]
