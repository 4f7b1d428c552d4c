"""A detector of objects, learned from boxes, from masks or from crops."""

from compjax.models.detector.model import Detector
from compjax.models.detector.training import fit_detector

__all__ = ["Detector", "fit_detector"]
