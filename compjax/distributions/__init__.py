"""NumPyro distributions over compjax's models."""

from compjax.distributions.interpretation import Interpretation, enumerated
from compjax.distributions.picture import ObjectPicture
from compjax.distributions.window import TemplateWindow

__all__ = [
    "Interpretation",
    "ObjectPicture",
    "TemplateWindow",
    "enumerated",
]
