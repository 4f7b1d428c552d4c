"""Animal faces made of sketches, and what sharing their parts is worth."""

from compjax.models.animals.faces import face, structure
from compjax.models.animals.sharing import LearningCurves, part_sharing

__all__ = [
    "LearningCurves",
    "face",
    "part_sharing",
    "structure",
]
