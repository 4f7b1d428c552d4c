"""Laying a template onto the image's pixel grid in each pose, through a Blackman window."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from compjax.core.matching import unit
from compjax.core.poses import Pose
from compjax.front_ends.orientations import turn_channels
from compjax.io.validation import refuse_masks, size_text
from compjax.templates.poses import MIN_PIXELS, PoseGrid, similarity

_MAX_TAPS = 2**26  # A tiny scale blends very many template pixels into each of the image's.


@dataclass(frozen=True, eq=False)
class Bank:
    """The poses of one scale: every rotation, and within each every mirror image and offset.

    They are nearly of one size, so they share a frame and are computed together. Each footprint
    sits in the frame's first corner, and a *place* is where that corner lies in the image.

    Attributes:
        footprints: 1 on the frame's pixels that the template covers, and 0 elsewhere.
        extents: The size of each footprint's bounding box.
        centers: The template's centre, from the frame's first pixel.
        sources: For each pixel of the frame, the template pixels that it blends.
        blends: Their weights, which sum to 1 on the footprint.
        poses: The scale, rotation and mirroring of each, as arrays.
        channel_turns: The matrix that turns each one's channels, or None if they do not turn.
    """

    footprints: Float[np.ndarray, "pose *frame"]
    extents: Int[np.ndarray, "pose axis"]
    centers: Float[np.ndarray, "pose axis"]
    sources: Int[np.ndarray, "tap pose *frame"]
    blends: Float[np.ndarray, "tap pose *frame"]
    poses: Pose
    channel_turns: Float[np.ndarray, "pose 2 2"] | None

    @property
    def frame(self) -> tuple[int, ...]:
        """The size of the box that holds any of the footprints."""
        return self.footprints.shape[1:]

    @property
    def n_pixels(self) -> Float[np.ndarray, " pose"]:
        """The size of each footprint."""
        return self.footprints.reshape(len(self.footprints), -1).sum(axis=-1)

    def centred(self, values: Float[Array, "pose any value"]) -> Float[Array, "pose any value"]:
        """Flattened frames less their mean over each pose's footprint, and 0 outside it."""
        inside = self._inside(values.shape[-1])
        return jnp.where(inside, values - values.mean(axis=-1, keepdims=True, where=inside), 0)

    def _inside(self, n_values: int) -> Bool[np.ndarray, "pose 1 value"]:
        pixels = self.footprints.reshape(len(self.footprints), 1, -1) > 0
        return pixels.repeat(n_values // pixels.shape[-1], axis=-1)

    def places(self, size: tuple[int, ...]) -> tuple[int, ...]:
        """How many places along each axis of an image of `size` may hold a footprint."""
        return tuple(np.maximum(np.subtract(size, self.extents.min(axis=0)) + 1, 1).tolist())

    def project(
        self, templates: Float[Array, "template *shape channel"]
    ) -> Float[Array, "pose template *frame channel"]:
        """Each template in each pose, as a centred unit vector over the footprint."""
        posed = self.blend(templates)
        if self.channel_turns is not None:
            posed = jax.vmap(turn_channels)(posed, jnp.asarray(self.channel_turns, float))
        values = posed.reshape(*posed.shape[:2], -1)
        return unit(values, self._inside(values.shape[-1])).reshape(posed.shape)

    def blend(
        self, templates: Float[Array, "template *shape channel"]
    ) -> Float[Array, "pose template *frame channel"]:
        """Each template in each pose, in its own values, and 0 outside the footprint."""
        n_templates, channels = len(templates), templates.shape[-1]
        # The barrier keeps XLA from spending compile time on folding these tables.
        sources, blends = jax.lax.optimization_barrier(
            (self.sources, jnp.asarray(self.blends, templates.dtype))
        )
        pixels = jnp.moveaxis(templates, 0, -2).reshape(-1, n_templates * channels)
        taps = pixels[sources.reshape(len(sources), -1)] * blends.reshape(len(blends), -1, 1)
        posed = taps.sum(axis=0).reshape(*self.footprints.shape, n_templates, channels)
        return jnp.moveaxis(posed, -2, 1)


class _SparsePose(NamedTuple):
    """One pose of a bank, as a list of the pixels that it covers, before it is put in a frame."""

    pose: Pose
    pixels: Int[np.ndarray, "pixel axis"]
    center: Float[np.ndarray, " axis"]
    sources: Int[np.ndarray, "tap pixel"]
    blends: Float[np.ndarray, "tap pixel"]


def project(
    template: Float[Array, "*shape"], scale: float = 1.0, rotation: float = 0.0
) -> tuple[Float[Array, "*frame"], Float[Array, "*frame"]]:
    """Scale and rotate a template onto an image's pixel grid, through the Blackman window.

    The footprint is 1 on the pixels that the template covers, and 0 elsewhere. The posed template
    is a centred unit vector over the footprint, and 0 outside it.

    Args:
        template: An array of one to three spatial axes, with no channels.
        scale: The size of a template pixel, in image pixels.
        rotation: Degrees anticlockwise, in the plane of the last two axes.

    Returns:
        The posed template and its footprint, both the size of the footprint's bounding box.
    """
    refuse_masks(template)
    template = jnp.asarray(template, float)
    grid = PoseGrid(template.shape, (scale,), (rotation,))
    bank = _bank(grid, _sparse_poses(grid, scale, blur=True))
    return bank.project(template[None, ..., None])[0, 0, ..., 0], jnp.asarray(bank.footprints[0])


@functools.lru_cache(maxsize=32)
def banks(grid: PoseGrid) -> tuple[Bank, ...]:
    """The grid's poses, a bank for each scale."""
    return tuple(_bank(grid, _sparse_poses(grid, scale, grid.projects)) for scale in grid.scales)


@functools.lru_cache(maxsize=32)
def joined_bank(grid: PoseGrid) -> Bank:
    """The poses of all the grid's `banks`, in one frame."""
    return _bank(grid, _all_poses(grid))


@functools.lru_cache(maxsize=32)
def centred_bank(grid: PoseGrid) -> Bank:
    """All the grid's poses in one frame, moved so that a place puts their centres in one pixel."""
    poses = _all_poses(grid)
    pixels = np.floor([x.center + 1e-9 for x in poses]).astype(int)
    pairs = zip(poses, pixels.max(axis=0) - pixels, strict=True)
    return _bank(grid, [x._replace(pixels=x.pixels + by, center=x.center + by) for x, by in pairs])


def _bank(grid: PoseGrid, poses: list[_SparsePose]) -> Bank:
    extents = np.array([x.pixels.max(axis=0) + 1 for x in poses])
    footprints = np.zeros((len(poses), *extents.max(axis=0)), np.float32)
    blends = np.zeros((max(len(x.blends) for x in poses), *footprints.shape))
    sources = np.zeros(blends.shape, np.int32)
    for index, own in enumerate(poses):
        footprints[index, *own.pixels.T] = 1
        sources[:, index][: len(own.blends), *own.pixels.T] = own.sources
        blends[:, index][: len(own.blends), *own.pixels.T] = own.blends
    centers = np.array([x.center for x in poses])
    each = Pose(*map(np.array, zip(*(x.pose for x in poses), strict=True)))
    turns = similarity(each._replace(scale=1.0), grid) if grid.turns_channels else None
    return Bank(footprints, extents, centers, sources, blends, each, turns)


def _all_poses(grid: PoseGrid) -> list[_SparsePose]:
    return [x for scale in grid.scales for x in _sparse_poses(grid, scale, grid.projects)]


def _sparse_poses(grid: PoseGrid, scale: float, blur: bool) -> list[_SparsePose]:
    variants = itertools.product(grid.rotations, (False, True)[: 1 + grid.mirror], grid.offsets)
    return [_sparse_pose(grid, Pose(scale, angle, flip), x, blur) for angle, flip, x in variants]


def _sparse_pose(grid: PoseGrid, pose: Pose, offset: np.ndarray, blur: bool) -> _SparsePose:
    """A template covers the pixels whose centres fall on it."""
    shape = np.array(grid.shape)
    middle = (shape - 1) / 2
    center = middle % 1 + offset
    scale, turn = pose.scale, similarity(pose._replace(scale=1.0), grid)
    reach = np.ceil(scale * np.abs(turn) @ shape / 2).astype(int) + 2
    pixels = np.indices(2 * reach + 1).reshape(grid.ndim, -1).T - reach
    points = (pixels - center) @ (turn / grid.aspects**2) / scale + middle
    # A centre exactly on an edge belongs to the pixel after it, whatever the rounding.
    nearest = np.floor(points + 0.5 + 1e-9).astype(int)
    inside = _on_template(grid, nearest)
    if inside.sum() < MIN_PIXELS:
        raise ValueError(
            f"at scale {scale:g} a template of {size_text(grid.shape)} covers {inside.sum()} "
            f"pixels, and a correlation needs {MIN_PIXELS}"
        )
    corner = pixels[inside].min(axis=0)
    taps = _taps(grid, points[inside], scale, blur)
    return _SparsePose(pose, pixels[inside] - corner, center - corner, *taps)


def _taps(
    grid: PoseGrid, points: Float[np.ndarray, "pixel axis"], scale: float, blur: bool
) -> tuple[Int[np.ndarray, "tap pixel"], Float[np.ndarray, "tap pixel"]]:
    """The template pixels near each point, and their weights, heaviest first."""
    radius = grid.window_radius * max(scale, 1) / scale if blur else 1.0  # In template pixels.
    width = math.ceil(2 * radius)
    if width**grid.ndim * len(points) > _MAX_TAPS:
        raise ValueError(f"scale {scale:g} is too small for a template this large")
    steps = np.indices((width,) * grid.ndim).reshape(grid.ndim, -1, 1).transpose(1, 2, 0)
    near = np.floor(points - radius).astype(int) + 1 + steps
    d = np.linalg.norm(near - points, axis=-1) / radius
    weights = 0.42 + 0.5 * np.cos(np.pi * d) + 0.08 * np.cos(2 * np.pi * d)  # Blackman's.
    weights *= (d < 1) & _on_template(grid, near)
    indices = np.ravel_multi_index(tuple(np.moveaxis(near, -1, 0)), grid.shape, mode="clip")

    order = np.argsort(-weights, axis=0)[: (weights > 0).sum(axis=0).max()]
    weights = np.take_along_axis(weights, order, axis=0)
    return np.take_along_axis(indices, order, axis=0), weights / weights.sum(axis=0)


def _on_template(grid: PoseGrid, pixels: Int[np.ndarray, "*batch axis"]) -> np.ndarray:
    clipped = np.clip(pixels, 0, np.array(grid.shape) - 1)
    return (clipped == pixels).all(axis=-1) & grid.support[*np.moveaxis(clipped, -1, 0)]
