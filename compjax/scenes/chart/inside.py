"""The inside pass: dynamic programming over the Markov part of a grammar. It sees no pictures."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from compjax.core.compiling import computed_once
from compjax.core.logs import IMPOSSIBLE, safe_log
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.writing.tables import Edges, Tables, log_scale_share


class Chart(NamedTuple):
    """A grammar over one picture.

    Attributes:
        inside: For each symbol and cell, the best or the summed log-ratio of its subtrees. A
            terminal's is its own times its weight.
    """

    tables: Tables
    lattice: Lattice
    inside: Float[Array, "symbol tile side side"]

    def at(self, symbol: Array, level: Array, place: Int[Array, "*batch 2"]) -> Array:
        """`inside` at some cells of one level."""
        index = self.lattice.index(level, place)
        flat = self.inside.reshape(len(self.inside), -1)
        return jnp.where(
            index >= 0, flat[jnp.maximum(symbol, 0), jnp.maximum(index, 0)], IMPOSSIBLE
        )

    def log_root(self, symbol: Array, level: Array) -> Array:
        """The prior log-odds of a root. None is looked for in a picture that is smaller than it."""
        size = self.lattice.levels.size[level] // self.lattice.stride
        fits = (self.tables.symbols.extent[symbol] - 1 <= size).all()
        spread, scale = self.tables.symbols.scale_spread[symbol], self.lattice.levels.scale[level]
        odds = self.tables.log_priors(self.lattice.turns)[0][symbol]
        return jnp.where(
            fits, odds + log_scale_share(spread, scale, self.tables.conventions), IMPOSSIBLE
        )

    def odds(self, symbol: Array) -> Float[Array, "tile side side"]:
        """The log-odds of a root of one symbol at every cell, if it were alone in the picture."""
        log_root = jax.vmap(self.log_root, (None, 0))(symbol, self.lattice.level)
        log_root = jnp.where(self.lattice.used, log_root, IMPOSSIBLE)
        return jnp.maximum(self.inside[symbol] + log_root[:, None, None], IMPOSSIBLE)


class Rules(NamedTuple):
    """Edges as the inside pass takes them: children before parents, with laws as logarithms.

    The slope of a log-ratio in any of these logarithms is an expected count: the outside pass.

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
    return Rules(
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


def rules_of(tables: Tables) -> Rules:
    """All of a grammar's edges as rules."""
    return jax.vmap(lambda edge: rule_of(edge, tables.reach))(tables.edges)


def inside_pass(
    tables: Tables,
    lattice: Lattice,
    log_ratio: Float[Array, "terminal tile side side"],
    *,
    best: bool,
    p_on: bool = True,
) -> Chart:
    """The inside pass, max-product or sum-product, which fills the chart from the terminals up.

    Parts are taken as independent, each under its marginal law of place. Overlap beyond the usual
    and the user's constraints are left out.

    Args:
        tables: The grammar.
        lattice: The poses.
        log_ratio: Each terminal's evidence, l(s).
        best: Take the best subtree (max-product), and not the sum over all (sum-product).
        p_on: Count the backbone's factor 1 / (1 - p_on) for each brick that is named.

    Returns:
        The chart.
    """
    inside = weighted(tables, log_ratio)
    if not tables.depth:
        return Chart(tables, lattice, inside)
    rules, log_named = rules_of(tables), tables.log_priors(lattice.turns)[1] * p_on
    rules = rules._replace(log_present=rules.log_present + log_named[rules.child])

    def step(inside: Array, rule: Rules) -> tuple[Array, None]:
        return apply_rule(lattice, inside, rule, inside[rule.child], best), None

    return Chart(tables, lattice, jax.lax.scan(step, inside, rules)[0])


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
        joined = jnp.where(rule.is_or, _reduce([so_far, added], best), so_far + added)
        total = jnp.maximum(jnp.where(rule.rank == 0, added, joined), IMPOSSIBLE)
        return jnp.where(lattice.holds(level, lattice.cells_of(corner)), total, IMPOSSIBLE)

    return inside.at[rule.parent].set(lattice.map(jax.vmap(update), inside[rule.parent]))


def weighted(tables: Tables, log_ratio: Array) -> Float[Array, "symbol tile side side"]:
    """`Chart.inside` for the terminals, with 0 for the other symbols."""
    weights = tables.symbols.weight[: len(log_ratio), None, None, None]
    others = jnp.zeros((len(tables.symbols.weight) - len(log_ratio), *log_ratio.shape[1:]))
    return jnp.concatenate([weights * log_ratio, others])


def message(
    rule: Rules, around: Float[Array, "wide_row wide_column"], best: bool
) -> Float[Array, "row column"]:
    """What one child adds to its parent at each cell: a convolution in the log domain.

    `around` holds the child's scores, with a margin of the window's reach. The law of its place is
    separable, so rows and then columns are reduced. The role may also be left empty.
    """
    for axis, log_probs in enumerate((rule.log_rows, rule.log_columns)):
        count = around.shape[axis] - len(log_probs) + 1
        shifted = [
            jax.lax.slice_in_dim(around, step, step + count, axis=axis) + log_probs[step]
            for step in range(len(log_probs))
        ]
        around = computed_once(_reduce(shifted, best))
    return _reduce([around + rule.log_present, rule.log_absent], best)


def axis_law(edge: Edges, axis: int, most: int) -> Float[Array, " step"]:
    """The log-law of a part's row or column, at each step from -`most` to `most` off its middle."""
    steps = jnp.arange(-most, most + 1)
    log_density = -0.5 * (steps + edge.middle[axis] - edge.mean[axis]) ** 2 / edge.variance[axis]
    return jax.nn.log_softmax(jnp.where(abs(steps) <= edge.reach[axis], log_density, IMPOSSIBLE))


def _reduce(terms: list[Array], best: bool) -> Array:
    """The maximum, or log-sum-exp. Scores span hundreds of nats, so each cell has its own shift."""
    top = functools.reduce(jnp.maximum, terms)
    if best or len(terms) == 1:
        return top
    top = jax.lax.stop_gradient(top)
    return top + jnp.log(sum(jnp.exp(term - top) for term in terms))
