"""Reading an array between its pixels, and past its edges; and smoothing it first."""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from compjax.core.compiling import computed_once


def reflect(index: Int[ArrayLike, "*batch"], length: Int[ArrayLike, ""]) -> Int[Array, "*batch"]:
    """The index that a mirror at each end of an axis of `length` shows at `index`."""
    length = jnp.maximum(length, 1)
    folded = jnp.mod(index, 2 * length)
    return jnp.minimum(folded, 2 * length - 1 - folded)


def warp(
    values: Float[Array, "row column ..."],
    rows: Float[Array, "*points"],
    columns: Float[Array, "*points"],
) -> Float[Array, "..."]:
    """Bilinear interpolation, with the first pixel's centre at 0, and the edges mirrored."""
    flat, size = values.reshape(-1, *values.shape[2:]), jnp.array(values.shape[:2])
    return warp_stored(flat, rows, columns, size, 0, values.shape[1])


def warp_stored(
    flat: Array,
    rows: Array,
    columns: Array,
    size: Int[Array, " 2"],
    first: ArrayLike,
    width: ArrayLike,
) -> Array:
    """`warp`, for a picture of `size` whose rows begin at `first` in `flat`, `width` apart."""

    def folded(at: Array, length: Array) -> tuple[Array, Array]:
        within = at + 0.5 - 2 * length * jnp.floor((at + 0.5) * (0.5 / length))
        inside = jnp.clip(jnp.minimum(within, 2 * length - within) - 0.5, 0, length - 1)
        before = jnp.minimum(jnp.floor(inside), jnp.maximum(length - 2, 0))
        return before.astype(int), (inside - before).reshape(*at.shape, *[1] * (flat.ndim - 1))

    (top, down), (left, across) = folded(rows, size[0]), folded(columns, size[1])
    index, down, across = computed_once((first + top * width + left, down, across))
    a, b, c, d = (flat.take(index + step, 0, mode="clip") for step in (0, 1, width, width + 1))
    upper, lower = a + across * (b - a), c + across * (d - c)
    return computed_once(upper + down * (lower - upper))


def interpolate(
    values: Float[Array, "*size channel"], points: Float[Array, "axis point"]
) -> Float[Array, "channel point"]:
    """Linear interpolation along any number of axes. Past an edge, the edge's value holds."""
    return interpolate_stored(values.ravel(), values.shape, 0, points)


def interpolate_stored(
    flat: Float[Array, " value"], shape: tuple[int, ...], first: ArrayLike, points: Array
) -> Float[Array, "channel point"]:
    """`interpolate`, for an array of `shape` that begins at `first` in `flat`."""
    *size, channels = shape
    strides = [math.prod(shape[axis + 1 :]) * (side > 1) for axis, side in enumerate(size)]
    index, shares = first + np.arange(channels)[:, None], []
    for at, side, stride in zip(points[:, None], size, strides, strict=True):
        before = jnp.clip(jnp.floor(at), 0, max(side - 2, 0))
        index += before.astype(int) * stride
        shares.append(jnp.clip(at - before, 0, 1))
    index, shares = computed_once((index, shares))
    steps = itertools.product(*((0, stride) for stride in strides))
    corners = [flat.take(index + sum(step), mode="clip") for step in steps]
    for share in reversed(shares):
        corners = [a + share * (b - a) for a, b in zip(corners[::2], corners[1::2], strict=True)]
    return computed_once(corners[0])


def gaussian_taps(sigma: float) -> np.ndarray:
    """A Gaussian of `sigma` pixels out to where it hardly counts, with a sum of 1."""
    reach = int(2.5 * sigma + 0.25)
    taps = np.exp(-0.5 * np.square(np.arange(-reach, reach + 1) / max(sigma, 1e-3)))
    return taps / taps.sum()


def smooth(values: Array, sigma: float, axes: Sequence[int], step: int = 1) -> Array:
    """Blur along `axes`, with zeros past the edges, and keep every `step`th pixel."""
    taps = gaussian_taps(sigma).tolist()
    for axis in axes:
        side, reach = values.shape[axis], len(taps) // 2
        padded = jnp.pad(values, [(reach * (own == axis),) * 2 for own in range(values.ndim)])
        lags = [jax.lax.slice_in_dim(padded, i, i + side, step, axis) for i in range(len(taps))]
        values = computed_once(sum(tap * lag for tap, lag in zip(taps, lags, strict=True)))
    return values
