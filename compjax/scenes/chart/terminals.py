"""Each terminal's log-likelihood ratio at every pose of a lattice.

Under a front end the picture is posed, since cells must grow and turn with the object. On plain
pixels the templates are posed: resampling would smooth the picture's noise, and mislead the null.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.compiling import computed_once, stage
from compjax.core.logs import IMPOSSIBLE
from compjax.core.matching import einsum
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.posed_templates import first_pixel, frame_of, repose, window_corners
from compjax.scenes.writing.tables import Group, Tables
from compjax.templates.nulls import KERNELS, NULLS
from compjax.templates.projection import centred_bank
from compjax.templates.scanning import log_state_prior, pose_centred
from compjax.templates.scoring import Posed, correlate

_LEAST_SIZE = 5.0  # The sphere null needs more than four values.
# A window is flat if its values deviate by less than this, in a picture whose range is 1.
_FLAT = 2e-4
_FLAT_ROUNDINGS = 32  # Or if its variance is within this many roundings of its mean square.

# From correlations s and the null's n to log-joints.
LogJoint = Callable[[Array, Array], Array]


class Evidence(NamedTuple):
    """Maps for each terminal.

    Attributes:
        log_ratio: Summed over its templates and their fine poses.
        state: The most probable of those, as pose * templates + template.
    """

    log_ratio: Float[Array, "terminal tile side side"]
    state: Int[Array, "terminal tile side side"]


@stage("arrays")
def score_terminals(tables: Tables, seen: Array, lattice: Lattice) -> Evidence:
    """l(s) for every terminal at every cell, from the result of `view`."""
    side = lattice.side
    scorers = [scorer(tables, group, seen, lattice, side) for group in tables.groups]

    def score(levels: Array, corners: Array) -> Evidence:
        found = [_marginalise(own(levels, corners)) for own in scorers]
        log_ratio, state = (jnp.concatenate(x, axis=1) for x in zip(*found, strict=True))
        held = lattice.held(levels, corners)
        return Evidence(jnp.where(held[:, None], log_ratio, IMPOSSIBLE), state)

    return jax.tree.map(lambda x: x.swapaxes(0, 1), lattice.map(score))


@stage("loops")
def state_log_joints(
    tables: Tables, seen: Array, lattice: Lattice, symbol: Array, level: Array, place: Array
) -> Float[Array, "brick state"]:
    """For some terminal bricks, the log-joint of each state, as in `Evidence.state`."""
    rows = []
    for group, first in zip(tables.groups, tables.group_starts, strict=True):
        members = len(group.matrices)
        log_joint = scorer(tables, group, seen, lattice, 1)(level, place).log_joint
        log_joint = log_joint.reshape(len(symbol), members, -1)
        member = (symbol - first)[:, None, None]
        own = jnp.take_along_axis(log_joint, member, axis=1, mode="clip")[:, 0]
        in_group = (member[:, 0] >= 0) & (member[:, 0] < members)
        rows.append(jnp.where(in_group, own, IMPOSSIBLE))
    width = max(row.shape[1] for row in rows)
    padded = [
        jnp.pad(x, [(0, 0), (0, width - x.shape[1])], constant_values=IMPOSSIBLE) for x in rows
    ]
    return jnp.stack(padded).max(axis=0)


class Joints(NamedTuple):
    """Log-joints in the layout in which the correlations come, so that none is transposed early.

    Attributes:
        table: l(s) plus the log-prior of each state. `lead` and `window` together list the cells.
        as_tiles: From (lead, n, window) to (tile, n, side, side), for any n.
    """

    table: Float[Array, "lead member pose template window"]
    as_tiles: Callable[[Array], Array]

    @property
    def log_joint(self) -> Float[Array, "tile member state side side"]:
        lead, members, *_, windows = self.table.shape
        flat = self.as_tiles(self.table.reshape(lead, -1, windows))
        return flat.reshape(len(flat), members, -1, *flat.shape[2:])


def _marginalise(joints: Joints) -> Evidence:
    """The log-sum-exp over each terminal's states, and the argmax."""
    lead, members, *_, windows = joints.table.shape
    table = joints.table.reshape(lead, members, -1, windows)
    top = jax.lax.stop_gradient(table.max(axis=2, keepdims=True))
    total = top[:, :, 0] + jnp.log(jnp.exp(table - top).sum(axis=2))
    # Two plain reductions are several times as fast as an argmax.
    index = jnp.arange(table.shape[2], dtype=jnp.int32)[None, None, :, None]
    state = jnp.where(table >= top, index, 0).max(axis=2)
    return Evidence(*map(joints.as_tiles, computed_once((total, state))))


def scorer(
    tables: Tables,
    group: Group,
    seen: Array,
    lattice: Lattice,
    side: int,
    log_joint: LogJoint | None = None,
) -> Callable[[Array, Array], Joints]:
    """A function from the levels and corners of some squares of `side` cells to their `Joints`.

    `log_joint` takes the place of the group's own `log_joint_of`.
    """
    posed = jax.vmap(pose_centred)(group.models)
    log_joint = log_joint or partial(log_joint_of, group)
    if tables.front_end is None:
        return partial(_on_pixels, group, log_joint, posed, _standardised(seen), lattice, side)
    center = centred_bank(group.models.poses).centers[0]
    start: Any = -np.floor(center).astype(int)
    if group.zoom is not None:
        phase, frame = jnp.asarray(center % 1), frame_of(group, 1.0, False)
        count = tables.front_end.orientations
        each = jax.vmap(partial(repose, phase=phase, frame=frame, orientations=count))
        posed, start = each(group.models, posed, group.matrices), first_pixel(phase, frame)
    return partial(_on_cells, log_joint, posed, start, seen, lattice, side)


def _standardised(picture: Array) -> Array:
    """Centred and of range 1."""
    shifted = picture - picture[:1, :1, :1]
    span = jax.lax.stop_gradient(jnp.ptp(shifted))
    unit = shifted * computed_once(1 / jnp.where(span > 0, span, 1))
    return computed_once(unit - unit.mean())


def log_joint_of(group: Group, s: Array, sizes: Array) -> Array:
    """l(s) and each state's prior, shaped like `Joints.table`. `sizes` repeats along windows."""
    models = group.models
    law = jax.tree.map(lambda x: x[None, :, None, :, None], models.law)
    log_prior = jax.vmap(log_state_prior)(models)[None, ..., None]
    n = jnp.maximum(sizes, _LEAST_SIZE)
    n, constant = computed_once((n, log_prior - NULLS[models.null](0.0, n)))
    s, n, constant = computed_once(
        (s, *(jnp.tile(x, s.shape[-1] // x.shape[-1]) for x in (n, constant)))
    )
    return computed_once(law.log_prob(s) - KERNELS[models.null](s, n) + constant)


def _on_cells(
    log_joint: LogJoint,
    posed: Posed,
    start: Array,
    cells: Array,
    lattice: Lattice,
    side: int,
    levels: Array,
    corners: Array,
) -> Joints:
    """Under a front end: every level has its own cells, and all share the posed templates."""
    members, poses, templates, *frame, channels = posed.filters.shape

    def around(level: Array, corner: Array) -> Array:
        rows, columns = (corner[x] + start[x] + jnp.arange(side + frame[x] - 1) for x in (0, 1))
        return lattice.read(cells, level, rows, columns, 0.0)

    tiles = jax.vmap(around, out_axes=-1)(levels, corners)
    together = jax.tree.map(lambda x: x.reshape(members * poses, *x.shape[2:]), posed)
    s, inverse_norm = correlate(together, tiles, (side, side))
    varies = inverse_norm * math.sqrt(math.prod(frame) * channels) < 1 / _FLAT
    s *= varies.reshape(side, members * poses, -1, side, len(levels))
    # An enlarged picture has no more independent values than it had pixels.
    fineness = jnp.minimum(lattice.levels.scale[levels] * lattice.stride, 1) ** 2
    shape = (side, members, poses, templates, -1)
    sizes = posed.sizes[None, ..., None] * fineness.reshape(1, 1, 1, 1, -1)

    def as_tiles(values: Array) -> Array:
        return values.reshape(side, -1, side, len(levels)).transpose(3, 1, 0, 2)

    return Joints(log_joint(s.reshape(shape), sizes), as_tiles)


def _on_pixels(
    group: Group,
    log_joint: LogJoint,
    posed: Posed,
    picture: Array,
    lattice: Lattice,
    side: int,
    levels: Array,
    corners: Array,
) -> Joints:
    """On plain pixels: the templates are posed for each level, and read windows of the picture."""

    def score(level: Array, corner: Array) -> Array:
        # A frame for each octave spares small templates the windows of large ones.
        frames = [frame_of(group, zoom, lattice.turned) for zoom in lattice.zooms]
        octave = jnp.sum(lattice.levels.scale[level] > np.array(lattice.zooms) * (1 + 1e-6))
        return jax.lax.switch(octave, [partial(in_frame, x) for x in frames], level, corner)

    def in_frame(frame: tuple[int, ...], level: Array, corner: Array) -> Array:
        places = corner[None] + jnp.indices((side, side)).reshape(2, -1).T
        phase, first = window_corners(group, lattice, level, places, frame)
        matrices = einsum("ij,mjk->mik", lattice.levels.matrix[level], group.matrices)
        each = jax.vmap(partial(repose, phase=phase, frame=frame, orientations=0))
        own = each(group.models, posed, matrices)
        rows, columns = computed_once(
            [first[None, :, x] + jnp.arange(frame[x])[:, None] for x in (0, 1)]
        )
        visible = ((rows >= 0) & (rows < lattice.picture[0]))[:, None]
        visible &= ((columns >= 0) & (columns < lattice.picture[1]))[None]
        index = rows[:, None] * picture.shape[1] + columns[None]
        index, visible = computed_once((index, visible.astype(picture.dtype)))
        windows = picture.reshape(-1, picture.shape[-1]).take(index, axis=0, mode="clip")
        windows = computed_once(windows * visible[..., None])
        return log_joint(*_visible_correlations(own, windows, visible))[0]

    def as_tiles(values: Array) -> Array:
        return values.reshape(len(levels), -1, side, side)

    return Joints(jax.lax.map(lambda x: score(*x), (levels, corners)), as_tiles)


def _visible_correlations(
    posed: Posed, windows: Float[Array, "row column window channel"], visible: Array
) -> tuple[Array, Array]:
    """Correlations over the part of each window that is in the picture, and the null's n there."""
    channels, eps = windows.shape[-1], jnp.finfo(windows.dtype).eps
    weights = posed.footprints

    def weighted(filters: Array, values: Array) -> Array:
        return einsum("mptrc,rcw->mptw", filters, values)

    count = channels * weighted(weights, visible)
    n = jnp.maximum(count, 1e-6)
    total, energy = (weighted(weights, x.sum(axis=-1)) for x in (windows, windows**2))
    template_total = weighted(posed.filters.sum(axis=-1), visible)
    squares = (posed.filters**2).sum(axis=-1) / jnp.where(weights > 0, weights, 1)
    # A scatter is a sum of squared deviations from the mean.
    template_scatter = weighted(squares, visible) - template_total**2 / n
    scatter = energy - total**2 / n
    product = einsum("mptrck,rcwk->mptw", posed.filters, windows) - template_total * total / n
    varies = (scatter > _FLAT_ROUNDINGS * eps * energy + _FLAT**2 * n) & (template_scatter > _FLAT)
    s = product * jax.lax.rsqrt(jnp.where(varies, scatter * template_scatter, 1))
    share = count / jnp.maximum(channels * weights.sum(axis=(3, 4))[..., None], 1e-6)
    sizes = posed.sizes[..., None] * share
    return jnp.where(varies & (count >= _LEAST_SIZE - 1), jnp.clip(s, -1, 1), 0)[None], sizes[None]
