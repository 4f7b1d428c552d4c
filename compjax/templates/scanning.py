"""Scoring every place of a large picture, a tile at a time."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from PIL import Image

from compjax.core.hardware import on_cpu
from compjax.front_ends.base import CellReader, planes_of
from compjax.io.validation import size_text
from compjax.templates.parameters import MixtureParameters
from compjax.templates.poses import PoseGrid
from compjax.templates.projection import centred_bank
from compjax.templates.scoring import Posed, correlate, log_pose_prior, pose, window_log_ratio

MAX_CORRELATIONS = 2**29  # 2 GiB of float32.

# The places that one call scores: a CPU's cache, or work for a whole GPU or TPU. Each call
# transforms the templates anew, so tiles are wide.
_CPU_TILE, _ACCELERATOR_TILE = (32, 128), (128, 256)
_BLOCK = 512  # Cells a side. A front end takes a block at a time, which bounds the memory.


class Matches(NamedTuple):
    """At each place: the mixture's log-ratio, its best template, and each one's correlation."""

    log_ratio: Float[Array, "... row column"]
    template: Int[Array, "... row column"] | None
    correlations: Float[Array, "... template row column"] | None


@dataclass(frozen=True, eq=False)
class ScoreMap:
    """A model's score at each place of a picture where it fits, for objects of one size.

    Attributes:
        scale: The size of the object, relative to its size in training.
        rows: Where the template's centre lies in the picture, for each row of the map.
        columns: The same for each column.
        log_ratio: The log-likelihood ratio there, over all templates and their own poses.
        template: The most probable template there.
        correlations: Each template's best correlation there, if they were asked for.
    """

    scale: float
    rows: Float[np.ndarray, " row"]
    columns: Float[np.ndarray, " column"]
    log_ratio: Float[np.ndarray, "row column"]
    template: Int[np.ndarray, "row column"]
    correlations: Float[np.ndarray, "template row column"] | None

    def __repr__(self) -> str:
        best = f", best {self.log_ratio.max():.4g}" if self.log_ratio.size else ""
        return f"ScoreMap(scale {self.scale:g}, {size_text(self.log_ratio.shape)}{best})"


def shrink(picture: np.ndarray, scale: float) -> Float[np.ndarray, "row column channel"]:
    """The picture over 0..1, resampled so that an object of size `scale` has size 1."""
    low, span = float(picture.min()), float(picture.max()) - float(picture.min())
    wide = np.promote_types(picture.dtype, np.float32)
    unit = ((picture.astype(wide) - low) / (span or 1)).astype(np.float32, copy=False)
    rows, columns = (int(side / scale) for side in picture.shape[:2])
    if scale == 1 or not rows * columns:
        return unit[:rows, :columns]
    box = (0, 0, min(columns * scale, unit.shape[1]), min(rows * scale, unit.shape[0]))
    planes: list[Any] = [
        Image.fromarray(plane).resize((columns, rows), Image.Resampling.BILINEAR, box)
        for plane in np.moveaxis(unit, -1, 0)
    ]
    return np.stack(planes, axis=-1)


def _reader(model: MixtureParameters, picture: np.ndarray) -> CellReader:
    """What the model sees of a picture, a block at a time."""
    if front := model.front_end:
        return front.reader(planes_of(picture, front.color))
    if picture.shape[-1] != model.channels:
        raise ValueError(f"the picture has {picture.shape[-1]} channels, not {model.channels}")
    return lambda first, last: picture[*map(slice, first, last)]


def scan(
    model: MixtureParameters, picture: np.ndarray, scale: float, correlations: bool
) -> ScoreMap:
    """Score one level of a checked picture."""
    bank, level = centred_bank(model.poses), shrink(picture, scale)
    overlap = np.subtract(bank.frame, 1)
    size = np.maximum(np.array(level.shape[:2]) // model.stride - overlap, 0)
    if correlations and len(model.templates) * size.prod() > MAX_CORRELATIONS:
        raise ValueError(f"the correlations would be over the limit of {MAX_CORRELATIONS:,} values")
    every = np.empty((len(model.templates), *size), np.float32) if correlations else None
    maps = np.empty(size, np.float32), np.empty(size, np.int32), every
    read = _reader(model, level)
    for corner in map(np.array, itertools.product(*(range(0, side, _BLOCK) for side in size))):
        rest = [x[..., corner[0] :, corner[1] :] for x in maps if x is not None]
        _fill(model, read(corner, corner + _BLOCK + overlap), rest, correlations)
    rows, columns = (
        (np.arange(count) + center + 0.5) * model.stride * scale - 0.5
        for count, center in zip(size, bank.centers[0], strict=True)
    )
    return ScoreMap(scale, rows, columns, *maps)


def _fill(model: MixtureParameters, cells: np.ndarray, maps: list[Any], keep: bool) -> None:
    """Tiles have one shape whatever the picture's, so that a model compiles once."""
    overlap = np.subtract(centred_bank(model.poses).frame, 1)
    span = _CPU_TILE if on_cpu(None) else _ACCELERATOR_TILE
    size, full = cells.shape[:2] - overlap, overlap + span
    posed, pending = pose_centred(model), []
    for corner in itertools.product(*map(range, (0, 0), size, span)):
        tile = cells[*map(slice, corner, corner + full)]
        tile = np.pad(tile, [*((0, n) for n in full - tile.shape[:2]), (0, 0)], mode="edge")
        pending.append((corner, match(model, posed, tile[None], best=True, correlations=keep)))
    for corner, found in pending:
        count = np.minimum(size - corner, span)
        for target, values in zip(maps, jax.tree.leaves(found), strict=True):
            inside = np.asarray(values)[0][..., *map(slice, count)]
            target[..., *map(slice, corner, corner + count)] = inside


@jax.jit
def pose_centred(model: MixtureParameters) -> Posed:
    """The templates in all their poses, in one frame and about one centre."""
    return pose(model, centred_bank(model.poses), slice(None))


@partial(jax.jit, static_argnames=("best", "correlations"))
def match(
    model: MixtureParameters,
    posed: Posed,
    tiles: Float[ArrayLike, "tile row column channel"],
    *,
    best: bool = False,
    correlations: bool = False,
) -> Matches:
    """Score every place where the frame lies within each tile."""
    x = jnp.moveaxis(jnp.asarray(tiles, posed.filters.dtype), 0, -1)
    x -= x[:1, :1, :1]
    x -= x.mean(axis=(0, 1, 2), keepdims=True)
    places = tuple(np.subtract(x.shape[:2], posed.filters.shape[2:4]) + 1)
    s, _ = correlate(posed, x, places)
    s = s.reshape(*s.shape[:3], -1)
    log_joint = window_log_ratio(model, posed.sizes, s) + log_state_prior(model)[None, :, :, None]

    def by_tile(values: Array) -> Array:
        values = jnp.moveaxis(values.reshape(*values.shape[:-1], places[1], -1), 0, -3)
        return jnp.moveaxis(values, -1, 0)

    by_template = log_joint.max(axis=1)
    top = by_template.max(axis=1, keepdims=True)
    total = top[:, 0] + jnp.log(jnp.exp(log_joint - top[:, None]).sum(axis=(1, 2)))
    # Two plain reductions are several times as fast as an argmax.
    index = jnp.arange(s.shape[2], dtype=jnp.int32)[None, :, None]
    winner = jnp.where(by_template >= top, index, 0).max(axis=1)
    return Matches(
        by_tile(total),
        by_tile(winner) if best else None,
        by_tile(s.max(axis=1)) if correlations else None,
    )


def log_state_prior(model: MixtureParameters) -> Float[Array, "pose template"]:
    """log P(template, fine pose), for the poses of `pose_centred`."""
    grid: PoseGrid = model.poses
    by_scale = [log_pose_prior(model, scale) for scale in range(len(grid.scales))]
    return jnp.concatenate(by_scale) - jnp.log(grid.n_variants)
