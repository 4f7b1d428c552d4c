"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

from compjax.plots.fits import objective
from compjax.plots.hierarchies import brick_graph, interpretation
from compjax.plots.mixtures import aligned, evolution, templates
from compjax.plots.perturbations import attribute_laws, digit_strings, kl_trace
from compjax.plots.roc import roc_curves, roc_figure

__all__ = [
    "aligned",
    "attribute_laws",
    "brick_graph",
    "digit_strings",
    "evolution",
    "interpretation",
    "kl_trace",
    "objective",
    "roc_curves",
    "roc_figure",
    "templates",
]
