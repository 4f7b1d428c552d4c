"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

from compjax.plots.fits import objective
from compjax.plots.mixtures import aligned, evolution, score_map, template_count, templates

__all__ = [
    "aligned",
    "evolution",
    "objective",
    "score_map",
    "template_count",
    "templates",
]
