"""Channels that stand for directions, and so turn when the picture does."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from compjax.core.matching import einsum
from compjax.core.poses import transform


@jax.jit
def turn_channels(
    values: Float[ArrayLike, "*batch direction"], matrix: Float[ArrayLike, "2 2"]
) -> Float[Array, "*batch direction"]:
    """What oriented channels become when their picture is posed. The cells are not moved.

    Args:
        values: Channel k of n is the direction 360 k / n degrees clockwise from the right, as in
            `FrontEnd`. A single channel has no direction, and stays as it is.
        matrix: A turn or a reflection of (row, column), times any scale. It may be traced.

    Returns:
        The channels moved around the circle, and interpolated linearly between neighbours.
    """
    values = jnp.asarray(values, float)
    count = values.shape[-1]
    if count == 1:
        return values
    angles = 2 * np.pi * np.arange(count) / count
    directions = np.column_stack([np.sin(angles), np.cos(angles)])
    down, right = transform(jnp.transpose(matrix), directions).T
    source = jnp.arctan2(down, right) * count / (2 * np.pi)
    gap = (source[:, None] - np.arange(count)[None] + count / 2) % count - count / 2
    return einsum("...s,ts->...t", values, jnp.maximum(1 - jnp.abs(gap), 0))
