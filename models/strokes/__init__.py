"""Digits made of strokes, as in Figure 1.4 of Zhang's thesis."""

from compjax.models.strokes.model import DigitStrings, digit_strings

__all__ = ["DigitStrings", "digit_strings"]
