"""The fixed weight of each terminal's evidence, for its usual overlap with its siblings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from compjax.scenes.writing.symbols import Symbol, layout, probabilities

_MOST_ROLES = 32  # Nested choices would multiply them without end.

# Each row is a top, left, bottom and right.
Boxes = Float[np.ndarray, "box 4"]


class UsualOverlap(NamedTuple):
    """What becomes of a terminal kind's box when every part is in its usual place.

    Attributes:
        weight: Its share of its pixels, if each is divided among the boxes that cover it.
        cover: The areas that it has in common with other boxes, summed, over its own area.
    """

    weight: float = 1.0
    cover: float = 0.0


def usual_overlaps(
    kinds: Mapping[str, Any], symbols: Sequence[Symbol], stride: int, exponent: float
) -> tuple[UsualOverlap, ...]:
    """For each symbol, the mean over the roles that its kind fills. An OR takes its likeliest."""
    boxes: list[Boxes] = []
    offsets: dict[int, np.ndarray] = {}
    for number, symbol in enumerate(symbols):
        if symbol.form == "and":
            offsets[number] = np.tile(layout(kinds[symbol.name], symbol.matrix, stride)[0], 2)
            pairs = zip(symbol.edges, offsets[number], strict=True)
            boxes.append(np.concatenate([boxes[edge.child] + at for edge, at in pairs]))
        elif symbol.form == "or":
            boxes.append(boxes[symbol.edges[probabilities(kinds, symbol).argmax()].child])
        else:
            boxes.append(np.concatenate([-symbol.upright_extent, symbol.upright_extent])[None] / 2)

    # From the top down, each symbol learns of the boxes around it, in each of its roles.
    surroundings: dict[int, list[Boxes]] = defaultdict(list)
    found: dict[str, list[UsualOverlap]] = defaultdict(list)
    for number, symbol in reversed(list(enumerate(symbols))):
        roles = surroundings[number]
        fullest = max(roles, key=len, default=np.zeros((0, 4)))
        if symbol.form == "and":
            pairs = zip(symbol.edges, offsets[number], strict=True)
            placed = [boxes[edge.child] + at for edge, at in pairs]
            for index, edge in enumerate(symbol.edges):
                others = np.concatenate([fullest, *placed[:index], *placed[index + 1 :]])
                surroundings[edge.child].append(others - offsets[number][index])
        elif symbol.form == "or":
            for edge in symbol.edges:
                surroundings[edge.child] += roles[:_MOST_ROLES]
        else:
            found[symbol.name] += [
                share_among(boxes[number][0], others, exponent) for others in roles
            ]
    return tuple(
        UsualOverlap(*np.mean(found[x.name] or [UsualOverlap()], axis=0).tolist()) for x in symbols
    )


def share_among(box: Float[np.ndarray, " 4"], others: Boxes, exponent: float) -> UsualOverlap:
    """The weight and the cover of a box among others, exactly, by coordinate compression."""
    cut = np.clip(others, np.tile(box[:2], 2), np.tile(box[2:], 2))
    meets = (cut[:, 2:] - cut[:, :2] > 1e-6).all(axis=1)
    cut, sizes = cut[meets], (others[meets, 2:] - others[meets, :2]).prod(axis=1)
    pulls = (np.prod(box[2:] - box[:2]) / sizes) ** exponent  # On a pixel, beside the box's own.
    covers, lengths = [], []
    for axis in (0, 1):
        # The edges cut the axis into pieces that a box covers wholly or not at all.
        edges = np.unique([*box[axis::2], *cut[:, axis::2].ravel()])
        covers.append((cut[:, axis, None] <= edges[:-1]) & (edges[1:] <= cut[:, axis + 2, None]))
        lengths.append(np.diff(edges) / np.ptp(edges))
    rows, columns, areas = covers[0].T.astype(float), covers[1], np.outer(*lengths)
    weight = (areas / (1 + (rows * pulls) @ columns)).sum()
    return UsualOverlap(float(weight), float((areas * (rows @ columns)).sum()))
