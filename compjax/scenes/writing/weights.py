"""The fixed weight of each terminal's evidence, for its usual overlap with its siblings."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from compjax.scenes.writing.conventions import Conventions
from compjax.scenes.writing.kinds import terminals_of, untraced
from compjax.scenes.writing.symbols import Symbol, compile_symbols, layout, probabilities
from compjax.scenes.writing.viewer import viewer_of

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


class Structure(NamedTuple):
    """All that is static in a grammar, with an entry of `overlaps` for each symbol."""

    names: tuple[str, ...]
    symbols: tuple[Symbol, ...]
    overlaps: tuple[UsualOverlap, ...]
    conventions: Conventions


def structure_of(
    kinds: Mapping[str, Any],
    conventions: Conventions,
    split: Collection[str] = (),
    weighed_as: Mapping[str, Any] | None = None,
    apart: bool = False,
) -> Structure:
    """Work out a grammar's structure. Its numbers may be traced.

    Args:
        kinds: Its kinds.
        conventions: Its conventions.
        split: As in `compile_symbols`.
        weighed_as: The same kinds with other numbers, whose overlaps are to hold.
        apart: Whether objects have copies of their own even where they weigh a part alike, so that
            the number of symbols does not depend on any offset.
    """
    plain = {name: untraced(name, kind) for name, kind in kinds.items()}
    symbols, usual = compile_symbols(plain, split), weighed_as or plain
    objects = [number for number, symbol in enumerate(symbols) if symbol.is_object]
    families = [[x] for x in objects] if conventions.weights_by_object else [objects]
    below = [_descendants(symbols, roots) for roots in families]
    found = [_usual_overlaps(usual, symbols, own, conventions.area_exponent) for own in below]
    # Clutter is the first family. It has each kind's least weight, so no part beats its object.
    least: dict[str, UsualOverlap] = {}
    for own in found:
        least |= {name: min(x, least.get(name, x)) for name, x in own.items()}
    parts = [(number, x) for number, x in enumerate(symbols) if not x.is_object]
    loose = [number for number, x in parts if apart or x.may_be_root or not x.edges]
    copies = _with_copies(symbols, [_descendants(symbols, loose), *below], [least, *found], apart)
    return Structure(tuple(kinds), *copies, conventions)


def _descendants(symbols: Sequence[Symbol], roots: Sequence[int]) -> list[int]:
    """Some symbols and all below them, children first."""
    found, waiting = set(roots), list(roots)
    for number in waiting:
        children = {edge.child for edge in symbols[number].edges} - found
        found |= children
        waiting += children
    return sorted(found)


def _with_copies(
    symbols: Sequence[Symbol],
    families: list[list[int]],
    usual: list[dict[str, UsualOverlap]],
    apart: bool,
) -> tuple[tuple[Symbol, ...], tuple[UsualOverlap, ...]]:
    """Each symbol once for each way in which the families that have it weigh its terminals."""
    # A version is a terminal's overlap, or else the version of each child.
    versions: list[dict[Any, int]] = [{} for _ in symbols]
    for owner, (family, own) in enumerate(zip(families, usual, strict=True)):
        taken: dict[int, int] = {}
        for number in family:
            symbol, known = symbols[number], versions[number]
            below = tuple(taken[edge.child] for edge in symbol.edges)
            key = owner * apart, below or own.get(symbol.name, UsualOverlap())
            taken[number] = known.setdefault(key, len(known))
    starts = np.cumsum([0, *(max(len(x), 1) for x in versions)]).tolist()
    copies, overlaps = [], []
    for symbol, known in zip(symbols, versions, strict=True):
        unnamed = 0, (0,) * len(symbol.edges)
        for index, (_, version) in enumerate(known or [unnamed]):
            pairs = zip(symbol.edges, version, strict=False)
            edges = tuple(replace(edge, child=starts[edge.child] + own) for edge, own in pairs)
            copies.append(replace(symbol, edges=edges, is_copy=index > 0))
            overlaps.append(UsualOverlap() if edges else UsualOverlap(*version))
    return tuple(copies), tuple(overlaps)


def _usual_overlaps(
    kinds: Mapping[str, Any], symbols: Sequence[Symbol], family: list[int], exponent: float
) -> dict[str, UsualOverlap]:
    """For each terminal kind of a family, the mean over its roles. An OR takes its likeliest."""
    own = {symbols[x].name: kinds[symbols[x].name] for x in family}
    stride = viewer_of(terminals_of(own)).stride
    boxes: dict[int, Boxes] = {}
    offsets: dict[int, np.ndarray] = {}
    for number in family:
        if (symbol := symbols[number]).form == "and":
            offsets[number] = np.tile(layout(kinds[symbol.name], symbol.matrix, stride)[0], 2)
            pairs = zip(symbol.edges, offsets[number], strict=True)
            boxes[number] = np.concatenate([boxes[edge.child] + at for edge, at in pairs])
        elif symbol.form == "or":
            boxes[number] = boxes[symbol.edges[probabilities(kinds, symbol).argmax()].child]
        else:
            boxes[number] = (
                np.concatenate([-symbol.upright_extent, symbol.upright_extent])[None] / 2
            )

    # From the top down, each symbol learns of the boxes around it, in each of its roles.
    surroundings: dict[int, list[Boxes]] = defaultdict(list)
    found: dict[str, list[UsualOverlap]] = defaultdict(list)
    for number in family[::-1]:
        symbol, roles = symbols[number], surroundings[number]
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
    means = {name: np.mean(x or [UsualOverlap()], axis=0) for name, x in found.items()}
    return {name: UsualOverlap(*mean.tolist()) for name, mean in means.items()}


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
