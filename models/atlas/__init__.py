"""An atlas: templates that bend, and the labels that they carry to new images."""

from compjax.models.atlas.model import Atlas, fit_atlas

__all__ = ["Atlas", "fit_atlas"]
