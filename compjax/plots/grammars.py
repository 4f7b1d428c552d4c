"""A grammar as a graph, with its templates at the leaves."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.offsetbox import AnnotationBbox, OffsetImage

from compjax.figures.canvas import ACCENT, axes, template_pictures
from compjax.scenes import Choice, Composition, Grammar, Terminal
from compjax.scenes.constraints.attributes import roles_of

MAX_KINDS = 400

_INCHES_A_KIND, _INCHES_A_ROW, _MOST_INCHES = 0.8, 1.3, 24
_MOST_CAPTIONED_EDGES = 40  # With more, the captions would cover each other.
_TEMPLATE_SHARE = 0.7  # Of the room that a kind has in its row.
_POINTS_AN_INCH = 72


def grammar(model: Grammar, *, ax: Axes | None = None) -> Axes:
    """Draw a grammar as a graph, with objects on top and a line down to each kind that one names.

    A terminal shows its heaviest template, and a composition those of its parts in their usual
    places. A choice's lines are dashed. Numbers are the weights of alternatives, and the presences
    of parts that may be missing. Constrained kinds are named in orange.

    Args:
        model: The grammar, such as `fit.model` or a zoo model's `.grammar`.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    kinds: Any = model.kinds
    if len(kinds) > MAX_KINDS:
        raise ValueError(f"{len(kinds):,} kinds are too many to draw; the limit is {MAX_KINDS}")
    rows = _rows(model)
    places, widest = _places(kinds, rows), max(map(len, rows))
    size = np.clip([_INCHES_A_KIND * widest, _INCHES_A_ROW * len(rows)], (4, 1.5), _MOST_INCHES)
    ax = axes(ax, tuple(size))
    ax.set(xlim=(0, 1), ylim=(len(rows) - 0.45, -0.45))
    ax.set_axis_off()

    edges = [(name, *edge) for name, kind in kinds.items() for edge in _edges(kind)]
    for parent, child, chance in edges:
        ends = np.array([places[parent], places[child]])
        style = "--" if isinstance(kinds[parent], Choice) else "-"
        ax.plot(*ends.T, style, color="0.6", linewidth=0.9, zorder=0)
        if chance < 1 and len(edges) <= _MOST_CAPTIONED_EDGES:
            paper = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
            x, y = ends.mean(axis=0)
            ax.text(x, y, f"{chance:.2f}", size=7, ha="center", bbox=paper)

    room = np.asarray(ax.bbox.size) / ax.figure.dpi * _POINTS_AN_INCH / (widest, 1.3 * len(rows))
    pictures, constrained = _pictures(model, rows), {x.brick for x in model.constraints}
    for name, place in places.items():
        below = 0.0
        if not isinstance(kinds[name], Choice):
            width = room[0] * widest / len(rows[int(place[1])])
            zoom = _TEMPLATE_SHARE * min(width, room[1]) / max(pictures[name].shape[:2])
            image = OffsetImage(pictures[name], zoom=zoom, interpolation="nearest")
            ax.add_artist(AnnotationBbox(image, place, pad=0.1, bboxprops={"edgecolor": "0.6"}))
            below = zoom * len(pictures[name]) / 2 + 9
        paper = {"boxstyle": "round,pad=0.2", "facecolor": "white", "linewidth": 0.6 * (not below)}
        text: Any = {"ha": "center", "va": "center", "size": 8, "bbox": paper, "parse_math": False}
        color = ACCENT if name in constrained else "0.1"
        ax.annotate(name, place, (0, -below), textcoords="offset points", color=color, **text)
    return ax


def _rows(model: Grammar) -> list[list[str]]:
    """The kinds by their height above the terminals, highest first."""
    heights: dict[str, int] = {}
    rows = defaultdict(list)
    for name in (symbol.name for symbol in model.symbols if symbol.is_plain):
        below = (heights[part.kind] for part in roles_of(model.kinds[name]).values())
        heights[name] = 1 + max(below, default=-1)
        rows[heights[name]].append(name)
    return [rows[height] for height in sorted(rows, reverse=True)]


def _places(kinds: Any, rows: list[list[str]]) -> dict[str, tuple[float, float]]:
    """The barycentre heuristic: each row evenly spread, in order of its parents' mean places."""
    places = {}
    parent_places: dict[str, list[float]] = defaultdict(list)
    for depth, row in enumerate(rows):
        for rank, name in enumerate(sorted(row, key=lambda x: np.mean(parent_places[x] or [0.5]))):
            places[name] = ((rank + 0.5) / len(row), float(depth))
            for child, _ in _edges(kinds[name]):
                parent_places[child].append(places[name][0])
    return places


def _edges(kind: Any) -> list[tuple[str, float]]:
    if isinstance(kind, Choice):
        odds = np.array(kind.weights or [1] * len(kind.kinds))
        return list(zip(kind.kinds, odds / odds.sum(), strict=True))
    return [(part.kind, part.presence) for part in roles_of(kind).values()]


def _pictures(model: Grammar, rows: list[list[str]]) -> dict[str, np.ndarray]:
    """Each kind in colours with a last plane of opacity. A choice is its likeliest alternative."""
    pictures: dict[str, np.ndarray] = {}
    pixels_a_step = 1.0
    for name in (name for row in reversed(rows) for name in row):
        kind = model.kinds[name]
        if isinstance(kind, Terminal):
            own = template_pictures(kind.templates)[int(np.argmax(kind.evidence.weights))]
            pictures[name] = np.dstack([own, np.ones(own.shape[:2])])
            pixels_a_step = len(own) / kind.evidence.poses.shape[0] / model.stride
        elif isinstance(kind, Composition):
            parts = [(pictures[x.kind], np.full(2, x.at) * pixels_a_step) for x in kind.parts]
            pictures[name] = _collage(parts)
        else:
            pictures[name] = pictures[max(_edges(kind), key=lambda edge: edge[1])[0]]
    return pictures


def _collage(parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Pictures about their centres, averaged where they overlap. Its middle is the origin."""
    half = np.ceil(np.max([abs(at) + np.divide(x.shape[:2], 2) for x, at in parts], axis=0))
    total = np.zeros((*(2 * half).astype(int) + 1, 4))
    for picture, at in parts:
        corner = np.rint(half + at - np.divide(picture.shape[:2], 2)).astype(int)
        total[*map(slice, corner, corner + picture.shape[:2])] += picture * picture[..., 3:]
    return np.clip(total / np.maximum(total[..., 3:], 1), 0, 1)
