"""The one log-posterior of a scene, against the interpretation with every brick off.

It is the sum of the trees' own scores, less a penalty for each pair that overlaps.
The best parse, the sampler and `inference.log_posterior` all change it through `switch`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from compjax.core.logs import IMPOSSIBLE, possible
from compjax.core.pytrees import take
from compjax.scenes.chart.inside import Chart
from compjax.scenes.chart.subtrees import Tree
from compjax.scenes.constraints.factors import log_factor
from compjax.scenes.posterior.overlap import (
    Candidates,
    Overlap,
    bounds,
    overlap_penalty,
    shared_areas,
)


class Interpretation(NamedTuple):
    """Which of some trees are on.

    Attributes:
        on: For each tree.
        overlap: Each tree's overlap with those that are on.
        log_posterior: Its value, if the prior allows all that are on.
    """

    on: Bool[Array, " tree"]
    overlap: Overlap
    log_posterior: Float[Array, ""]

    @classmethod
    def empty(cls, candidates: Candidates) -> "Interpretation":
        """With every tree off."""
        nothing = jnp.zeros_like(candidates.score)
        overlap = Overlap(nothing, nothing.astype(int), jnp.zeros_like(candidates.evidence))
        return cls(on=nothing > 0, overlap=overlap, log_posterior=jnp.zeros(()))

    @property
    def allowed(self) -> Bool[Array, ""]:
        """Whether the prior gives it a chance."""
        return jnp.all(self.overlap.allowed | ~self.on)


def terminal_nodes(chart: Chart, tree: Tree) -> tuple[Int[Array, " terminal"], Array]:
    """The nodes of a tree that are terminals, in order, and whether each of those exists."""
    is_terminal = chart.tables.is_terminal(tree.symbol)
    ranks = jnp.arange(chart.tables.terminals)[:, None]
    nodes = jnp.sum(jnp.cumsum(is_terminal)[None] <= ranks, axis=1)
    return jnp.minimum(nodes, len(is_terminal) - 1), nodes < len(is_terminal)


def as_candidate(chart: Chart, tree: Tree) -> Candidates:
    """Score a tree by itself: its log-prior odds, its constraints' factors, and its evidence.

    Each terminal adds its log-ratio times its kind's weight, which allows for its usual overlap.
    One that lies on earlier terminals of its tree by more than that keeps less of what is positive.
    """
    lattice, level, (nodes, there) = chart.lattice, tree.level, terminal_nodes(chart, tree)
    symbol, place = take((tree.symbol, tree.place), nodes)
    own, pose = take(chart.tables.symbols, symbol), take(lattice.levels, level)
    evidence = jnp.where(there, chart.at(symbol, level, place), 0)
    size, angle = lattice.stride * pose.scale * own.scale * there, None
    if not (lattice.upright and chart.tables.upright):
        angle = jnp.radians(pose.rotation + jnp.where(pose.mirrored, -1, 1) * own.rotation)
    candidates = Candidates(
        score=jnp.zeros(()),
        root=jnp.stack([tree.symbol[0], lattice.index(level, tree.place[0])]),
        center=lattice.in_picture(level, place + own.center_offset),
        half=size[:, None] * own.extent / 2,
        angle=angle,
        weight=own.weight,
        evidence=jnp.maximum(evidence, 0),
    )
    areas = 4 * jnp.where(there, candidates.half.prod(axis=1), 1)
    cover = jnp.tril(shared_areas(candidates, candidates), -1).sum(axis=1) / areas
    lost = candidates.evidence * jnp.clip(cover - own.allowance - 1e-5, 0, 1)
    # A node that is no terminal may not leave the lattice either.
    stray = (tree.symbol >= 0) & ~lattice.holds(level, tree.place)
    prior = chart.log_root(tree.symbol[0], level) + tree.log_prior.sum() + IMPOSSIBLE * stray.any()
    prior += log_factor(chart.tables, tree)
    score = jnp.maximum(prior + (evidence - lost).sum(), IMPOSSIBLE)
    return candidates._replace(score=score, evidence=candidates.evidence - lost)


def touching(boxes: Float[Array, "tree 4"], box: Float[Array, " 4"]) -> Bool[Array, " tree"]:
    """Which of the trees' `bounds` overlap one of them."""
    rows = (boxes[:, 0] < box[2]) & (boxes[:, 2] > box[0])
    return rows & (boxes[:, 1] < box[3]) & (boxes[:, 3] > box[1])


def switch(
    state: Interpretation,
    candidates: Candidates,
    boxes: Float[Array, "tree 4"],
    index: Int[Array, ""],
    watched: Bool[Array, " tree"],
    chunk: int,
) -> Interpretation:
    """Turn one tree on or off, in time that grows with the number of trees that it touches.

    Args:
        state: The interpretation before.
        candidates: All the trees.
        boxes: Their `bounds`.
        index: The tree.
        watched: The trees for which `overlap` is kept up to date, besides those that are on.
        chunk: How many neighbours to compare with it at once.
    """
    own, sign = take(candidates, index), jnp.where(state.on[index], -1, 1)
    near = touching(boxes, boxes[index]) | (candidates.root == own.root[None]).all(axis=1)
    near = (near & (watched | state.on)).at[index].set(False)
    chunk = min(chunk, len(near))

    def scaled(found: Overlap, factors: Array) -> Overlap:
        return jax.tree.map(lambda x: x * factors.reshape(-1, *[1] * (x.ndim - 1)), found)

    def next_chunk(carry: Any) -> Any:
        """Update `overlap` for some neighbours, and add what those that are on do to the tree."""
        waiting, overlap, total = carry
        real, others = jax.lax.top_k(waiting.astype(jnp.float32), chunk)
        theirs, ours = jax.vmap(overlap_penalty, (0, None))(take(candidates, others), own)
        theirs = scaled(theirs, sign * (real > 0))
        ours = scaled(ours, state.on[others] & (real > 0))
        overlap = jax.tree.map(lambda x, y: x.at[others].add(y), overlap, theirs)
        total = jax.tree.map(lambda x, y: x + y.sum(axis=0), total, ours)
        return waiting.at[others].set(False), overlap, total

    nothing = jax.tree.map(lambda x: jnp.zeros_like(x[0]), state.overlap)
    _, overlap, total = jax.lax.while_loop(
        lambda x: x[0].any(), next_chunk, (near, state.overlap, nothing)
    )
    return Interpretation(
        on=state.on.at[index].set(sign > 0),
        overlap=jax.tree.map(lambda x, y: x.at[index].set(y), overlap, total),
        log_posterior=state.log_posterior + sign * (own.score - total.penalty),
    )


def interpret(candidates: Candidates, on: Bool[Array, " tree"]) -> tuple[Interpretation, Array]:
    """Turn on some trees in their order. Also gives what each adds to those before it."""
    boxes = bounds(candidates)

    def add(carry: Any) -> Any:
        state, gains = carry
        index = jnp.argmax(on & ~state.on)
        state = switch(state, candidates, boxes, index, state.on, chunk=2)
        return state, gains.at[index].set(candidates.score[index] - state.overlap.penalty[index])

    start = (Interpretation.empty(candidates), jnp.zeros_like(candidates.score))
    return jax.lax.while_loop(lambda x: jnp.any(on & ~x[0].on), add, start)


def log_posterior(candidates: Candidates, on: Bool[Array, " tree"]) -> Float[Array, ""]:
    """That of the interpretation in which just these trees are on; -inf if it is impossible."""
    state, _ = interpret(candidates, on)
    allowed = state.allowed & possible(state.log_posterior)
    return jnp.where(allowed, state.log_posterior, -jnp.inf)
