"""Fixing a template's own pose, which the likelihood leaves open, from the poses of its images."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from compjax.templates.alignment import Alignment
from compjax.templates.frames import pose_matrices
from compjax.templates.poses import PoseGrid, has_any_angle

# A window holds the object if it has this share of the most contrast that any window has.
_HOLDS_OBJECT = 0.95
# The mean of m random directions has a length of about 1 / sqrt(m). This many times that is a tilt.
_CLEAR_DIRECTION = 2.0
# Directions with a mean shorter than this lie all round.
_ALL_ROUND = 0.5
# Centres fall on one point if they stray from it by less than this share of the template's side.
_PICKED_SPREAD = 0.1
# Values that lie anywhere are a quarter of a step from the grid, on average, and seldom this far.
_OFF_GRID = 0.3


def relative_to_mean_pose(grid: PoseGrid, pose: Alignment) -> Alignment:
    """The poses of one template's images, were it given their mean size, tilt and bend."""
    if not grid.continuous:
        return pose
    scale = pose.scale / np.exp(_offset_from_middle(np.log(pose.scale), np.log(grid.scales)))
    sense = np.where(np.asarray(pose.mirrored), grid.mirrored_sense, 1)
    if grid.closes_circle:
        direction = np.exp(1j * np.radians(sense * pose.rotation)).mean()
        is_clear = abs(direction) > _CLEAR_DIRECTION / np.sqrt(len(sense))
        tilt = np.angle(direction, deg=True) * is_clear
        if not has_any_angle(grid) or 360 / len(grid.rotations) > 30:
            tilt = 0.0
    else:
        tilt = _offset_from_middle(sense * pose.rotation, np.array(grid.rotations))
    bend = None if pose.bend is None else pose.bend - pose.bend.mean(axis=0)
    return replace(pose, scale=scale, rotation=pose.rotation - sense * tilt, bend=bend)


def centring_shift(
    grid: PoseGrid,
    mean: Float[np.ndarray, "*wide channel"],
    pose: Alignment,
    sizes: Int[np.ndarray, "image axis"],
) -> Float[np.ndarray, " axis"]:
    """How far to move a template, given the `mean` of its images over a wider window.

    It goes to the middle of the places at which it holds the object, so far as the images have
    room. That is known only to a pixel, and within one the images' own centres decide. They decide
    alone if they fall on one point of the template from every angle, as those of picked particles
    do, since contrast would draw it toward the neighbours.
    """
    # Each image's centre, in the template's frame.
    away = (sizes - 1) / 2 - pose.center
    centers = np.linalg.solve(pose_matrices(grid, pose), away[..., None])[..., 0]
    usual, contrast = centers.mean(axis=0), _window_energies(mean, grid.shape)
    margin = np.subtract(contrast.shape, 1) / 2
    faces_all_ways = abs(np.exp(1j * np.radians(pose.rotation)).mean()) < _ALL_ROUND
    if faces_all_ways and (centers.std(axis=0) < _PICKED_SPREAD * np.array(grid.shape)).all():
        return np.clip(usual, -margin, margin)
    room = np.maximum(np.mean(sizes / pose.scale[:, None], axis=0) - grid.shape, 0) / 2
    middle = np.clip(plateau_middle(contrast, _HOLDS_OBJECT) - margin, usual - room, usual + room)
    nearest = np.rint(np.clip(usual, -margin, margin) + margin).astype(int)
    slack = 1 if contrast[*nearest] >= _HOLDS_OBJECT * contrast.max() else 0
    shift = usual + np.rint(middle - usual) * (abs(middle - usual) > slack)
    shift = np.clip(shift if grid.continuous or slack else middle, -margin, margin)
    return shift if grid.continuous else np.rint(shift)


def window_variances(image: np.ndarray, extent: tuple[int, ...]) -> np.ndarray:
    """The variance in each whole window of `extent`, indexed by its first corner."""
    return _window_means(image**2, extent) - _window_means(image, extent) ** 2


def _window_energies(image: np.ndarray, extent: tuple[int, ...]) -> np.ndarray:
    """The mean square about the background. Unlike a variance, it gains by a faint part too."""
    background = np.median(image, axis=tuple(range(len(extent))))
    return _window_means((image - background) ** 2, extent)


def _window_means(image: np.ndarray, extent: tuple[int, ...]) -> np.ndarray:
    first = np.array(extent) // 2
    whole = tuple(map(slice, first, first + image.shape[:-1] - extent + 1))
    return ndimage.uniform_filter(image.mean(axis=-1), extent)[whole]


def plateau_middle(values: np.ndarray, share: float) -> Float[np.ndarray, " axis"]:
    """The middle of the values that reach `share` of the highest, and adjoin it.

    The higher count for more, so that a slope down a faint side of an object draws it little.
    """
    heights = values - values.max() + (1 - share) * np.abs(values).max()
    plateaus = ndimage.label(heights >= 0)[0]
    own = plateaus == plateaus.flat[values.argmax()]
    return np.average(np.argwhere(own), axis=0, weights=heights[own] ** 2 + np.finfo(float).tiny)


def _offset_from_middle(values: np.ndarray, steps: np.ndarray) -> float:
    """How far the mean of `values` lies above the middle of a grid's `steps`.

    It is cut to whole steps where taking all of it off would leave the values between steps.
    """
    if len(steps) == 1:
        return 0.0
    excess, step = values.mean() - np.median(steps), np.median(np.diff(np.sort(steps)))
    distances = np.abs((values - excess)[:, None] - steps).min(axis=1)
    return float(excess if distances.mean() <= _OFF_GRID * step else step * np.trunc(excess / step))
