"""Reading the windows of some squares of cells, and scoring them with one group's evidence.

Under a front end the picture is posed, since cells must grow and turn with the object. On plain
pixels templates are posed: resampling would smooth the picture's noise, and mislead the null.
Evidence that has no templates to pose gets the nearest pixels, which keep their own law.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from compjax.core.compiling import computed_once
from compjax.core.hardware import chunk_values
from compjax.core.matching import cropped_correlation_maps, einsum, masked_correlations
from compjax.core.poses import transform
from compjax.evidence.interface import WindowEvidence
from compjax.front_ends.orientations import turn_channels
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.pictures import Seen
from compjax.scenes.chart.posed_templates import first_pixel, frame_of, repose, window_corners
from compjax.scenes.writing.tables import Group, Tables
from compjax.templates.projection import centred_bank
from compjax.templates.scoring import Posed, correlate

# A window is flat if its values deviate by less than this, in a picture whose range is 1.
_FLAT = 2e-4
_COPIES = 8

LogJoints = Callable[..., Array]  # As `CorrelationEvidence.log_joints`.


class Joints(NamedTuple):
    """Log-joints in the layout in which the correlations come, so that none is transposed early.

    Attributes:
        table: Each state's log-ratio plus its log-prior. `lead` and `window` list the cells.
        as_tiles: From (lead, n, window) to (tile, n, side, side), for any n.
    """

    table: Float[Array, "lead member pose template window"]
    as_tiles: Callable[[Array], Array]

    @property
    def log_joint(self) -> Float[Array, "tile member state side side"]:
        """`table`, tile by tile."""
        lead, members, *_, windows = self.table.shape
        flat = self.as_tiles(self.table.reshape(lead, -1, windows))
        return flat.reshape(len(flat), members, -1, *flat.shape[2:])


def scorer(
    tables: Tables,
    group: Group,
    seen: Seen,
    lattice: Lattice,
    side: int,
    log_joints: LogJoints | None = None,
) -> Callable[[Array, Array], Joints]:
    """A function from the levels and corners of some squares of `side` cells to their `Joints`.

    `log_joints` takes the place of that of the group's `CorrelationEvidence`.
    """
    front, evidence = tables.front_end, group.evidence
    by_windows = partial(_tile_by_tile, side=side, window=_window_values(group, seen, lattice))
    if isinstance(evidence, WindowEvidence):
        return by_windows(partial(_of_windows, group, front, seen, lattice))
    posed, log_joints = jax.vmap(type(evidence).posed)(evidence), log_joints or evidence.log_joints
    if front is None:
        seen = seen._replace(values=_standardised(seen.values))
        if not lattice.is_plain or seen.visible is not None:
            return by_windows(partial(_on_pixels, group, log_joints, posed, seen, lattice))
    center = centred_bank(evidence.poses).centers[0]
    start: Any = -np.floor(center).astype(int)
    if group.zoom is not None:
        phase, frame = jnp.asarray(center % 1), frame_of(group, 1.0, False)
        turning = front.orientations if front else 0
        each = jax.vmap(partial(repose, phase=phase, frame=frame, orientations=turning))
        posed, start = each(evidence, posed, group.matrices), first_pixel(phase, frame)
    if front is None:
        return partial(_on_plain_pixels, log_joints, posed, start, seen, lattice, side)
    if seen.visible is None:
        return partial(_on_cells, log_joints, posed, start, seen.values, lattice, side)
    return by_windows(partial(_on_masked_cells, group, posed, start, seen, lattice))


def _window_values(group: Group, seen: Seen, lattice: Lattice) -> int:
    """About how many values a group's largest window holds, with the copies that scoring makes."""
    area = math.prod(group.evidence.poses.shape) * (lattice.zooms[-1] * (group.zoom or 1)) ** 2
    return math.ceil(_COPIES * area * seen.values.shape[-1])


def _tile_by_tile(score: Callable[[Array, Array], Array], side: int, window: int) -> Any:
    """A scorer, from a function of a level and some of its cells to their log-joints.

    A CPU takes one tile at a time, and an accelerator as many as it has room for the windows of.
    """
    at_once = chunk_values(0) // (window * side**2)

    def one(tile: tuple[Array, Array]) -> Array:
        level, corner = tile
        return score(level, corner[None] + jnp.indices((side, side)).reshape(2, -1).T)

    def scored(levels: Array, corners: Array) -> Joints:
        table = jax.lax.map(one, (levels, corners), batch_size=at_once if at_once > 1 else None)
        return Joints(table, lambda x: x.reshape(len(levels), -1, side, side))

    return scored


def _standardised(picture: Array) -> Array:
    """Centred and of range 1."""
    shifted = picture - picture[:1, :1, :1]
    span = jax.lax.stop_gradient(jnp.ptp(shifted))
    unit = shifted * computed_once(1 / jnp.where(span > 0, span, 1))
    return computed_once(unit - unit.mean())


def _fineness(lattice: Lattice, level: Array) -> Array:
    """The pixels behind a cell, up to 1: an enlarged picture has no more values than it had."""
    return jnp.minimum(lattice.levels.scale[level] * lattice.stride, 1) ** 2


def _on_cells(
    log_joints: LogJoints,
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
    sizes = posed.sizes[None, ..., None] * _fineness(lattice, levels).reshape(1, 1, 1, 1, -1)
    return _by_rows(log_joints(s.reshape(side, members, poses, templates, -1), sizes), side)


def _by_rows(table: Float[Array, "row member pose template column*tile"], side: int) -> Joints:
    def as_tiles(values: Array) -> Array:
        return values.reshape(side, values.shape[1], side, -1).transpose(3, 1, 0, 2)

    return Joints(computed_once(table), as_tiles)


def _on_plain_pixels(
    log_joints: LogJoints,
    posed: Posed,
    start: Array,
    picture: Seen,
    lattice: Lattice,
    side: int,
    levels: Array,
    corners: Array,
) -> Joints:
    """`_on_pixels` where the one level is the picture: templates slide, and no window is copied."""
    frame = posed.filters.shape[3:5]
    rows, columns = (
        (jnp.arange(side + frame[x] - 1) + start[x])[:, None] + corners[None, :, x] for x in (0, 1)
    )
    squares = _pixels_at(picture, lattice, rows[:, None], columns[None])
    down, across = (
        (x >= 0) & (x < n) for x, n in zip((rows, columns), lattice.picture, strict=True)
    )
    values = jnp.moveaxis(squares.values * squares.inside[..., None], -1, 2)
    s, share = cropped_correlation_maps(
        posed.filters, posed.footprints, values, down, across, _FLAT
    )
    return _by_rows(log_joints(s, posed.sizes[None, ..., None], share), side)


def _on_masked_cells(
    group: Group,
    posed: Posed,
    start: Array,
    seen: Seen,
    lattice: Lattice,
    level: Array,
    places: Array,
) -> Array:
    """`_on_cells`, with each window written out so that its masked cells can be left out."""
    steps = jnp.moveaxis(jnp.indices(posed.filters.shape[3:5]), 0, -1)
    windows = _cells_at(
        seen, lattice, level, steps[:, :, None] + (places + start[None])[None, None]
    )
    posed = posed._replace(sizes=posed.sizes * _fineness(lattice, level))
    # A window with no masked cell scores as in `_on_cells`, where cells beyond the edge count as 0.
    is_whole = ~jnp.any(jnp.asarray(windows.masked), axis=(0, 1), keepdims=True)
    windows = windows._replace(inside=windows.inside | is_whole)
    return _correlated(group, group.evidence.log_joints, posed, windows)


def _on_pixels(
    group: Group,
    log_joints: LogJoints,
    posed: Posed,
    picture: Seen,
    lattice: Lattice,
    level: Array,
    places: Array,
) -> Array:
    """On plain pixels: the templates are posed for each level, and read windows of the picture."""

    def in_frame(frame: tuple[int, ...]) -> Array:
        phase, first = window_corners(group, lattice, level, places, frame)
        matrices = einsum("ij,mjk->mik", lattice.levels.matrix[level], group.matrices)
        each = jax.vmap(partial(repose, phase=phase, frame=frame, orientations=0))
        rows, columns = computed_once(
            [first[None, :, x] + jnp.arange(frame[x])[:, None] for x in (0, 1)]
        )
        windows = _pixels_at(picture, lattice, rows[:, None], columns[None])
        return _correlated(group, log_joints, each(group.evidence, posed, matrices), windows)

    # A frame for each octave spares small templates the windows of large ones.
    frames = [frame_of(group, zoom, lattice.turned) for zoom in lattice.zooms]
    octave = jnp.sum(lattice.levels.scale[level] > np.array(lattice.zooms) * (1 + 1e-6))
    return jax.lax.switch(octave, [partial(in_frame, frame) for frame in frames])


def _of_windows(
    group: Group, front: Any, seen: Seen, lattice: Lattice, level: Array, places: Array
) -> Array:
    """For `WindowEvidence`: each member reads the pixels or cells nearest to its posed window."""
    shape = np.array(group.evidence.poses.shape)
    steps = np.moveaxis(np.indices(shape.tolist()), 0, -1) - (shape - 1) / 2
    centers = places + ((shape - 1) / 2 % 1)[None]

    def of_member(evidence: WindowEvidence, matrix: Array) -> Array:
        points = centers[:, None, None] + transform(matrix, steps)[None]
        points = points if front else lattice.in_picture(level, points)
        nearest = jnp.floor(points + 0.5 + 1e-3).astype(int)
        if front is None:
            windows = _pixels_at(seen, lattice, nearest[..., 0], nearest[..., 1])
        else:
            windows = _cells_at(seen, lattice, level, nearest)
        values = windows.values
        if front and group.zoom is not None and (count := front.orientations):
            values = values.at[..., :count].set(turn_channels(values[..., :count], matrix.T))
        log_ratios = jax.vmap(evidence.log_ratios)(values, windows.visible)
        # A small window reads some values twice, and they must count once.
        zoom = jnp.hypot(*matrix[0])
        if front is None:
            log_ratios *= jnp.minimum(lattice.levels.scale[level] * zoom, 1) ** 2
        else:
            log_ratios *= _fineness(lattice, level) * jnp.minimum(zoom, 1) ** 2
        return (log_ratios + evidence.log_prior).T[None]

    return jax.vmap(of_member)(group.evidence, group.matrices)


class _Windows(NamedTuple):
    """The values at some points; which are in the picture; and which are masked, if any can be."""

    values: Float[Array, "*point channel"]
    inside: Bool[Array, "*point"]
    masked: Bool[Array, "*point"] | None

    @property
    def visible(self) -> Bool[Array, "*point"]:
        return self.inside if self.masked is None else self.inside & ~self.masked


def _pixels_at(picture: Seen, lattice: Lattice, rows: Array, columns: Array) -> _Windows:
    """Past the picture's edge its last pixels repeat, so that a function meets no strange value."""
    (height, width), (*_, across, channels) = lattice.picture, picture.values.shape
    inside = ((rows >= 0) & (rows < height)) & ((columns >= 0) & (columns < width))
    index = jnp.clip(rows, 0, height - 1) * across + jnp.clip(columns, 0, width - 1)
    index, inside = computed_once((index, inside))
    values = picture.values.reshape(-1, channels).take(index, axis=0, mode="clip")
    if picture.visible is None:
        return _Windows(values, inside, None)
    return _Windows(values, inside, inside & ~picture.visible.ravel().take(index, mode="clip"))


def _cells_at(cells: Seen, lattice: Lattice, level: Array, places: Int[Array, "... 2"]) -> _Windows:
    index, inside = lattice.index(level, places), lattice.holds(level, places)
    values = cells.values.reshape(-1, cells.values.shape[-1]).take(index, axis=0, mode="clip")
    masked = None if cells.visible is None else ~cells.visible.ravel().take(index, mode="clip")
    return _Windows(values * inside[..., None], inside, None if masked is None else masked & inside)


def _correlated(
    group: Group, log_joints: LogJoints, posed: Posed, windows: _Windows
) -> Float[Array, "member pose template window"]:
    """The log-joints of windows of (row, column, window), each over what is visible of it."""
    visible = windows.visible.astype(windows.values.dtype)
    values = computed_once(windows.values * visible[..., None])
    s, share, can_tell = masked_correlations(
        posed.filters, posed.footprints, values, visible, _FLAT
    )
    table = log_joints(s[None], posed.sizes[None, ..., None], share[None])[0]
    if windows.masked is not None:  # Where a mask leaves too little to correlate, nothing is seen.
        hidden = einsum("mptrc,rcw->mptw", posed.footprints, windows.masked.astype(visible.dtype))
        log_prior = jax.vmap(lambda x: x.log_prior)(group.evidence)[..., None]
        table = jnp.where(can_tell | (hidden == 0), table, log_prior)
    return computed_once(table)
