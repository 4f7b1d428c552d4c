"""What one frame shows the filter: the engine's proposals, each with its odds over all layouts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from compjax.inference.scenes.proposals import Proposals, find_peaks, search_peaks
from compjax.inference.scenes.selection import ANY_NUMBER, select
from compjax.inference.tracking.filtering import Sightings
from compjax.scenes.chart import Chart, inside_pass
from compjax.scenes.evidence import score_terminals, view
from compjax.scenes.lattice import Lattice
from compjax.scenes.overlap import dispute, take
from compjax.scenes.poses import PosedTree, likeliest_poses
from compjax.scenes.subtrees import Tree
from compjax.scenes.tables import Tables, possible
from compjax.templates.compiling import stage
from compjax.templates.scoring import IMPOSSIBLE

ROWS_PER_OBJECT = 16

_RIVALS = (
    12  # Sightings at one place: its neighbouring sizes and angles, and a few that are unlike.
)
_ROOTS_PER_OBJECT = 4  # With the clutter.
_PEAK = np.moveaxis(np.indices((5, 5)), 0, -1) - 2  # The cells whose odds a peak stands for.
_HIGHEST_UNLISTED = 3.0  # Nats. A higher cell is the flank of something real.
_ROWS_AT_ONCE = 256


class Look(NamedTuple):
    """The sightings of one search, and the tree behind each.

    Attributes:
        complete: Whether all its peaks had room.
        n_objects: The number in its best parse.
        p_unlisted: An estimate of the chance that a visible object is at none of the sightings.
    """

    sightings: Sightings
    posed: PosedTree
    complete: Bool[Array, ""]
    n_objects: Int[Array, ""]
    p_unlisted: Float[Array, ""]


def look(
    tables: Tables,
    lattice: Lattice,
    picture: Any,
    threshold: Any,
    n_objects: Any,
    n_faint: Any,
    room: int,
    n_peaks: int,
) -> Look:
    """Search a lattice. It only passes arrays from stage to stage.

    Args:
        tables: The grammar.
        lattice: The whole frame, or windows of it.
        picture: What `view` takes.
        threshold: The least score of a new object.
        n_objects: How many objects there are, or `ANY_NUMBER`.
        n_faint: How many objects may be there although they score less.
        room: The most objects. Static.
        n_peaks: The most peaks of the chart. Static.

    Returns:
        The sightings and their trees.
    """
    evidence = score_terminals(tables, view(tables.front_end, picture, lattice), lattice)
    chart, peaks = find_peaks(tables, lattice, evidence.log_ratio, threshold, n_faint, room=n_peaks)
    proposals = search_peaks(chart, peaks, keep=1)
    trees, sightings, *figures = _rate(
        chart, evidence.log_ratio, proposals, threshold, n_objects, room
    )
    posed = likeliest_poses(chart, evidence.state, trees)
    return Look(_at_centers(sightings, posed), posed, proposals.complete, *figures)


@stage("glue")
def _at_centers(sightings: Sightings, posed: PosedTree) -> Sightings:
    return sightings._replace(pose=sightings.pose.at[:, :2].set(posed.center[:, 0]))


@stage("loops", static=("room",))
def _rate(
    chart: Chart,
    log_ratio: Array,
    proposals: Proposals,
    threshold: Array,
    n_objects: Array,
    room: int,
) -> tuple[Tree, Sightings, Array, Array]:
    """The best parse says which proposals are rivals for one object, and what the rest explain."""
    tables, lattice, (trees, claims, _) = chart.tables, chart.lattice, proposals
    is_object = tables.symbols.is_object[trees.symbol[:, 0]] & possible(claims.score)
    on = select(claims, is_object, threshold, n_objects, trees.level)
    in_parse, roots = jax.lax.top_k(jnp.where(on, claims.score, -jnp.inf), _ROOTS_PER_OBJECT * room)
    in_parse = in_parse > -jnp.inf

    centers = jax.vmap(lattice.in_picture)(trees.level, trees.place[:, 0])
    cells = lattice.stride * lattice.levels.scale[trees.level]
    radii = cells * tables.symbols.extent[trees.symbol[:, 0]].min(axis=1) / 2
    scores = jnp.where(is_object, claims.score, IMPOSSIBLE)
    rivals = _rank_among_neighbours(centers, radii, scores)
    priority = jnp.where(on & is_object, jnp.inf, jnp.where(rivals < _RIVALS, scores, IMPOSSIBLE))
    priority, kept = jax.lax.top_k(priority, ROWS_PER_OBJECT * room)
    own, levels = take(trees, kept), take(lattice.levels, trees.level[kept])

    against = jax.vmap(lambda x: jax.vmap(dispute, (None, 0))(x, take(claims, roots))[0])(
        take(claims, kept)
    )
    penalty = against.penalty * in_parse[None]
    # A rival shares most of its evidence with an object of the parse, or may not stand beside it.
    most = penalty > claims.evidence[kept].sum(axis=1, keepdims=True) / 2
    is_rival = ((against.conflicts > 0) | most) & (in_parse & is_object[roots])[None]
    leader = jnp.argmax(
        jnp.where(is_rival, penalty + jnp.where(roots[None] == kept[:, None], jnp.inf, 0), -1),
        axis=1,
    )
    has_leader = is_rival.any(axis=1)
    penalty = jnp.sum(
        penalty, axis=1, where=~(has_leader[:, None] & (roots[None] == roots[leader, None]))
    )

    gaps = jnp.linalg.norm(centers[kept, None] - centers[None, kept], axis=-1)
    neighbour = jnp.argmax((gaps <= radii[kept, None]) & ~has_leader[None], axis=1)
    site = jnp.where(has_leader, jnp.argmax(kept[None] == roots[leader, None], axis=1), neighbour)

    pose = jnp.column_stack([centers[kept], jnp.log(levels.scale), levels.rotation])
    log_root = jax.vmap(chart.log_root)(own.symbol[:, 0], own.level)
    sums = inside_pass(tables, lattice, log_ratio, best=False)
    summed = claims.score[kept] - log_root - penalty + _log_breadth(chart, sums, own)
    real = possible(priority) & ~_repeats(pose, levels.mirrored, own.symbol[:, 0], cells[kept])
    reaches = cells[roots] * jnp.linalg.norm(tables.symbols.extent.max(axis=0)) * in_parse
    taken = jnp.column_stack([centers[roots], reaches])
    may_enter = has_leader & real
    log_birth = jnp.where(n_objects == ANY_NUMBER, log_root - threshold, log_root)
    sightings = Sightings(
        pose,
        levels.mirrored,
        own.symbol[:, 0],
        jnp.where(real, summed, IMPOSSIBLE),
        jnp.where(may_enter, log_birth, IMPOSSIBLE),
        site,
    )
    return own, sightings, jnp.sum(on & is_object), _p_unlisted(sums, own, real, taken)


def _rank_among_neighbours(centers: Float[Array, "tree 2"], radii: Array, scores: Array) -> Array:
    def rank(own: tuple[Array, Array, Array]) -> Array:
        near = jnp.square(centers - own[0][None]).sum(axis=1) <= own[1] ** 2
        return jnp.sum(near & (scores > own[2]))

    return jax.lax.map(rank, (centers, radii, scores), batch_size=_ROWS_AT_ONCE)


def _log_breadth(best: Chart, summed: Chart, trees: Tree) -> Float[Array, " tree"]:
    """The odds of all layouts about each root, over those of the best one there."""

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
    """An object's chance of the unlisted cells is their likelihood ratio, averaged over background.

    `roots` are the row, column and radius of each thing that is no background. NaN if all is.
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


def _repeats(pose: Array, mirrored: Array, kind: Array, cells: Array) -> Bool[Array, " sighting"]:
    """Windows overlap and peaks lie side by side, and neither may count one object's odds twice."""
    gaps = jnp.abs(pose[:, None] - pose[None])
    same = (gaps[..., :2].max(axis=-1) <= 2.5 * cells[:, None]) & (
        gaps[..., 2:].max(axis=-1) < 1e-4
    )
    same &= (mirrored[:, None] == mirrored[None]) & (kind[:, None] == kind[None])
    return jnp.tril(same, -1).any(axis=1)
