"""A detector of objects, learned from boxes or from crops."""

from compjax.models.detector.training import fit_detector

__all__ = ["fit_detector"]
