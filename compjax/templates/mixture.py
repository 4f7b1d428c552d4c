"""A mixture over templates and their poses."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from compjax.core.images import (
    CheckedImages,
    Images,
    Picture,
    as_seen,
    check_images,
    check_picture,
    image_sizes,
    indexable,
)
from compjax.core.pytrees import register_unchecked, take
from compjax.io.schema import (
    check_finite,
    check_laws,
    check_length,
    check_range,
    check_shape,
    check_shapes,
)
from compjax.io.storage import storable
from compjax.io.validation import check_key, refuse_masks, size_text
from compjax.templates import frames
from compjax.templates.alignment import Alignment
from compjax.templates.batches import Batch, in_order
from compjax.templates.bending import Bending
from compjax.templates.image_sizes import check_alignable, lost_poses
from compjax.templates.laws import ExponentialLaw, Law
from compjax.templates.packing import pack
from compjax.templates.parameters import MixtureParameters, normalise_templates
from compjax.templates.pose_search import pose_search
from compjax.templates.poses import PoseGrid, poses_text
from compjax.templates.posterior import PosePosterior, empty_posterior, fill_posterior
from compjax.templates.projection import joined_bank
from compjax.templates.sampling import sample_images
from compjax.templates.scanning import ScoreMap, scan
from compjax.templates.scans import in_frame, on_own_voxels
from compjax.templates.scoring import log_joints


@storable("template_mixture")
@register_unchecked("poses", "null")
@dataclass(frozen=True, eq=False)
class TemplateMixture(MixtureParameters):
    """A mixture model of images that each hold one template, at some place, scale and rotation.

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
        bending: The prior on the field that bends a template in each image, or None if it is rigid.
    """

    def __post_init__(self) -> None:
        check_laws(self, "weights", "scale_weights", "rotation_weights")
        check_range("each parameter of the law", self.law, 0, np.inf)

    @classmethod
    def from_templates(
        cls,
        templates: Float[ArrayLike, "template *shape"],
        poses: PoseGrid | None = None,
        law: Law | None = None,
        null: str = "gaussian",
        bending: Bending | None = None,
    ) -> Self:
        """Build a mixture from given templates.

        Args:
            templates: A stack of them, with channels last if there are several. Each is centred and
                scaled to norm 1.
            poses: The poses that they may take. By default they only shift, and every axis after
                the first is spatial.
            law: p(s), the law of the correlation; by default exponential, with rate 3.
            null: p0(s), the background's law: "gaussian" or "sphere".
            bending: The prior on how they bend, which turns `poses.registers` on; or None if they
                are rigid.

        Returns:
            The mixture, with even weights on its templates, scales and rotations.
        """
        refuse_masks(templates)
        templates = jnp.asarray(templates, float)
        poses = poses or PoseGrid(templates.shape[1:])
        poses = replace(poses, registers=True) if bending else poses
        if bending and (min(poses.shape) < 2 or len(bending.intervals) != poses.ndim):
            raise ValueError(f"a template of {size_text(poses.shape)} cannot bend on these knots")
        if templates.shape[1 : poses.ndim + 1] != poses.shape or templates.ndim > poses.ndim + 2:
            raise ValueError(f"shape {templates.shape} is no stack of {size_text(poses.shape)}")
        if null not in ("gaussian", "sphere"):
            raise ValueError(f'null must be "gaussian" or "sphere", not {null!r}')
        count = len(templates)

        def even(*shape: int) -> Array:
            return jnp.full(shape, 1 / shape[-1], float)

        law = law or ExponentialLaw(jnp.asarray(3.0))
        return cls(
            templates=normalise_templates(templates, poses),
            weights=even(count),
            scale_weights=even(count, len(poses.scales)),
            rotation_weights=even(count, len(poses.rotations)),
            law=jax.tree.map(lambda x: jnp.full(count, x, float), law),
            poses=poses,
            null=null,
            bending=bending,
        )

    def log_ratio(self, images: Images) -> Float[Array, " image"]:
        """The log-likelihood ratio of each image, over all templates and poses.

        Args:
            images: An array with a leading batch axis, a list of images of any sizes, or a path.

        Returns:
            log P(image | model) - log P(image | null), for each image.
        """
        return self.align(images).score

    def align(self, images: Images) -> Alignment:
        """Find the most probable template and pose of each image.

        Args:
            images: An array with a leading batch axis, a list of images of any sizes, or a path.

        Returns:
            The templates, poses and scores, as arrays with a leading axis of images.
        """
        arrays = self._read(images)
        cells = self._whole_features(arrays)
        batches = pack(cells, self.poses, len(self.templates), tight=False)
        results = [pose_search(self.poses).align_batch(self, batch) for batch in batches]
        pose = in_order([x.indices for x in batches], results, len(cells))
        pose = replace(pose, center=self._in_pixels(pose.center))
        return jax.device_put(on_own_voxels(pose, arrays, self.poses.voxel_axes))

    def pose_posterior(self, images: Images) -> PosePosterior:
        """The probability of every template, scale, rotation and centre, for each image.

        These are the poses of the grid, unbent, and with mirror images added together. The centres
        of a scan are counted in the model's voxels.

        Args:
            images: An array with a leading batch axis, a list of images of any sizes, or a path.

        Returns:
            A table of (image, template, scale, rotation, *center), and the values along its axes.
        """
        cells = self._whole_features(images)
        grid = replace(self.poses, registers=False)
        posterior = empty_posterior(cells, grid, len(self.templates))
        for batch in pack(cells, grid, len(self.templates)):
            fill_posterior(posterior, grid, batch, log_joints(self, batch))
        return replace(posterior, centers=tuple(map(self._in_pixels, posterior.centers)))

    def crops(
        self, images: Images, pose: Alignment | None = None, *, nearest: bool = False
    ) -> Float[np.ndarray, "..."]:
        """Each image resampled onto its template's pixels, in the image's own grey levels.

        Args:
            images: Those that were aligned; or, with `pose`, any arrays that lie on their pixels.
            pose: The result of `align`, to save finding it again.
            nearest: Take the nearest pixel and keep the type, as labels need.

        Returns:
            An array of (image, *shape), with channels last if the images have them.
        """
        shape = self._pixel_shape
        arrays = self._read(images)
        # With a pose in hand, other images of the same things can be cropped, in any colours.
        channels = self.image_channels if pose is None else _channels(arrays[0], len(shape))
        checked = check_images(arrays, len(shape), channels)
        pose = _one_each(pose or self.align(arrays), len(checked))
        aligned = frames.crops(self, checked, pose, shape, self.stride, nearest)
        return aligned if np.ndim(arrays[0]) > len(shape) else aligned[..., 0]

    def paste(
        self,
        arrays: Images,
        pose: Alignment,
        sizes: Sequence[Any] | ArrayLike,
        *,
        nearest: bool = False,
    ) -> list[np.ndarray]:
        """The inverse of `crops`: arrays on the template's pixels, laid onto each image's.

        Args:
            arrays: One for each image, such as `model.templates[pose.template]`.
            pose: The result of `align`.
            sizes: The spatial size of all the images, or of each.
            nearest: Take the nearest pixel and keep the type, as labels need.

        Returns:
            An array for each image, which is 0 outside the template's rectangle.
        """
        shape, ndim = self._pixel_shape, self.poses.ndim
        given = indexable(arrays, ndim, self.image_channels)
        checked = check_images(given, ndim, _channels(given[0], ndim))
        if (image_sizes(checked) != shape).any():
            raise ValueError(f"each array must have the template's size, {size_text(shape)}")
        if np.shape(sizes) not in ((ndim,), (len(checked), ndim)):
            raise ValueError(f"sizes must be {ndim} sides, for all the images or for each")
        each = np.broadcast_to(sizes, (len(checked), ndim)).tolist()
        laid = frames.pasted(self, checked, _one_each(pose, len(checked)), each, nearest)
        return [x if np.ndim(given[0]) > ndim else x[..., 0] for x in laid]

    def fields(self, pose: Alignment) -> Float[np.ndarray, "image *shape axis"]:
        """How far each pixel of the template is moved in each image, before it is posed.

        Args:
            pose: The result of `align`.

        Returns:
            Displacements along the template's own axes, in its pixels; 0 if it is rigid.
        """
        return np.moveaxis(frames.fields(self, pose, self._pixel_shape, self.stride), 1, -1)

    def scan(
        self, image: Picture, scales: Sequence[float] = (1.0,), *, correlations: bool = False
    ) -> tuple[ScoreMap, ...]:
        """Score every place of a whole picture. The templates must be 2-D.

        Scores compare across places and scales only under the natural null.

        Args:
            image: Rows and columns, and perhaps channels.
            scales: The sizes of object to look for, relative to its size in training.
            correlations: Whether each map also holds every template's normalised correlation s.

        Returns:
            A map for each distinct value of `scales`, in their order.
        """
        if self.poses.ndim != 2:
            raise ValueError("only 2-D templates can scan a picture")
        checked, sizes = check_picture(image, scales, channels=self.image_channels)
        return tuple(scan(self, checked, scale, correlations) for scale in sizes)

    def sample(
        self, key: PRNGKeyArray, shape: tuple[int, ...] = (), *, size: tuple[int, ...] | None = None
    ) -> Float[Array, "..."]:
        """Draw whole images, with standard normal noise around the template.

        A model with a front end draws cells, not pixels. The template lies wholly inside, and bends
        if the model does. Learned masks and a flat component play no part.

        Args:
            key: The source of randomness.
            shape: The leading axes of the result; by default there is one image.
            size: The spatial size of an image; by default, the least that holds every pose.

        Returns:
            An array of (*shape, *size), with channels last if the templates have them.
        """
        if size is None:
            size = joined_bank(self.poses).frame
        if len(size) != self.poses.ndim:
            raise ValueError(f"size must have {self.poses.ndim} sides, not {size}")
        laying = pose_search(self.poses).laying
        images = sample_images(check_key(key), self, laying, math.prod(shape), tuple(size))
        if message := lost_poses(np.array([size]), replace(self.poses, overhang=0)):
            warnings.warn(message, stacklevel=2)
        return images.reshape(*shape, *size, *self.templates.shape[1 + self.poses.ndim :])

    def features(self, images: Images, *, whole: bool = True) -> Any:
        """Images as the templates see them, with a channel axis. If `whole`, each must hold one."""
        cells: CheckedImages
        if axes := self.poses.voxel_axes:
            images = in_frame(indexable(images, self.poses.ndim, self.image_channels), axes)
        if self.front_end is None:
            cells = check_images(images, self.poses.ndim, self.channels)
        else:
            seen = as_seen(images, self.front_end.color)
            cells = list(map(self.front_end, seen)) if type(seen) is list else self.front_end(seen)
        if whole:
            check_alignable(cells, self.poses, self.stride)
        return cells

    def pack(self, images: Images) -> tuple[Batch, ...]:
        """Check images and put them on the device, for `inference.em_step`.

        Args:
            images: An array with a leading batch axis, a list of images of any sizes, or a path.

        Returns:
            The images after any front end, in the batches that `inference.em_step` takes.
        """
        return pack(self._whole_features(images), self.poses, len(self.templates))

    def _read(self, images: Images) -> Any:
        """The images as arrays, so that a file is read only once."""
        arrays = indexable(images, self.poses.ndim, self.image_channels)
        return list(arrays) if isinstance(arrays, Sequence) else arrays

    def _whole_features(self, images: Images) -> CheckedImages:
        """`features`, with a warning for the caller's caller if a pose fits in no image."""
        cells = self.features(images)
        if message := lost_poses(image_sizes(cells), self.poses, self.stride, in_all=True):
            warnings.warn(message, stacklevel=3)
        return cells

    @property
    def _pixel_shape(self) -> tuple[int, ...]:
        return tuple(side * self.stride for side in self.poses.shape)

    def _in_pixels(self, centers: Any) -> Any:
        return centers if self.stride == 1 else (centers + 0.5) * self.stride - 0.5

    def _check_stored(self) -> None:
        check_finite(self)
        grid, front_end, templates = self.poses, self.front_end, self.templates
        count, channels = len(templates), templates.shape[1 + grid.ndim :][:1]
        if front_end is not None and math.prod(channels) != front_end.channels:
            channels = (front_end.channels,)
        n_poses = len(grid.scales) * len(grid.rotations) * grid.n_variants
        check_shapes(
            self,
            templates=(max(count, 1), *grid.shape, *channels),
            weights=(count,),
            scale_weights=(count, len(grid.scales)),
            rotation_weights=(count, len(grid.rotations)),
            null_sizes=(count, n_poses),
            masks=(count, *grid.shape),
        )
        if (bending := self.bending) is not None:
            check_length("its bending's intervals", bending.intervals, grid.ndim)
            if not pose_search(grid).can_bend or np.greater(bending.intervals, grid.shape).any():
                raise ValueError("its poses cannot bend on those knots")
        for parameter in jax.tree.leaves(self.law):
            check_shape("law", parameter, (count,), ())

    def __repr__(self) -> str:
        return (
            f"TemplateMixture({size_text(np.shape(self.templates))}, {poses_text(self.poses)}, "
            f"{'bending, ' * bool(self.bending)}{type(self.law).__name__}, {self.null} null)"
        )


def _channels(array: ArrayLike, ndim: int) -> int:
    return math.prod(np.shape(array)[ndim:])


def _one_each(pose: Alignment, count: int) -> Alignment:
    if len(pose.center) != count:
        raise ValueError(f"there are {len(pose.center)} poses for {count} images")
    return pose


def reordered(model: TemplateMixture, order: np.ndarray) -> TemplateMixture:
    """The same model with its templates in another order."""
    shared: Any = {name: getattr(model, name) for name in ("front_end", "flat", "bending")}
    own = replace(model, front_end=None, flat=None, bending=None)
    return replace(jax.device_put(take(jax.device_get(own), order)), **shared)
