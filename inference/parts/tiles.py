"""Squares of cells at any pose in some pictures, seen just as the parser will see them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from compjax.core.chunking import on_cpu, padded_sides, spans
from compjax.core.images import as_rgb
from compjax.core.pytrees import take
from compjax.front_ends.base import AbstractFrontEnd, FeatureMap, unit_range
from compjax.scenes.chart.lattice import levels_about, squares
from compjax.scenes.chart.pyramid import view

# A call cuts a fixed number of tiles, so that it compiles once. A CPU takes a few at a time.
_TILES_A_CALL, _CPU_TILES = 32, 2
_LEAST_PADDED = 512  # Smaller pictures share one program.

Cells = Float[np.ndarray, "tile side side channel"]


class Tiles(NamedTuple):
    """Where some squares of cells lie.

    Attributes:
        picture: Which picture each is in.
        center: The row and column of its middle there.
        matrix: From a step of one cell in it to pixels of the picture. It may stretch.
    """

    picture: Int[np.ndarray, " tile"]
    center: Float[np.ndarray, "tile 2"]
    matrix: Float[np.ndarray, "tile 2 2"]

    def in_picture(self, offsets: Float[np.ndarray, "*place 2"]) -> Float[np.ndarray, "..."]:
        """Where places that are so many cells from the middle of each tile lie in its picture."""
        steps = np.einsum("tij,...j->t...i", self.matrix, offsets)
        return steps + np.expand_dims(self.center, tuple(range(1, steps.ndim - 1)))

    def in_cells(self, points: Float[np.ndarray, "tile point 2"]) -> Float[np.ndarray, "..."]:
        """The inverse of `in_picture`, for some points of each tile's own."""
        gaps = points - self.center[:, None]
        return np.einsum("tij,tpj->tpi", np.linalg.inv(self.matrix), gaps)


def cut_windows(
    cells: Cells, tile: np.ndarray, corner: Int[np.ndarray, "window 2"], shape: Sequence[int]
) -> Float[np.ndarray, "window row column channel"]:
    """The windows of `shape` that begin at some corners of some tiles."""
    return np.moveaxis(sliding_window_view(cells, shape, axis=(1, 2))[tile, *corner.T], 1, -1)


def joined(sets: Sequence[Any]) -> Any:
    """Several tuples of arrays as one."""
    return jax.tree.map(lambda *x: np.concatenate(x), *sets)


@dataclass(frozen=True, eq=False)
class Gallery:
    """Checked pictures, each with a last axis of channels."""

    pictures: Sequence[np.ndarray]
    _features: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)

    @property
    def sizes(self) -> Int[np.ndarray, "picture 2"]:
        """The rows and columns of each."""
        return np.array([picture.shape[:2] for picture in self.pictures])

    def holds(self, tiles: Tiles, offsets: np.ndarray) -> Bool[np.ndarray, "tile *place"]:
        """Whether places, given as for `Tiles.in_picture`, are inside each tile's picture."""
        places = np.moveaxis(tiles.in_picture(offsets), 0, -2)
        inside = (places > -0.5) & (places < self.sizes[tiles.picture] - 0.5)
        return np.moveaxis(inside.all(axis=-1), -1, 0)

    def features(self, front: AbstractFrontEnd, index: int) -> Any:
        """A front end's `features` of one picture, which are worked out only once."""
        if front.is_local:
            return front.features(padded_sides(self._pixels(index, front.color), _LEAST_PADDED))
        if (key := (front.name, index)) not in self._features:
            self._features[key] = front.features(self._pixels(index, front.color)).unpadded().copy()
        return FeatureMap.of(self._features[key])

    def cells(self, front: AbstractFrontEnd, tiles: Tiles, side: int) -> Cells:
        """The cells of some tiles. Those outside their picture are 0."""
        cells = np.empty((len(tiles.picture), side, side, front.channels), np.float32)
        room, chunk = _TILES_A_CALL, _CPU_TILES if on_cpu() else _TILES_A_CALL
        for index in np.unique(tiles.picture).tolist():
            seen = jax.device_put(front.project(self.features(front, index)))
            own, size = np.flatnonzero(tiles.picture == index), self.pictures[index].shape[:2]
            for some in (own[span] for span in spans(len(own), room)):
                _, center, matrix = take(tiles, np.resize(some, room))
                levels = levels_about(center, matrix, front.stride, side)
                lattice = squares(levels, len(some), np.array(size), front.stride, side, chunk)
                cells[some] = np.asarray(view(front, seen, lattice))[: len(some)]
        return cells

    def _pixels(self, index: int, color: bool) -> np.ndarray:
        picture = self.pictures[index]
        seen = as_rgb(picture) if color else picture.mean(axis=-1, keepdims=True, dtype=float)
        return np.asarray(unit_range(seen), jax.numpy.result_type(float))
