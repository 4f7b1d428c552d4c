"""Channels that stand for directions, and so turn when the picture does."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from compjax.templates.matching import einsum


@jax.jit
def turn_channels(
    values: Float[ArrayLike, "*batch direction"], degrees: Float[ArrayLike, ""]
) -> Float[Array, "*batch direction"]:
    """What oriented channels become when their picture turns. The cells are not moved.

    Args:
        values: Channel k of n is the direction 360 k / n degrees clockwise from the right, as in
            `FrontEnd`. A single channel has no direction, and stays as it is.
        degrees: The turn, anticlockwise. It may be traced.

    Returns:
        The channels shifted around the circle, and interpolated linearly between neighbours.
    """
    values = jnp.asarray(values, float)
    count = values.shape[-1]
    shift = jnp.asarray(degrees, float) * count / 360
    whole, share = jnp.divmod(shift, 1)
    sources = jnp.arange(count) + whole.astype(int)
    lower, upper = (jax.nn.one_hot(x % count, count) for x in (sources, sources + 1))
    return einsum("...j,kj->...k", values, (1 - share) * lower + share * upper)
