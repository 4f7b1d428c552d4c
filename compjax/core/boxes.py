"""Upright boxes, each as top, left, height and width, at a cost in step with their number."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

Boxes = Float[np.ndarray, "*box 4"]
Indices = Int[np.ndarray, " pair"]


def centers(boxes: Boxes) -> Float[np.ndarray, "*box 2"]:
    """The middle of each, from the picture's corner."""
    return boxes[..., :2] + boxes[..., 2:] / 2


def sides(boxes: Boxes) -> Float[np.ndarray, "*box"]:
    """The root of each one's area."""
    return np.sqrt(boxes[..., 2:].prod(axis=-1))


def centered(center: Any, size: Any) -> Boxes:
    """Boxes from their middles and their heights and widths."""
    return np.concatenate(np.broadcast_arrays(center - size / 2, size), axis=-1)


def turned_sizes(
    size: Float[np.ndarray, "*box 2"], matrix: Float[np.ndarray, "*box 2 2"]
) -> Float[np.ndarray, "*box 2"]:
    """The height and width of the ellipse in each box, after a linear map."""
    return np.linalg.norm(matrix * size[..., None, :], axis=-1)


def clipped(boxes: Boxes, size: Any) -> Boxes:
    """What lies of each within a picture."""
    start, end = np.clip([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], 0, size)
    return np.concatenate([start, end - start], axis=-1)


def intersections(a: Boxes, b: Boxes) -> Float[np.ndarray, "*box"]:
    """The area that each of `a` shares with its partner in `b`."""
    starts = np.maximum(a[..., :2], b[..., :2])
    ends = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    return np.maximum(ends - starts, 0).prod(axis=-1)


def overlaps(a: Boxes, b: Boxes) -> Float[np.ndarray, "*box"]:
    """The intersection over union of each of `a` with its partner in `b`."""
    shared = intersections(a, b)
    union = a[..., 2:].prod(axis=-1) + b[..., 2:].prod(axis=-1) - shared
    return np.divide(shared, union, out=np.zeros_like(shared, float), where=union > 0)


def overlapping(a: Boxes, b: Boxes, least: float = 0.0) -> tuple[Indices, Indices, np.ndarray]:
    """The pairs that overlap by more than `least`, in order: in `a`, in `b`, and by how much."""
    pairs = [np.zeros((2, 0), int)]
    for first, own, own_side in _by_size(a):
        for second, other, other_side in _by_size(b):
            if 2 * min(own_side, other_side) > least * max(own_side, other_side):
                reach = (own_side + other_side) / 2 * (1 - least / 2)
                near = own.sparse_distance_matrix(other, reach, np.inf, "ndarray")
                pair = np.array([first[near["i"]], second[near["j"]]])
                pairs.append(pair[:, overlaps(a[pair[0]], b[pair[1]]) > least])
    i, j = np.hstack(pairs)
    order = np.lexsort((j, i))
    return i[order], j[order], overlaps(a[i[order]], b[j[order]])


def best_matches(a: Boxes, b: Boxes) -> tuple[Int[np.ndarray, " box"], Float[np.ndarray, " box"]]:
    """For each of `a`, the one of `b` that it overlaps most, or -1; and by how much."""
    i, j, overlap = overlapping(a, b)
    order = np.argsort(overlap)
    match, most = np.full(len(a), -1), np.zeros(len(a))
    match[i[order]], most[i[order]] = j[order], overlap[order]  # The last that is written stays.
    return match, most


def _by_size(boxes: Boxes) -> list[tuple[Indices, KDTree, float]]:
    """For each octave of longer sides: its boxes, a tree of their middles, and its longest side."""
    longer = boxes[:, 2:].max(axis=1)
    octaves = np.frexp(longer)[1]
    groups = (np.flatnonzero(octaves == x) for x in np.unique(octaves))
    return [(own, KDTree(centers(boxes[own])), longer[own].max()) for own in groups]
