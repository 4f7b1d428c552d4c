"""Bringing scans to one frame: the same axes, and the same size of voxel."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from compjax.io.geometry import Geometry, Steps, VoxelAxes, geometry_of, located, nearest_axes
from compjax.io.validation import size_text

MAX_RESAMPLED_VALUES = 2**26

# Interpolation blurs, so voxels are only reordered if none would move further than this.
_NEGLIGIBLE_MOVE = 0.25
_LEAST_IN_PLANE = math.cos(math.radians(45))
_ALIASES_FROM = 1.25  # The spacing of samples, in voxels, from which an image is smoothed first.
_LEAST_INSIDE = 0.5  # The share of its labelled voxels that must lie in a segmentation's image.


class Placement(NamedTuple):
    """A grid of `size` over a scan. Its voxel i lies at the scan's `matrix @ i + offset`."""

    matrix: Float[np.ndarray, "axis axis"]
    offset: Float[np.ndarray, " axis"]
    size: tuple[int, ...]


def usual_axes(images: Sequence[Any], ndim: int) -> VoxelAxes | None:
    """The axes of the most typical of some scans, or None if there are no scans among them."""
    known = [x for x in map(geometry_of, images) if x is not None and len(x.order) == ndim]
    steps = [x.steps for x in [x for x in known if x.space] or known]
    if not steps:
        return None
    ((commonest, _),) = Counter(map(nearest_axes, steps)).most_common(1)
    alike = np.array([x for x in steps if nearest_axes(x) == commonest])
    distances = np.abs(alike[:, None] - alike).sum(axis=(1, 2, 3))
    return tuple(map(tuple, alike[distances.argmin()].tolist()))


def placement(geometry: Geometry, shape: Sequence[int], axes: VoxelAxes) -> Placement:
    """The grid with these axes that covers a scan of `shape`, about the same centre."""
    sides, matrix = np.array(shape), _index_matrix(geometry, np.array(axes))
    whole = np.rint(matrix)
    reorders = np.array_equal(whole @ whole.T, np.eye(len(sides)))
    if reorders and (np.abs(matrix - whole) @ np.abs(whole.T) @ sides / 2).max() < _NEGLIGIBLE_MOVE:
        matrix = whole
    size = np.maximum(np.rint(np.abs(np.linalg.inv(matrix)) @ sides), 1)
    if size.prod() > max(MAX_RESAMPLED_VALUES, sides.prod()):
        raise ValueError(
            f"its header gives voxels of {voxel_text(geometry.steps)}. At the model's "
            f"{voxel_text(axes)} it would be over the limit of {MAX_RESAMPLED_VALUES:,} values"
        )
    offset = (sides - 1) / 2 - matrix @ (size - 1) / 2
    return Placement(matrix, offset, tuple(size.astype(int).tolist()))


def resampled(scan: np.ndarray, axes: VoxelAxes) -> np.ndarray:
    """A scan or a stack of them on its `placement`. Any other array is taken to lie there."""
    geometry = geometry_of(scan)
    if geometry is None or len(geometry.order) != len(axes) or scan.dtype.kind not in "biuf":
        return scan
    lead = scan.ndim - len(axes)
    grid = placement(geometry, scan.shape[lead:], axes)
    if np.isin(grid.matrix, (-1, 0, 1)).all():
        sources = np.abs(grid.matrix).argmax(axis=0)
        reordered = np.asarray(scan).transpose(*range(lead), *(lead + sources))
        values = np.flip(reordered, tuple(lead + np.flatnonzero(grid.matrix.sum(axis=0) < 0)))
    else:
        each = [_interpolated(x, grid) for x in np.reshape(scan, (-1, *scan.shape[lead:]))]
        values = np.reshape(each, (*scan.shape[:lead], *grid.size))
    return located(values, Geometry.along(axes))


def labels_on_grid(labels: np.ndarray, image: Any, ndim: int) -> np.ndarray:
    """A segmentation on its image's voxels, by their headers. Past its own edges it is 0."""
    own, target, size = geometry_of(labels), geometry_of(image), np.shape(image)[:ndim]
    if size == labels.shape and (not (own and target) or _says_nothing(own, target, size)):
        return np.asarray(labels)
    if not (own and target and own.space and target.space and labels.ndim == ndim):
        raise ValueError(f"it is {size_text(size)}, and its segmentation {size_text(labels.shape)}")
    to_own = np.linalg.pinv(own.steps.T)
    first = np.zeros(labels.ndim)
    matrix, offset = to_own @ target.steps.T, to_own @ (target.places(first) - own.places(first))
    values = np.asarray(labels, float)
    found = ndimage.affine_transform(values, matrix, offset, size, order=0, mode="grid-constant")
    volume = np.count_nonzero(found) * abs(np.linalg.det(matrix))
    if volume < _LEAST_INSIDE * np.count_nonzero(values):
        raise ValueError("by their headers, most of its segmentation lies outside it")
    return found.astype(labels.dtype)


def antialiased(image: np.ndarray, spacing: Float[np.ndarray, " axis"]) -> np.ndarray:
    """An image without the detail that samples so far apart along its first axes would alias."""
    sigmas = np.where(spacing > _ALIASES_FROM, (spacing - 1) / 2, 0)
    if not sigmas.any():
        return image
    return ndimage.gaussian_filter(image, sigmas, mode="nearest", axes=range(len(sigmas)))


def voxel_text(steps: Steps) -> str:
    """The size of a voxel, as in 1x1x2.5."""
    return "x".join(f"{x:.4g}" for x in np.linalg.norm(steps, axis=1))


def _index_matrix(geometry: Geometry, axes: Float[np.ndarray, "axis 3"]) -> np.ndarray:
    """A step along each of `axes`, as a column of the scan's own indices."""
    lengths = np.linalg.norm(axes, axis=1)
    if not geometry.space:  # With no orientation stated, the axes are taken to be the same.
        return np.diag(lengths / np.linalg.norm(geometry.steps, axis=1))
    matrix = np.linalg.pinv(geometry.steps.T) @ axes.T
    in_plane = np.linalg.norm(geometry.steps.T @ matrix, axis=0) / lengths
    if in_plane.min() < _LEAST_IN_PLANE:
        raise ValueError("by its header, it is a slice in another plane than the model's")
    return matrix / in_plane


def _interpolated(image: np.ndarray, grid: Placement) -> np.ndarray:
    values = np.asarray(image, np.result_type(image.dtype, np.float32))
    smooth = antialiased(values, np.linalg.norm(grid.matrix, axis=1))
    return ndimage.affine_transform(smooth, *grid, order=1, mode="nearest")


def _says_nothing(own: Geometry, image: Geometry, shape: Sequence[int]) -> bool:
    """Whether labels have a stand-in for a header, as programs write when given no origin."""
    if not (own.space and image.space):
        return True
    corners = np.argwhere(np.ones([2] * len(shape))) * np.subtract(shape, 1)
    ours, theirs = (np.sort(x.places(corners), axis=0) for x in (own, image))
    covers_image = np.allclose(ours, theirs, atol=np.abs(image.steps).max())
    return not (own.affine[: len(shape), 3].any() or covers_image)
