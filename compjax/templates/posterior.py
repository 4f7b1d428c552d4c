"""The posterior over every template, scale, rotation and centre."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from compjax.core.images import CheckedImages, image_sizes
from compjax.core.logs import IMPOSSIBLE
from compjax.io.validation import size_text
from compjax.templates.batches import Batch
from compjax.templates.poses import PoseGrid
from compjax.templates.projection import banks

MAX_POSTERIOR_ENTRIES = 2**28  # 1 GiB of float32.


@dataclass(frozen=True, eq=False)
class PosePosterior:
    """P(template, scale, rotation, centre | image), for every image, over the grid of poses.

    Attributes:
        log_probs: Its logarithm; -inf where the template does not fit.
        scales: The values along the scale axis.
        rotations: The values along the rotation axis.
        centers: For each spatial axis, the coordinates of the template's centre along it.
    """

    log_probs: Float[np.ndarray, "image template scale rotation *center"]
    scales: tuple[float, ...]
    rotations: tuple[float, ...]
    centers: tuple[np.ndarray, ...]

    @property
    def probs(self) -> Float[np.ndarray, "image template scale rotation *center"]:
        """The probabilities, which sum to 1 for each image."""
        return np.exp(self.log_probs)

    def __repr__(self) -> str:
        return f"PosePosterior({size_text(self.log_probs.shape)})"


def empty_posterior(images: CheckedImages, grid: PoseGrid, n_templates: int) -> PosePosterior:
    """A posterior with every centre that the largest images allow, and no mass yet."""
    size = image_sizes(images).max(axis=0) + 2 * grid.margins
    first = np.concatenate([bank.centers for bank in banks(grid)]) - grid.margins
    last = first + size - np.concatenate([bank.extents for bank in banks(grid)])
    fits = (last >= first).all(axis=1)
    centers = tuple(
        low + np.arange(round((high - low) * grid.subpixel) + 1) / grid.subpixel
        for low, high in zip(first[fits].min(axis=0), last[fits].max(axis=0), strict=True)
    )
    shape = (len(images), n_templates, len(grid.scales), len(grid.rotations), *map(len, centers))
    if math.prod(shape) > MAX_POSTERIOR_ENTRIES:
        raise ValueError(
            f"a posterior of {size_text(shape)} is over the limit of {MAX_POSTERIOR_ENTRIES:,} "
            "entries; ask for fewer images at a time"
        )
    log_probs = np.full(shape, -np.inf, jax.numpy.result_type(float))
    return PosePosterior(log_probs, grid.scales, grid.rotations, centers)


def fill_posterior(
    posterior: PosePosterior, grid: PoseGrid, batch: Batch, log_joints: Sequence[Array]
) -> None:
    """Move one batch's tables from places, which differ by pose, onto the common centres."""
    indices = np.asarray(batch.indices).ravel()
    indices = indices[indices >= 0]
    size = np.asarray(batch.sizes).max(axis=(0, 1))
    origin = np.array([axis[0] for axis in posterior.centers]) + grid.margins
    for scale, (bank, table) in enumerate(zip(banks(grid), log_joints, strict=True)):
        values = np.asarray(table)[: len(indices)]
        values = values.reshape(*values.shape[:3], *bank.places(batch.pixels.shape[2:-1]))
        for pose in np.flatnonzero((bank.extents <= size).all(axis=1)):
            counts = size - bank.extents[pose] + 1
            starts = np.rint((bank.centers[pose] - origin) * grid.subpixel).astype(int)
            steps = map(slice, starts, starts + counts * grid.subpixel, [grid.subpixel] * len(size))
            source: Any = (..., *map(slice, counts))
            target: Any = (indices, slice(None), *steps)
            block = values[:, pose][source]
            rotation = pose // grid.n_variants
            block = np.where(block > IMPOSSIBLE / 2, block, -np.inf)
            held = posterior.log_probs[:, :, scale, rotation]
            held[target] = np.logaddexp(held[target], block)  # Mirror images share an entry.
    for index in indices:
        posterior.log_probs[index] -= special.logsumexp(posterior.log_probs[index])
