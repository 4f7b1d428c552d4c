"""Operations on planes of pixels, each written as a CPU runs it fastest."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.core.compiling import computed_once
from compjax.core.matching import einsum

_BAND = 64  # A filter is a product with a banded matrix, in pieces of this many outputs.


def oriented(down: Array, right: Array, count: int) -> Float[Array, "direction row column"]:
    """Each gradient's length, shared between the two directions nearest to its own."""
    length, turn = computed_once((safe_sqrt(down**2 + right**2), count * _turns(down, right)))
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


def separable(values: Array, taps: np.ndarray, step: int = 1) -> Array:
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


def edge_repeated(planes: Array, first: Array, size: Array) -> Array:
    """Planes that begin at `first`, with the picture's edge repeated wherever they leave it."""
    for axis in (1, 2):
        start, end = -first[axis - 1], size[axis - 1] - 1 - first[axis - 1]
        index = jax.lax.broadcasted_iota(int, planes.shape, axis)
        before, after = computed_once(
            [planes.take(x[None], axis, mode="clip") for x in (start, end)]
        )
        planes = jnp.where(index < start, before, jnp.where(index > end, after, planes))
    return planes


def cropped_like(planes: Array, like: Array) -> Array:
    """Planes without the margin that a filter took from `like`."""
    margin = (planes.shape[-1] - like.shape[-1]) // 2
    return planes[..., margin:-margin, margin:-margin]


def safe_sqrt(x: Array) -> Array:
    """The square root, with a slope of 0 at 0."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)
