"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

from compjax.plots.fits import objective
from compjax.plots.mixtures import aligned, evolution, templates
from compjax.plots.roc import roc_curves, roc_figure

__all__ = [
    "aligned",
    "evolution",
    "objective",
    "roc_curves",
    "roc_figure",
    "templates",
]
