"""A picture of a classifier."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from compjax.figures.canvas import Sheet, as_picture, as_strokes, template_pictures
from compjax.models.classifier.exemplars import Exemplars
from compjax.models.classifier.model import Classifier

_MOST_CLASSES, _MOST_EXAMPLES = 20, 8  # With more, each picture would be too small to see.


def classes(classifier: Classifier, *, ax: Axes | None = None) -> Axes:
    """Draw a classifier's templates, with a row for each of its first 20 classes.

    A row holds the templates of the class's mixture, its first 8 exemplars, or the mean template
    of each of its movable parts.

    Args:
        classifier: The classifier.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    if isinstance(classifier.model, tuple):
        rows = [template_pictures(mixture) for mixture in classifier.model[:_MOST_CLASSES]]
    elif isinstance(classifier.model, Exemplars):
        rows = _exemplar_pictures(classifier.model)
    else:  # The mean of each movable part.
        kinds: Any = classifier.model.grammar.kinds
        wholes = [kinds[str(code)] for code in range(len(classifier.classes))[:_MOST_CLASSES]]
        means = [[kinds[x.kind].templates.templates.mean(axis=0) for x in w.parts] for w in wholes]
        rows = [[as_strokes(np.asarray(mean)) for mean in row] for row in means]
    sheet = Sheet(ax, len(rows), max(map(len, rows)), rows[0][0])
    sheet.draw_rows(rows)
    sheet.label_rows(classifier.classes[: len(rows)], parse_math=False)
    return sheet.ax


def _exemplar_pictures(model: Exemplars) -> list[list[np.ndarray]]:
    """Gradients as strokes; of other channels, the first three as colours or the first alone."""
    front = model.front_end
    groups = np.split(np.asarray(model.templates)[:, 0], np.cumsum(model.counts)[:-1])
    shown = front.orientations or (3 if front.channels >= 3 else 1)
    draw = as_strokes if front.orientations else lambda x: as_picture(x, 2)
    return [[draw(x[..., :shown]) for x in own[:_MOST_EXAMPLES]] for own in groups[:_MOST_CLASSES]]
