"""From the cells of a tree to the pose of each of its nodes in the picture."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.chunking import map_in_chunks
from compjax.core.compiling import stage
from compjax.core.peaks import parabola_peak
from compjax.core.poses import Pose, transform
from compjax.core.pytrees import take
from compjax.scenes.chart.inside import Chart
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.rules import rules_of
from compjax.scenes.chart.subtrees import Tree
from compjax.scenes.writing.symbols import LATTICE_VARIANCE
from compjax.scenes.writing.tables import Tables
from compjax.templates.projection import centred_bank

_WORK_PER_PLACE = 32  # About the values that the work on one place of a window holds.
_CROSS = np.array([(0, 0), (-1, 0), (0, -1), (1, 0), (0, 1)])


class PosedTree(NamedTuple):
    """A tree with what its reader wants to know of each node.

    Attributes:
        tree: Its symbols and cells.
        center: In the picture's pixels. A whole's follows from its parts', which is finer.
        brick: The centre of its brick on the lattice.
        fine_scale: A terminal's own scale, which multiplies that of its symbol and its level.
        fine_rotation: Its own angle, likewise.
        template: A terminal's template, or -1.
        score: A terminal's log-ratio, and for any other node that of its whole subtree.
        spread: The uncertainty of a part's place, in pixels; or 0 if it was not worked out.
    """

    tree: Tree
    center: Float[Array, "node 2"]
    brick: Float[Array, "node 2"]
    fine_scale: Float[Array, " node"]
    fine_rotation: Float[Array, " node"]
    template: Int[Array, " node"]
    score: Float[Array, " node"]
    spread: Float[Array, " node"]


@stage("glue")
def likeliest_poses(
    chart: Chart, state: Int[Array, "terminal tile side side"], trees: Tree, wanted: Any = True
) -> PosedTree:
    """Several trees, with each terminal in its state from `TerminalMaps.state`.

    Only those that are `wanted` are sure to have their `spread`.
    """

    def one(tree: Tree) -> PosedTree:
        cells = state.reshape(len(state), -1).at[
            tree.symbol, chart.lattice.index(tree.level, tree.place)
        ]
        return posed_in_chart(chart, tree, cells.get(mode="clip", wrap_negative_indices=False))

    def spreads(some: tuple[Tree, Array]) -> Array:
        trees, wanted = some
        each = jax.vmap(partial(_spreads, chart))
        has_parts = wanted & (trees.parent >= 0).any(axis=1)
        return jax.lax.cond(has_parts.any(), each, lambda x: jnp.zeros_like(x.log_prior), trees)

    rows = trees, jnp.broadcast_to(wanted, trees.level.shape)
    values_each = _WORK_PER_PLACE * chart.tables.nodes * chart.tables.choices
    return jax.vmap(one)(trees)._replace(spread=map_in_chunks(spreads, rows, values_each))


def _spreads(chart: Chart, tree: Tree) -> Float[Array, " node"]:
    """How far from its cell each part lies, in root mean square, given its parent's cell."""
    tables, lattice = chart.tables, chart.lattice
    steps = np.moveaxis(np.indices(2 * np.array(tables.reach) + 1), 0, -1) - tables.reach
    edges, rules = take((tables.edges, rules_of(tables)), tree.edge)
    places = (take(tree.place, tree.parent) + edges.middle)[:, None, None] + steps[None]
    odds = chart.at(tree.symbol[:, None, None], tree.level, places)
    odds += rules.log_rows[:, :, None] + rules.log_columns[:, None]
    squares = jnp.square(places - tree.place[:, None, None]).sum(axis=-1)
    variance = (jax.nn.softmax(odds, axis=(1, 2)) * squares).sum(axis=(1, 2)) + 2 * LATTICE_VARIANCE
    cell = lattice.stride * take(lattice.levels.scale, tree.level)
    return jnp.where((tree.parent >= 0) & (edges.alternatives == 0), cell * jnp.sqrt(variance), 0)


def posed_in_chart(chart: Chart, tree: Tree, state: Int[Array, " node"]) -> PosedTree:
    """`posed`, with each terminal refined within its cell, if cells are larger than pixels.

    Along each axis it moves to the peak of the parabola through three values of its evidence.
    """
    lattice, level = chart.lattice, tree.level
    around = chart.at(tree.symbol[None], level, tree.place[None] + _CROSS[:, None])
    here, before, after = around[:1], around[1:3], around[3:]
    is_coarse = lattice.stride * take(lattice.levels.scale, level) > 1
    shift = jnp.where(
        is_coarse & (2 * here > before + after), parabola_peak(before, here, after, 0.5), 0
    )
    return posed(chart.tables, lattice, tree, state, shift.T, here[0])


def posed(
    tables: Tables,
    lattice: Lattice,
    tree: Tree,
    state: Int[Array, " node"],
    shift: Any = 0.0,
    evidence: Any = 0.0,
) -> PosedTree:
    """Place a tree whose terminals have these states, shifts in cells, and weighted log-ratios.

    From the terminals up, a whole is centred at the mean of where its parts imply that it is.
    """
    symbol, there = tree.symbol, tree.symbol >= 0
    symbols, edges = take(tables.symbols, symbol), take(tables.edges, tree.edge)
    is_terminal = tables.is_terminal(symbol)
    template, fine = _fine_poses(tables, symbol, state)
    own = jax.vmap(transform)(Pose(symbols.scale, symbols.rotation).matrix, fine[:, 2:])
    brick = tree.place + symbols.center_offset
    leaves = brick + jnp.where(is_terminal[:, None], own + shift, 0)
    evidence = jnp.where(is_terminal, evidence, 0)

    usual = jnp.where((edges.alternatives > 0)[:, None], 0, edges.mean + symbols.center_offset)

    def to_parents(values: Array) -> Array:
        return jax.ops.segment_sum(values, tree.parent, tables.nodes)  # The root's -1 is dropped.

    parts = to_parents(there.astype(float))[:, None]

    def pass_up(_: int, below: tuple[Array, Array]) -> tuple[Array, Array]:
        center, score = below
        mean = to_parents(jnp.where(there[:, None], center - usual, 0)) / jnp.maximum(parts, 1)
        return jnp.where(parts > 0, mean, leaves), evidence + to_parents(score + tree.log_prior)

    center, score = jax.lax.fori_loop(0, tables.depth, pass_up, (leaves, evidence))
    center, brick = lattice.in_picture(tree.level, jnp.stack([center, brick]))
    return PosedTree(
        tree=tree,
        center=center,
        brick=brick,
        fine_scale=fine[:, 0],
        fine_rotation=fine[:, 1],
        template=template,
        score=jnp.where(is_terminal, evidence / symbols.weight, score),
        spread=jnp.zeros_like(score),
    )


def _fine_poses(
    tables: Tables, symbol: Array, state: Array
) -> tuple[Array, Float[Array, "node 4"]]:
    """Each terminal's template, and its own scale, rotation, and offset in rows and columns."""
    template, fine = jnp.full_like(symbol, -1), jnp.tile(jnp.eye(4)[0], (len(symbol), 1))
    for group, (first, after) in zip(tables.groups, tables.group_spans, strict=True):
        grid, templates = group.evidence.poses, group.n_templates
        centers = centred_bank(grid).centers
        pairs = np.array([(s, r) for s in grid.scales for r in grid.rotations])
        table = np.hstack([pairs.repeat(len(grid.offsets), axis=0), centers - centers[0]])
        inside = (symbol >= first) & (symbol < after)
        template = jnp.where(inside, state % templates, template)
        fine = jnp.where(inside[:, None], jnp.take(table, state // templates, 0, mode="clip"), fine)
    return template, fine
