"""The detector: the parser's proposals in one frame, each with its log-ratio summed over layouts.

Rivals are not suppressed, but grouped into *sites*, so that the filter can choose among them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from compjax.core.compiling import stage
from compjax.core.logs import IMPOSSIBLE, possible
from compjax.core.pytrees import take
from compjax.inference.scenes.proposals import Proposals, find_peaks, search_peaks
from compjax.inference.scenes.selection import ANY_NUMBER, select
from compjax.inference.tracking.state import Detections
from compjax.scenes.chart.inside import Chart, inside_pass
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.pictures import on_lattice
from compjax.scenes.chart.subtrees import Tree
from compjax.scenes.chart.terminals import score_terminals
from compjax.scenes.posterior.overlap import overlap_penalty
from compjax.scenes.results.poses import PosedTree, likeliest_poses
from compjax.scenes.writing.tables import Tables

_DETECTIONS_PER_OBJECT = 16  # Room for its rivals, and for a few stray peaks.
_RIVALS = 12  # Detections at one place: its neighbouring sizes and angles, and a few unlike ones.
_ROOTS_PER_OBJECT = 4  # Room in the best parse, which also holds clutter.
_PEAK = np.moveaxis(np.indices((5, 5)), 0, -1) - 2  # The cells whose odds a peak stands for.
_HIGHEST_UNLISTED = 3.0  # Nats. A higher cell is the flank of something real.
_ROWS_AT_ONCE = 256  # It bounds the memory of comparing all pairs of proposals.


class Search(NamedTuple):
    """The detections of one search, and the tree behind each.

    Attributes:
        score: The log-odds of each.
        complete: Whether all its peaks had room.
        n_objects: The number in its best parse.
        p_unlisted: An estimate of the chance that a visible object is at none of the detections.
    """

    detections: Detections
    posed: PosedTree
    score: Float[Array, " detection"]
    complete: Bool[Array, ""]
    n_objects: Int[Array, ""]
    p_unlisted: Float[Array, ""]


def detect(
    tables: Tables,
    lattice: Lattice,
    picture: Any,
    threshold: Any,
    n_objects: Any,
    n_faint: Any,
    capacity: int,
    n_peaks: int,
) -> Search:
    """Find the detections on a lattice. Each stage that it calls is compiled by itself.

    Args:
        tables: The grammar.
        lattice: The whole frame, or windows of it.
        picture: What `on_lattice` takes.
        threshold: The least score of a new object.
        n_objects: How many objects there are, or `ANY_NUMBER`.
        n_faint: How many objects may be there although they score less.
        capacity: The most objects. Static.
        n_peaks: The most peaks of the chart. Static.

    Returns:
        The detections and their trees.
    """
    evidence = score_terminals(tables, on_lattice(tables.front_end, picture, lattice), lattice)
    chart, peaks = find_peaks(
        tables, lattice, evidence.log_ratio, threshold, n_faint, capacity=n_peaks
    )
    proposals = search_peaks(chart, peaks, keep=1)
    trees, detections, score, *figures = _as_detections(
        chart, evidence.log_ratio, proposals, threshold, n_objects, capacity
    )
    posed = likeliest_poses(chart, evidence.state, trees)
    return Search(_at_centers(detections, posed), posed, score, proposals.complete, *figures)


@stage("glue")
def _at_centers(detections: Detections, posed: PosedTree) -> Detections:
    return detections._replace(pose=detections.pose.at[:, :2].set(posed.center[:, 0]))


@stage("loops", static=("capacity",))
def _as_detections(
    chart: Chart,
    log_ratio: Array,
    proposals: Proposals,
    threshold: Array,
    n_objects: Array,
    capacity: int,
) -> tuple[Tree, Detections, Array, Array, Array]:
    """Keep the best proposals, group them into sites, and score them against the best parse.

    A proposal that overlaps an object of the parse joins the site of that object, its *winner*, and
    may start a track. Its log-ratio loses the evidence that the rest of the parse explains.

    Returns:
        The trees, their detections, and the `score`, `n_objects` and `p_unlisted` of `Search`.
    """
    tables, lattice, (trees, candidates, _) = chart.tables, chart.lattice, proposals
    is_object = tables.symbols.is_object[trees.symbol[:, 0]] & possible(candidates.score)
    on = select(candidates, is_object, threshold, n_objects, trees.level)
    in_parse, roots = jax.lax.top_k(
        jnp.where(on, candidates.score, -jnp.inf), _ROOTS_PER_OBJECT * capacity
    )
    in_parse = in_parse > -jnp.inf

    # The objects of the parse come first, and then the best few proposals at each place.
    centers = jax.vmap(lattice.in_picture)(trees.level, trees.place[:, 0])
    cells = lattice.stride * lattice.levels.scale[trees.level]
    radii = cells * tables.symbols.extent[trees.symbol[:, 0]].min(axis=1) / 2
    scores = jnp.where(is_object, candidates.score, IMPOSSIBLE)
    rivals = _rank_among_neighbours(centers, radii, scores)
    priority = jnp.where(on & is_object, jnp.inf, jnp.where(rivals < _RIVALS, scores, IMPOSSIBLE))
    priority, kept = jax.lax.top_k(priority, _DETECTIONS_PER_OBJECT * capacity)
    own, levels = take(trees, kept), take(lattice.levels, trees.level[kept])

    def with_each_root(candidate: Any) -> Any:
        return jax.vmap(overlap_penalty, (None, 0))(candidate, take(candidates, roots))[0]

    overlaps = jax.vmap(with_each_root)(take(candidates, kept))
    penalty = overlaps.penalty * in_parse[None]
    # A rival shares most of its evidence with an object of the parse, or may not stand beside it.
    most = penalty > candidates.evidence[kept].sum(axis=1, keepdims=True) / 2
    is_rival = ((overlaps.conflicts > 0) | most) & (in_parse & is_object[roots])[None]
    is_itself = roots[None] == kept[:, None]
    winner = jnp.argmax(jnp.where(is_rival, penalty + jnp.where(is_itself, jnp.inf, 0), -1), axis=1)
    has_winner = is_rival.any(axis=1)
    is_winner = has_winner[:, None] & (roots[None] == roots[winner, None])
    penalty = jnp.sum(penalty, axis=1, where=~is_winner)

    # A site is numbered by the row of its winner; or else by the best row nearby that has none.
    gaps = jnp.linalg.norm(centers[kept, None] - centers[None, kept], axis=-1)
    neighbour = jnp.argmax((gaps <= radii[kept, None]) & ~has_winner[None], axis=1)
    site = jnp.where(has_winner, jnp.argmax(kept[None] == roots[winner, None], axis=1), neighbour)

    pose = jnp.column_stack([centers[kept], jnp.log(levels.scale), levels.rotation])
    log_root = chart.log_root(own.symbol[:, 0], own.level)
    sums = inside_pass(tables, lattice, log_ratio, best=False)
    summed = candidates.score[kept] - log_root - penalty + _log_sum_over_max(chart, sums, own)
    real = possible(priority) & ~_duplicates(pose, levels.mirrored, own.symbol[:, 0], cells[kept])
    reaches = cells[roots] * jnp.linalg.norm(tables.symbols.extent.max(axis=0)) * in_parse
    taken = jnp.column_stack([centers[roots], reaches])
    may_be_born = has_winner & real
    log_birth = jnp.where(n_objects == ANY_NUMBER, log_root - threshold, log_root)
    detections = Detections(
        pose=pose,
        mirrored=levels.mirrored,
        kind=own.symbol[:, 0],
        log_ratio=jnp.where(real, summed, IMPOSSIBLE),
        log_birth=jnp.where(may_be_born, log_birth, IMPOSSIBLE),
        site=site,
    )
    n_found = jnp.sum(on & is_object)
    return own, detections, summed + log_root, n_found, _p_unlisted(sums, own, real, taken)


def _rank_among_neighbours(centers: Float[Array, "tree 2"], radii: Array, scores: Array) -> Array:
    """How many better trees lie within the radius of each."""

    def rank(tree: tuple[Array, Array, Array]) -> Array:
        center, radius, score = tree
        near = jnp.square(centers - center[None]).sum(axis=1) <= radius**2
        return jnp.sum(near & (scores > score))

    return jax.lax.map(rank, (centers, radii, scores), batch_size=_ROWS_AT_ONCE)


def _log_sum_over_max(best: Chart, summed: Chart, trees: Tree) -> Float[Array, " tree"]:
    """What each root's log-ratio gains if the layouts about it are summed, and not maximised."""

    def of_root(symbol: Array, level: Array, place: Array) -> Array:
        around = place[None, None] + _PEAK
        return (
            jax.nn.logsumexp(summed.at(symbol, level, around))
            - best.at(symbol, level, around).max()
        )

    return jax.vmap(of_root)(trees.symbol[:, 0], trees.level, trees.place[:, 0])


def _p_unlisted(
    summed: Chart, trees: Tree, listed: Bool[Array, " tree"], roots: Float[Array, "root 3"]
) -> Float[Array, ""]:
    """Estimate the probability that a visible object is at none of the listed peaks.

    By importance sampling, that is the mean over the background of the likelihood ratio at unlisted
    cells. `roots` are the row, column and radius of each thing in the parse, and the background is
    what lies outside them. The result is NaN if there is none.
    """
    lattice, symbols = summed.lattice, summed.tables.roots
    centers = jax.vmap(lambda x, y: lattice.in_picture(x, lattice.cells_of(y)))(
        lattice.level, lattice.corner
    )
    rows, columns = centers.reshape(-1, 2).T

    def without(clear: Array, root: Array) -> tuple[Array, None]:
        return clear & ((rows - root[0]) ** 2 + (columns - root[1]) ** 2 >= root[2] ** 2), None

    held = lattice.held(lattice.level, lattice.corner) & lattice.used[:, None, None]
    background, _ = jax.lax.scan(without, held.ravel(), roots)
    cells = jax.vmap(lambda x, y: lattice.index(x, y[None, None] + _PEAK))(
        trees.level, trees.place[:, 0]
    )
    cells = jnp.where(listed[:, None, None] & (cells >= 0), cells, len(background))
    unlisted = background.at[cells].set(False, mode="drop")
    log_ratios = summed.inside[symbols].reshape(len(symbols), -1)
    is_object = summed.tables.symbols.is_object[symbols]
    counted = is_object[:, None] & unlisted[None] & (log_ratios < _HIGHEST_UNLISTED)
    total = jnp.sum(jnp.exp(jnp.where(counted, log_ratios, IMPOSSIBLE)))
    return jnp.minimum(total / (background.sum() * is_object.sum()), 1)


def _duplicates(
    pose: Array, mirrored: Array, kind: Array, cells: Array
) -> Bool[Array, " detection"]:
    """Which detections repeat an earlier one, where windows overlap or peaks are adjacent."""
    gaps = jnp.abs(pose[:, None] - pose[None])
    in_one_peak = gaps[..., :2].max(axis=-1) <= len(_PEAK) / 2 * cells[:, None]
    same = in_one_peak & (gaps[..., 2:].max(axis=-1) < 1e-4)  # At one scale and angle.
    same &= (mirrored[:, None] == mirrored[None]) & (kind[:, None] == kind[None])
    return jnp.tril(same, -1).any(axis=1)
