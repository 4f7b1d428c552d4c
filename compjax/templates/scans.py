"""Scans as a model sees them: on its voxels. Poses go back to each scan's own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from compjax.core.images import Arrays, ImageError, indexable
from compjax.io.geometry import VoxelAxes, geometry_of, nearest_axes
from compjax.io.lazy import LazySequence
from compjax.io.resampling import Placement, placement, resampled, usual_axes
from compjax.templates.alignment import Alignment

_AXES_SAMPLE = 16  # The usual axes are judged from so few, since a lazy set must read each one.


def usual_axes_of(sets: Sequence[Arrays], ndim: int) -> VoxelAxes | None:
    """The axes of a typical scan in some sets of images, or None if they are not scans."""
    sample = [x for images in sets for x in images[:: -(-len(images) // _AXES_SAMPLE)]]
    return usual_axes(sample, ndim)


def in_frame(images: Arrays, axes: VoxelAxes | None) -> Arrays:
    """Images with each scan among them resampled to `axes`, when it is asked for."""
    if axes is None:
        return images

    def framed(index: int, scan: Any) -> np.ndarray:
        try:
            return resampled(scan, axes)
        except ValueError as error:
            raise ImageError(index, str(error)) from error

    if not isinstance(images, Sequence):
        if geometry_of(images) is None:
            return images
        if np.may_share_memory(framed(0, images[0]), images):  # So a mapped stack stays one.
            return framed(0, images)
    return LazySequence(lambda index: framed(index, images[index]), range(len(images)))


def in_one_frame(images: Arrays, ndim: int) -> Arrays:
    """Images with the scans among them on the axes of a typical one."""
    return in_frame(images, usual_axes_of([images], ndim))


def as_pictures(images: Any, axes: VoxelAxes | None) -> Any:
    """2-D images `in_frame`, with left and right along the rows, which is how a picture mirrors."""
    if axes is None:
        return images
    framed = in_frame(indexable(images, 2), axes)
    is_sideways = nearest_axes(axes)[0][0] == 0
    return [np.swapaxes(x, 0, 1) if is_sideways else x for x in map(np.asarray, framed)]


def on_own_voxels(pose: Alignment, images: Arrays, axes: VoxelAxes | None) -> Alignment:
    """Poses that were found `in_frame`, in the images as they were given."""
    is_one_array = not isinstance(images, Sequence)
    if axes is None or (is_one_array and geometry_of(images) is None):
        return pose
    ndim = len(axes)
    grids = [_placement(x, axes) for x in (images[:1] if is_one_array else images)]
    matrices = np.broadcast_to([x.matrix for x in grids], (len(images), ndim, ndim))
    if (matrices == np.eye(ndim)).all():
        return pose
    center = np.einsum("iab,ib->ia", matrices, pose.center) + [x.offset for x in grids]
    return replace(pose, center=jnp.asarray(center, float), axes=jnp.asarray(matrices, float))


def _placement(image: Any, axes: VoxelAxes) -> Placement:
    geometry, ndim = geometry_of(image), len(axes)
    if geometry is None or len(geometry.order) != ndim:
        return Placement(np.eye(ndim), np.zeros(ndim), np.shape(image)[:ndim])
    return placement(geometry, image.shape, axes)
