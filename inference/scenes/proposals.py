"""The trees worth a second look: the best few below each peak of the max-product chart."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool

from compjax.scenes.chart import Chart, inside_pass
from compjax.scenes.lattice import Lattice
from compjax.scenes.overlap import Claims, take
from compjax.scenes.posterior import claims_of
from compjax.scenes.subtrees import Tree, best_trees
from compjax.scenes.tables import Tables
from compjax.templates.scoring import IMPOSSIBLE

_AROUND = np.indices((3, 3)).reshape(2, -1).T - 1
_PEAKS_PER_TILE = 2  # As many peaks are searched at once as a chunk has tiles, times this.
# With `n_objects`, this many peaks an object are searched whatever their odds.
_FORCED_PEAKS = 48


class Proposals(NamedTuple):
    """Trees by the rank of their peaks. Unused rows have an impossible score.

    Attributes:
        complete: Whether there was room for every peak that passed.
    """

    trees: Tree
    claims: Claims
    complete: Bool[Array, ""]


@partial(jax.jit, static_argnames=("peaks", "keep", "beam"))
def propose(
    tables: Tables,
    lattice: Lattice,
    log_ratio: Array,
    threshold: ArrayLike,
    n_objects: ArrayLike = 0,
    slack: ArrayLike = 0.0,
    *,
    peaks: int,
    keep: int,
    beam: int | None = None,
) -> tuple[Chart, Proposals]:
    """Fill the max-product chart, and search below its peaks.

    Args:
        tables: The grammar.
        lattice: The poses.
        log_ratio: Each terminal's evidence.
        threshold: The least score of an object. Clutter needs 0.
        n_objects: How many objects must be found, even if they score less.
        slack: How far a peak may fall short of the best of its neighbours.
        peaks: The most peaks to search.
        keep: The number of trees to keep of each.
        beam: The width of a search from the peak alone. By default it starts from the nine cells
            around the peak, since the joint law of the parts may favour any of them.

    Returns:
        The chart, and `peaks * keep` trees.
    """
    chart = inside_pass(tables, lattice, log_ratio, best=True)
    margins, symbols, cells = _peaks(chart, threshold, n_objects, slack, peaks)
    passing = jnp.sum(margins > 0)
    count = jnp.minimum(passing + _FORCED_PEAKS * n_objects, jnp.sum(margins > IMPOSSIBLE / 1e6))

    def search(rank: Array) -> tuple[Tree, Claims]:
        level, place = lattice.locate(cells[rank])
        starts = place[None] + _AROUND
        if beam is not None:  # The others start off the lattice, and so give way at once.
            starts = jnp.full((beam, 2), -1).at[0].set(place)
        trees = best_trees(chart, symbols[rank], level, starts)
        claims = jax.vmap(claims_of, (None, 0))(chart, trees)
        claims = claims._replace(score=jnp.where(rank < count, claims.score, IMPOSSIBLE))
        return take((trees, claims), jax.lax.top_k(claims.score, keep)[1])

    chunk = np.gcd(peaks, _PEAKS_PER_TILE * lattice.chunk)
    search_chunk = jax.jit(jax.vmap(search))

    def store(index: Array, found: Any) -> Any:
        more = search_chunk(index * chunk + jnp.arange(chunk))
        return jax.tree.map(lambda x, y: x.at[index].set(y), found, more)

    shapes = search_chunk.eval_shape(jnp.arange(chunk))
    trees, claims = jax.tree.map(lambda x: jnp.zeros((peaks // chunk, *x.shape), x.dtype), shapes)
    blank = trees, claims._replace(score=claims.score + IMPOSSIBLE)
    found = jax.lax.fori_loop(0, -(-count // chunk), store, blank)
    trees, claims = jax.tree.map(lambda x: x.reshape(-1, *x.shape[3:]), found)
    return chart, Proposals(trees, claims, passing + _FORCED_PEAKS * n_objects < peaks)


def _peaks(
    chart: Chart, threshold: ArrayLike, n_objects: ArrayLike, slack: ArrayLike, count: int
) -> tuple[Array, Array, Array]:
    """The highest peaks: how far each may pass its threshold, its symbol and its cell."""
    symbols = chart.tables.symbols

    def highest(so_far: Any, symbol: Array) -> Any:
        is_object, odds = symbols.is_object[symbol], chart.odds(symbol)
        window = (1, 3, 3), (1, 1, 1), "SAME"
        is_peak = odds + slack >= jax.lax.reduce_window(odds, -jnp.inf, jax.lax.max, *window)
        # The chart takes correlated parts as independent, so a tree may score above it.
        margin = odds + symbols.correlation[symbol] - jnp.where(is_object, threshold, 0)
        wanted = is_peak & ((margin > 0) | (is_object & (n_objects > 0))) & (odds > IMPOSSIBLE / 1e6)
        margins = jnp.concatenate([so_far[0], jnp.where(wanted, margin, IMPOSSIBLE).ravel()])
        top, index = jax.lax.top_k(margins, count)
        old = jnp.minimum(index, count - 1)
        new = index >= count
        return (top, jnp.where(new, symbol, so_far[1][old]), jnp.where(new, index - count, so_far[2][old])), None

    nothing = jnp.full(count, IMPOSSIBLE, float), jnp.zeros(count, int), jnp.zeros(count, int)
    return jax.lax.scan(highest, nothing, chart.tables.roots)[0]
