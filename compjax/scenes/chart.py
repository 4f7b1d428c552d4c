"""The inside pass: dynamic programming over the Markov part of a grammar. It sees no pictures."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from compjax.scenes.lattice import Lattice
from compjax.scenes.tables import Edges, Tables, log_scale_share, safe_log
from compjax.templates.compiling import computed_once
from compjax.templates.scoring import IMPOSSIBLE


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
        return jnp.where(fits, odds + log_scale_share(spread, scale), IMPOSSIBLE)

    def odds(self, symbol: Array) -> Float[Array, "tile side side"]:
        """The log-odds of a root of one symbol at every cell, if it were alone in the picture."""
        log_root = jax.vmap(self.log_root, (None, 0))(symbol, self.lattice.level)
        log_root = jnp.where(self.lattice.used, log_root, IMPOSSIBLE)
        return jnp.maximum(self.inside[symbol] + log_root[:, None, None], IMPOSSIBLE)


def inside_pass(
    tables: Tables,
    lattice: Lattice,
    log_ratio: Float[Array, "terminal tile side side"],
    *,
    best: bool,
    p_on: bool = True,
) -> Chart:
    """Fill the chart, with each part under its own law of place.

    Args:
        tables: The grammar.
        lattice: The poses.
        log_ratio: Each terminal's evidence.
        best: Take the best subtree (max-product), and not the sum over all (sum-product).
        p_on: Count the backbone's factor for a brick that could have been on by itself.
    """
    inside = weighted(tables, log_ratio)
    log_named = tables.log_priors(lattice.turns)[1] * p_on

    def add_edge(inside: Array, edge: Edges) -> tuple[Array, None]:
        child = inside[edge.child]

        def update(level: Array, corner: Array, so_far: Array) -> Array:
            rows, columns = (
                corner[x] + edge.middle[x] + jnp.arange(-reach, lattice.side + reach)
                for x, reach in enumerate(tables.reach)
            )
            around = lattice.read(child, level, rows, columns, IMPOSSIBLE) + log_named[edge.child]
            total = combine(edge, so_far, message(edge, around, tables.reach, best), best)
            return jnp.where(lattice.holds(level, lattice.cells_of(corner)), total, IMPOSSIBLE)

        updated = lattice.map(jax.vmap(update), inside[edge.parent])
        return inside.at[edge.parent].set(updated), None

    if tables.depth:
        inside, _ = jax.lax.scan(add_edge, inside, tables.edges)
    return Chart(tables, lattice, inside)


def weighted(tables: Tables, log_ratio: Array) -> Float[Array, "symbol tile side side"]:
    """`Chart.inside` for the terminals, with 0 for the other symbols."""
    weights = tables.symbols.weight[: len(log_ratio), None, None, None]
    others = jnp.zeros((len(tables.symbols.weight) - len(log_ratio), *log_ratio.shape[1:]))
    return jnp.concatenate([weights * log_ratio, others])


def message(
    edge: Edges, around: Float[Array, "wide_row wide_column"], reach: tuple[int, ...], best: bool
) -> Float[Array, "row column"]:
    """What one child adds to its parent at each cell, given its own scores `reach` further out."""
    for axis, most in enumerate(reach):
        log_probs, count = computed_once(axis_law(edge, axis, most)), around.shape[axis] - 2 * most
        shifted = [
            jax.lax.slice_in_dim(around, step, step + count, axis=axis) + log_probs[step]
            for step in range(2 * most + 1)
        ]
        around = computed_once(_reduce(shifted, best))
    absent = jnp.where(edge.alternatives > 0, IMPOSSIBLE, safe_log(1 - edge.probability))
    return _reduce([around + safe_log(edge.probability), absent], best)


def combine(edge: Edges, so_far: Array, added: Array, best: bool) -> Array:
    """A parent's score with one more of its edges: a sum for an AND, and a reduction for an OR."""
    joined = jnp.where(edge.alternatives > 0, _reduce([so_far, added], best), so_far + added)
    return jnp.maximum(jnp.where(edge.rank == 0, added, joined), IMPOSSIBLE)


def axis_law(edge: Edges, axis: int, most: int) -> Float[Array, " step"]:
    """The log-law of a part's row or column, at each step from -`most` to `most` off its middle."""
    steps = jnp.arange(-most, most + 1)
    log_density = -0.5 * (steps + edge.middle[axis] - edge.mean[axis]) ** 2 / edge.variance[axis]
    return jax.nn.log_softmax(jnp.where(abs(steps) <= edge.reach[axis], log_density, IMPOSSIBLE))


def _reduce(terms: list[Array], best: bool) -> Array:
    """Scores span hundreds of nats, so each cell has a shift of its own before `exp`."""
    top = functools.reduce(jnp.maximum, terms)
    if best or len(terms) == 1:
        return top
    top = jax.lax.stop_gradient(top)
    return top + jnp.log(sum(jnp.exp(term - top) for term in terms))
