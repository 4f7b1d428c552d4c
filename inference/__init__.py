"""Algorithms that fit and apply models. None of them knows what the pictures show."""

from compjax.inference.andor.fitting import two_round_em
from compjax.inference.andor.recursive import fit_graph
from compjax.inference.andor.rounds import bernoulli_em_step, two_rounds
from compjax.inference.fit import Fit, FitWarning, Status
from compjax.inference.perturbation.existence import witness
from compjax.inference.perturbation.fitting import PerturbationFit, perturb
from compjax.inference.perturbation.loop import perturbation_loop
from compjax.inference.templates.fitting import fit_templates
from compjax.inference.templates.step import em_step

__all__ = [
    "Fit",
    "FitWarning",
    "PerturbationFit",
    "Status",
    "bernoulli_em_step",
    "em_step",
    "fit_graph",
    "fit_templates",
    "perturb",
    "perturbation_loop",
    "two_round_em",
    "two_rounds",
    "witness",
]
