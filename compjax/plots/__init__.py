"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

from compjax.models.animals.plots import learning_curves
from compjax.models.atlas.plots import atlas
from compjax.models.classifier.plots import classes
from compjax.models.inspector.plots import inspection
from compjax.models.reader.plots import glyphs
from compjax.models.roc.plots import roc_curves, roc_figure
from compjax.models.strokes.plots import digit_strings
from compjax.plots.andor import and_or_graph, bernoulli_templates, sketches
from compjax.plots.fields import bent_grid
from compjax.plots.films import tracks
from compjax.plots.fits import objective
from compjax.plots.grammars import grammar
from compjax.plots.hierarchies import brick_graph, interpretation
from compjax.plots.mixtures import aligned, evolution, score_map, template_count, templates
from compjax.plots.parses import parse, terminals
from compjax.plots.perturbations import attribute_laws, kl_trace

__all__ = [
    "aligned",
    "and_or_graph",
    "atlas",
    "attribute_laws",
    "bent_grid",
    "bernoulli_templates",
    "brick_graph",
    "classes",
    "digit_strings",
    "evolution",
    "glyphs",
    "grammar",
    "inspection",
    "interpretation",
    "kl_trace",
    "learning_curves",
    "objective",
    "parse",
    "roc_curves",
    "roc_figure",
    "score_map",
    "sketches",
    "template_count",
    "templates",
    "terminals",
    "tracks",
]
