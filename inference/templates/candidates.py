"""Templates worth trying: windows of single images, and averages of aligned ones."""

import numpy as np
from jaxtyping import ArrayLike, Float

from compjax.core.images import CheckedImages, image_sizes
from compjax.core.poses import rotation_matrix
from compjax.core.pytrees import take
from compjax.front_ends.orientations import turn_channels
from compjax.inference.templates.centring import (
    centring_shift,
    plateau_middle,
    relative_to_mean_pose,
    window_variances,
)
from compjax.templates.alignment import Alignment
from compjax.templates.frames import crop, crops, pose_matrices
from compjax.templates.mixture import TemplateMixture
from compjax.templates.poses import PoseGrid

_POWER_STEPS = 8  # A split need not be exact, since EM steps follow it.


def exemplars(
    rng: np.random.Generator, images: CheckedImages, grid: PoseGrid, count: int
) -> Float[np.ndarray, "count *shape channel"]:
    """Windows of random images: by turns the middle one, and the one of most contrast.

    Once every image has given both, the rest are windows at random places.
    """
    scale = float(np.median(grid.scales))
    rotation = 0.0 if grid.closes_circle else float(np.median(grid.rotations))
    varied = [index for index, image in enumerate(images) if image.min() < image.max()]
    order = rng.permutation(varied or len(images))
    windows = []
    for turn in range(count):
        laps, position = divmod(turn, len(order))
        image = _standardised(images[order[position]])
        extent = np.clip(np.rint(np.multiply(grid.shape, scale)).astype(int), 1, image.shape[:-1])
        if laps > 1:
            corner = rng.integers(image.shape[:-1] - extent + 1)
        elif (laps + position) % 2:
            corner = (image.shape[:-1] - extent) // 2
        else:
            corner = np.rint(plateau_middle(window_variances(image, extent), 1 - 1e-4))
        window = crop(image, grid.shape, corner + (extent - 1) / 2, scale, rotation)
        windows.append(_upright(window, grid, rotation_matrix(rotation, grid.ndim)))
    return np.stack(windows)


def averages(
    rng: np.random.Generator,
    model: TemplateMixture,
    images: CheckedImages,
    alignment: Alignment,
    least: int,
) -> tuple[dict[int, np.ndarray], list[np.ndarray]]:
    """Candidates from each template that has `least` images or more.

    One is the mean of those images, aligned and re-centred. Two more are the means of the halves
    into which their first principal component splits them.

    Returns:
        The means by template, and all the halves that have `least` images.
    """
    grid, means, halves = model.poses, {}, []
    margin = np.maximum(np.array(grid.shape) // 4, 1)
    for template in np.flatnonzero(np.bincount(alignment.template) >= least).tolist():
        members = np.flatnonzero(alignment.template == template)
        own = [np.asarray(images[index]) for index in members.tolist()]
        pose = relative_to_mean_pose(grid, take(alignment, members))
        wide = crops(model, own, pose, tuple(grid.shape + 2 * margin))
        for window, matrix in zip(wide, pose_matrices(grid, pose), strict=True):
            window[...] = _upright(window, grid, matrix)
        wide = _each_standardised(wide, np.pad(grid.support, margin[:, None].repeat(2, axis=1)))
        shift = centring_shift(grid, wide.mean(axis=0), pose, image_sizes(own))
        center = np.subtract(wide.shape[1:-1], 1) / 2 + shift
        inner = wide[:, *map(slice, margin, margin + grid.shape)] * grid.support[None, ..., None]
        side = _split(rng, inner)
        groups = [wide, *(half for half in (wide[side], wide[~side]) if len(half) >= least)]
        means[template], *both = (crop(x.mean(axis=0), grid.shape, center, 1, 0) for x in groups)
        halves += both
    return means, halves


def _upright(window: np.ndarray, grid: PoseGrid, matrix: np.ndarray) -> np.ndarray:
    """A window that was cropped in a pose, with its channels turned back as its cells were."""
    return np.asarray(turn_channels(window, matrix.T)) if grid.turns_channels else window


def _each_standardised(windows: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Each with mean 0 and variance 1 over the pixels `inside`; or 0, if it is flat there."""
    values, axes = windows[:, inside].reshape(len(windows), -1), tuple(range(1, windows.ndim))
    mean, spread = (np.expand_dims(x, axes) for x in (values.mean(axis=1), values.std(axis=1)))
    return (windows - mean) / np.where(spread > 1e-9 * np.abs(values).max(), spread, np.inf)


def _split(rng: np.random.Generator, own: np.ndarray) -> np.ndarray:
    """Split crops by the sign of their first principal component, found by power iteration."""
    residuals = (own - own.mean(axis=0)).reshape(len(own), -1)
    side = rng.standard_normal(len(own))
    for _ in range(_POWER_STEPS):
        side = residuals @ (side @ residuals)
        side /= np.linalg.norm(side) or 1
    return side > 0


def _standardised(image: ArrayLike) -> np.ndarray:
    centred = np.array(image, np.float64)
    centred -= centred.mean()
    return centred / (np.abs(centred).max() or 1)
