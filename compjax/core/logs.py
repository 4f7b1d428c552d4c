"""Logarithms of probabilities that stay finite, in their values and their slopes."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

# Finite, so that a place where the template does not fit makes no NaN in a sum or a gradient.
IMPOSSIBLE = -1e30


def possible(score: Any) -> Any:
    """Whether a score is clear of `IMPOSSIBLE`, even once that has been weighted."""
    return score > IMPOSSIBLE / 1e6


def safe_log(x: ArrayLike) -> Array:
    """The logarithm, finite at 0 in its value and its slope."""
    x = jnp.asarray(x)
    return jnp.where(x > 0, jnp.log(jnp.where(x > 0, x, 1)), IMPOSSIBLE)
