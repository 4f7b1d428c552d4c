"""NumPyro distributions over compjax's models."""

from compjax.distributions.window import TemplateWindow

__all__ = [
    "TemplateWindow",
]
