"""Carrying arrays between an image's frame and its template's, for people to look at and use."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import ndimage

from compjax.core.chunking import in_chunks
from compjax.core.images import CheckedImages
from compjax.core.poses import Pose, rotation_matrix
from compjax.io.resampling import antialiased
from compjax.templates.alignment import Alignment
from compjax.templates.bending import along_axes, displacements, pixel_axes, unbend
from compjax.templates.parameters import MixtureParameters
from compjax.templates.poses import PoseGrid, similarity


def crop(
    image: np.ndarray, shape: tuple[int, ...], center: np.ndarray, scale: float, rotation: float
) -> Float[np.ndarray, "*shape channel"]:
    """Resample the part of an image under a posed template onto the template's own pixels."""
    matrix = scale * rotation_matrix(rotation, len(shape))
    return _read(image, _posed(_pixels(shape), matrix, center), np.full(len(shape), scale))


def crops(
    model: MixtureParameters,
    images: CheckedImages,
    pose: Alignment,
    shape: tuple[int, ...],
    stride: int = 1,
    nearest: bool = False,
) -> Float[np.ndarray, "image *shape channel"]:
    """Each image on a grid of `shape` about its template's centre, which has `stride` a cell."""
    pose = jax.device_get(pose)
    spacings = np.asarray(pose.scale)[:, None] * np.linalg.norm(_axes(pose), axis=2)
    located = zip(images, image_points(model, pose, shape, stride), spacings, strict=True)
    return np.stack([_read(np.asarray(x), at, spacing, nearest) for x, at, spacing in located])


def fields(
    model: MixtureParameters, pose: Alignment, shape: tuple[int, ...], stride: int
) -> Float[np.ndarray, "image axis *shape"]:
    """The displacement of each point of such a grid, in its own units."""
    if model.bending is None or pose.bend is None:
        return np.broadcast_to(0.0, (len(pose.center), len(shape), *shape))
    bases = model.spline.bases([x / stride for x in pixel_axes(shape)])
    return stride * along_axes(np.asarray(pose.bend), bases)


def image_points(
    model: MixtureParameters, pose: Alignment, shape: tuple[int, ...], stride: int
) -> Iterator[Float[np.ndarray, "axis *shape"]]:
    """For each image, where each point of such a grid lies in it."""
    pixels, moves = _pixels(shape), fields(model, pose, shape, stride)
    matrices, centers = pose_matrices(model.poses, pose), np.asarray(pose.center)
    for own, matrix, center in zip(moves, matrices, centers, strict=True):
        yield _posed(pixels + own, matrix, center)


def pasted(
    model: MixtureParameters,
    arrays: CheckedImages,
    pose: Alignment,
    sizes: Sequence[Sequence[int]],
    nearest: bool,
) -> Iterator[Float[np.ndarray, "*size channel"]]:
    """Each array, which lies on its template's pixels, on its image's; and 0 past its edges."""
    pose, stride = jax.device_get(pose), model.stride
    matrices = pose_matrices(model.poses, pose)
    spacings = 1 / (np.asarray(pose.scale)[:, None] * np.linalg.norm(_axes(pose), axis=1))
    for index, (array, size, matrix) in enumerate(zip(arrays, sizes, matrices, strict=True)):
        inverse, half = np.linalg.inv(matrix), np.array(array.shape[:-1])[:, None] / 2
        points = inverse @ (np.indices(size).reshape(len(size), -1) - pose.center[index][:, None])
        if model.bending is not None and pose.bend is not None:
            moves = displacements(model.spline, pose.bend[index])
            near = np.flatnonzero((np.abs(points) < 2 * half).all(axis=0))
            points[:, near] = stride * _unbent(moves, points[:, near] / stride)
        values = _read(np.asarray(array), points + half - 0.5, spacings[index], nearest)
        yield (values * (np.abs(points) <= half).all(axis=0)[:, None]).reshape(*size, -1)


def _unbent(moves: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`unbend` in chunks of one length, so that no size of image compiles anew."""
    on_device = jnp.asarray(moves, float)
    return in_chunks(lambda x: unbend(on_device, x.T).T, points.T, 2 ** len(points)).T


def _pixels(shape: Sequence[int]) -> Float[np.ndarray, "axis *shape"]:
    return np.array(np.meshgrid(*pixel_axes(shape), indexing="ij"))


def pose_matrices(grid: PoseGrid, pose: Alignment) -> Float[np.ndarray, "image axis axis"]:
    """For each image, the matrix from its template's axes to its own."""
    scale, rotation = np.asarray([pose.scale, pose.rotation], np.float64)
    mirrored = False if pose.mirrored is None else pose.mirrored
    return _axes(pose) @ similarity(Pose(scale, rotation, mirrored), grid)


def _axes(pose: Alignment) -> Float[np.ndarray, "image axis axis"]:
    count, ndim = pose.center.shape
    return np.broadcast_to(np.eye(ndim) if pose.axes is None else pose.axes, (count, ndim, ndim))


def _posed(points: np.ndarray, matrix: np.ndarray, center: np.ndarray) -> np.ndarray:
    flat = matrix @ points.reshape(len(points), -1) + np.asarray(center)[:, None]
    return flat.reshape(points.shape)


def _read(
    image: np.ndarray, points: np.ndarray, spacing: np.ndarray, nearest: bool = False
) -> np.ndarray:
    """An image at `points`, so many pixels apart on each axis. Past an edge, its value holds."""
    flat, reach = points.reshape(len(points), -1), 2 * spacing + 2
    first = np.clip(flat.min(axis=1) - reach, 0, np.array(image.shape[:-1]) - 1).astype(int)
    last = np.maximum(flat.max(axis=1) + reach + 1, 1).astype(int)
    image, flat = image[*map(slice, first, last)], flat - first[:, None]
    if nearest:
        index = np.clip(np.rint(flat).T.astype(int), 0, np.array(image.shape[:-1]) - 1)
        return image[*index.T].reshape(*points.shape[1:], -1)
    image = antialiased(image.astype(np.float64), spacing)
    planes = [
        ndimage.map_coordinates(plane, flat, order=1, mode="nearest")
        for plane in np.moveaxis(image, -1, 0)
    ]
    return np.stack(planes, axis=-1).reshape(*points.shape[1:], -1)
