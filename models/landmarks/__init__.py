"""A finder of the named points of an object."""

from compjax.models.landmarks.model import Landmarks
from compjax.models.landmarks.training import fit_landmarks

__all__ = ["Landmarks", "fit_landmarks"]
