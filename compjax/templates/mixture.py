"""A mixture over templates and their poses."""

import math
from dataclasses import dataclass, field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from compjax.io.storage import storable
from compjax.templates.alignment import Alignment, align_batch, crops
from compjax.templates.batches import Batch, in_order, pack
from compjax.templates.images import Images, check_images
from compjax.templates.laws import ExponentialLaw, Law
from compjax.templates.matching import unit
from compjax.templates.nulls import NULLS
from compjax.templates.poses import PoseGrid, size_text
from compjax.templates.posterior import PosePosterior, empty_posterior, fill_posterior
from compjax.templates.projection import banks
from compjax.templates.sampling import sample_images
from compjax.templates.scoring import log_joints


@storable("template_mixture")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class TemplateMixture:
    """Images that each hold one template, somewhere, at some scale and rotation.

    An image picks template t, then a scale and a rotation given t, then a place uniformly among
    those where it fits. The window there has a correlation s with the template that follows `law`.
    In every other respect the image follows the null, so its log-likelihood ratio for that choice
    is log p(s) - log p0(s). Neither gain nor offset matters.

    `inference.fit_templates` learns one, and `from_templates` builds one by hand.

    Attributes:
        templates: Each centred and of norm 1. A last axis holds channels if there are several.
        weights: P(t).
        scale_weights: P(scale | t).
        rotation_weights: P(rotation | t).
        law: p(s), with parameters for each template.
        poses: The template's outline, scales, rotations and sub-pixel shifts.
        null: p0(s): "gaussian" or "sphere".
    """

    templates: Float[Array, "template *shape"]
    weights: Float[Array, " template"]
    scale_weights: Float[Array, "template scale"]
    rotation_weights: Float[Array, "template rotation"]
    law: Law
    poses: PoseGrid = field(metadata={"static": True})
    null: str = field(default="gaussian", metadata={"static": True})

    @classmethod
    def from_templates(
        cls,
        templates: Float[ArrayLike, "template *shape"],
        poses: PoseGrid | None = None,
        law: Law | None = None,
        null: str = "gaussian",
    ) -> Self:
        """A mixture with even weights. By default it only shifts, and its law has rate 3."""
        templates = jnp.asarray(templates, float)
        poses = poses or PoseGrid(templates.shape[1:])
        if templates.shape[1 : poses.ndim + 1] != poses.shape or templates.ndim > poses.ndim + 2:
            raise ValueError(f"shape {templates.shape} is no stack of {size_text(poses.shape)}")
        if null not in NULLS:
            raise ValueError(f"null must be one of {', '.join(NULLS)}, not {null!r}")
        count = len(templates)

        def even(*shape: int) -> Array:
            return jnp.full(shape, 1 / shape[-1], float)

        law = law or ExponentialLaw(jnp.asarray(3.0))
        return cls(
            normalise_templates(templates, poses),
            even(count),
            even(count, len(poses.scales)),
            even(count, len(poses.rotations)),
            jax.tree.map(lambda x: jnp.full(count, x, float), law),
            poses,
            null,
        )

    @property
    def pixels(self) -> Float[Array, "template *shape channel"]:
        """The templates with a channel axis, even if there is one channel."""
        return self.templates.reshape(len(self.templates), *self.poses.shape, -1)

    @property
    def channels(self) -> int:
        """The number of values a pixel."""
        return math.prod(self.templates.shape[1 + self.poses.ndim :])

    def log_ratio(self, images: Images) -> Float[Array, " image"]:
        """log P(image | model) - log P(image | null), for each image."""
        return self.align(images).score

    def align(self, images: Images) -> Alignment:
        """The most probable template and pose of each image."""
        batches = self.pack(images)
        return in_order(batches, [align_batch(self, batch) for batch in batches], len(images))

    def pose_posterior(self, images: Images) -> PosePosterior:
        """The probability of every template, scale, rotation and centre, for each image."""
        checked = check_images(images, self.poses, self.channels)
        posterior = empty_posterior(checked, self.poses, len(self.templates))
        for batch in pack(checked, self.poses, len(self.templates)):
            fill_posterior(posterior, self.poses, batch, log_joints(self, batch))
        return posterior

    def crops(self, images: Images, pose: Alignment | None = None) -> Float[np.ndarray, "..."]:
        """Each image resampled onto its template's pixels, in the image's own grey levels.

        Pass the result of `align` as `pose` to save finding it again.
        """
        checked = check_images(images, self.poses, self.channels)
        aligned = crops(checked, self.poses.shape, pose or self.align(images))
        return aligned.reshape(-1, *self.templates.shape[1:])

    def sample(
        self, key: PRNGKeyArray, shape: tuple[int, ...] = (), *, size: tuple[int, ...] | None = None
    ) -> Float[Array, "..."]:
        """Draw an array of `shape` whole images, with standard normal noise around the template.

        `size` is that of an image; by default, the least that holds every pose.
        """
        if size is None:
            size = np.max([bank.frame for bank in banks(self.poses)], axis=0).tolist()
        if len(size) != self.poses.ndim:
            raise ValueError(f"size must have {self.poses.ndim} sides, not {size}")
        images = sample_images(key, self, math.prod(shape), tuple(size))
        return images.reshape(*shape, *size, *self.templates.shape[1 + self.poses.ndim :])

    def pack(self, images: Images) -> tuple[Batch, ...]:
        """Check images and put them on the device, in the form that `inference.em_step` takes."""
        checked = check_images(images, self.poses, self.channels)
        return pack(checked, self.poses, len(self.templates))

    def __repr__(self) -> str:
        return (
            f"TemplateMixture({size_text(np.shape(self.templates))}, scales={self.poses.scales}, "
            f"rotations={self.poses.rotations}, {type(self.law).__name__}, {self.null} null)"
        )


def normalise_templates(
    templates: Float[Array, "template *shape"], poses: PoseGrid
) -> Float[Array, "template *shape"]:
    """Each template centred and of norm 1 over the mask, and 0 outside it."""
    values = templates.reshape(len(templates), -1)
    inside = np.repeat(poses.support.ravel(), values.shape[1] // poses.support.size)
    return unit(values, inside[None]).reshape(templates.shape)
