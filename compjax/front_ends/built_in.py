"""The built-in front ends: grey levels, their logarithm, colour, or oriented gradients."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Real

from compjax.core.chunking import padded_length
from compjax.core.compiling import computed_once, stage
from compjax.core.matching import einsum
from compjax.core.warp import reflect
from compjax.io.schema import check_finite, check_shapes
from compjax.io.storage import storable

# Stored models were fitted under these six, and hold none of them. They must never change.
_BLACK = 0.01  # Of a picture's range: what is added before a logarithm.
_CONTRAST_CELLS = 1.5  # The deviation of the Gaussian under which local contrast is measured.
_FAINT = 0.2  # Of the picture's mean contrast. Fainter gradients are not raised to full strength.
_SURROUND_CELLS = 4.0  # The deviation of the Gaussian under which a channel's local mean is taken.
_TRUNCATE = 2.5  # A Gaussian's radius, in deviations.
_GRADIENT_PER_STEP = 0.6  # About a gradient's length over the sum of its two components' sizes.

_BLOCK_PIXELS = 2**17  # Images go through together up to about what a CPU's cache holds.
_LEAST_SIDE = 64  # Smaller pictures share one program.
_RIPPLE = 2  # A gradient within so many roundings of the pixel's value counts as 0.
_BAND = 64  # A filter is a product with a banded matrix, in pieces of this many outputs.


@storable("front_end")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class FrontEnd:
    """Turns a picture into a grid of cells with channels. Gain and offset do not matter.

    A cell holds its grey level or its colour, or the square root of its gradients' strength in each
    direction over the contrast nearby. Each channel then loses its local mean, and all are
    whitened. `inference.fit_front_end` learns the whitening from pictures.

    Attributes:
        orientations: The number of gradient directions around the circle, or 0 for none.
        stride: The side of a cell, in pixels.
        blur: The standard deviation of a Gaussian that smooths the picture first, in pixels.
        whitening: A filter over neighbouring cells and their channels, or None.
        color: Whether a cell holds red, green and blue, after any gradients.
        log: Whether it sees the logarithm of brightness, from which uneven light is subtracted.
        shrink: A divisor of `stride`. The picture is first shrunk so many times, to save work.
    """

    orientations: int = field(default=12, metadata={"static": True})
    stride: int = field(default=1, metadata={"static": True})
    blur: float = field(default=0.0, metadata={"static": True})
    whitening: Float[ArrayLike, "channel side side channel"] | None = None
    color: bool = field(default=False, metadata={"static": True})
    log: bool = field(default=False, metadata={"static": True})
    shrink: int = field(default=1, metadata={"static": True})

    @property
    def channels(self) -> int:
        """The number of values in each cell."""
        return max(self.orientations + 3 * self.color, 1)

    @property
    def name(self) -> str:
        """The name of its kind, as `inference.fit_front_end` takes it."""
        if self.orientations:
            return "color gradients" if self.color else "gradients"
        if self.color or self.log:
            return "color" if self.color else "bandpass"
        return "pixels" if self.whitening is None else "whiten"

    @property
    def reach(self) -> int:
        """How many cells away a pixel can still affect a cell."""
        return cell_margin(self) + math.ceil(pixel_margin(shrunk(self)) * self.shrink / self.stride)

    def __call__(
        self, images: Real[ArrayLike, "*batch row column"], contrast: float | None = None
    ) -> Float[np.ndarray, "*batch cell_row cell_column channel"]:
        """Turn images into grids of cells.

        Args:
            images: With a last axis of red, green and blue if `color`. Otherwise they are grey, or
                have a last axis of three or four channels, which are averaged.
            contrast: For a piece of a picture, the `mean_contrast` of the whole one.

        Returns:
            The cells of each image, with one row and column for every `stride` pixels.
        """
        traced = any(isinstance(x, jax.core.Tracer) for x in (images, self.whitening))
        given: Any = jnp.asarray(images, float) if traced else np.asarray(images)
        if self.color and given.shape[-1] != 3:
            raise ValueError(f"a colour front end takes a last axis of 3, not shape {given.shape}")
        given = given if self.color else grey_plane(given)
        counts = np.array(given.shape[-3:-1]) // self.stride
        shape = (*given.shape[:-3], *counts, self.channels)
        if not math.prod(shape):
            return np.zeros(shape, np.float32)
        stack = as_planes(self, given.reshape(-1, *given.shape[-3:]))
        if traced:
            size = np.array(stack.shape[1:3])
            cells: Any = _cells(shrunk(self), stack - stack[:, :1, :1, :1], size, contrast)
            return cells.reshape(shape)
        return _in_blocks(shrunk(self), stack, contrast).reshape(shape)

    def _check_stored(self) -> None:
        check_finite(self)
        if self.shrink < 1 or self.stride % self.shrink:
            raise ValueError("shrink must divide the stride")
        if self.whitening is not None:
            channels = max(self.orientations + 3 * self.color, 1)
            odd_side = np.shape(self.whitening)[1] | 1
            check_shapes(self, whitening=(channels, odd_side, odd_side, channels))

    def __repr__(self) -> str:
        levels = "log grey levels" if self.log else "grey levels"
        seen = [f"{self.orientations} orientations"] * bool(self.orientations)
        what = " and ".join(seen + ["color"] * self.color) or levels
        whitened = "" if self.whitening is None else ", whitened"
        return f"FrontEnd({what}, stride {self.stride}{whitened})"


def shrunk(front: FrontEnd) -> FrontEnd:
    """What is left for a front end to do to the result of `as_planes`."""
    factor = front.shrink
    return replace(
        front, stride=front.stride // factor, blur=front.blur / factor, shrink=1, log=False
    )


def as_planes(front: FrontEnd, images: Any) -> Any:
    """Images with a last axis of planes, after the logarithm and the shrinking, if any."""
    if front.log:
        images = log_brightness(images)
    if (factor := front.shrink) == 1:
        return images
    *batch, rows, columns, planes = images.shape
    whole = images[..., : rows // factor * factor, : columns // factor * factor, :]
    squares = whole.reshape(*batch, rows // factor, factor, columns // factor, factor, planes)
    return squares.mean(axis=(-4, -2))


def grey_plane(images: Any) -> Any:
    """Images with a last axis of one plane. Colour is averaged, as a model averages it."""
    is_color = images.ndim > 2 and 3 <= images.shape[-1] <= 4 < min(images.shape[-3:-1])
    return images.mean(axis=-1, keepdims=True) if is_color else images[..., None]


def unit_range(images: Any) -> Float[Array, "*batch row column plane"]:
    """Each image stretched over 0..1, in NumPy or in JAX as it came."""
    xp: Any = np if isinstance(images, np.ndarray) else jnp
    values = images.astype(float)
    values = values - values.min(axis=(-3, -2, -1), keepdims=True)
    span = values.max(axis=(-3, -2, -1), keepdims=True)
    return values / xp.where(span > 0, span, 1)


def log_brightness(images: Any) -> Float[Array, "*batch row column plane"]:
    """The logarithm of each image, whose darkest pixel is taken to be nearly black."""
    return (np if isinstance(images, np.ndarray) else jnp).log(unit_range(images) + _BLACK)


def pixel_margin(front: FrontEnd) -> int:
    """The pixels that `pool` needs on each side of its cells."""
    return len(_gaussian(front.blur)) // 2 + 1 + (len(_triangle(front)) - front.stride) // 2


def cell_margin(front: FrontEnd) -> int:
    """The cells that `normalise` needs on each side of those that it returns."""
    side = 1 if front.whitening is None else np.shape(front.whitening)[1]
    blurs = [_SURROUND_CELLS] + [_CONTRAST_CELLS] * bool(front.orientations)
    return sum(len(_gaussian(deviation)) // 2 for deviation in blurs) + side // 2


def pool(
    front: FrontEnd,
    planes: Float[Array, "plane row column"],
    corner: Int[Array, " 2"],
    size: Int[Array, " 2"],
) -> tuple[Float[Array, "cell_row cell_column channel"], Float[Array, ""]]:
    """The first half of a front end: blur, bin the gradients by direction, and pool over cells.

    It is linear in the picture's gain.

    Args:
        front: A front end that has been `shrunk`.
        planes: A piece of a picture with `pixel_margin` around it, mirrored at the picture's edges.
        corner: Where the piece begins in the picture, without that margin.
        size: The picture's rows and columns.

    Returns:
        The piece's cells, and its share of the picture's `mean_contrast`.
    """
    margin, taps, pixels = pixel_margin(front), _triangle(front), planes.mean(axis=0)
    # The total variation of the piece's own pixels, so far as they lie in the picture.
    own = pixels[margin:-margin, margin:-margin]
    steps = jnp.abs(pixels[margin + 1 :, margin:-margin][: own.shape[0]] - own)
    steps += jnp.abs(pixels[margin:-margin, margin + 1 :][:, : own.shape[1]] - own)
    rows, columns = (jnp.arange(n) + corner[axis] < size[axis] for axis, n in enumerate(own.shape))
    total = jnp.sum(steps, where=rows[:, None] & columns[None])

    smooth, channels = _filter(planes, _gaussian(front.blur)), []
    first = corner - (len(taps) - front.stride) // 2
    if front.orientations:
        x = smooth.mean(axis=0)
        gradient = jnp.stack([x[2:, 1:-1] - x[:-2, 1:-1], x[1:-1, 2:] - x[1:-1, :-2]]) / 2
        # Blurring leaves a ripple of rounding on a flat area, which the square root would magnify.
        ripple = _RIPPLE * jnp.finfo(x.dtype).eps * jnp.abs(x[None, 1:-1, 1:-1])
        gradient = jnp.where(jnp.abs(gradient) > ripple, gradient, 0)
        down, right = _edge_repeated(gradient, first, size)
        channels.append(_oriented(down, right, front.orientations))
    if front.color or not front.orientations:
        channels.append(_edge_repeated(smooth[:, 1:-1, 1:-1], first, size))
    cells = jnp.moveaxis(jnp.concatenate([_filter(x, taps, front.stride) for x in channels]), 0, -1)
    return cells, _GRADIENT_PER_STEP * total / jnp.maximum(size.prod(), 1)


def normalise(
    front: FrontEnd,
    pooled: Float[Array, "wide_row wide_column channel"],
    contrast: Float[Array, ""] | float,
    corner: Int[Array, " 2"],
    size: Int[Array, " 2"],
) -> Float[Array, "row column channel"]:
    """The second half: local contrast normalisation, removal of the local mean, and whitening.

    `pooled` has `cell_margin` around it. `corner` and `size` are as for `pool`, but in cells.
    """
    cells = jnp.moveaxis(pooled, -1, 0) / jnp.where(contrast > 0, contrast, 1)
    if front.orientations:
        gradients, colors = cells[: front.orientations], cells[front.orientations :]
        energy = _filter(gradients.sum(axis=0, keepdims=True) ** 2, _gaussian(_CONTRAST_CELLS))
        gradients = _safe_sqrt(_cropped_like(gradients, energy) * jax.lax.rsqrt(energy + _FAINT**2))
        cells = jnp.concatenate([gradients, _cropped_like(colors, energy)])
    surround = _filter(cells, _gaussian(_SURROUND_CELLS))
    cells = _cropped_like(cells, surround) - surround
    if front.whitening is None:
        return jnp.moveaxis(cells, 0, -1)
    whitening = jnp.asarray(front.whitening, cells.dtype)
    cells = _edge_repeated(cells, corner - whitening.shape[1] // 2, size)
    side, (rows, columns) = whitening.shape[1], np.subtract(cells.shape[1:], whitening.shape[1] - 1)
    shifted = [cells[:, i : i + rows, j : j + columns] for i, j in np.ndindex(side, side)]
    around = jnp.stack(shifted, 1)
    return einsum("csij,csk->ijk", around, whitening.reshape(front.channels, side**2, -1))


def mean_contrast(images: Float[np.ndarray, "*batch row column"]) -> Float[np.ndarray, "*batch"]:
    """About the mean length of an image's gradient."""
    down, right = (np.abs(np.diff(images, axis=axis)).sum(axis=(-2, -1)) for axis in (-2, -1))
    return _GRADIENT_PER_STEP * (down + right) / math.prod(images.shape[-2:])


def _in_blocks(front: FrontEnd, stack: np.ndarray, contrast: float | None) -> np.ndarray:
    """Single images are padded to a few sizes, and stacks to a few lengths, to compile seldom."""
    size = np.array(stack.shape[1:3])
    padded = size if len(stack) > 1 else [padded_length(n, _LEAST_SIDE) for n in size]
    count = min(padded_length(len(stack)), max(_BLOCK_PIXELS // math.prod(padded), 1))
    rows, columns = size // front.stride
    cells = np.empty((len(stack), rows, columns, front.channels), np.float32)
    for start in range(0, len(stack), count):
        own = stack[start : start + count].astype(np.float64)
        block = np.zeros((count, *padded, stack.shape[-1]), np.float32)
        block[: len(own), : size[0], : size[1]] = own - own[:, :1, :1, :1]
        found = np.asarray(_cells(front, block, size, contrast))
        cells[start : start + count] = found[: len(own), :rows, :columns]
    return cells


@stage("arrays")
def _cells(front: FrontEnd, images: Array, size: Array, contrast: float | None) -> Array:
    """Both halves, for images of `size` that lie in the first corner of their arrays."""
    corner, counts = jnp.zeros(2, int), [side // front.stride for side in images.shape[1:3]]

    def extended(values: Array, lengths: Any, true: Array, margin: int) -> Array:
        for axis, length in enumerate(lengths):
            index = reflect(jnp.arange(-margin, length + margin), true[axis])
            values = values.take(index, axis, mode="clip")
        return values

    def one(image: Array) -> Array:
        pixels = computed_once(extended(image, image.shape[:2], size, pixel_margin(front)))
        pooled, measured = pool(front, jnp.moveaxis(pixels, -1, 0), corner, size)
        around = computed_once(extended(pooled, counts, size // front.stride, cell_margin(front)))
        unit = measured if contrast is None else contrast
        return normalise(front, around, unit, corner, size // front.stride)

    return jax.vmap(one)(images)


def _oriented(down: Array, right: Array, count: int) -> Float[Array, "direction row column"]:
    """Each gradient's length, shared between the two directions nearest to its own."""
    length, turn = computed_once((_safe_sqrt(down**2 + right**2), count * _turns(down, right)))
    # Directions run from -count / 2, as `turn` does, so that one fold finds the nearer way round.
    directions = (np.arange(count) + count // 2) % count - count // 2
    gap = jnp.abs(turn[None] - directions[:, None, None].astype(turn.dtype))
    shares = jnp.maximum(1 - jnp.minimum(gap, count - gap), 0) if count > 1 else 1
    return length[None] * shares


def _turns(down: Array, right: Array) -> Array:
    """arctan2 over 2 pi. XLA's own has no vector form on a CPU, and takes ten times as long."""
    small, large = jnp.minimum(abs(down), abs(right)), jnp.maximum(abs(down), abs(right))
    ratio = small / jnp.where(large > 0, large, 1)
    # Halving the angle brings its tangent under 0.42, where eight terms of the series are enough.
    half = ratio / (1 + jnp.sqrt(1 + ratio**2))
    turns = sum((-1) ** k / (2 * k + 1) * half ** (2 * k + 1) for k in range(8)) / np.pi
    turns = jnp.where(abs(down) > abs(right), 0.25 - turns, turns)
    turns = jnp.where(right < 0, 0.5 - turns, turns)
    return jnp.where(down < 0, -turns, turns)


def _filter(values: Array, taps: np.ndarray, step: int = 1) -> Array:
    """Correlate each of the last two axes with `taps`, where they fit, at every `step`."""
    if len(taps) == 1:
        return values
    for _ in range(2):
        count = (values.shape[-1] - len(taps)) // step + 1
        outputs = math.ceil(count / math.ceil(count / _BAND))
        band = np.zeros((outputs, (outputs - 1) * step + len(taps)), values.dtype)
        for index, row in enumerate(band):
            row[index * step : index * step + len(taps)] = taps
        if outputs == count:
            pieces = values[..., None, : band.shape[1]]
        else:
            starts = np.arange(0, count, outputs)[:, None] * step
            pieces = values.take(starts + np.arange(band.shape[1]), -1, mode="clip")
        filtered = einsum("...pi,oi->...po", pieces, band).reshape(*values.shape[:-1], -1)
        values = filtered[..., :count].swapaxes(-1, -2)
    return values


def _edge_repeated(planes: Array, first: Array, size: Array) -> Array:
    """Planes that begin at `first`, with the picture's edge repeated wherever they leave it."""
    for axis in (1, 2):
        start, end = -first[axis - 1], size[axis - 1] - 1 - first[axis - 1]
        index = jax.lax.broadcasted_iota(int, planes.shape, axis)
        before, after = computed_once(
            [planes.take(x[None], axis, mode="clip") for x in (start, end)]
        )
        planes = jnp.where(index < start, before, jnp.where(index > end, after, planes))
    return planes


def _cropped_like(planes: Array, like: Array) -> Array:
    margin = (planes.shape[-1] - like.shape[-1]) // 2
    return planes[..., margin:-margin, margin:-margin]


def _safe_sqrt(x: Array) -> Array:
    """The square root, with a slope of 0 at 0."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def _gaussian(deviation: float) -> np.ndarray:
    radius = int(_TRUNCATE * deviation + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (deviation or 1)) ** 2)
    return weights / weights.sum()


def _triangle(front: FrontEnd) -> np.ndarray:
    """The weights of the pixels around the centre of a cell."""
    stride = front.stride
    radius = max(stride, 1.5) if front.orientations else stride
    weights = 1 - np.abs(np.arange(-stride, 2 * stride) - (stride - 1) / 2) / radius
    return weights[weights > 0] / weights[weights > 0].sum()
