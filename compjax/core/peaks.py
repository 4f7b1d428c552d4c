"""The peaks of a map of scores, and where each lies between the cells."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from compjax.core.logs import possible


def is_peak(scores: Any) -> Any:
    """Whether no cell among the eight about it is higher, along the last two axes."""
    xp: Any = jnp if isinstance(scores, jax.Array) else np
    nearby = xp.pad(scores, [(0, 0)] * (scores.ndim - 2) + [(1, 1)] * 2, constant_values=-np.inf)
    nearby = xp.maximum(xp.maximum(nearby[..., :-2], nearby[..., 1:-1]), nearby[..., 2:])
    above, level, below = nearby[..., :-2, :], nearby[..., 1:-1, :], nearby[..., 2:, :]
    return scores >= xp.maximum(xp.maximum(above, level), below)


def parabola_peak(before: Array, here: Array, after: Array, most: float) -> Array:
    """Where the parabola through three scores is highest, within `most` steps of the middle one."""
    curvature = 2 * here - before - after
    step = (after - before) / jnp.maximum(2 * curvature, 1e-6)
    return jnp.where(possible(jnp.minimum(before, after)), jnp.clip(step, -most, most), 0)
