"""The usual figures of merit, for boxes, masks, points and segmentations."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int
from scipy.optimize import linear_sum_assignment

from compjax.core.boxes import intersections, overlapping, overlaps

Boxes = Float[ArrayLike, "box 4"]
Detections = tuple[Boxes, Float[ArrayLike, " box"]]

UNMATCHED = -1
IGNORED = -2  # A detection of a crowd or of a difficult object is neither right nor wrong.


def box_overlaps(
    a: Float[ArrayLike, "n 4"], b: Float[ArrayLike, "m 4"]
) -> Float[np.ndarray, "n m"]:
    """The intersection over union of each pair of (top, left, height, width)."""
    return overlaps(_boxes(a)[:, None], _boxes(b)[None])


def touching_boxes(a: Boxes, b: Boxes) -> list[dict[int, float]]:
    """`box_overlaps` without the cost of its zeros: for each of `a`, by rising index in `b`."""
    touching: list[dict[int, float]] = [{} for _ in _boxes(a)]
    for i, j, overlap in zip(*overlapping(_boxes(a), _boxes(b)), strict=True):
        touching[i][int(j)] = float(overlap)
    return touching


def match_boxes(
    found: Detections,
    truth: Boxes,
    overlap: float = 0.5,
    difficult: Bool[ArrayLike, " true"] = False,
) -> Int[np.ndarray, " box"]:
    """Pascal VOC's matching: best first, each detection claims the box that it overlaps most.

    Args:
        found: The boxes and scores of one picture.
        truth: Its true boxes.
        overlap: The least intersection over union of a match.
        difficult: Which true boxes are difficult.

    Returns:
        Each detection's true box; `IGNORED` if that is difficult; or `UNMATCHED` if it overlaps
        none enough, or that one was claimed already.
    """
    touching = touching_boxes(found[0], truth)
    is_difficult = np.broadcast_to(difficult, len(_boxes(truth)))
    matches, claimed = np.full(len(touching), UNMATCHED), set()
    for index in _best_first(found):
        own = touching[index]
        if own and own[best := max(own, key=own.__getitem__)] >= overlap:
            if is_difficult[best]:
                matches[index] = IGNORED
            elif best not in claimed:
                matches[index] = best
                claimed.add(best)
    return matches


def match_boxes_as_coco(
    found: Detections, truth: Boxes, overlap: float, crowds: Boxes
) -> Int[np.ndarray, " box"]:
    """COCO's matching: best first, each detection claims the free box that it overlaps most.

    Args:
        found: The boxes and scores of one picture.
        truth: Its true boxes.
        overlap: The least intersection over union of a match.
        crowds: The boxes of its crowds.

    Returns:
        Each detection's true box. Failing that it is `IGNORED` if a crowd covers `overlap` of its
        area, and otherwise `UNMATCHED`.
    """
    boxes, touching = _boxes(found[0]), touching_boxes(found[0], truth)
    covered = intersections(boxes[:, None], _boxes(crowds)[None]).max(axis=1, initial=0)
    in_crowd = (covered > 0) & (covered >= overlap * boxes[:, 2:].prod(axis=1))
    matches, claimed = np.where(in_crowd, IGNORED, UNMATCHED), set()
    for index in _best_first(found):
        if free := [
            (x, j) for j, x in touching[index].items() if x >= overlap and j not in claimed
        ]:
            matches[index] = best = max(free)[1]  # COCO gives a tie to the last.
            claimed.add(best)
    return matches


class MaskMatches(NamedTuple):
    """The objects of two label images that are taken for the same.

    Attributes:
        found: The label of each match in the one.
        truth: Its label in the other.
        overlaps: Its intersection over union.
        f1: Twice the matches over the objects of both images; NaN if neither has any.
    """

    found: Int[np.ndarray, " match"]
    truth: Int[np.ndarray, " match"]
    overlaps: Float[np.ndarray, " match"]
    f1: float


def match_masks(
    found: Int[ArrayLike, "row column"], truth: Int[ArrayLike, "row column"], overlap: float = 0.5
) -> MaskMatches:
    """Pair the objects of two label images one to one, from the greatest overlap down.

    Args:
        found: Whole numbers, of which each but 0 marks one object.
        truth: The same for the true objects.
        overlap: The least intersection over union of a match.

    Returns:
        The matches, best first, and their F1 score.
    """
    one, other = np.asarray(found), np.asarray(truth)
    if one.shape != other.shape:
        raise ValueError(f"the masks have shape {one.shape}, but the true ones have {other.shape}")
    labels, areas = np.unique(one[one != 0], return_counts=True)
    true_labels, true_areas = np.unique(other[other != 0], return_counts=True)
    both, base = (one != 0) & (other != 0), max(len(true_labels), 1)
    codes = np.searchsorted(labels, one[both]) * base + np.searchsorted(true_labels, other[both])
    pairs, shared = np.unique(codes, return_counts=True)
    own, true = np.divmod(pairs, base)
    ratios = shared / (areas[own] + true_areas[true] - shared)

    kept, is_free, true_is_free = [], np.ones(len(labels), bool), np.ones(base, bool)
    for pair in np.argsort(-ratios, kind="stable")[: np.count_nonzero(ratios >= overlap)]:
        if is_free[own[pair]] and true_is_free[true[pair]]:
            is_free[own[pair]] = true_is_free[true[pair]] = False
            kept.append(pair)
    total = len(labels) + len(true_labels)
    f1 = 2 * len(kept) / total if total else np.nan
    return MaskMatches(labels[own[kept]], true_labels[true[kept]], ratios[kept], f1)


def ranked_precision(
    scores: Float[np.ndarray, " detection"], right: Bool[np.ndarray, " detection"], n_true: int
) -> float:
    """Average precision: the area under a curve of precision and recall, interpolated everywhere.

    Equal scores count together. With no true box it is NaN.
    """
    if not n_true:
        return np.nan
    _, rank = np.unique(-scores, return_inverse=True)
    hits = np.bincount(rank, right)
    precision = hits.cumsum() / np.bincount(rank).cumsum()
    return float(hits @ np.maximum.accumulate(precision[::-1])[::-1] / n_true)


def match_points(
    found: Float[ArrayLike, "found point 2"], truth: Float[ArrayLike, "object point 2"]
) -> tuple[Int[np.ndarray, " object"], Float[np.ndarray, "object point"]]:
    """Pair one picture's objects with those found, by linear assignment on their points' distances.

    Args:
        found: The points of each object that was found.
        truth: Those of each true object. NaN is unlabelled.

    Returns:
        Each true object's match, or -1; and each point's distance from its match's, which is NaN if
        it is unlabelled and infinite if its object has no match.
    """
    true = np.asarray(truth, float)
    own = np.reshape(found, (-1, *true.shape[1:]))
    distances = np.linalg.norm(true[:, None] - own[None], axis=-1)
    # The root favours one good pair and one bad over two that are both poor.
    objects, partners = linear_sum_assignment(np.nansum(np.sqrt(distances), axis=-1))
    matches = np.full(len(true), UNMATCHED)
    errors = np.where(np.isnan(true).any(axis=-1), np.nan, np.inf)
    matches[objects], errors[objects] = partners, distances[objects, partners]
    return matches, errors


def points_found(
    errors: Float[ArrayLike, "object point"], tolerance: Float[ArrayLike, "#object"]
) -> float:
    """The share of labelled points that were found: the percentage of correct keypoints, over 100.

    Args:
        errors: Distances in pixels, as `match_points` gives them.
        tolerance: The greatest distance, for all or for each object: usually a tenth of its size.

    Returns:
        From 0 to 1, or NaN if no point is labelled.
    """
    labelled = np.count_nonzero(~np.isnan(errors))
    near = np.count_nonzero(np.less_equal(errors, np.reshape(tolerance, (-1, 1))))
    return float(near / labelled) if labelled else np.nan


def dice(found: Bool[ArrayLike, "*shape"], truth: Bool[ArrayLike, "*shape"]) -> float:
    """Twice the intersection of two masks over the sum of their sizes; NaN if both are empty."""
    total = np.count_nonzero(found) + np.count_nonzero(truth)
    return float(2 * np.count_nonzero(np.logical_and(found, truth)) / total) if total else np.nan


def _best_first(found: Detections) -> Int[np.ndarray, " box"]:
    scores, count = np.ravel(found[1]), len(_boxes(found[0]))
    if len(scores) != count:
        raise ValueError(f"there are {len(scores)} scores for {count} boxes")
    return np.argsort(-scores, kind="stable")


def _boxes(boxes: ArrayLike) -> Float[np.ndarray, "box 4"]:
    return np.asarray(boxes, float).reshape(-1, 4)
