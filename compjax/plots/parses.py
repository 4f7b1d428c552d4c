"""Pictures of parses and of terminals."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Polygon

from compjax.core.images import Picture
from compjax.figures.canvas import (
    ACCENT,
    TRUTH,
    axes,
    backdrop,
    contact_sheet,
    template_pictures,
)
from compjax.figures.captions import number_objects
from compjax.figures.colors import point_color
from compjax.figures.outlines import box_outlines, legend_below, mask_outlines
from compjax.scenes import Grammar, Node, Parse, Terminal

_PART, _CLUTTER, _UNLIKE = "#ffd84d", "#5ec8ff", "#ff4fd8"
_CLASSES = (ACCENT, "#2ee66b", "#ffd400", "#3d8bff", "#d65cff", "#00dcd0", "#ff9ec4", "#a8793c")
_CROWD = 24  # With more objects, lines are thin, and numbers are small and stand alone.
_LEAST_INCHES, _MOST_INCHES = 6, 14
# With more on one sheet, each picture would be too small to see.
_MOST_TERMINALS, _MOST_TEMPLATES = 48, 4


def parse(
    found: Parse, image: Picture, *, kinds: Sequence[str] = (), ax: Axes | None = None
) -> Axes:
    """Draw a parse over its picture, with each object's number beside it if there is room.

    With `owners`, objects have their outlines, in a colour for each class. Otherwise they are
    orange boxes. Parts are yellow and clutter is blue. A dashed part is missing, and stands where
    it was expected. A circle is a part's `spread`. Landmarks have a colour each: a point is a disc
    if it is likelier than not, a ring if it is doubtful, and a cross if it is hidden.

    Args:
        found: The parse.
        image: The picture that was parsed.
        kinds: The model's classes, so that each has the same colour in every picture.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax = _picture_axes(found, image, ax)
    _draw_parse(ax, found, kinds, {})
    return ax


def marked_parse(
    found: Parse,
    image: Picture,
    like: Float[np.ndarray, "like 4"],
    unlike: Float[np.ndarray, "unlike 4"],
    title: str,
) -> Axes:
    """`parse` under a title, with the user's examples in blue and other things dashed in pink."""
    ax, keys = _picture_axes(found, image, None), {}
    ax.set_title(title, parse_math=False, pad=14, size=10)
    for name, boxes, key in (("marked", like, (TRUTH, "-")), ("unlike", unlike, (_UNLIKE, "--"))):
        if len(boxes):
            box_outlines(ax, boxes, key[0], dashes=key[1])
            keys[name] = key
    _draw_parse(ax, found, (), keys)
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


def _picture_axes(found: Parse, image: Picture, ax: Axes | None) -> Axes:
    """A new figure grows with the number of objects, so that their numbers find room."""
    rows, columns = found.shape
    width = np.clip(np.sqrt(len(found.objects) * columns / rows) * 0.8, _LEAST_INCHES, _MOST_INCHES)
    ax = axes(ax, (width, min(width * rows / columns, 1.5 * width) + 0.9))
    ax.imshow(backdrop(image))
    ax.set(xticks=[], yticks=[], autoscale_on=False)
    return ax


def _draw_parse(
    ax: Axes, found: Parse, kinds: Sequence[str], keys: Mapping[str, tuple[str, str]]
) -> None:
    crowded = len(found.objects) > _CROWD
    for node in found.clutter:
        _box(ax, node, _CLUTTER, 0.6)
    for root in found.objects:
        if _are_landmarks(root):
            keys = {**keys, **_landmarks(ax, root)}
        else:
            _parts(ax, root)
    if found.owners is not None:
        keys = {**_outlines(ax, found, kinds), **keys}
    else:
        for root in found.objects:
            _box(ax, root, ACCENT, 1 if crowded else 2)
    if keys:
        legend_below(ax, keys)
    notes = [] if crowded or found.owners is not None else list(map(_note, found.objects))
    number_objects(ax, found.masks, 7 if crowded else 9, notes)


def _outlines(ax: Axes, found: Parse, kinds: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Draw each class, and return the legend's keys."""
    counts, keys = Counter(node.kind for node in found.objects), {}
    width = min(1.5, 3.3 / (1 + counts.total()) ** 0.25)  # Many objects are small ones.
    for index, kind in enumerate(dict.fromkeys([*kinds, *sorted(counts)])):
        if counts[kind]:
            color = _CLASSES[index % len(_CLASSES)]
            is_own = np.array([False, *(node.kind == kind for node in found.objects)])
            mask_outlines(ax, found.masks * is_own[found.masks], color, width)
            keys[f"{kind} ({counts[kind]:,})"] = color, "-"
    return keys


def _note(root: Node) -> str:
    sure = f"{root.score:.1f}" if root.probability is None else f"p = {root.probability:.2f}"
    return f"{root.text or root.kind}  {sure}"


def _are_landmarks(root: Node) -> bool:
    """Such points have a probability, and no template whose box could be drawn."""
    return root.visible is not None and bool(root.parts)


def _landmarks(ax: Axes, root: Node) -> dict[str, Any]:
    """Draw an object's points, and return the legend's keys."""
    keys = {}
    for index, (name, part) in enumerate(root.parts.items()):
        color, is_likely = point_color(index, len(root.parts)), (part.probability or 0) > 0.5
        style: Any = {"color": color, "markerfacecolor": color if is_likely else "none"}
        ax.plot(*part.center[::-1], "o" if part.present else "x", markersize=5, **style)
        keys[name] = color, "-"
    return keys if len(keys) <= _CROWD else {}


def _parts(ax: Axes, root: Node) -> None:
    for path, node in root.walk():
        if path and not node.parts and not np.allclose(node.box, root.box):
            _box(ax, node, _PART, 0.6)
            ax.plot(*node.center[::-1], "+" if node.present else "x", color=_PART)
            if node.spread:
                row, column = node.center
                ax.add_patch(Circle((column, row), node.spread, fill=False, color=_PART))


def _box(ax: Axes, node: Node, color: str, width: float) -> None:
    style: Any = {"color": color, "linewidth": width, "linestyle": "-" if node.present else "--"}
    ax.add_patch(Polygon(node.corners[:, ::-1], fill=False, **style))
