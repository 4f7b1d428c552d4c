"""The best template and pose of each image, and the crop that lies under it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import ndimage

from compjax.templates.batches import Batch, map_chunks
from compjax.templates.images import CheckedImages
from compjax.templates.poses import PoseGrid, rotation_matrix
from compjax.templates.projection import banks
from compjax.templates.scoring import Scores, evidence, pose_templates, score_chunk

if TYPE_CHECKING:
    from compjax.templates.mixture import TemplateMixture


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Alignment:
    """The most probable template and pose of each image.

    Attributes:
        template: The template's index.
        center: Where its centre lies, as (row, column) in 2-D.
        scale: The size of its pixels, in the image's.
        rotation: Degrees anticlockwise.
        correlation: Its normalised correlation with the image there.
        score: The image's `log_ratio`, which sums over all templates and poses.
        evidence: log P(image, t) - log P(image | null) for each template t, over all poses.
    """

    template: Int[Array, " image"]
    center: Float[Array, "image axis"]
    scale: Float[Array, " image"]
    rotation: Float[Array, " image"]
    correlation: Float[Array, " image"]
    score: Float[Array, " image"]
    evidence: Float[Array, "image template"]

    def __repr__(self) -> str:
        return f"Alignment({np.size(self.template)} images)"


@jax.jit
def align_batch(model: TemplateMixture, batch: Batch) -> Alignment:
    """The alignment of each slot of a batch."""
    posed = pose_templates(model)

    def align_chunk(chunk: Batch) -> tuple[Array, ...]:
        scores = score_chunk(model, posed, chunk)
        by_template, score = evidence(scores)

        size = chunk.pixels.shape[1:-1]
        bests = [_best(model.poses, scale, bank, size) for scale, bank in enumerate(scores)]
        peaks, *fields = (jnp.stack(field) for field in zip(*bests, strict=True))
        winner = (peaks.argmax(axis=0), jnp.arange(len(score)))
        *pose, s = (field[winner] for field in fields)
        # JAX 0.10 cannot differentiate a scan with an unused real output, so they go as one.
        return *pose, jnp.column_stack([s, score, by_template])

    template, center, scale, rotation, reals = map_chunks(align_chunk, batch)
    return Alignment(template, center, scale, rotation, reals[:, 0], reals[:, 1], reals[:, 2:])


def _best(grid: PoseGrid, scale: int, scores: Scores, size: tuple[int, ...]) -> tuple[Array, ...]:
    """The peak of one bank's scores in each image, followed by the fields of `Alignment` there."""
    bank = banks(grid)[scale]
    *_, n_templates, n_columns, n_images = scores.log_joint.shape
    image = jnp.arange(n_images)
    # The place comes first, since a plain maximum is much faster than an argmax over everything.
    by_place = scores.log_joint.max(axis=(1, 2)).reshape(-1, n_images)
    place = by_place.argmax(axis=0)
    row, column = jnp.divmod(place, n_columns)
    there = scores.log_joint[row, :, :, column, image].reshape(n_images, -1)
    pose, template = jnp.divmod(there.argmax(axis=-1), n_templates)
    corner = jnp.stack(jnp.unravel_index(place, bank.places(size)), axis=-1)
    return (
        by_place.max(axis=0),
        template,
        corner + jnp.asarray(bank.centers)[pose],
        jnp.full(n_images, grid.scales[scale], float),
        jnp.asarray(grid.rotations)[pose // len(grid.offsets)],
        scores.correlation[row, pose, template, column, image],
    )


def crop(
    image: np.ndarray, shape: tuple[int, ...], center: np.ndarray, scale: float, rotation: float
) -> Float[np.ndarray, "*shape channel"]:
    """Resample the part of an image under a posed template onto the template's own pixels."""
    ndim = len(shape)
    reach = scale * (np.linalg.norm(shape) / 2 + 2) + 2
    first = np.clip(center - reach, 0, np.array(image.shape[:ndim]) - 1).astype(int)
    last = np.maximum(center + reach + 1, 1).astype(int)
    image, center = image[*map(slice, first, last)].astype(np.float64), center - first
    if scale > 1:  # Without this, a coarse template would alias the image's fine detail.
        image = ndimage.gaussian_filter(image, (scale - 1) / 2, mode="nearest", axes=range(ndim))
    matrix = scale * rotation_matrix(rotation, ndim)
    offset = center - matrix @ (np.array(shape) - 1) / 2
    planes = [
        ndimage.affine_transform(plane, matrix, offset, shape, order=1, mode="nearest")
        for plane in np.moveaxis(image, -1, 0)
    ]
    return np.stack(planes, axis=-1)


def crops(
    images: CheckedImages, shape: tuple[int, ...], alignment: Alignment
) -> Float[np.ndarray, "image *shape channel"]:
    """`crop` for each image, at its pose in `alignment`."""
    poses = map(np.asarray, (alignment.center, alignment.scale, alignment.rotation))
    return np.stack(
        [crop(np.asarray(image), shape, *pose) for image, *pose in zip(images, *poses, strict=True)]
    )
