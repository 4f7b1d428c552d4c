"""The built-in front ends: grey levels, their logarithm, colour, or oriented gradients."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Real

from compjax.core.chunking import in_chunks, padded_sides
from compjax.core.compiling import computed_once, stage
from compjax.core.matching import einsum
from compjax.core.pytrees import is_traced
from compjax.core.warp import reflect
from compjax.front_ends.base import (
    AbstractFrontEnd,
    CellReader,
    Pyramid,
    Recipe,
    Sample,
    unit_range,
)
from compjax.front_ends.filters import cropped_like, edge_repeated, oriented, safe_sqrt, separable
from compjax.front_ends.whitening import zca_filter
from compjax.io.schema import check_finite, check_shapes
from compjax.io.storage import storable

# For each name, the side of its whitening filter and the floor under the covariance's eigenvalues.
_WHITENING = {
    "whiten": (7, 0.1),
    "bandpass": (7, 0.1),
    "color": (3, 0.03),
    "gradients": (3, 0.3),
    "color gradients": (3, 0.3),
}
# Which side of an edge is the darker says less about a thing than that there is an edge.
_POLARITY = 0.5
_COLOR_GAIN = 0.03  # It gives a cell's colours about the variance of its gradients in photographs.

_LEAST_SIDE = 64  # Smaller pictures share one program.
_RIPPLE = 2  # A gradient within so many roundings of the pixel's value counts as 0.


@storable("front_end")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class FrontEnd(AbstractFrontEnd):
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
        black: The share of a picture's range that is added before a logarithm.
        contrast_cells: The deviation of the Gaussian under which local contrast is measured.
        faint: Gradients under this share of the picture's mean are not raised to full strength.
        surround_cells: The deviation of the Gaussian under which a channel's local mean is taken.
        truncate: The radius of each Gaussian, in deviations.
        gradient_per_step: About a gradient's length over the sum of its two components' sizes.
    """

    orientations: int = field(default=12, metadata={"static": True})
    stride: int = field(default=1, metadata={"static": True})
    blur: float = field(default=0.0, metadata={"static": True})
    whitening: Float[ArrayLike, "channel side side channel"] | None = None
    color: bool = field(default=False, metadata={"static": True})
    log: bool = field(default=False, metadata={"static": True})
    shrink: int = field(default=1, metadata={"static": True})
    black: float = field(default=0.01, metadata={"static": True})
    contrast_cells: float = field(default=1.5, metadata={"static": True})
    faint: float = field(default=0.2, metadata={"static": True})
    surround_cells: float = field(default=4.0, metadata={"static": True})
    truncate: float = field(default=2.5, metadata={"static": True})
    gradient_per_step: float = field(default=0.6, metadata={"static": True})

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
        own = _shrunk(self)
        return _cell_margin(own) + math.ceil(_pixel_margin(own) / own.stride)

    def __call__(
        self, images: Real[ArrayLike, "*batch row column"], contrast: float | None = None
    ) -> Float[np.ndarray, "*batch cell_row cell_column channel"]:
        """Turn images into grids of cells.

        Args:
            images: With a last axis of red, green and blue if `color`. Otherwise they are grey, or
                have a last axis of three or four channels, which are averaged.
            contrast: For a piece of a picture, the mean length of the whole one's gradients.

        Returns:
            The cells of each image, with one row and column for every `stride` pixels.
        """
        return self.of_planes(self._with_planes(images), contrast=contrast)

    def features(self, picture: Any) -> Any:
        """The pixels themselves, since they are posed before they are filtered."""
        return picture

    def posed(self, prepared: Array, pyramid: Pyramid) -> Float[Array, "tile side side channel"]:
        """Pose the pixels, and then filter them."""
        shifted = prepared - prepared[:1, :1, :1]
        span = jax.lax.stop_gradient(jnp.ptp(shifted))
        planes = _brightness(self, shifted * computed_once(1 / jnp.where(span > 0, span, 1)))
        own = _shrunk(self)
        margins, halves = (_pixel_margin(own), _cell_margin(own)), (_pool, _normalise)
        return pyramid.filtered(planes, self.shrink, margins, *(partial(x, own) for x in halves))

    def reader(self, picture: Float[np.ndarray, "row column plane"]) -> CellReader:
        """Each block is worked out by itself, with a halo, under the whole picture's contrast."""
        planes, own = _as_planes(self, picture), _shrunk(self)
        grey = planes.mean(axis=-1)
        variation = sum(np.abs(np.diff(grey, axis=axis)).sum() for axis in (0, 1))
        contrast = float(self.gradient_per_step * variation / max(grey.size, 1))

        def read(first: np.ndarray, last: np.ndarray) -> np.ndarray:
            start = np.maximum(first - self.reach, 0)
            piece = planes[*map(slice, start * own.stride, (last + self.reach) * own.stride)]
            return own.of_planes(piece, contrast=contrast)[*map(slice, first - start, last - start)]

        return read

    def sized(self, recipe: Recipe) -> Self:
        """With the recipe's stride, blur and number of directions."""
        count = self.orientations and (recipe.orientations or self.orientations)
        front = replace(self, orientations=count, stride=recipe.stride, blur=recipe.blur)
        return front if recipe.whitening == "cells" else replace(front, whitening=None)

    def fitted(self, sample: Sample, recipe: Recipe) -> Self:
        """Learn the whitening. Fixed weights also blend each direction with its opposite."""
        count, (side, floor) = self.orientations, _WHITENING.get(self.name, (0, 0.0))
        if recipe.whitening == "cells" and side:
            cells = sample.cells(replace(self, whitening=None))
            return replace(self, whitening=zca_filter(cells, side, floor, count))
        if recipe.whitening != "fixed" or not count:
            return self
        mixing = np.diag(np.where(np.arange(self.channels) < count, 1, _COLOR_GAIN))
        opposite = np.r_[np.roll(np.arange(count), count // 2), count : self.channels]
        mixing = ((1 + _POLARITY) * mixing + (1 - _POLARITY) * mixing[:, opposite]) / 2
        return replace(self, whitening=jnp.asarray(mixing[:, None, None]))

    def _cells(self, stack: Any, contrast: float | None = None) -> Any:
        own, planes = _shrunk(self), _as_planes(self, stack)
        size = np.array(planes.shape[1:3])
        if is_traced(stack, self):
            planes = jnp.asarray(planes, float)
            return _both_halves(own, planes - planes[:, :1, :1, :1], size, contrast)

        def cells(images: np.ndarray) -> Array:
            wide = images.astype(np.float64)  # float32 would lose detail on an offset.
            return _both_halves(own, (wide - wide[:, :1, :1, :1]).astype("f"), size, contrast)

        if len(planes) > 1:
            return in_chunks(cells, planes, values_each=8 * size.prod())
        rows, columns = size // own.stride  # Lone images come in many sizes, so they are padded.
        return np.asarray(cells(padded_sides(planes[0], _LEAST_SIDE)[None]))[:, :rows, :columns]

    def _check_stored(self) -> None:
        check_finite(self)
        if self.shrink < 1 or self.stride % self.shrink:
            raise ValueError("shrink must divide the stride")
        radii = self.truncate * min(self.contrast_cells, self.surround_cells)
        if not min(self.black, self.faint, self.gradient_per_step) > 0 or radii < 1:
            raise ValueError("its floors must be above 0, and its Gaussians must reach a cell")
        if self.whitening is not None:
            odd_side = np.shape(self.whitening)[1] | 1
            check_shapes(self, whitening=(self.channels, odd_side, odd_side, self.channels))

    def __repr__(self) -> str:
        levels = "log grey levels" if self.log else "grey levels"
        seen = [f"{self.orientations} orientations"] * bool(self.orientations)
        what = " and ".join(seen + ["color"] * self.color) or levels
        whitened = "" if self.whitening is None else ", whitened"
        return f"FrontEnd({what}, stride {self.stride}{whitened})"


def _shrunk(front: FrontEnd) -> FrontEnd:
    """What is left for a front end to do to the result of `_as_planes`."""
    factor = front.shrink
    return replace(
        front, stride=front.stride // factor, blur=front.blur / factor, shrink=1, log=False
    )


def _brightness(front: FrontEnd, images: Any) -> Any:
    """Images, or if `front.log` the logarithm of each, whose darkest pixel is nearly black."""
    xp: Any = np if isinstance(images, np.ndarray) else jnp
    return xp.log(unit_range(images) + front.black) if front.log else images


def _as_planes(front: FrontEnd, images: Any) -> Any:
    """Images with a last axis of planes, after the logarithm and the shrinking, if any."""
    images = _brightness(front, images)
    if (factor := front.shrink) == 1:
        return images
    *batch, rows, columns, planes = images.shape
    whole = images[..., : rows // factor * factor, : columns // factor * factor, :]
    squares = whole.reshape(*batch, rows // factor, factor, columns // factor, factor, planes)
    return squares.mean(axis=(-4, -2))


def _pixel_margin(front: FrontEnd) -> int:
    """The pixels that `_pool` needs on each side of its cells."""
    return len(_gaussian(front, front.blur)) // 2 + 1 + (len(_triangle(front)) - front.stride) // 2


def _cell_margin(front: FrontEnd) -> int:
    """The cells that `_normalise` needs on each side of those that it returns."""
    side = 1 if front.whitening is None else np.shape(front.whitening)[1]
    blurs = [front.surround_cells] + [front.contrast_cells] * bool(front.orientations)
    return sum(len(_gaussian(front, deviation)) // 2 for deviation in blurs) + side // 2


def _pool(
    front: FrontEnd,
    planes: Float[Array, "plane row column"],
    corner: Int[Array, " 2"],
    size: Int[Array, " 2"],
) -> tuple[Float[Array, "cell_row cell_column channel"], Float[Array, ""]]:
    """The first half of a front end: blur, bin the gradients by direction, and pool over cells.

    It is linear in the picture's gain.

    Args:
        front: A front end that has been `_shrunk`.
        planes: Part of a picture, with `_pixel_margin` around it, mirrored at its edges.
        corner: Where the piece begins in the picture, without that margin.
        size: The picture's rows and columns.

    Returns:
        The piece's cells, and its share of the mean length of the picture's gradients.
    """
    margin, taps, pixels = _pixel_margin(front), _triangle(front), planes.mean(axis=0)
    # The total variation of the piece's own pixels, so far as they lie in the picture.
    own = pixels[margin:-margin, margin:-margin]
    steps = jnp.abs(pixels[margin + 1 :, margin:-margin][: own.shape[0]] - own)
    steps += jnp.abs(pixels[margin:-margin, margin + 1 :][:, : own.shape[1]] - own)
    rows, columns = (jnp.arange(n) + corner[axis] < size[axis] for axis, n in enumerate(own.shape))
    total = jnp.sum(steps, where=rows[:, None] & columns[None])

    smooth, channels = separable(planes, _gaussian(front, front.blur)), []
    first = corner - (len(taps) - front.stride) // 2
    if front.orientations:
        x = smooth.mean(axis=0)
        gradient = jnp.stack([x[2:, 1:-1] - x[:-2, 1:-1], x[1:-1, 2:] - x[1:-1, :-2]]) / 2
        # Blurring leaves a ripple of rounding on a flat area, which the square root would magnify.
        ripple = _RIPPLE * jnp.finfo(x.dtype).eps * jnp.abs(x[None, 1:-1, 1:-1])
        gradient = jnp.where(jnp.abs(gradient) > ripple, gradient, 0)
        down, right = edge_repeated(gradient, first, size)
        channels.append(oriented(down, right, front.orientations))
    if front.color or not front.orientations:
        channels.append(edge_repeated(smooth[:, 1:-1, 1:-1], first, size))
    cells = jnp.concatenate([separable(x, taps, front.stride) for x in channels])
    return jnp.moveaxis(cells, 0, -1), front.gradient_per_step * total / jnp.maximum(size.prod(), 1)


def _normalise(
    front: FrontEnd,
    pooled: Float[Array, "wide_row wide_column channel"],
    contrast: Float[Array, ""] | float,
    corner: Int[Array, " 2"],
    size: Int[Array, " 2"],
) -> Float[Array, "row column channel"]:
    """The second half: local contrast normalisation, removal of the local mean, and whitening.

    `pooled` has `_cell_margin` around it. `corner` and `size` are as for `_pool`, but in cells.
    """
    cells = jnp.moveaxis(pooled, -1, 0) / jnp.where(contrast > 0, contrast, 1)
    if front.orientations:
        gradients, colors = cells[: front.orientations], cells[front.orientations :]
        squares = gradients.sum(axis=0, keepdims=True) ** 2
        energy = separable(squares, _gaussian(front, front.contrast_cells))
        gain = jax.lax.rsqrt(energy + front.faint**2)
        gradients = safe_sqrt(cropped_like(gradients, energy) * gain)
        cells = jnp.concatenate([gradients, cropped_like(colors, energy)])
    surround = separable(cells, _gaussian(front, front.surround_cells))
    cells = cropped_like(cells, surround) - surround
    if front.whitening is None:
        return jnp.moveaxis(cells, 0, -1)
    whitening = jnp.asarray(front.whitening, cells.dtype)
    cells = edge_repeated(cells, corner - whitening.shape[1] // 2, size)
    side, (rows, columns) = whitening.shape[1], np.subtract(cells.shape[1:], whitening.shape[1] - 1)
    shifted = [cells[:, i : i + rows, j : j + columns] for i, j in np.ndindex(side, side)]
    around = jnp.stack(shifted, 1)
    return einsum("csij,csk->ijk", around, whitening.reshape(front.channels, side**2, -1))


@stage("arrays")
def _both_halves(front: FrontEnd, images: Array, size: Array, contrast: float | None) -> Array:
    """Both halves, for images of `size` that lie in the first corner of their arrays."""
    corner, counts = jnp.zeros(2, int), [side // front.stride for side in images.shape[1:3]]

    def extended(values: Array, lengths: Any, true: Array, margin: int) -> Array:
        for axis, length in enumerate(lengths):
            index = reflect(jnp.arange(-margin, length + margin), true[axis])
            values = values.take(index, axis, mode="clip")
        return values

    def one(image: Array) -> Array:
        pixels = computed_once(extended(image, image.shape[:2], size, _pixel_margin(front)))
        pooled, measured = _pool(front, jnp.moveaxis(pixels, -1, 0), corner, size)
        around = computed_once(extended(pooled, counts, size // front.stride, _cell_margin(front)))
        unit = measured if contrast is None else contrast
        return _normalise(front, around, unit, corner, size // front.stride)

    return jax.vmap(one)(images)


def _gaussian(front: FrontEnd, deviation: float) -> np.ndarray:
    radius = int(front.truncate * deviation + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (deviation or 1)) ** 2)
    return weights / weights.sum()


def _triangle(front: FrontEnd) -> np.ndarray:
    """The weights of the pixels around the centre of a cell."""
    stride = front.stride
    radius = max(stride, 1.5) if front.orientations else stride
    weights = 1 - np.abs(np.arange(-stride, 2 * stride) - (stride - 1) / 2) / radius
    return weights[weights > 0] / weights[weights > 0].sum()
