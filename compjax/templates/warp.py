"""Reading an array between its pixels, and past its edges."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from compjax.templates.compiling import computed_once


def pose_matrix(
    scale: Float[ArrayLike, "*batch"],
    degrees: Float[ArrayLike, "*batch"],
    mirrored: ArrayLike = False,
) -> Float[Array, "*batch 2 2"]:
    """From (row, column) in a thing's own frame to the picture's: mirror, then turn and scale."""
    angle, flip = jnp.radians(degrees), 1 - 2 * jnp.asarray(mirrored, float)
    cos, sin = scale * jnp.cos(angle), scale * jnp.sin(angle)
    return jnp.stack([jnp.stack([cos, -sin * flip], -1), jnp.stack([sin, cos * flip], -1)], -2)


def transform(
    matrix: Float[ArrayLike, "2 2"], points: Float[ArrayLike, "*batch 2"]
) -> Float[Array, "*batch 2"]:
    """The matrix times each point, by plain arithmetic, which no accelerator rounds."""
    matrix, points = jnp.asarray(matrix), jnp.asarray(points)
    rows, columns = points[..., 0], points[..., 1]
    return jnp.stack([first * rows + second * columns for first, second in matrix], axis=-1)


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
