"""The trees worth a second look: the best few below each peak of the max-product chart."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from compjax.core.chunking import padded_rows
from compjax.core.compiling import stage
from compjax.core.logs import IMPOSSIBLE, possible
from compjax.core.peaks import is_peak
from compjax.core.pytrees import take
from compjax.scenes.chart.inside import Chart, inside_pass
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.subtrees import Tree, best_trees
from compjax.scenes.posterior.interpretation import as_candidate
from compjax.scenes.posterior.overlap import Candidates
from compjax.scenes.writing.tables import Tables

_AROUND = np.indices((3, 3)).reshape(2, -1).T - 1  # A cell and its eight neighbours.
_PEAKS_PER_TILE = 2  # As many peaks are searched at once as a chunk has tiles, times this.
# With `n_objects`, this many peaks an object are searched whatever their odds. One object has peaks
# at many poses, which must not crowd out the next.
_FORCED_PEAKS = 48
_CONSTRAINED_BEAM = 64  # A check digit passes one reading in ten, so some of these will pass.


class Peaks(NamedTuple):
    """Roots, highest first.

    Attributes:
        symbol: Each one's symbol.
        cell: Its position in a flattened map.
        number: How many are to be searched. It is more than there are if room ran out.
    """

    symbol: Int[Array, " peak"]
    cell: Int[Array, " peak"]
    number: Int[Array, ""]


class Proposals(NamedTuple):
    """Trees by the rank of their peaks, wholes first; and if all fit. Spare rows are impossible."""

    trees: Tree
    candidates: Candidates
    complete: Bool[Array, ""]


@stage("loops", static=("capacity",))
def find_peaks(
    tables: Tables,
    lattice: Lattice,
    log_ratio: Float[Array, "terminal tile side side"],
    threshold: ArrayLike,
    n_objects: Int[Array, ""] | int = 0,
    *,
    capacity: int,
) -> tuple[Chart, Peaks]:
    """Fill the max-product chart, and list the local maxima of the roots' odds.

    Args:
        tables: The grammar.
        lattice: The poses.
        log_ratio: Each terminal's evidence.
        threshold: The least score of an object.
        n_objects: How many objects must be found, even if they score less.
        capacity: The most peaks to list.

    Returns:
        The chart and its peaks.
    """
    chart, symbols = inside_pass(tables, lattice, log_ratio, best=True), tables.symbols

    def merge(number: Array, so_far: Any) -> Any:
        """Merge one symbol's peaks into the `capacity` highest so far, and count them."""
        old_heights, old_roots, n_passing, n_wanted = so_far
        symbol = take(tables.roots, number)
        odds, upper_bound, least = upper_bounds(chart, symbol, threshold)
        passes, is_forced = upper_bound > least, take(symbols.is_object, symbol) & (n_objects > 0)
        wanted = is_peak(odds) & possible(odds) & (passes | is_forced)
        heights = jnp.where(wanted, upper_bound, IMPOSSIBLE).ravel()
        top, index = jax.lax.top_k(jnp.concatenate([old_heights, heights]), capacity)
        old_symbol, old_cell = take(old_roots, jnp.minimum(index, capacity - 1))
        is_new = index >= capacity
        roots = jnp.where(is_new, symbol, old_symbol), jnp.where(is_new, index - capacity, old_cell)
        return top, roots, n_passing + jnp.sum(wanted & passes), n_wanted + wanted.sum()

    nothing = jnp.full(capacity, IMPOSSIBLE, float), (jnp.zeros(capacity, int),) * 2, 0, 0
    _, roots, n_passing, n_wanted = jax.lax.fori_loop(0, tables.n_roots, merge, nothing)
    count = jnp.minimum(n_passing + _FORCED_PEAKS * jnp.maximum(n_objects, 0), n_wanted)
    return chart, Peaks(roots[0], roots[1], count)


def upper_bounds(chart: Chart, symbol: Array, threshold: ArrayLike) -> tuple[Array, Array, Array]:
    """The maps of a root's odds and of the most that it can score; and the least that it must."""
    own, odds = take(chart.tables.symbols, symbol), chart.odds(symbol)
    # The chart takes correlated parts as independent, so a tree may score above it.
    bounds = odds + own.correlation + (0 if chart.is_guided else own.log_bound)
    return odds, bounds, jnp.where(own.is_object, threshold, 0)


def thinned(lattice: Lattice, peaks: Peaks, most: int, capacity: int) -> Peaks:
    """On the host: the `most` highest peaks of each symbol at each level, padded to `capacity`."""
    symbol, cell = (np.asarray(x)[: int(peaks.number)] for x in peaks[:2])
    group = symbol * len(lattice.level) + np.asarray(lattice.level)[cell // lattice.side**2]
    order = np.argsort(group, kind="stable")
    rank = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    kept = np.sort(order[rank < most])[:capacity]
    roots: Any = *padded_rows((symbol[kept], cell[kept]), capacity), np.asarray(len(kept))
    return Peaks(*roots)


def _search_peaks(chart: Chart, peaks: Peaks, *, keep: int, beam: int | None = None) -> Proposals:
    """The `keep` best trees below each peak, by beam search, each with its exact score.

    `beam` is the width of a search from the peak alone. By default it starts from the nine cells
    around the peak, since the joint law of the parts may favour any of them.
    """
    capacity = len(peaks.cell)
    chunk = int(np.gcd(capacity, _PEAKS_PER_TILE * chart.lattice.chunk))

    # A terminal has no tree to search, so its peaks go apart, and their chunks end at once.
    is_whole = ~chart.tables.is_terminal(peaks.symbol)
    order = jax.lax.top_k(
        jnp.where(jnp.arange(capacity) < peaks.number, 1.0 + is_whole, 0), capacity
    )[1]

    @jax.jit
    def search(rank: Int[Array, " peak"]) -> tuple[Tree, Candidates]:
        symbol, cell = take(peaks[:2], rank)
        level, place = jax.vmap(chart.lattice.locate)(cell)

        def alone(width: int) -> Array:
            """The others start off the lattice, and so give way at once."""
            return jnp.where(np.arange(width)[None, :, None] == 0, place[:, None], -1)

        starts = place[:, None] + _AROUND[None] if beam is None else alone(beam)
        if chart.tables.factors is None or chart.is_guided:
            trees = best_trees(chart, symbol, level, starts)
        else:  # Constraints that are too large for the chart get many trees to choose among.
            wide = alone(max(starts.shape[1], _CONSTRAINED_BEAM))
            moved = best_trees(chart, symbol, level, wide.at[:, : starts.shape[1]].set(starts))
            varied = best_trees(chart, symbol, level, wide, varied=True)
            trees = jax.tree.map(
                lambda *x: jnp.stack(x, 1).reshape(-1, *x[0].shape[1:]), moved, varied
            )
        candidates = jax.vmap(as_candidate, (None, 0))(chart, trees)
        scores = candidates.score.reshape(chunk, -1)
        best, which = jax.lax.top_k(
            jnp.where(rank[:, None] < peaks.number, scores, IMPOSSIBLE), keep
        )
        trees, candidates = take(
            (trees, candidates), which + scores.shape[1] * np.arange(chunk)[:, None]
        )
        return trees, candidates._replace(score=best)

    def store(index: Array, found: Any) -> Any:
        more = search(take(order.reshape(-1, chunk), index))
        return jax.tree.map(
            lambda x, y: jax.lax.dynamic_update_index_in_dim(x, y, index, 0), found, more
        )

    shapes = search.eval_shape(order[:chunk])
    trees, candidates = jax.tree.map(
        lambda x: jnp.zeros((capacity // chunk, *x.shape), x.dtype), shapes
    )
    blank = trees, candidates._replace(score=candidates.score + IMPOSSIBLE)
    found = jax.lax.fori_loop(0, -(-jnp.minimum(peaks.number, capacity) // chunk), store, blank)
    trees, candidates = jax.tree.map(lambda x: x.reshape(-1, *x.shape[3:]), found)
    return Proposals(trees, candidates, peaks.number <= capacity)


search_peaks = stage("loops", static=("keep", "beam"))(_search_peaks)
# A third as fast, and compiled in a quarter of the time.
search_few_peaks = stage("glue", static=("keep", "beam"))(_search_peaks)
