"""Scoring and sampling under a batch of models: one pytree whose leaves have leading axes."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Shape = tuple[int, ...]


def score_each(
    score: Callable[[Any, Array], Array], models: Any, batch: Shape, x: Array, event_dim: int = 1
) -> Float[Array, "*broadcast"]:
    """`score(model, values)`, with the models' `batch` broadcast against the values in x."""
    event = x.shape[-event_dim:]
    shape = jnp.broadcast_shapes(batch, x.shape[:-event_dim])
    widened = shape[len(shape) - len(batch) :]
    values = jnp.broadcast_to(x, (*shape, *event)).reshape(-1, math.prod(widened), *event)
    return jax.vmap(score, (0, 1), 1)(_flat_batch(models, batch, widened), values).reshape(shape)


def sample_each(
    sample: Callable[..., Array], key: PRNGKeyArray, models: Any, batch: Shape, shape: Shape
) -> Array:
    """`sample(model, key, shape)` for each model, with the axes of `batch` after `shape`."""
    each = jax.vmap(lambda model, key: sample(model, key, shape), out_axes=len(shape))
    draws = each(_flat_batch(models, batch, batch), jax.random.split(key, math.prod(batch)))
    return draws.reshape(*shape, *batch, *draws.shape[len(shape) + 1 :])


def _flat_batch(models: Any, batch: Shape, widened: Shape) -> Any:
    """The models, broadcast from `batch` to `widened`, along one axis."""

    def flatten(leaf: Array) -> Array:
        own = jnp.shape(leaf)[len(batch) :]
        return jnp.broadcast_to(leaf, (*widened, *own)).reshape(math.prod(widened), *own)

    return jax.tree.map(flatten, models)
