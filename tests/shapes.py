"""Coloured shapes on noise, as objects with known boxes, points and poses."""

import numpy as np
from scipy import ndimage

from compjax.core.poses import rotation_matrix

# The first two have the brightness of the ground, so only colour shows them.
COLORS = {"red": (0.8, 0.35, 0.35), "blue": (0.35, 0.35, 0.8), "white": (1, 1, 1)}
# An F: the middle and the half-sides of each stroke.
STROKES = [((0, -7), (14, 3)), ((-11, 0), (3, 10)), ((0, -2), (2.5, 7))]
ENDS = {"foot": (12, -7), "top": (-11, 8), "corner": (-11, -7)}


def ground(rng, size):
    return 0.5 + ndimage.gaussian_filter(rng.normal(0, 0.15, (*size, 3)), (1, 1, 0))


def discs(seed, labels, size=(96, 128)):
    """A disc of each colour, each in a square of its own; and their boxes."""
    rng = np.random.default_rng(seed)
    picture, boxes, pixels = ground(rng, size), [], np.moveaxis(np.indices(size), 0, -1)
    squares = rng.permutation(list(np.ndindex(size[0] // 32, size[1] // 32)))
    for label, square in zip(labels, squares, strict=False):
        center, radius = 32 * square + rng.uniform(13, 19, 2), rng.uniform(9, 11)
        picture[np.linalg.norm(pixels - center, axis=-1) < radius] += np.subtract(
            COLORS[label], 0.5
        )
        boxes.append((*(center - radius + 0.5), 2 * radius, 2 * radius))
    return picture, np.array(boxes)


def letters(seed, poses):
    """An F for each (degrees, mirrored), side by side in grey; their boxes, and their `ENDS`."""
    rng, size = np.random.default_rng(seed), (72, 64 * len(poses))
    picture, pixels = ground(rng, size)[..., 0], np.moveaxis(np.indices(size), 0, -1)
    boxes, points = [], []
    for index, (degrees, mirrored) in enumerate(poses):
        center = rng.uniform(-6, 6, 2) + np.array([36, 32 + 64 * index])
        matrix = rotation_matrix(degrees, 2) * [1, -1 if mirrored else 1]
        own = (pixels - center) @ matrix
        ink = np.any([(abs(own - at) <= half).all(axis=-1) for at, half in STROKES], axis=0)
        picture[ink] += 0.4
        sides = np.abs(matrix) @ (28, 20)
        boxes.append((*(center - (sides - 1) / 2), *sides))
        points.append(center + np.array(list(ENDS.values())) @ matrix.T)
    return picture, np.array(boxes), np.array(points)


def plates_of_cells(seed):
    """Thirty round things in grey, of which a third are rings; their boxes; and which are rings."""
    rng = np.random.default_rng(seed)
    centers = 30 * np.indices((5, 6)).reshape(2, -1).T + rng.uniform(13, 17, (30, 2))
    radii, is_ring = rng.uniform(8, 9.5, 30), rng.permutation(30) < 10
    pixels = np.indices((150, 180)).transpose(1, 2, 0)[:, :, None] + 0.5
    shares = np.linalg.norm(pixels - centers, axis=-1) / radii
    ink = ((shares < 1) & ((shares > 0.3) | ~is_ring)).any(axis=-1)
    picture = ndimage.gaussian_filter(0.2 + 0.6 * ink, 0.6) + rng.normal(0, 0.02, ink.shape)
    return picture, np.column_stack([centers - radii[:, None], 2 * radii, 2 * radii]), is_ring
