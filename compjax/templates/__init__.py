"""Templates: patterns matched with image windows by normalised correlation, in many poses."""

from compjax.core.images import ImageError
from compjax.core.matching import correlation
from compjax.front_ends.built_in import FrontEnd
from compjax.templates.alignment import Alignment
from compjax.templates.bending import Bending
from compjax.templates.laws import BetaLaw, ExponentialLaw
from compjax.templates.mixture import TemplateMixture
from compjax.templates.nulls import gaussian_null, sphere_null
from compjax.templates.poses import PoseGrid
from compjax.templates.posterior import PosePosterior
from compjax.templates.projection import project
from compjax.templates.sampling import sample_window
from compjax.templates.scanning import ScoreMap

__all__ = [
    "Alignment",
    "Bending",
    "BetaLaw",
    "ExponentialLaw",
    "FrontEnd",
    "ImageError",
    "PoseGrid",
    "PosePosterior",
    "ScoreMap",
    "TemplateMixture",
    "correlation",
    "gaussian_null",
    "project",
    "sample_window",
    "sphere_null",
]
