"""The search regions of single-object tracking: squares of cells, warped to the object's pose.

A *form* is an object's log-height, log-width and angle in degrees.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.compiling import stage
from compjax.core.poses import Pose
from compjax.front_ends.base import AbstractFrontEnd, planes_of
from compjax.inference.tracking.appearance import SIDE
from compjax.scenes.chart.lattice import Lattice, levels_about, squares
from compjax.scenes.chart.pyramid import view

SQUARES = 8  # The most that one frame searches.
TILE = SIDE // 2

_CHUNK = 4  # Tiles that are scored at once: those of one square.


class FrameView(NamedTuple):
    """One frame, or a piece of it, for an object of `shape` cells.

    All its lattices have the same shapes, so each stage of the engine is compiled once.

    Attributes:
        seen: What `view` takes.
        corner: Where the piece begins in the frame, and `size` is its rows and columns.
    """

    front_end: AbstractFrontEnd
    shape: tuple[int, int]
    seen: Any
    corner: Float[np.ndarray, " 2"]
    size: Int[np.ndarray, " 2"]

    def cells(self, centers: np.ndarray, forms: np.ndarray, across: int) -> tuple[Lattice, Array]:
        """The cells of some squares of `across` tiles a side, given their middles and forms."""
        rows, stride = np.arange(SQUARES), self.front_end.stride
        middles, own = centers[rows % len(centers)] - self.corner, forms[rows % len(forms)]
        turns = Pose(rotation=own[:, 2].astype(float)).turn
        matrix = turns * (np.exp(own[:, :2], dtype=float) / self.shape)[:, None]
        levels = levels_about(middles, matrix, stride, across * TILE)
        count = max(len(centers), len(forms))
        lattice = jax.device_put(
            squares(levels, count, self.size, stride, TILE, _CHUNK, across, 4 * SQUARES)
        )
        return lattice, view(self.front_end, self.seen, lattice)

    def about(self, center: np.ndarray, form: np.ndarray) -> Array:
        """The square of cells that an appearance learns from."""
        return _first_square(self.cells(center[None], form[None], 2)[1])


def crop_to_squares(
    pixels: np.ndarray, centers: np.ndarray, form: np.ndarray, shape: Any
) -> tuple[np.ndarray, tuple]:
    """The pixels under some squares; and their first corner and size."""
    half, size = np.exp(form[:2]) / shape * SIDE / 2, np.array(pixels.shape[:2])
    first = np.clip(centers.min(axis=0) - half, 0, np.maximum(size - half, 0)).astype(int)
    last = np.clip(centers.max(axis=0) + half, np.minimum(first + half + 1, size), size).astype(int)
    return pixels[*map(slice, first, last)], (first * 1.0, last - first)


def view_frame(
    front: AbstractFrontEnd, picture: np.ndarray, centers: np.ndarray, form: np.ndarray, shape: Any
) -> FrameView:
    """Prepare a frame. The network of an older file sees only the squares to search."""
    pixels = planes_of(picture, front.color)
    if pixels.dtype != np.float32:  # A large offset would not survive the change of type.
        pixels = pixels - pixels.min().astype(float)
    pixels = pixels.astype(jax.numpy.result_type(float), copy=False)
    piece: tuple = np.zeros(2), np.array(pixels.shape[:2])
    if front.is_pretrained:  # Others see one size, so that nothing is compiled again.
        pixels, piece = crop_to_squares(pixels, centers, form, shape)
    return FrameView(front, shape, jax.device_put(front.project(front.features(pixels))), *piece)


@stage("glue")
def _first_square(cells: Array) -> Array:
    return as_squares(cells[:4])[0]


def as_squares(tiles: Array) -> Array:
    """Tiles joined two by two."""
    rest = tiles.shape[3:]
    return tiles.reshape(-1, 2, 2, TILE, TILE, *rest).swapaxes(2, 3).reshape(-1, SIDE, SIDE, *rest)
