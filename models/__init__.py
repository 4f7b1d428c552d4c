"""The zoo: ready models, each a short composition of the subject packages and `inference`."""

from compjax.models import animals, roc
from compjax.models.atlas import Atlas, fit_atlas
from compjax.models.background import Background, fit_background
from compjax.models.classifier import Classifier, fit_classifier, half_splits
from compjax.models.detector import Detector, fit_detector
from compjax.models.inspector import Finding, Inspection, Inspector, fit_inspector
from compjax.models.landmarks import Landmarks, fit_landmarks
from compjax.models.reader import Reader, fit_reader
from compjax.models.scene_model import SceneModel
from compjax.models.strokes import DigitStrings, digit_strings
from compjax.models.tracker import Tracker, fit_tracker

__all__ = [
    "Atlas",
    "Background",
    "Classifier",
    "Detector",
    "DigitStrings",
    "Finding",
    "Inspection",
    "Inspector",
    "Landmarks",
    "Reader",
    "SceneModel",
    "Tracker",
    "animals",
    "digit_strings",
    "fit_atlas",
    "fit_background",
    "fit_classifier",
    "fit_detector",
    "fit_inspector",
    "fit_landmarks",
    "fit_reader",
    "fit_tracker",
    "half_splits",
    "roc",
]
