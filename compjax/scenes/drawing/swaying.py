"""How an object's parts move in its own frame: a Markov chain that keeps to the prior."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from compjax.core.compiling import stage
from compjax.scenes.chart.subtrees import Tree, retrace
from compjax.scenes.constraints.factors import log_factor
from compjax.scenes.writing.tables import Tables


@stage("glue")
def swayed(seed: Array, tables: Tables, tree: Tree, persistence: Array) -> Tree:
    """A sweep of Metropolis steps, in which each part may move with all that lies below it.

    The steps have the variance of a part that keeps `persistence` of its offset from its mean.
    """

    def log_weight(own: Tree) -> Array:
        return retrace(tables, None, own)[0].log_prior[1:].sum() + log_factor(tables, own)

    def step(state: tuple[Tree, Array], move: Any) -> tuple[tuple[Tree, Array], None]:
        (own, weight), (node, normal, uniform) = state, move
        variance = jnp.asarray(tables.edges.variance)[own.edge[node]]
        # Rounding up or down at random keeps the mean, and is alike in both directions.
        shift = jnp.floor(normal * jnp.sqrt(2 * (1 - persistence) * variance) + uniform[:2])
        below = jnp.arange(len(own.symbol)) == node
        for _ in range(tables.depth):
            below |= below[own.parent] & (own.parent >= 0)
        below &= own.symbol >= 0
        moved = own._replace(place=own.place + below[:, None] * shift.astype(own.place.dtype)[None])
        other = log_weight(moved)
        accepted = jnp.log(uniform[2]) < other - weight
        return jax.tree.map(lambda x, y: jnp.where(accepted, x, y), (moved, other), state), None

    count, (normal_key, uniform_key) = len(tree.symbol) - 1, jax.random.split(jax.random.key(seed))
    moves = (
        1 + jnp.arange(count),
        jax.random.normal(normal_key, (count, 2)),
        jax.random.uniform(uniform_key, (count, 3)),
    )
    return jax.lax.scan(step, (tree, log_weight(tree)), moves)[0][0]
