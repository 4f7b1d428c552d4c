"""Templates worth trying: windows of single images, and averages of aligned ones."""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import ndimage

from compjax.templates.alignment import Alignment, crop, crops
from compjax.templates.images import CheckedImages
from compjax.templates.orientations import turn_channels
from compjax.templates.poses import PoseGrid, rotation_matrix

_POWER_STEPS = 8


def exemplars(
    rng: np.random.Generator, images: CheckedImages, grid: PoseGrid, count: int
) -> Float[np.ndarray, "count *shape channel"]:
    """Windows of random images: by turns the middle one, and the one of most contrast."""
    scale, rotation = float(np.median(grid.scales)), float(np.median(grid.rotations))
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
            corner = _peak(_window_variances(image, extent))
        window = crop(image, grid.shape, corner + (extent - 1) / 2, scale, rotation)
        windows.append(_upright(window, grid, rotation))
    return np.stack(windows)


def averages(
    rng: np.random.Generator,
    images: CheckedImages,
    grid: PoseGrid,
    alignment: Alignment,
    least: int,
) -> list[Float[np.ndarray, "*shape channel"]]:
    """For each template with `least` images or more: their mean, nudged in pose, and halved."""
    margin = np.maximum(np.array(grid.shape) // 4, 1)
    wide = crops(images, tuple(grid.shape + 2 * margin), alignment)
    for window, rotation in zip(wide, np.asarray(alignment.rotation).tolist(), strict=True):
        window[...] = _upright(window, grid, rotation)
    inner = (slice(None), *map(slice, margin, margin + grid.shape))
    values = wide[inner][:, grid.support].reshape(len(wide), -1)
    axes = range(1, wide.ndim)
    wide -= np.expand_dims(values.mean(axis=1), tuple(axes))
    spread = np.expand_dims(values.std(axis=1), tuple(axes))
    wide /= np.where(spread > 1e-9 * np.abs(values).max(), spread, np.inf)

    found: list[np.ndarray] = []
    owners = np.asarray(alignment.template)
    for template in np.flatnonzero(np.bincount(owners) >= least):
        own = wide[owners == template]
        found += _nudged(own, grid, margin)
        found += [half.mean(axis=0) for half in _halves(rng, own[inner]) if len(half) >= least]
    return found


def _nudged(own: np.ndarray, grid: PoseGrid, margin: np.ndarray) -> Iterator[np.ndarray]:
    """EM cannot slide a template off the place where it first settled; these moves can."""
    mean = own.mean(axis=0)
    half = (np.array(grid.shape) - 1) / 2
    shared = _window_variances(mean, grid.shape)
    total = shared + _window_means(own.var(axis=0), grid.shape)
    steps = np.diag(np.maximum(np.array(grid.shape) // 16, 1))
    corners = [margin, *(margin + steps), *(margin - steps), _peak(shared / (total + 1e-9))]
    for corner in corners:
        yield crop(mean, grid.shape, corner + half, 1, 0)
    if len(grid.scales) > 1:
        ratio = math.exp(np.median(np.diff(np.log(sorted(grid.scales)))))
        yield from (crop(mean, grid.shape, margin + half, x, 0) for x in (ratio, 1 / ratio))
    if len(grid.rotations) > 1:
        angle = np.median(np.diff(sorted(grid.rotations)))
        for turn in (float(angle), -float(angle)):
            yield _upright(crop(mean, grid.shape, margin + half, 1, turn), grid, turn)


def _upright(window: np.ndarray, grid: PoseGrid, rotation: float) -> np.ndarray:
    """A window that was cropped at `rotation`, with its channels turned back as its cells were."""
    if not grid.turns_channels:
        return window
    return np.asarray(turn_channels(window, rotation_matrix(-rotation, 2)))


def _halves(rng: np.random.Generator, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split crops across their first principal component."""
    residuals = (own - own.mean(axis=0)).reshape(len(own), -1)
    side = rng.standard_normal(len(own))
    for _ in range(_POWER_STEPS):
        side = residuals @ (side @ residuals)
        side /= np.linalg.norm(side) or 1
    return own[side > 0], own[side <= 0]


def _standardised(image: ArrayLike) -> np.ndarray:
    centred = np.array(image, np.float64)
    centred -= centred.mean()
    return centred / (np.abs(centred).max() or 1)


def _window_means(image: np.ndarray, extent: tuple[int, ...]) -> np.ndarray:
    """The mean over each whole window of `extent`, indexed by its first corner."""
    means = ndimage.uniform_filter(image.mean(axis=-1), extent)
    first = np.array(extent) // 2
    return means[*map(slice, first, first + means.shape - extent + 1)]


def _window_variances(image: np.ndarray, extent: tuple[int, ...]) -> np.ndarray:
    return _window_means(image**2, extent) - _window_means(image, extent) ** 2


def _peak(values: np.ndarray) -> np.ndarray:
    """The middle of the highest plateau, so that neither rounding nor the scan order decides."""
    near = np.argwhere(values >= values.max() - 1e-4 * np.abs(values).max())
    return near[np.linalg.norm(near - near.mean(axis=0), axis=1).argmin()]
