"""NumPyro distributions over compjax's models."""

from compjax.distributions.interpretation import Interpretation
from compjax.distributions.window import TemplateWindow

__all__ = [
    "Interpretation",
    "TemplateWindow",
]
