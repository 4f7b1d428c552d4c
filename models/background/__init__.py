"""A model of the patches of photographs."""

from compjax.models.background.model import Background, fit_background

__all__ = ["Background", "fit_background"]
