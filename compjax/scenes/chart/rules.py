"""One edge of a grammar as a step of dynamic programming."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from compjax.core.compiling import computed_once
from compjax.core.logs import IMPOSSIBLE, safe_log
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.writing.tables import Edges, Tables


class Rules(NamedTuple):
    """Edges as the inside pass takes them: children before parents, with laws as logarithms.

    Attributes:
        rank: The edge's position among its parent's.
        is_or: Whether the parent takes one of its edges, and not all.
        middle: The offset of the middle of the child's window.
        log_rows: The law of the child's row in that window; and `log_columns` likewise.
        log_present: That of taking the edge, and `log_absent` that of leaving its role empty.
    """

    parent: Int[Array, " edge"]
    child: Int[Array, " edge"]
    rank: Int[Array, " edge"]
    is_or: Bool[Array, " edge"]
    middle: Int[Array, "edge 2"]
    log_rows: Float[Array, "edge row_step"]
    log_columns: Float[Array, "edge column_step"]
    log_present: Float[Array, " edge"]
    log_absent: Float[Array, " edge"]


def rule_of(edge: Edges, reach: tuple[int, ...]) -> Rules:
    """One edge as a rule, with room for a window of `reach`."""
    is_or = edge.alternatives > 0
    rule = Rules(
        parent=edge.parent,
        child=edge.child,
        rank=edge.rank,
        is_or=is_or,
        middle=edge.middle,
        log_rows=axis_law(edge, 0, reach[0]),
        log_columns=axis_law(edge, 1, reach[1]),
        log_present=safe_log(edge.probability),
        log_absent=jnp.where(is_or, IMPOSSIBLE, safe_log(1 - edge.probability)),
    )
    if (probes := edge.probes) is None:
        return rule
    rows, columns = (probes.of_steps(jnp.arange(-x, x + 1), axis) for axis, x in enumerate(reach))
    return rule._replace(
        log_rows=rule.log_rows + rows,
        log_columns=rule.log_columns + columns,
        log_present=rule.log_present + probes.present,
        log_absent=rule.log_absent + probes.absent,
    )


def rules_of(tables: Tables) -> Rules:
    """All of a grammar's edges as rules."""
    return jax.vmap(lambda edge: rule_of(edge, tables.reach))(tables.edges)


def apply_rule(
    lattice: Lattice,
    inside: Float[Array, "symbol tile side side"],
    rule: Rules,
    child: Float[Array, "tile side side"],
    best: bool,
) -> Float[Array, "symbol tile side side"]:
    """`inside`, with the message from one `child` map joined to the scores of its parent."""
    reach = len(rule.log_rows) // 2, len(rule.log_columns) // 2

    def update(level: Array, corner: Array, so_far: Array) -> Array:
        rows, columns = (
            corner[axis] + rule.middle[axis] + jnp.arange(-most, lattice.side + most)
            for axis, most in enumerate(reach)
        )
        added = message(rule, lattice.read(child, level, rows, columns, IMPOSSIBLE), best)
        joined = jnp.where(rule.is_or, _either(so_far, added, best), so_far + added)
        total = jnp.maximum(jnp.where(rule.rank == 0, added, joined), IMPOSSIBLE)
        return jnp.where(lattice.holds(level, lattice.cells_of(corner)), total, IMPOSSIBLE)

    return inside.at[rule.parent].set(lattice.map(jax.vmap(update), inside[rule.parent]))


def message(
    rule: Rules, around: Float[Array, "wide_row wide_column"], best: bool
) -> Float[Array, "row column"]:
    """What one child adds to its parent at each cell: a convolution in the log domain.

    `around` holds the child's scores, with a margin of the window's reach. The law of its place is
    separable, so rows and then columns are reduced. The role may also be left empty.
    """
    for log_probs in (rule.log_rows, rule.log_columns):
        around = computed_once((_best_of_rows if best else _sum_of_rows)(around, log_probs).T)
    return _either(around + rule.log_present, rule.log_absent, best)


def _best_of_rows(values: Float[Array, "row column"], log_probs: Array) -> Array:
    count = len(values) - len(log_probs) + 1
    lagged = (jax.lax.slice_in_dim(values, step, step + count) for step in range(len(log_probs)))
    return functools.reduce(jax.lax.max, map(jax.lax.add, lagged, jnp.unstack(log_probs)))


def _sum_of_rows(values: Float[Array, "row column"], log_probs: Array) -> Array:
    """A log-sum-exp, whose gradient is a few operations however wide the window is."""
    (rows, columns), steps = values.shape, len(log_probs)
    # Copies of the array are read back in runs that are one longer, so each begins a row later.
    copies = jnp.broadcast_to(values[None], (steps + 1, rows, columns)).reshape(-1, columns)
    lagged = copies[: steps * (rows + 1)].reshape(steps, rows + 1, columns)[:, : rows - steps + 1]
    terms = lagged + log_probs[:, None, None]
    top = jax.lax.stop_gradient(terms).max(axis=0)  # Scores span hundreds of nats.
    return top + jnp.log(jnp.exp(terms - top[None]).sum(axis=0))


def axis_law(edge: Edges, axis: int, most: int) -> Float[Array, " step"]:
    """The log-law of a part's row or column, at each step from -`most` to `most` off its middle."""
    steps = jnp.arange(-most, most + 1)
    log_density = -0.5 * (steps + edge.middle[axis] - edge.mean[axis]) ** 2 / edge.variance[axis]
    return jax.nn.log_softmax(jnp.where(abs(steps) <= edge.reach[axis], log_density, IMPOSSIBLE))


def _either(first: Array, second: Array, best: bool) -> Array:
    return jnp.maximum(first, second) if best else jnp.logaddexp(first, second)
