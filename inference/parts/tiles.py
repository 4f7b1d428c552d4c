"""Squares of cells at any pose in some pictures, seen just as the parser will see them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from compjax.core.chunking import on_cpu, padded_length
from compjax.core.images import as_rgb
from compjax.core.pytrees import take
from compjax.front_ends.built_in import unit_range
from compjax.front_ends.function import (
    AnyFrontEnd,
    FeatureMap,
    FunctionFrontEnd,
    features_of,
    padded_map,
)
from compjax.scenes.chart.lattice import levels_about, squares
from compjax.scenes.chart.pyramid import view

# A call cuts a fixed number of tiles, so that it compiles once. A CPU takes a few at a time.
_TILES_AT_ONCE, _CPU_CHUNK = 32, 2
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
    _features: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)

    @property
    def sizes(self) -> Int[np.ndarray, "picture 2"]:
        """The rows and columns of each."""
        return np.array([picture.shape[:2] for picture in self.pictures])

    def holds(self, tiles: Tiles, offsets: np.ndarray) -> Bool[np.ndarray, "tile *place"]:
        """Whether places, given as for `Tiles.in_picture`, are inside each tile's picture."""
        places = np.moveaxis(tiles.in_picture(offsets), 0, -2)
        inside = (places > -0.5) & (places < self.sizes[tiles.picture] - 0.5)
        return np.moveaxis(inside.all(axis=-1), -1, 0)

    def features(self, function: Any, color: bool, index: int) -> FeatureMap:
        """A function's own features for one picture, which are worked out only once."""
        if (key := (id(function), index)) not in self._features:
            values, size = features_of(function, self._pixels(index, color))
            self._features[key] = np.array(np.asarray(values)[: size[0], : size[1]])
        return padded_map(self._features[key])

    def cells(self, front: AnyFrontEnd, tiles: Tiles, side: int) -> Cells:
        """The cells of some tiles. Those outside their picture are 0."""
        cells = np.empty((len(tiles.picture), side, side, front.channels), np.float32)
        seen: Any
        for index in np.unique(tiles.picture).tolist():
            if isinstance(front, FunctionFrontEnd):
                seen = front.project(self.features(front.function, front.color, index))
            else:
                seen = self._padded(self._pixels(index, front.color))
            own, seen = np.flatnonzero(tiles.picture == index), jax.device_put(seen)
            shape = self.pictures[index].shape
            for some in np.split(own, range(_TILES_AT_ONCE, len(own), _TILES_AT_ONCE)):
                lattice = _lattice(take(tiles, some), shape, front.stride, side)
                cells[some] = np.asarray(view(front, seen, lattice))[: len(some)]
        return cells

    def _padded(self, pixels: np.ndarray) -> np.ndarray:
        """Sides are powers of two, so that few programs are compiled."""
        extra = [padded_length(n, _LEAST_PADDED) - n for n in pixels.shape[:2]]
        return np.pad(pixels, [(0, extra[0]), (0, extra[1]), (0, 0)], mode="edge")

    def _pixels(self, index: int, color: bool) -> np.ndarray:
        picture = self.pictures[index]
        seen = as_rgb(picture) if color else picture.mean(axis=-1, keepdims=True, dtype=float)
        return np.asarray(unit_range(seen), jax.numpy.result_type(float))


def _lattice(tiles: Tiles, shape: tuple[int, ...], stride: int, side: int) -> Any:
    """A lattice with a level for each tile."""
    count, room = len(tiles.picture), _TILES_AT_ONCE
    _, center, matrix = take(tiles, np.arange(room) % count)
    levels, chunk = levels_about(center, matrix, stride, side), _CPU_CHUNK if on_cpu(None) else room
    return squares(levels, count, np.array(shape[:2]), stride, side, chunk)
