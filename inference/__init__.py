"""Algorithms that fit and apply models. None of them knows what the pictures show."""

from compjax.inference.andor.fitting import two_round_em
from compjax.inference.andor.recursive import fit_graph
from compjax.inference.andor.rounds import bernoulli_em_step, two_rounds
from compjax.inference.fit import Fit, FitWarning, Status
from compjax.inference.grammars.fitting import fit_grammar
from compjax.inference.grammars.growing import grow_grammar
from compjax.inference.mcmc import SubtreeMoves
from compjax.inference.perturbation.existence import witness
from compjax.inference.perturbation.fitting import perturb
from compjax.inference.perturbation.loop import perturbation_loop
from compjax.inference.perturbation.reporting import PerturbationFit
from compjax.inference.scenes.parsing import Parses, best_parses, parse
from compjax.inference.scenes.scoring import log_posterior
from compjax.inference.scenes.uncertainty import ParsePosterior, sample_parses
from compjax.inference.templates.calibration import calibrate
from compjax.inference.templates.fitting import (
    fit_template_mixtures,
    fit_templates,
    refine_templates,
)
from compjax.inference.templates.front_ends import fit_front_end
from compjax.inference.templates.selection import TemplateCount, choose_n_templates
from compjax.inference.templates.step import em_step
from compjax.inference.tracking.multi_object import track

__all__ = [
    "Fit",
    "FitWarning",
    "ParsePosterior",
    "Parses",
    "PerturbationFit",
    "Status",
    "SubtreeMoves",
    "TemplateCount",
    "bernoulli_em_step",
    "best_parses",
    "calibrate",
    "choose_n_templates",
    "em_step",
    "fit_front_end",
    "fit_grammar",
    "fit_graph",
    "fit_template_mixtures",
    "fit_templates",
    "grow_grammar",
    "log_posterior",
    "parse",
    "perturb",
    "perturbation_loop",
    "refine_templates",
    "sample_parses",
    "track",
    "two_round_em",
    "two_rounds",
    "witness",
]
