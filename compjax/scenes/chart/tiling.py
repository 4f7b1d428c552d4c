"""Laying a lattice's tiles over a picture, on the host: all of them, or only some."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compjax.core.hardware import chunk_values
from compjax.core.poses import Pose
from compjax.io.validation import size_text
from compjax.scenes.chart.lattice import Lattice, Levels, Sample, count_turns, on_host

MAX_CELLS = 2**28  # One map of so many takes 1 GB.

TILE = 32  # Larger tiles spend less on their margins, and more on empty cells at a level's edge.
_TILE_VALUES, _CPU_TILES = 2**20, 4  # About what the work on a tile holds; and what fits the cache.
_SAMPLES_A_TILE = 4
_PLASTIC = 1.324717957244746  # Multiples of its inverse powers spread evenly over a square.


def tiles_at_once() -> int:
    """How many tiles suit the default device."""
    return max(chunk_values(_CPU_TILES * _TILE_VALUES) // _TILE_VALUES, 1)


def lay_out(
    shape: tuple[int, ...],
    poses: tuple[Pose, ...],
    stride: int,
    poses_templates: bool,
    exact: bool = False,
    least: tuple[float, ...] = (0, 0),
) -> Lattice:
    """The lattice over a picture, in NumPy.

    Args:
        shape: The picture's rows and columns.
        poses: The levels.
        stride: The side of a cell, in a level's pixels.
        poses_templates: Whether templates are resampled for each level, and not the picture.
        exact: Fit the arrays to this picture. Otherwise they have one of a few sizes.
        least: A level with fewer rows or columns of cells could hold nothing, and gets none.
    """
    return _laid_out(shape, poses, stride, poses_templates, exact, least, tiles_at_once())


@functools.lru_cache(maxsize=64)
def _laid_out(
    shape: tuple[int, ...],
    poses: tuple[Pose, ...],
    stride: int,
    poses_templates: bool,
    exact: bool,
    least: tuple[float, ...],
    most: int,
) -> Lattice:
    grids = [_grid(shape, pose) for pose in poses]
    grids = [(matrix, at, size * (size // stride >= least).all()) for matrix, at, size in grids]
    cells = np.array([size // stride for *_, size in grids])
    if cells.prod(axis=1, dtype=float).sum() > MAX_CELLS:
        raise ValueError(
            f"a picture of {size_text(shape)} at {len(poses):,} scales and angles is over the "
            f"limit of {MAX_CELLS:,} places; shrink it, or search fewer"
        )
    longest = max(int(cells.max()), 1)
    side = math.ceil(longest / math.ceil(longest / TILE)) if exact else TILE
    counts = -(-cells // side)
    level = np.repeat(range(len(poses)), counts.prod(axis=1))
    corner = side * np.concatenate([np.indices(count).reshape(2, -1).T for count in counts])
    matrix, origin, size = map(np.array, zip(*grids, strict=True))
    # A tile is kept if the upright box around it reaches into the picture.
    middle = np.einsum("tij,tj->ti", matrix[level], (corner + side / 2) * stride) + origin[level]
    half = np.abs(matrix[level]).sum(axis=2) * side * stride / 2
    kept = ((middle + half > 0) & (middle - half < shape)).all(axis=1)

    # The directory is twice as long as the other arrays, and must list the dropped tiles too.
    needed = max(int(kept.sum()), -(-len(kept) // 2), len(poses))
    capacity = needed if exact else bucket(needed)
    chunk = min(capacity, most)
    capacity = -(-capacity // chunk) * chunk

    def padded(values: Any, length: int = capacity) -> Any:
        return np.resize(values, (length, *np.shape(values)[1:]))

    first = np.cumsum(counts.prod(axis=1)) - counts.prod(axis=1)
    scale, rotation, mirrored = zip(*poses, strict=True)
    levels = Levels(
        scale=padded(scale),
        rotation=padded(rotation),
        mirrored=padded(mirrored),
        matrix=padded(matrix),
        origin=padded(origin),
        size=padded(size),
        first=padded(first),
        across=padded(counts[:, 1]),
    )
    scales = [pose.scale for pose, own in zip(poses, cells, strict=True) if own.all()]
    return Lattice(
        levels=levels,
        directory=padded(np.where(kept, np.cumsum(kept) - 1, -1), 2 * capacity),
        level=padded(level[kept]),
        corner=padded(corner[kept]),
        count=on_host(kept.sum()),
        picture=on_host(shape),
        turns=on_host(count_turns(poses)),
        stride=stride,
        side=side,
        chunk=chunk,
        zooms=_octave_tops(scales) if poses_templates and scales else (1.0,),
        turned=poses_templates and any(pose.rotation % 180 for pose in poses),
        upright=not any(pose.rotation for pose in poses),
        is_plain=poses_templates and poses == (Pose(),),
    )


def only(lattice: Lattice, tiles: np.ndarray, capacity: int) -> Lattice:
    """The lattice with some of its tiles, in the order given, and room for `capacity`."""
    renumbered = np.full(len(lattice.level) + 1, -1)  # The last is for the directory's own -1.
    renumbered[tiles] = np.arange(len(tiles))
    padded = np.resize(tiles, capacity)
    return replace(
        lattice,
        directory=on_host(renumbered[lattice.directory]),
        level=lattice.level[padded],
        corner=lattice.corner[padded],
        count=on_host(len(tiles)),
    )


def with_sample(lattice: Lattice) -> Lattice:
    """The lattice with a few cells of each tile as its `sample`, which `only` keeps."""
    index = np.arange(_SAMPLES_A_TILE * len(lattice.level))
    tile, within = index // _SAMPLES_A_TILE, np.outer(index, _PLASTIC ** -np.arange(1, 3)) % 1
    place = lattice.corner[tile] + (lattice.side * within).astype(int)
    weight = (tile < lattice.count) * lattice.side**2 / _SAMPLES_A_TILE
    return replace(lattice, sample=Sample(lattice.level[tile], place, on_host(weight)))


def _grid(shape: tuple[int, ...], pose: Pose) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrix, origin and size of the box that holds the picture in a level's frame."""
    corners = np.indices((2, 2)).reshape(2, -1).T * shape @ pose.turn / pose.scale
    size = np.floor(np.ptp(corners, axis=0) + 1e-9).clip(max=MAX_CELLS).astype(int)
    matrix = pose.scale * pose.turn
    return matrix, matrix @ corners.min(axis=0), size


def _octave_tops(scales: Sequence[float]) -> tuple[float, ...]:
    """Some of the scales, rising, such that each of the others is within an octave below one."""
    tops = [max(scales)]
    for scale in sorted(scales, reverse=True):
        if scale < tops[0] / 2:
            tops.insert(0, scale)
    return tuple(tops)


def bucket(tiles: int) -> int:
    """`tiles`, rounded up: widely while compiling costs more than empty room, and then finely."""
    capacity = 4
    while capacity < tiles:
        capacity = capacity * 8 if capacity < 2048 else capacity * 3 // 2
    return capacity
