"""Marked pictures, changed so that a model sees what their objects may yet meet."""

from collections.abc import Sequence

import numpy as np

from compjax.models.landmarks.points import Objects


def turned(
    pictures: Sequence[np.ndarray], objects: Objects, regions: Sequence[np.ndarray]
) -> tuple[list[np.ndarray], Objects, list[np.ndarray]]:
    """Each picture a quarter turn further than the one before, with its objects and regions.

    A network's tokens do not turn with a window, so it must be shown each heading.
    """
    pictures, places, regions = list(pictures), objects.places.copy(), list(regions)
    for index in range(len(pictures)):
        own = objects.picture == index
        for _ in range(index % 4):
            width, (top, left, height, length) = pictures[index].shape[1], regions[index].T
            places[own] = np.stack([width - 1 - places[own, :, 1], places[own, :, 0]], axis=-1)
            regions[index] = np.column_stack([width - left - length, top, length, height])
            pictures[index] = np.rot90(pictures[index])
    return pictures, Objects(objects.picture, places), regions
