"""Algorithms that fit and apply models. None of them knows what the pictures show."""

from compjax.inference.fit import Fit, FitWarning, Status
from compjax.inference.templates.calibration import calibrate, fit_front_end
from compjax.inference.templates.fitting import fit_templates, refine_templates
from compjax.inference.templates.selection import TemplateCount, choose_n_templates
from compjax.inference.templates.step import em_step

__all__ = [
    "Fit",
    "FitWarning",
    "Status",
    "TemplateCount",
    "calibrate",
    "choose_n_templates",
    "em_step",
    "fit_front_end",
    "fit_templates",
    "refine_templates",
]
