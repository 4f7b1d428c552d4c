"""Pictures of parses and of terminals."""

from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Polygon

from compjax.core.images import Picture
from compjax.figures.canvas import (
    ACCENT,
    axes,
    backdrop,
    contact_sheet,
    template_pictures,
)
from compjax.scenes import Grammar, Node, Parse, Terminal

_PART, _CLUTTER = "#ffd84d", "#5ec8ff"
_MOST_CAPTIONS = 24  # More would hide the picture.
# With more on one sheet, each picture would be too small to see.
_MOST_TERMINALS, _MOST_TEMPLATES = 48, 4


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

    A terminal that holds no templates is blank.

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


def _box(ax: Axes, node: Node, color: str, width: float) -> None:
    style: Any = {"color": color, "linewidth": width, "linestyle": "-" if node.present else "--"}
    ax.add_patch(Polygon(node.corners[:, ::-1], fill=False, **style))
