"""Pictures of parses, of grammars and of classifiers."""

from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Polygon

from compjax.core.images import Picture
from compjax.models import Classifier, Reader
from compjax.models.classifier.exemplars import Exemplars
from compjax.plots.canvas import (
    ACCENT,
    Sheet,
    as_picture,
    as_strokes,
    axes,
    backdrop,
    contact_sheet,
)
from compjax.plots.mixtures import template_pictures
from compjax.scenes import Grammar, Node, Parse, Terminal

_PART, _CLUTTER = "#ffd84d", "#5ec8ff"
_MOST_CAPTIONS = 24  # More would hide the picture.
# With more on one sheet, each picture would be too small to see.
_MOST_TERMINALS, _MOST_TEMPLATES = 48, 4
_MOST_CLASSES, _MOST_EXAMPLES = 20, 8


def parse(found: Parse, image: Picture, *, ax: Axes | None = None) -> Axes:
    """Draw a parse over its picture: objects in orange, parts in yellow, and clutter in blue.

    A dashed part is missing, and stands where it was expected. A circle is a part's `spread`.

    Args:
        found: The parse.
        image: The picture that was parsed.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    rows, columns = found.shape
    ax = axes(ax, (6, min(6 * rows / columns, 9) + 0.2))
    ax.imshow(backdrop(image))
    ax.set(xticks=[], yticks=[], autoscale_on=False)
    for node in found.clutter:
        _box(ax, node, _CLUTTER, 0.6)
    crowded = len(found.objects) > _MOST_CAPTIONS
    for root in found.objects:
        for path, node in root.walk():
            if path and not node.parts and not np.allclose(node.box, root.box):
                _box(ax, node, _PART, 0.6)
                ax.plot(*node.center[::-1], "+" if node.present else "x", color=_PART)
                if node.spread:
                    row, column = node.center
                    ax.add_patch(Circle((column, row), node.spread, fill=False, color=_PART))
        _box(ax, root, ACCENT, 1 if crowded else 2)
        if crowded:
            continue
        sure = f"{root.score:.1f}" if root.probability is None else f"p = {root.probability:.2f}"
        ax.annotate(
            f"{root.text or root.kind}  {sure}",
            (max(root.box[1], 0), max(root.box[0], 0)),
            (3, -3),
            textcoords="offset points",
            va="top",
            color="white",
            path_effects=[patheffects.withStroke(linewidth=2, foreground="black")],
            parse_math=False,
        )
    return ax


def terminals(grammar: Grammar, *, ax: Axes | None = None) -> Axes:
    """Draw the first few templates of each terminal kind, captioned with its name.

    Args:
        grammar: The grammar. Its first 48 terminal kinds are shown, with up to 4 templates each.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    kinds = [(name, kind) for name, kind in grammar.kinds.items() if isinstance(kind, Terminal)]
    each = max(min(_MOST_TEMPLATES, _MOST_TERMINALS // len(kinds)), 1)
    cells = [
        (name, picture)
        for name, kind in kinds[:_MOST_TERMINALS]
        for picture in template_pictures(kind.templates)[:each]
    ]
    names, pictures = zip(*cells, strict=True)
    return contact_sheet(ax, pictures, min(len(pictures), 8), names, like=pictures[-1])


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
        means = [[kinds[x.kind].templates.pixels.mean(axis=0) for x in w.parts] for w in wholes]
        rows = [[as_strokes(np.asarray(mean)) for mean in row] for row in means]
    sheet = Sheet(ax, len(rows), max(map(len, rows)), rows[0][0])
    sheet.draw_rows(rows)
    sheet.label_rows(classifier.classes[: len(rows)], parse_math=False)
    return sheet.ax


def glyphs(reader: Reader, *, ax: Axes | None = None) -> Axes:
    """Draw the most used template of each character that a reader knows.

    Args:
        reader: The reader.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    weights = np.reshape(reader.glyphs.weights, (len(reader.alphabet), -1))
    templates = np.reshape(
        reader.glyphs.templates, (*weights.shape, *reader.glyphs.pixels.shape[1:])
    )
    pictures = [as_strokes(x) for x in templates[np.arange(len(weights)), weights.argmax(axis=1)]]
    return contact_sheet(ax, pictures, min(len(pictures), 12), list(reader.alphabet))


def _exemplar_pictures(model: Exemplars) -> list[list[np.ndarray]]:
    """Gradients as strokes; of other channels, the first three as colours or the first alone."""
    front = model.front_end
    groups = np.split(np.asarray(model.templates)[:, 0], np.cumsum(model.counts)[:-1])
    shown = front.orientations or (3 if front.channels >= 3 else 1)
    draw = as_strokes if front.orientations else lambda x: as_picture(x, 2)
    return [[draw(x[..., :shown]) for x in own[:_MOST_EXAMPLES]] for own in groups[:_MOST_CLASSES]]


def _box(ax: Axes, node: Node, color: str, width: float) -> None:
    style: Any = {"color": color, "linewidth": width, "linestyle": "-" if node.present else "--"}
    ax.add_patch(Polygon(node.corners[:, ::-1], fill=False, **style))
