"""Linear support vector machines on normalised windows, many at once, and their dense scores."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.templates.compiling import stage
from compjax.templates.matching import correlation_maps, einsum

_STEPS, _LINE_STEPS = 24, 3
_BIAS_INPUT = 0.5  # The constant input that stands for a bias. At this size it is hardly penalised.


@stage("arrays")
def widest_margins(
    windows: Float[Array, "window value"],
    signs: Float[Array, " window"],
    costs: Float[Array, "machine window"],
    start: Float[Array, "machine value+1"],
) -> Float[Array, "machine value+1"]:
    """Minimise |w|^2 / 2 + sum(cost * max(0, 1 - sign * score)^2), by conjugate gradients.

    Args:
        windows: Centred, and of norm 1.
        signs: 1 for an example, and -1 for background.
        costs: What each machine pays for each window; 0 holds it out.
        start: The weights so far, with one more that `biases` reads.

    Returns:
        The weights.
    """

    def margins(weights: Array) -> Array:
        scores = einsum("mv,wv->mw", weights[:, :-1], windows) + biases(weights)[:, None]
        return signs[None] * scores

    def dot(a: Array, b: Array) -> Array:
        return (a * b).sum(axis=1, keepdims=True)

    def step(_: int, state: Any) -> Any:
        weights, slack, direction, before = state
        pull = 2 * costs * jnp.maximum(slack, 0) * signs[None]
        on_bias = _BIAS_INPUT * pull.sum(axis=1, keepdims=True)
        descent = jnp.hstack([einsum("mw,wv->mv", pull, windows), on_bias]) - weights
        polak_ribiere = dot(descent, descent - before) / jnp.maximum(dot(before, before), 1e-20)
        direction = descent + jnp.maximum(polak_ribiere, 0) * direction
        change, length = margins(direction), jnp.zeros((len(weights), 1))
        for _ in range(
            _LINE_STEPS
        ):  # Newton's method, on an objective that is piecewise quadratic.
            left = slack - length * change
            paid = 2 * costs * (left > 0) * change
            slope = dot(weights + length * direction, direction) - dot(paid, left)
            length -= slope / jnp.maximum(dot(direction, direction) + dot(paid, change), 1e-20)
        return weights + length * direction, slack - length * change, direction, descent

    state = (start, 1 - margins(start), jnp.zeros_like(start), jnp.ones_like(start))
    return jax.lax.fori_loop(0, _STEPS, step, state)[0]


def biases(weights: Any) -> Any:
    """Each machine's score for a window that does not correlate with it."""
    return _BIAS_INPUT * weights[..., -1]


@stage("arrays")
def window_correlations(
    templates: Float[Array, "template row column channel"],
    tiles: Float[Array, "tile side side channel"],
) -> Float[Array, "tile template place_row place_column"]:
    """The correlation of each unit template with every window that lies within each tile."""
    places = tuple(tiles.shape[axis] - templates.shape[axis] + 1 for axis in (1, 2))
    footprint = jnp.ones((1, *templates.shape[1:3]))
    s, _ = correlation_maps(jnp.moveaxis(tiles, 0, -1), templates[None], footprint, places)
    return s[:, 0].transpose(3, 1, 0, 2)
