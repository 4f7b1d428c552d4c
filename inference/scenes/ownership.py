"""Choosing among any number of objects that lie on no lattice, so that each pixel has one owner.

Every step touches only neighbours, so time and memory grow in step with the number of objects.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from compjax.core.boxes import centers, intersections, overlapping


class Claim(NamedTuple):
    """An object's log-odds of covering each pixel of a block, whose first pixel is at `corner`."""

    corner: Int[np.ndarray, " 2"]
    log_odds: Float[np.ndarray, "row column"]


def distinct(
    boxes: Float[np.ndarray, "box 4"], scores: Float[np.ndarray, " box"], overlap: float
) -> tuple[Int[np.ndarray, " kept"], tuple[np.ndarray, ...]]:
    """Best first, keep each box that overlaps no kept one by more than `overlap`.

    Returns:
        Those that are kept, best first; and all the pairs that overlap so, as `overlapping` does.
    """
    pairs = overlapping(boxes, boxes, overlap)
    starts = np.searchsorted(pairs[0], np.arange(len(boxes) + 1)).tolist()
    taken, kept = np.zeros(len(boxes), bool), []
    for index in np.argsort(-scores, kind="stable").tolist():
        if not taken[index]:
            kept.append(index)
            taken[pairs[1][starts[index] : starts[index + 1]]] = True
    return np.array(kept, int), pairs


def covered(
    boxes: Float[np.ndarray, "box 4"],
    presence: Float[np.ndarray, " box"],
    steps: Float[np.ndarray, "cell 2"],
) -> tuple[Float[np.ndarray, "box cell"], Float[np.ndarray, " box"]]:
    """What the better objects, which come first, take of each one.

    Args:
        boxes: Best first.
        presence: About how likely each is to be there.
        steps: From an object's middle to each of its cells, in units of its box.

    Returns:
        The chance that each cell lies within a better object's ellipse; and how much a better
        object explains, from 0 to 1, by holding this one or lying within it.
    """
    own, better, _ = overlapping(boxes, boxes)
    own, better = own[better < own], better[better < own]
    places = centers(boxes[own])[:, None] + steps * boxes[own, None, 2:]
    radii = 2 * (places - centers(boxes[better])[:, None]) / boxes[better, None, 2:]
    cells, nested = np.zeros((len(boxes), len(steps))), np.zeros(len(boxes))
    np.maximum.at(cells, own, (np.square(radii).sum(axis=-1) < 1) * presence[better, None])
    smaller = np.minimum(boxes[own, 2:].prod(axis=1), boxes[better, 2:].prod(axis=1))
    share = intersections(boxes[own], boxes[better]) / smaller
    np.maximum.at(nested, own, share**2 * presence[better])
    return cells, nested


def owners(
    shape: tuple[int, int], claims: Iterable[Claim], n_sure: int
) -> tuple[Int[np.ndarray, "row column"], Float[np.ndarray, " object"]]:
    """Give each pixel to the object that claims it most, or to the background.

    Args:
        shape: The picture's rows and columns.
        claims: Those of the objects, best first.
        n_sure: So many compete as equals. Each later one gets what is left, so that a lower
            threshold takes nothing from them but the one pixel that every object keeps.

    Returns:
        The number of each pixel's owner from 1, or 0; and the share of each claim that is kept.
    """
    labels, strongest = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    claimed: list[int] = []
    seats: dict[tuple[int, ...], int] = {}  # The one pixel that each object keeps.
    for number, (corner, log_odds) in enumerate(claims, start=1):
        block = tuple(map(slice, corner, corner + log_odds.shape))
        won = (
            log_odds > strongest[block]
            if number <= n_sure
            else (log_odds > 0) & (labels[block] == 0)
        )
        labels[block][won], strongest[block][won] = number, log_odds[won]
        claimed.append(max(int(np.sum(log_odds > 0)), 1))
        free = log_odds.copy()
        for _ in range(free.size):
            best = np.unravel_index(free.argmax(), free.shape)
            if seats.setdefault(tuple(corner + best), number) == number:
                break
            free[best] = -np.inf
    for seat, number in seats.items():
        labels[seat] = number
    return labels, np.bincount(labels.ravel(), minlength=len(claimed) + 1)[1:] / np.array(claimed)
