"""Classifiers that learn from a few examples."""

from compjax.models.classifier.model import Classifier, fit_classifier, half_splits

__all__ = ["Classifier", "fit_classifier", "half_splits"]
