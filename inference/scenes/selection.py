"""Choosing among proposed trees, by the log-posterior alone."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int

from compjax.core.compiling import stage
from compjax.core.logs import possible
from compjax.scenes.posterior.interpretation import Interpretation, switch, touching
from compjax.scenes.posterior.overlap import Candidates, bounds

ANY_NUMBER = -1

_NEIGHBOURS = 32  # Compared in one step. More take fewer steps, and waste more on a lone tree.
_LEAST_GAIN = 1e-3  # Above the rounding of a trial that puts everything back as it was.
# Trees of one symbol whose boxes agree within this share of their size are duplicates. A trial bans
# them together, or it would only trade a tree for its own copy.
_SAME_PLACE = 0.25


@stage("glue")
def select(
    candidates: Candidates,
    is_object: Bool[Array, " tree"],
    threshold: ArrayLike,
    n_objects: ArrayLike = ANY_NUMBER,
    level: Int[Array, " tree"] | None = None,
) -> Bool[Array, " tree"]:
    """Greedy ascent of the log-posterior, and then one pass of local search.

    The tree that gains most is turned on, while any gains. Each chosen tree then has a trial: it is
    banned, its neighbours are turned off, and the gap is filled greedily. A better result is kept.

    Args:
        candidates: The trees.
        is_object: Which of them are objects.
        threshold: What each object must pay besides its prior odds.
        n_objects: How many objects there are, or `ANY_NUMBER`.
        level: The pose of each. An object is not given up for clutter of another pose: real
            parts differ in size, and would each do better at a scale of their own.

    Returns:
        Which trees are on.
    """
    real = possible(candidates.score)
    candidates = candidates._replace(score=candidates.score - threshold * is_object)
    boxes, counted = bounds(candidates), jnp.asarray(n_objects) >= 0

    def flip(state: Interpretation, index: Array) -> Interpretation:
        return switch(state, candidates, boxes, index, real, _NEIGHBOURS)

    def next_change(state: Interpretation, leaving: Array, eligible: Array) -> Int[Array, ""]:
        """A tree that is still to leave, or else the one that gains most; -1 if none gains."""
        gain = candidates.score - state.overlap.penalty
        too_few = jnp.sum(state.on & is_object) < n_objects
        wanted = jnp.where(too_few, is_object, (gain > 0) & ~(counted & is_object))
        wanted &= eligible & ~state.on & state.overlap.allowed
        rank = jnp.where(leaving, jnp.inf, jnp.where(wanted, gain, -jnp.inf))
        best = jnp.argmax(rank)
        return jnp.where(rank[best] > -jnp.inf, best, -1)

    def refill(state: Interpretation, leaving: Array, eligible: Array) -> Interpretation:
        """Turn off some trees, and then add eligible ones while any gains."""

        def change(carry: Any) -> Any:
            state, leaving, eligible, index = carry
            state = flip(state, index)
            # A newcomer that overloads another tree's terminal leaves again, for good.
            refused = ~state.allowed & state.on[index]
            leaving, eligible = leaving.at[index].set(refused), eligible.at[index].min(~refused)
            return state, leaving, eligible, next_change(state, leaving, eligible)

        start = (state, leaving, eligible, next_change(state, leaving, eligible))
        return jax.lax.while_loop(lambda carry: carry[3] >= 0, change, start)[0]

    def lost_to_clutter(before: Interpretation, after: Interpretation) -> Bool[Array, ""]:
        """Whether clutter of another pose stands where an object was."""
        if level is None:
            return jnp.array(False)
        lost = jnp.argmax(before.on & ~after.on & is_object)
        clutter = after.on & ~is_object & touching(boxes, boxes[lost])
        return jnp.any(clutter & (level != level[lost]))

    def trial(carry: Any) -> Any:
        """The first starts from nothing. Each later one bans a tree, and frees its neighbours."""
        state, untried, first = carry
        index = jnp.argmax(untried & state.on)
        box = boxes[index]
        close = jnp.abs(boxes - box[None]) <= _SAME_PLACE * jnp.tile(box[2:] - box[:2], 2)[None]
        duplicates = close.all(axis=1) & (candidates.root[:, 0] == candidates.root[index, 0])
        duplicates = duplicates.at[index].set(True) & ~first
        leaving = state.on & (touching(boxes, box) | duplicates)
        tried = refill(state._replace(log_posterior=jnp.zeros(())), leaving, real & ~duplicates)
        fewer_objects = jnp.sum(tried.on & is_object) < jnp.sum(state.on & is_object)
        refused = fewer_objects & (counted | lost_to_clutter(state, tried))
        better = (tried.log_posterior > _LEAST_GAIN) & ~refused
        state = jax.tree.map(lambda x, y: jnp.where(first | better, x, y), tried, state)
        return state, jnp.where(first, state.on, untried.at[index].set(False)), jnp.array(False)

    def unfinished(carry: Any) -> Bool[Array, ""]:
        state, untried, first = carry
        return first | jnp.any(state.on & untried)

    start = (Interpretation.empty(candidates), jnp.zeros_like(real), jnp.array(True))
    return jax.lax.while_loop(unfinished, trial, start)[0].on
