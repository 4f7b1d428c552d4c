"""Where registration starts: the best poses of the grid, found at a low resolution."""

import functools
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.matching import correlation_maps
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.core.warp import smooth
from compjax.templates.alignment import Hypothesis
from compjax.templates.bending import along_axes, pixel_axes
from compjax.templates.parameters import MixtureParameters
from compjax.templates.poses import PoseGrid
from compjax.templates.projection import Bank, banks, centred_bank
from compjax.templates.registration.mesh import sampling_matrices, smoothed_templates


@dataclass(frozen=True, eq=False)
class CoarseLevel:
    """A grid of poses at a low resolution.

    Attributes:
        poses: Those of the shrunken template in the shrunken image.
        readers: For each axis, interpolation from the template's pixels to the shrunken one's.
        step: The template's pixels in one of those.
        image_step: The same for the image.
    """

    poses: PoseGrid
    readers: list[np.ndarray]
    step: int
    image_step: int

    @property
    def bank(self) -> Bank:
        """All the poses, about one centre."""
        return centred_bank(self.poses)


@functools.lru_cache(maxsize=32)
def coarse_level(grid: PoseGrid) -> CoarseLevel:
    """The low resolution for `grid`."""
    settings = grid.registration
    side = grid.support.sum() ** (1 / max(grid.ndim, 2))
    most = min(grid.shape) // settings.least_coarse_side
    step = max(min(round(side / settings.coarse_side), most), 1)
    image_step = max(round(step * float(np.median(grid.scales))), 1)
    shape = tuple(-(-n // step) for n in grid.shape)
    readers = sampling_matrices(grid.shape, [step * x for x in pixel_axes(shape)])
    mask = along_axes(grid.support.astype(float), readers) >= 0.5
    scales = tuple(scale * step / image_step for scale in grid.scales)
    poses = replace(grid, shape=shape, scales=scales, subpixel=1, mask=mask, overhang=0)
    return CoarseLevel(poses, readers, step, image_step)


def coarse_filters(model: MixtureParameters) -> Float[Array, "pose template *frame channel"]:
    """The shrunken templates in every pose."""
    level = coarse_level(model.poses)
    planes = jnp.moveaxis(smoothed_templates(model, (level.step - 1) / 3), -1, 1)
    return level.bank.project(jnp.moveaxis(along_axes(planes, level.readers), 1, -1))


def coarse_starts(
    grid: PoseGrid,
    filters: Float[Array, "pose template *frame channel"],
    images: Float[Array, "*size channel image"],
    sizes: Int[Array, "image axis"],
) -> tuple[Hypothesis, Float[Array, "image start"], Int[Array, "image start"]]:
    """Each template's best pose in each smoothed image, and a second if it may face another way.

    Returns:
        The poses, with leading axes for the image and the start; their correlations; and their
        positions among the grid's poses.
    """
    level = coarse_level(grid)
    s, centers = _correlations(level, filters, images, sizes)
    # The place comes first, since a plain maximum is much faster than an argmax over everything.
    by_place = s.max(axis=1).transpose(3, 1, 0, 2)
    place = by_place.reshape(*by_place.shape[:2], -1).argmax(axis=-1)
    row, column = jnp.divmod(place, s.shape[3])
    image, template = jnp.indices(place.shape)
    there = s[row, :, template, column, image]

    _, rotations, mirrored = level.bank.poses
    index, best_s = there.argmax(axis=-1), there.max(axis=-1)
    angles = np.abs((rotations[:, None] - rotations + 180) % 360 - 180)
    apart = (angles >= grid.registration.start_separation) | (mirrored[:, None] != mirrored)
    if apart.any(axis=1).all():
        others = jnp.where(jnp.asarray(apart)[index], there, -jnp.inf)
        index = jnp.hstack([index, others.argmax(axis=-1)])
        best_s = jnp.hstack([best_s, others.max(axis=-1)])
        template, place = jnp.hstack([template, template]), jnp.hstack([place, place])
    scales = np.repeat(grid.scales, len(rotations) // len(grid.scales))
    poses = take(jax.device_put(Pose(scales, rotations, mirrored)), index)
    return Hypothesis(template, jnp.asarray(centers, float)[place], poses), best_s, index


def _correlations(
    level: CoarseLevel, filters: Array, images: Array, sizes: Int[Array, "image axis"]
) -> tuple[Float[Array, "row pose template column image"], Float[np.ndarray, "place axis"]]:
    """The correlations at each place, and each place's centre in the full image.

    They are -2, below any real one, where not even the smallest pose fits.
    """
    bank, step, ndim = level.bank, level.image_step, level.poses.ndim
    small = smooth(images, (step - 1) / 3, range(ndim), step)
    least = np.concatenate([x.extents for x in banks(level.poses)]).min(axis=0)
    places = np.maximum(np.subtract(small.shape[:ndim], least) + 1, 1)
    before = np.rint(bank.centers[0] - (least - 1) / 2).astype(int)
    after = np.maximum(places + bank.frame - 1 - before - small.shape[:ndim], 0)
    small = jnp.pad(small, [*zip(before, after, strict=True), (0, 0), (0, 0)])
    footprints = jnp.asarray(bank.footprints, small.dtype)
    s, _ = correlation_maps(small, filters, footprints, tuple(places.tolist()))

    corners = np.indices(places).reshape(ndim, -1).T
    last = jnp.maximum(-(-sizes // step) - least[None], 0)
    fits = (corners[:, None] <= last[None]).all(axis=-1).reshape(places[0], 1, 1, -1, len(sizes))
    s = jnp.where(fits, s.reshape(*s.shape[:3], -1, len(sizes)), -2)
    return s, step * (corners + bank.centers[0] - before)
