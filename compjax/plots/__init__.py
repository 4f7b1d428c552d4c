"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

from compjax.plots.fits import objective
from compjax.plots.hierarchies import brick_graph, interpretation
from compjax.plots.mixtures import aligned, evolution, score_map, template_count, templates
from compjax.plots.parses import parse, terminals
from compjax.plots.perturbations import attribute_laws, digit_strings, kl_trace

__all__ = [
    "aligned",
    "attribute_laws",
    "brick_graph",
    "digit_strings",
    "evolution",
    "interpretation",
    "kl_trace",
    "objective",
    "parse",
    "score_map",
    "template_count",
    "templates",
    "terminals",
]
