"""A picture that is being drawn on the host, one root at a time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from compjax.core.compiling import stage
from compjax.core.images import MAX_SCAN_PIXELS
from compjax.core.poses import Pose
from compjax.io.validation import size_text, whole_number
from compjax.scenes.chart.lattice import lay_out
from compjax.scenes.chart.subtrees import Tree
from compjax.scenes.drawing.painting import (
    check_can_be_sampled,
    draw_from_prior,
    terminal_pattern,
    with_correlation,
)
from compjax.scenes.results.nodes import Node
from compjax.scenes.results.poses import posed
from compjax.scenes.results.translator import Translator
from compjax.scenes.writing.symbols import plain_symbols
from compjax.scenes.writing.tables import Tables, log_scale_share

# More tries at each of these three find room in more crowded pictures, and are slower to give up.
_LAYOUTS = 200  # Tries at a layout that fits in the picture.
_PLACES = 2**14  # Cells looked at for each layout.
_CROWDED_TRIES = 256  # Of the cells that fit, so many are checked for being clear of other roots.


@dataclass(frozen=True)
class Canvas:
    """White noise, in which each terminal's window is given a correlation drawn from its law.

    Attributes:
        values: The picture so far, as (row, column, channel). Under a front end they are cells.
        taken: Whether each pixel lies in the box of a root.
    """

    rng: np.random.Generator
    tables: Tables
    translator: Translator
    lattice: Any
    poses: tuple[Pose, ...]
    values: np.ndarray
    taken: np.ndarray

    @classmethod
    def of_noise(
        cls,
        rng: np.random.Generator,
        tables: Tables,
        translator: Translator,
        size: tuple[int, int],
        poses: tuple[Pose, ...],
        wanted: Iterable[str],
    ) -> "Canvas":
        """An empty one, if its size is sound and the grammar has the `wanted` kinds."""
        if unknown := set(wanted) - set(translator.kinds):
            raise ValueError(f"the grammar has no kind {min(unknown)!r}")
        check_can_be_sampled(translator.kinds)
        stride, channels = translator.stride, math.prod(_channel_axis(tables))
        shape = tuple(whole_number("each side of size", side, stride) for side in size)
        if np.prod(shape) > MAX_SCAN_PIXELS:
            raise ValueError(f"{size_text(size)} is over the limit of {MAX_SCAN_PIXELS:,} pixels")
        noise = rng.standard_normal((*np.floor_divide(shape, stride), channels), np.float32)
        lattice = lay_out(shape, poses, stride, poses_templates=True)
        return cls(rng, tables, translator, lattice, poses, noise, np.zeros(shape, bool))

    @property
    def picture(self) -> np.ndarray:
        """The values, with a last axis of channels only if the templates have one."""
        return self.values.reshape(*self.values.shape[:2], *_channel_axis(self.tables))

    @property
    def cells(self) -> np.ndarray:
        """The number of cells at each level."""
        return (self.lattice.levels.size[: len(self.poses)] // self.lattice.stride).prod(axis=1)

    def level_weights(self, symbol: int) -> np.ndarray:
        """Each level's cells, times the share of its `p_on` that a root has at that scale."""
        spread, scales = self.tables.symbols.scale_spread[symbol], np.array(self.poses)[:, 0]
        log_shares = log_scale_share(spread, scales, self.tables.conventions) if spread else 0
        return self.cells * np.exp(log_shares, dtype=float)

    def add(self, symbol: int, count: int) -> Node:
        """One of `count` roots that were asked for, clear of the others if there is room."""
        for _ in range(_LAYOUTS if self.cells.any() else 0):
            tree, places, boxes = self._propose(symbol, _PLACES)
            if len(places) and (len(places) >= count or self.cells.min() > _PLACES):
                clear = (i for i, box in enumerate(boxes[:_CROWDED_TRIES]) if self._is_clear(box))
                index = next(clear, 0)
                return self._paint(tree, places[index], boxes[index])
        name, size = self.translator.symbols[symbol].name, size_text(self.taken.shape)
        raise ValueError(f"{size} has no room for {count} of {name!r}")

    def add_by_chance(self, symbol: int) -> Node | None:
        """A root at a random cell, unless it would leave the picture or lie on another."""
        tree, places, boxes = self._propose(symbol, 1)
        if len(places) and self._is_clear(boxes[0]):
            return self._paint(tree, places[0], boxes[0])
        return None

    def add_at(self, kind: str, level: int, center: np.ndarray) -> Node:
        """A root at the cell of a level that is nearest to `center`. It may overhang the edge."""
        levels, symbols = self.lattice.levels, self.translator.symbols
        symbol = plain_symbols(symbols)[kind]
        steps = np.linalg.solve(levels.matrix[level], center + 0.5 - levels.origin[level])
        place = np.floor(steps / self.lattice.stride - symbols[symbol].center_offset).astype(int)
        drawn = draw_from_prior(self._seed(), self.tables, symbol, np.int64(level))
        return self._paint(jax.device_get(drawn), place, np.zeros(4, int))

    def _seed(self) -> Any:
        return self.rng.integers(2**31)

    def _node(self, tree: Tree, state: Array, level: Any) -> Node:
        placed = jax.device_get(_posed(self.tables, self.lattice, tree, state))
        return self.translator.node(placed, self.poses[level])

    def _propose(self, symbol: int, count: int) -> tuple[Any, np.ndarray, np.ndarray]:
        """A tree at the first cell of a level; some cells that keep it inside; its box at each."""
        weights = self.level_weights(symbol)
        level = self.rng.choice(len(self.poses), p=weights / weights.sum())
        drawn = draw_from_prior(self._seed(), self.tables, symbol, level)
        node = self._node(*drawn, level)
        boxes = np.array([part.box for _, part in node.walk()])
        box = np.concatenate([boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)])
        cells = self.rng.choice(self.cells[level], min(count, self.cells[level]), replace=False)
        levels, stride = self.lattice.levels, self.lattice.stride
        places = np.column_stack(np.divmod(cells, levels.size[level, 1] // stride))
        moved = box + np.tile(places @ levels.matrix[level].T * stride, 2)
        inside = ((moved[:, :2] > -1e-3) & (moved[:, 2:] < np.add(self.taken.shape, 1e-3))).all(1)
        return jax.device_get(drawn), places[inside], np.rint(moved[inside]).astype(int)

    def _is_clear(self, box: np.ndarray) -> bool:
        return not self.taken[box[0] : box[2], box[1] : box[3]].any()

    def _paint(self, drawn: Any, place: np.ndarray, box: np.ndarray) -> Node:
        """Move a drawn tree to `place`, paint its terminals, and mark `box` as taken."""
        tree, state = drawn
        tree = tree._replace(place=(tree.place + place) * (tree.symbol >= 0)[:, None])
        self.taken[box[0] : box[2], box[1] : box[3]] = True
        starts = self.tables.group_starts
        for node in np.flatnonzero((tree.symbol >= 0) & (tree.symbol < self.tables.n_terminals)):
            group = int(np.searchsorted(starts, tree.symbol[node], "right")) - 1
            member = tree.symbol[node] - np.int64(starts[group])
            where = (member, state[node], tree.level, tree.place[node])
            pattern = terminal_pattern(self._seed(), self.tables, self.lattice, group, *where)
            self._paint_window(*jax.device_get(pattern))
        return _unscored(self._node(tree, state, tree.level))

    def _paint_window(
        self, pattern: np.ndarray, footprint: np.ndarray, first: np.ndarray, s: float
    ) -> None:
        """The window keeps its mean and its norm, as the model changes only the law of s."""
        pixels = np.argwhere(footprint > 0)
        pixels = pixels[((pixels + first >= 0) & (pixels + first < self.values.shape[:2])).all(1)]
        window, template = self.values[*(pixels + first).T], pattern[*pixels.T]
        painted = with_correlation(window, template, np.ones_like(window), s, np)
        self.values[*(pixels + first).T] = painted


def _channel_axis(tables: Tables) -> tuple[int, ...]:
    return tables.groups[0].evidence.mixture.templates.shape[4:]


def _unscored(node: Node) -> Node:
    return replace(node, score=0.0, parts={role: _unscored(x) for role, x in node.parts.items()})


_posed = stage("glue")(posed)
