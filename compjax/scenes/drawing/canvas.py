"""A picture that is being drawn on the host, one root at a time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from compjax.core.compiling import stage
from compjax.core.images import MAX_SCAN_PIXELS
from compjax.core.poses import Pose
from compjax.io.validation import size_text, whole_number
from compjax.scenes.chart.subtrees import Tree
from compjax.scenes.chart.tiling import lay_out
from compjax.scenes.drawing.painting import (
    check_can_be_sampled,
    draw_from_prior,
    terminal_pattern,
    with_correlation,
)
from compjax.scenes.drawing.swaying import swayed
from compjax.scenes.results.nodes import Node
from compjax.scenes.results.poses import posed
from compjax.scenes.results.translator import Translator
from compjax.scenes.writing.symbols import plain_symbols
from compjax.scenes.writing.tables import Tables, log_scale_share

# More tries at each of these three find room in more crowded pictures, and are slower to give up.
_LAYOUTS = 200  # Tries at a layout that fits in the picture.
_PLACES = 2**14  # Cells looked at for each layout.
_CROWDED_TRIES = 256  # Of the cells that fit, so many are checked for being clear of other roots.


class _Proposal(NamedTuple):
    """A tree at a level's first cell, some random cells at which it fits, and its box at each.

    `first_fits` says whether the first cell that was tried is among them.
    """

    drawn: Any
    places: np.ndarray
    boxes: np.ndarray
    first_fits: bool


@dataclass(frozen=True)
class Canvas:
    """White noise, in which each terminal's window is given a correlation drawn from its law.

    Attributes:
        values: The picture so far, as (row, column, channel). Under a front end they are cells.
        taken: Whether each pixel lies in the box of a root.
        overhang: Whether a tree need only have its bricks' centres in the picture, not their boxes.
    """

    rng: np.random.Generator
    tables: Tables
    translator: Translator
    lattice: Any
    poses: tuple[Pose, ...]
    values: np.ndarray
    taken: np.ndarray
    overhang: bool = True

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
        failures = 0
        while failures < _LAYOUTS and self._can_hold(symbol):
            found = self._propose(symbol)
            has_room = len(found.places) >= (1 if self.cells.min() > _PLACES else count)
            # Under the prior, a layout is as common as the cells at which it fits.
            if has_room and (found.first_fits or not self.overhang):
                index = self._first_clear(found.boxes) or 0
                return self._paint(found.drawn, found.places[index], found.boxes[index])
            failures = 0 if has_room else failures + 1
        name, size = self.translator.symbols[symbol].name, size_text(self.taken.shape)
        raise ValueError(f"{size} has no room for {count} of {name!r}")

    def add_by_chance(self, symbol: int) -> Node | None:
        """A root at a random cell, unless it would leave the picture or lie mostly under others.

        To move it clear instead would make lone roots commoner than the prior has them.
        """
        found = self._propose(symbol)
        if found.first_fits and self._under(found.boxes[0]).mean() <= 0.5:
            return self._paint(found.drawn, found.places[0], found.boxes[0])
        return None

    def draw_parts(self, kind: str, level: int, before: Any, persistence: float) -> Any:
        """A root's tree and templates at the origin: those from `before`, swayed a little.

        Now and then, and always at a `persistence` of 0, they are drawn afresh, so that parts come
        and go too.
        """
        if before is None or self.rng.random() < (1 - persistence) ** 2:
            symbol = plain_symbols(self.translator.symbols)[kind]
            return jax.device_get(
                draw_from_prior(self._seed(), self.tables, symbol, np.int64(level))
            )
        tree, state = before
        tree = tree._replace(level=np.asarray(level, tree.level.dtype))
        if len(tree.symbol) > 1:
            tree = swayed(self._seed(), self.tables, tree, np.float32(persistence))
        return jax.device_get(tree), state

    def add_at(self, drawn: Any, center: np.ndarray) -> Node:
        """What `draw_parts` gave, at the cell nearest to `center`. It may overhang the edge."""
        levels, level, root = (
            self.lattice.levels,
            drawn[0].level,
            self.translator.symbols[drawn[0].symbol[0]],
        )
        steps = np.linalg.solve(levels.matrix[level], center + 0.5 - levels.origin[level])
        place = np.floor(steps / self.lattice.stride - root.center_offset).astype(int)
        return self._paint(drawn, place, np.zeros(4, int))

    def _seed(self) -> Any:
        return self.rng.integers(2**31)

    def _node(self, tree: Tree, state: Array, level: Any) -> Node:
        placed = jax.device_get(_posed(self.tables, self.lattice, tree, state))
        return self.translator.node(placed, self.poses[level])

    def _can_hold(self, symbol: int) -> bool:
        """Whether a search would look for it at some level."""
        sizes = self.lattice.levels.size[: len(self.poses)] // self.lattice.stride
        fits = (self.tables.symbols.extent[symbol] - 1 <= sizes).all(axis=1)
        return bool(self.cells[fits | (not self.overhang)].any())

    def _propose(self, symbol: int) -> _Proposal:
        weights = self.level_weights(symbol)
        level = self.rng.choice(len(self.poses), p=weights / weights.sum())
        drawn = draw_from_prior(self._seed(), self.tables, symbol, level)
        boxes = np.array([part.box for _, part in self._node(*drawn, level).walk()])
        box = np.concatenate([boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)])
        cells = self.rng.choice(self.cells[level], min(_PLACES, self.cells[level]), replace=False)
        levels, stride, shape = self.lattice.levels, self.lattice.stride, self.taken.shape
        places = np.column_stack(np.divmod(cells, levels.size[level, 1] // stride))
        shifts = places @ levels.matrix[level].T * stride
        moved, (tree, _) = box + np.tile(shifts, 2), (drawn := jax.device_get(drawn))
        fits = ((moved[:, :2] > -1e-3) & (moved[:, 2:] < np.add(shape, 1e-3))).all(axis=1)
        if self.overhang:  # As in `Lattice.holds`.
            own = tree.place[tree.symbol >= 0]
            centers = (own + 0.5) * stride @ levels.matrix[level].T + levels.origin[level]
            fits = (shifts + centers.min(axis=0) > 0) & (shifts + centers.max(axis=0) < shape)
            fits &= places + own.min(axis=0) >= 0
            fits = (fits & (places + own.max(axis=0) < levels.size[level] // stride)).all(axis=1)
        return _Proposal(drawn, places[fits], np.rint(moved[fits]).astype(int), bool(fits[0]))

    def _under(self, box: np.ndarray) -> np.ndarray:
        return self.taken[*map(slice, *np.maximum(box, 0).reshape(2, 2))]

    def _first_clear(self, boxes: np.ndarray) -> int | None:
        each = enumerate(boxes[:_CROWDED_TRIES])
        return next((index for index, box in each if not self._under(box).any()), None)

    def _paint(self, drawn: Any, place: np.ndarray, box: np.ndarray) -> Node:
        """Move a drawn tree to `place`, paint its terminals, and mark `box` as taken."""
        tree, state = drawn
        tree = tree._replace(place=(tree.place + place) * (tree.symbol >= 0)[:, None])
        self._under(box)[:] = True
        starts = [first for first, _ in self.tables.group_spans]
        for node in np.flatnonzero(self.tables.is_terminal(tree.symbol)):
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
