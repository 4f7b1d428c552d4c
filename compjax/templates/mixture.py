"""A mixture over templates and their poses."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from compjax.io.storage import storable
from compjax.templates.alignment import Alignment, align_batch, crops
from compjax.templates.batches import Batch, in_order
from compjax.templates.flat import Flat
from compjax.templates.front_end import FrontEnd
from compjax.templates.images import (
    CheckedImages,
    Images,
    Picture,
    as_grey,
    check_images,
    check_key,
    check_picture,
    image_sizes,
    indexable,
)
from compjax.templates.laws import ExponentialLaw, Law
from compjax.templates.matching import unit
from compjax.templates.packing import pack
from compjax.templates.poses import PoseGrid, size_text
from compjax.templates.posterior import PosePosterior, empty_posterior, fill_posterior
from compjax.templates.projection import banks
from compjax.templates.room import check_room, lost_poses
from compjax.templates.sampling import sample_images
from compjax.templates.scanning import ScoreMap, scan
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
        null: p0(s): "gaussian", "sphere", or "natural" after `inference.calibrate`.
        null_sizes: The null's n for each template and pose, if measured; or None for the pixels'.
        masks: The learned weight of each pixel of each template, in 0..1, or None.
        front_end: What images pass through first, or None. Templates are then made of its cells.
        flat: The flat component of a background model, or None.
    """

    templates: Float[Array, "template *shape"]
    weights: Float[Array, " template"]
    scale_weights: Float[Array, "template scale"]
    rotation_weights: Float[Array, "template rotation"]
    law: Law
    poses: PoseGrid = field(metadata={"static": True})
    null: str = field(default="gaussian", metadata={"static": True})
    null_sizes: Float[Array, "template pose"] | None = None
    masks: Float[Array, "template *shape"] | None = None
    front_end: FrontEnd | None = None
    flat: Flat | None = None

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
        if null not in ("gaussian", "sphere"):
            raise ValueError(f'null must be "gaussian" or "sphere", not {null!r}')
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

    @property
    def image_channels(self) -> int | None:
        """How many channels an image must have; None under a front end, which averages them."""
        return None if self.front_end else self.channels

    @property
    def stride(self) -> int:
        """The side of a template's cell, in pixels at scale 1."""
        return self.front_end.stride if self.front_end else 1

    def log_ratio(self, images: Images) -> Float[Array, " image"]:
        """log P(image | model) - log P(image | null), for each image."""
        return self.align(images).score

    def align(self, images: Images) -> Alignment:
        """The most probable template and pose of each image."""
        cells = self._whole_features(images)
        batches = pack(cells, self.poses, len(self.templates))
        results = [align_batch(self, batch) for batch in batches]
        pose = jax.device_put(in_order([x.indices for x in batches], results, len(cells)))
        return replace(pose, center=self._in_pixels(pose.center))

    def pose_posterior(self, images: Images) -> PosePosterior:
        """The probability of every template, scale, rotation and centre, for each image."""
        cells = self._whole_features(images)
        posterior = empty_posterior(cells, self.poses, len(self.templates))
        for batch in pack(cells, self.poses, len(self.templates)):
            fill_posterior(posterior, self.poses, batch, log_joints(self, batch))
        return replace(posterior, centers=tuple(map(self._in_pixels, posterior.centers)))

    def crops(self, images: Images, pose: Alignment | None = None) -> Float[np.ndarray, "..."]:
        """Each image resampled onto its template's pixels, in the image's own grey levels.

        Pass the result of `align` as `pose` to save finding it again.
        """
        shape = tuple(side * self.stride for side in self.poses.shape)
        arrays = indexable(images, len(shape), self.image_channels)
        # With a pose in hand, other images of the same things can be cropped, in any colours.
        trusted = pose is None or np.shape(arrays[0])[len(shape) :] == (self.channels,)
        checked = check_images(arrays, len(shape), self.image_channels if trusted else None)
        aligned = crops(checked, shape, pose or self.align(checked))
        return aligned if np.ndim(arrays[0]) > len(shape) else aligned[..., 0]

    def scan(
        self, image: Picture, scales: Sequence[float] = (1.0,), *, correlations: bool = False
    ) -> tuple[ScoreMap, ...]:
        """Score every place of a whole picture: a map for each of `scales`, the object's sizes.

        Scores compare across places and scales only under the natural null. With `correlations`,
        each map also holds every template's normalised correlation.
        """
        if self.poses.ndim != 2:
            raise ValueError("only 2-D templates can scan a picture")
        checked, sizes = check_picture(image, scales, channels=self.image_channels)
        return tuple(scan(self, checked, scale, correlations) for scale in sizes)

    def sample(
        self, key: PRNGKeyArray, shape: tuple[int, ...] = (), *, size: tuple[int, ...] | None = None
    ) -> Float[Array, "..."]:
        """Draw an array of `shape` whole images, with standard normal noise around the template.

        `size` is that of an image; by default, the least that holds every pose. A model with a
        front end draws cells, not pixels. Learned masks and a flat component play no part.
        """
        if size is None:
            size = np.max([bank.frame for bank in banks(self.poses)], axis=0).tolist()
        if len(size) != self.poses.ndim:
            raise ValueError(f"size must have {self.poses.ndim} sides, not {size}")
        images = sample_images(check_key(key), self, math.prod(shape), tuple(size))
        if message := lost_poses(np.array([size]), self.poses):
            warnings.warn(message, stacklevel=2)
        return images.reshape(*shape, *size, *self.templates.shape[1 + self.poses.ndim :])

    def features(self, images: Images, *, whole: bool = True) -> Any:
        """Images as the templates see them, with a channel axis. If `whole`, each must hold one."""
        cells: CheckedImages
        if self.front_end is None:
            cells = check_images(images, self.poses.ndim, self.channels)
        else:
            grey = as_grey(images)
            cells = list(map(self.front_end, grey)) if type(grey) is list else self.front_end(grey)
        if whole:
            check_room(cells, self.poses, self.stride)
        return cells

    def pack(self, images: Images) -> tuple[Batch, ...]:
        """Check images and put them on the device, in the form that `inference.em_step` takes."""
        return pack(self._whole_features(images), self.poses, len(self.templates))

    def _whole_features(self, images: Images) -> CheckedImages:
        """`features`, with a warning for the caller's caller if a pose fits in no image."""
        cells = self.features(images)
        if message := lost_poses(image_sizes(cells), self.poses, self.stride, in_all=True):
            warnings.warn(message, stacklevel=3)
        return cells

    def _in_pixels(self, centers: Any) -> Any:
        return centers if self.stride == 1 else (centers + 0.5) * self.stride - 0.5

    def __repr__(self) -> str:
        return (
            f"TemplateMixture({size_text(np.shape(self.templates))}, scales={self.poses.scales}, "
            f"rotations={self.poses.rotations}, {type(self.law).__name__}, {self.null} null)"
        )


def reordered(model: TemplateMixture, order: np.ndarray) -> TemplateMixture:
    """The same model with its templates in another order."""
    moved = jax.tree.map(lambda x: np.asarray(x)[order], replace(model, front_end=None, flat=None))
    return replace(jax.device_put(moved), front_end=model.front_end, flat=model.flat)


def normalise_templates(
    templates: Float[Array, "template *shape"], poses: PoseGrid
) -> Float[Array, "template *shape"]:
    """Each template centred and of norm 1 over the mask, and 0 outside it."""
    values = templates.reshape(len(templates), -1)
    inside = np.repeat(poses.support.ravel(), values.shape[1] // poses.support.size)
    return unit(values, inside[None]).reshape(templates.shape)
