"""Weighted interpretations that stand for a backbone: all of them, or draws."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from compjax.bricks.backbone import Backbone, unbatched
from compjax.bricks.enumeration import TooManyInterpretations, enumerate_states, row_limit
from compjax.io.validation import check_key

DEFAULT_DRAWS = 200_000  # The error of a law falls as its square root, and time grows with it.


class Population(NamedTuple):
    """Interpretations with log-weights that sum to 1, and whether they are all that there are."""

    states: Int[Array, "row brick"]
    log_weights: Float[Array, " row"]
    exact: bool


def populate(
    backbone: Backbone, watched: Iterable[str], key: PRNGKeyArray | None, draws: int | None
) -> Population:
    """Enumerate, unless `draws` is given, or there is a key and enumeration is refused."""
    if key is not None:
        check_key(key)
    limit = row_limit(unbatched(backbone).graph)
    if draws is None:
        try:
            states = jnp.asarray(enumerate_states(backbone.graph))
            return Population(states, backbone.log_prob(states), exact=True)
        except TooManyInterpretations:
            if key is None:
                raise
            draws = min(DEFAULT_DRAWS, limit)
    if key is None:
        raise ValueError("draws need a key, such as key=jax.random.key(0)")
    if not isinstance(draws, Integral) or not 1 <= draws <= limit:
        raise ValueError(f"draws must be a whole number from 1 to {limit:,} here, not {draws}")
    states, log_weights = weighted_draws(key, backbone, watched, int(draws))
    return Population(states, log_weights - jax.nn.logsumexp(log_weights), exact=False)


def weighted_draws(
    key: PRNGKeyArray, backbone: Backbone, watched: Iterable[str], count: int
) -> tuple[Int[Array, "row brick"], Float[Array, " row"]]:
    """Importance sampling from a backbone in which the `watched` bricks are often on.

    Plain draws would never show a brick that is on with probability 1e-9. The bricks that can turn
    a watched one on share an even chance of doing so, which keeps every weight under 2.
    """
    graph = backbone.graph
    favoured = np.zeros(len(graph.names), bool)
    favoured[list(graph.above(map(backbone.index, watched)))] = True
    favoured &= graph.may_be_root
    floor = np.where(favoured, -math.log(2 * max(favoured.sum(), 1)), -np.inf)
    leaves = jnp.maximum(backbone.log_on, floor), backbone.log_given_on
    proposal = Backbone.tree_unflatten(graph, jax.lax.stop_gradient(leaves))
    states = proposal.sample(key, (count,))
    return states, backbone.log_prob(states) - proposal.log_prob(states)


def pick(key: PRNGKeyArray, log_weights: Float[Array, " row"], count: int) -> Int[Array, " draw"]:
    """Rows in proportion to their weights, by descending a tree of partial sums.

    Unlike a running sum in float32, it tells apart the light rows of a long list, and never lands
    on a weight of 0.
    """
    depth = (len(log_weights) - 1).bit_length()
    weights = jnp.exp(log_weights - log_weights.max())
    levels = [jnp.pad(weights, (0, 2**depth - len(weights)))]
    while len(levels) < depth:
        levels.append(levels[-1].reshape(-1, 2).sum(axis=1))
    row = jnp.zeros(count, jnp.int32)
    for level, u in zip(levels[::-1], jax.random.uniform(key, (depth, count)), strict=False):
        left, right = level[2 * row], level[2 * row + 1]
        row = 2 * row + (u < right / (left + right))
    return row
