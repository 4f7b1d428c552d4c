"""A tracker of one marked object."""

from compjax.models.tracker.model import Tracker, fit_tracker

__all__ = ["Tracker", "fit_tracker"]
