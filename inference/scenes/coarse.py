"""The coarse pass: for every place, about how good the best subtree of each kind is.

It treats the parts of a rule as independent, and gives each terminal the share of its pixels that
it has when all the parts are in their usual places.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from compjax.scenes import Grammar, Terminal
from compjax.scenes.compilation import CompiledKind
from compjax.scenes.layout import Layout
from compjax.scenes.posterior import shares
from compjax.templates import TemplateMixture
from compjax.templates.projection import centred_bank
from compjax.templates.scanning import cell_blocks, match_cells, shrink


class Level(NamedTuple):
    """One scale of a picture, with a map over its cells for each kind.

    Attributes:
        inside: A terminal's log-ratio, or the promise of another kind's best subtree.
        template: A terminal's most probable template.
    """

    scale: float
    inside: list[Float[np.ndarray, "row column"]]
    template: list[np.ndarray]


def score_level(grammar: Grammar, picture: np.ndarray, scale: float) -> Level | None:
    """The maps for one scale of a checked picture, or None if that has no cell."""
    shrunk = shrink(picture, scale)
    size = np.array(shrunk.shape[:2]) // grammar.stride
    if not size.all():
        return None
    cells = np.empty((*size, grammar.viewer.channels), np.float32)
    for row, column, block in cell_blocks(grammar.viewer, shrunk):
        cells[row : row + block.shape[0], column : column + block.shape[1]] = block

    level, corners = Level(scale, [], []), np.zeros((len(grammar.compiled), 2), int)
    for kind in grammar.compiled:
        if isinstance(kind.source, Terminal):
            model = kind.source.templates
            log_ratio, template, _ = match_cells(model, overhang(model, cells))
        else:
            log_ratio = promise(grammar.compiled, kind, level.inside, corners, corners[0], size)
            template = np.broadcast_to(0, size)
        level.inside.append(log_ratio)
        level.template.append(template)
    return level


def overhang(model: TemplateMixture, cells: np.ndarray) -> np.ndarray:
    """Cells with a blank margin, wide enough for the templates to be centred on any of them."""
    bank = centred_bank(model.poses)
    before = bank.centers[0].astype(int)
    margin = np.column_stack([before, bank.frame - before - 1])
    blank = 0 if model.front_end else cells.mean(axis=(-3, -2, -1), keepdims=True)
    return np.pad(cells - blank, [*[(0, 0)] * (cells.ndim - 3), *margin, (0, 0)])


@functools.lru_cache(maxsize=1024)
def usual_shares(kinds: Sequence[CompiledKind], rule: Layout) -> Float[np.ndarray, " part"]:
    """Each terminal part's share when all are in their usual places, and 1 for other parts."""
    parts = [kinds[number] for number in rule.kinds]
    centers = rule.prior.mean.reshape(-1, 2) + [part.lean for part in parts]
    halves = np.array([part.extent for part in parts]) / 2
    terminal = np.array([not part.rules for part in parts])
    return np.where(terminal, shares(np.hstack([centers - halves, centers + halves]), terminal), 1)


def promise(
    kinds: Sequence[CompiledKind],
    kind: CompiledKind,
    inside: Sequence[np.ndarray],
    corners: Int[np.ndarray, "kind 2"],
    first: np.ndarray,
    size: np.ndarray,
) -> Float[np.ndarray, "*batch row column"]:
    """A kind's best rule at each of `size` places from `first`, with every part doing its best.

    `inside` holds the maps of the kinds before it, and `corners` the place where each begins.
    """
    totals = []
    for rule in kind.rules:
        total: Any = float(rule.log_weight)
        for part, share in enumerate(usual_shares(kinds, rule).tolist()):
            child, (start, extent) = rule.kinds[part], part_region(rule, part, first, size)
            around = _cut(inside[child], start - corners[child], extent)
            total = total + _best_choice(rule, part, share * around)
        totals.append(total)
    return functools.reduce(np.maximum, totals)


def part_region(
    rule: Layout, part: int, first: Sequence[int] | np.ndarray, size: Sequence[int] | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first corner and the size of the places that a part can take, given its parent's."""
    return first + rule.middles[part] - rule.reach[part], size + 2 * rule.reach[part]


def _cut(values: np.ndarray, first: np.ndarray, size: np.ndarray) -> np.ndarray:
    """A region of the last two axes, which is -inf where it leaves them."""
    if not first.any() and tuple(size) == values.shape[-2:]:
        return values
    low, high = np.minimum(np.maximum([first, first + size], 0), values.shape[-2:])
    region: Any = np.full((*values.shape[:-2], *size), -np.inf, values.dtype)
    if (low < high).all():
        source: Any = (..., *map(slice, low, high))
        region[..., *map(slice, low - first, high - first)] = values[source]
    return region


def _best_choice(
    rule: Layout, part: int, around: Float[np.ndarray, "*batch wide_row wide_column"]
) -> Float[np.ndarray, "*batch row column"]:
    """The best of a part's places less their cost, or of its being missing; an axis at a time."""
    for axis, costs in enumerate(rule.log_marginals[part]):
        if len(costs) > 1:
            lines = around.swapaxes(0, axis - 2)
            count = len(lines) - len(costs) + 1
            moved = (lines[step : step + count] + cost for step, cost in enumerate(costs))
            around = functools.reduce(np.maximum, moved).swapaxes(0, axis - 2)
    present, missing = rule.log_presence[part].tolist()
    return np.maximum(around + present, missing)
