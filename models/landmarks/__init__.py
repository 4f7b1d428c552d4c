"""A finder of the named points of an object."""

from compjax.models.landmarks.training import fit_landmarks

__all__ = ["fit_landmarks"]
