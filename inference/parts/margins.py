"""Linear support vector machines on normalised windows, many at once, and their dense scores."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.core.compiling import stage
from compjax.core.matching import correlation_maps, einsum

# Fixed counts, so that all the machines step together. Each round starts from the last's weights.
_STEPS, _LINE_STEPS = 24, 3
_BIAS_INPUT = 0.5  # The constant input that stands for a bias. At this size it is hardly penalised.


@stage("arrays")
def fit_svms(
    windows: Float[Array, "window value"],
    signs: Float[Array, " window"],
    costs: Float[Array, "machine window"],
    start: Float[Array, "machine value+1"],
) -> Float[Array, "machine value+1"]:
    """Linear SVMs with the squared hinge loss, by Polak-Ribiere conjugate gradients in the primal.

    Each minimises |w|^2 / 2 + sum(cost * max(0, 1 - sign * score)^2).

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
        weights, slack, direction, last_descent = state
        loss_slopes = 2 * costs * jnp.maximum(slack, 0) * signs[None]
        on_bias = _BIAS_INPUT * loss_slopes.sum(axis=1, keepdims=True)
        descent = jnp.hstack([einsum("mw,wv->mv", loss_slopes, windows), on_bias]) - weights
        turn = dot(descent, descent - last_descent)
        polak_ribiere = turn / jnp.maximum(dot(last_descent, last_descent), 1e-20)
        direction = descent + jnp.maximum(polak_ribiere, 0) * direction
        change, length = margins(direction), jnp.zeros((len(weights), 1))
        # The line search is Newton's method, on an objective that is piecewise quadratic.
        for _ in range(_LINE_STEPS):
            left = slack - length * change
            active_change = 2 * costs * (left > 0) * change
            slope = dot(weights + length * direction, direction) - dot(active_change, left)
            curvature = dot(direction, direction) + dot(active_change, change)
            length -= slope / jnp.maximum(curvature, 1e-20)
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
