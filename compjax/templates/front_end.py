"""What templates see of an image: whitened grey levels, or oriented gradients."""

import math
from dataclasses import dataclass, field

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Real
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from compjax.io.storage import storable

_CONTRAST_CELLS = 1.5
_FAINT = 0.2
_SURROUND_CELLS = 4.0
_TRUNCATE = 2.5
_BLOCK_PIXELS = 2**18


@storable("front_end")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class FrontEnd:
    """Turns a grey picture into a grid of cells with channels. Gain and offset do not matter.

    A cell holds its grey level, or the square root of its gradients' strength in each direction
    over the contrast nearby. Each channel then loses its local mean, and all are whitened.
    `inference.fit_front_end` learns the whitening from photographs.

    Attributes:
        orientations: The number of gradient directions around the circle, or 0 for grey levels.
        stride: The side of a cell, in pixels.
        blur: The standard deviation of a Gaussian that smooths the picture first, in pixels.
        whitening: A filter over neighbouring cells and their channels, or None.
    """

    orientations: int = field(default=12, metadata={"static": True})
    stride: int = field(default=1, metadata={"static": True})
    blur: float = field(default=0.0, metadata={"static": True})
    whitening: Float[ArrayLike, "channel side side channel"] | None = None

    @property
    def channels(self) -> int:
        """The number of values a cell."""
        return max(self.orientations, 1)

    @property
    def reach(self) -> int:
        """How many cells away a pixel can still affect a cell."""
        side = 1 if self.whitening is None else np.shape(self.whitening)[1]
        blurs = _CONTRAST_CELLS + _SURROUND_CELLS + self.blur / self.stride
        return math.ceil(_TRUNCATE * blurs) + side // 2 + 3

    def __call__(
        self, images: Real[ArrayLike, "*batch row column"], contrast: float | None = None
    ) -> Float[np.ndarray, "*batch cell_row cell_column channel"]:
        """The cells of each image. For a piece of a picture, give the whole one's `contrast`."""
        images = np.asarray(images)
        stack = images.reshape(-1, *images.shape[-2:])
        size = [side // self.stride for side in stack.shape[1:]]
        cells = np.zeros((len(stack), *size, self.channels), np.float32)
        block = max(_BLOCK_PIXELS // stack[0].size, 1)
        for start in range(0, len(stack) if cells.size else 0, block):
            cells[start : start + block] = self._cells(stack[start : start + block], contrast)
        return cells.reshape(*images.shape[:-2], *cells.shape[1:])

    def _cells(self, images: np.ndarray, contrast: float | None) -> np.ndarray:
        x = images.astype(np.float64)
        x -= x[:, :1, :1]
        unit = np.asarray(mean_contrast(x) if contrast is None else contrast).reshape(-1, 1, 1)
        x = _smooth((x / np.where(unit > 0, unit, 1)).astype(np.float32), self.blur)
        if self.orientations:
            cells = _pool(_oriented(x, self.orientations), self.stride, max(self.stride, 1.5))
            energy = _smooth(cells.sum(axis=-1, keepdims=True) ** 2, _CONTRAST_CELLS)
            cells = np.sqrt(cells / np.sqrt(energy + _FAINT**2))
        else:
            cells = _pool(x[..., None], self.stride, self.stride)
        cells -= _smooth(cells, _SURROUND_CELLS)
        if self.whitening is None:
            return cells
        whitening = np.asarray(self.whitening, np.float32)
        return neighbourhoods(cells, whitening.shape[1]) @ whitening.reshape(-1, self.channels)

    def __repr__(self) -> str:
        what = f"{self.orientations} orientations" if self.orientations else "grey levels"
        whitened = "" if self.whitening is None else ", whitened"
        return f"FrontEnd({what}, stride {self.stride}{whitened})"


def mean_contrast(images: Float[np.ndarray, "*batch row column"]) -> Float[np.ndarray, "*batch"]:
    """About the mean length of an image's gradient."""
    down, right = (np.abs(np.diff(images, axis=axis)).sum(axis=(-2, -1)) for axis in (-2, -1))
    return 0.6 * (down + right) / math.prod(images.shape[-2:])


def neighbourhoods(
    cells: Float[np.ndarray, "image row column channel"], side: int
) -> Float[np.ndarray, "image row column value"]:
    """The square of cells around each cell, flattened from (channel, row, column)."""
    padded = np.pad(cells, [(0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)], mode="edge")
    return sliding_window_view(padded, (side, side), axis=(1, 2)).reshape(*cells.shape[:3], -1)


def _smooth(values: np.ndarray, deviation: float) -> np.ndarray:
    return ndimage.gaussian_filter(values, deviation, axes=(1, 2), truncate=_TRUNCATE)


def _oriented(images: np.ndarray, count: int) -> Float[np.ndarray, "image row column direction"]:
    """Each gradient's length, shared between the two directions nearest to its own."""
    down, right = (ndimage.correlate1d(images, [-0.5, 0, 0.5], axis) for axis in (1, 2))
    length = np.sqrt(down * down + right * right).ravel()
    turn = np.arctan2(down, right).ravel() * np.float32(count / (2 * np.pi)) + count
    lower = turn.astype(np.int32)
    upper_share = (turn - lower).astype(np.float32) * length
    spread, first = np.zeros(length.size * count, np.float32), np.arange(length.size) * count
    spread[first + lower % count] = length - upper_share
    spread[first + (lower + 1) % count] += upper_share
    return spread.reshape(*images.shape, count)


def _pool(values: np.ndarray, stride: int, radius: float) -> np.ndarray:
    """A triangular average around the centre of each cell."""
    offsets = np.arange(-stride, 2 * stride)
    weights = np.maximum(1 - np.abs(offsets - (stride - 1) / 2) / radius, 0)
    taps = [(j, np.float32(w / weights.sum())) for j, w in zip(offsets, weights, strict=True) if w]
    for axis in (1, 2):
        starts = np.arange(values.shape[axis] // stride) * stride
        pooled = (w * values.take(starts + j, axis, mode="clip") for j, w in taps)
        values = np.asarray(sum(pooled))
    return values
