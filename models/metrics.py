"""The usual figures of merit, for boxes, points and segmentations."""

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int
from scipy.optimize import linear_sum_assignment

Boxes = Float[ArrayLike, "box 4"]
Detections = tuple[Boxes, Float[ArrayLike, " box"]]

UNMATCHED = -1
IGNORED = -2  # A detection of a crowd or of a difficult object is neither right nor wrong.


def box_overlaps(
    a: Float[ArrayLike, "n 4"], b: Float[ArrayLike, "m 4"]
) -> Float[np.ndarray, "n m"]:
    """The intersection over union of each pair of (top, left, height, width)."""
    first, second = _boxes(a), _boxes(b)
    shared = _intersections(first, second)
    union = first[:, 2:].prod(axis=1)[:, None] + second[:, 2:].prod(axis=1)[None] - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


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
    overlaps = box_overlaps(found[0], truth)
    is_difficult = np.broadcast_to(difficult, overlaps.shape[1])
    matches = np.full(len(overlaps), UNMATCHED)
    for index in _best_first(found):
        if (overlaps[index] >= overlap).any() and (best := overlaps[index].argmax()) not in matches:
            matches[index] = IGNORED if is_difficult[best] else best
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
    boxes, overlaps = _boxes(found[0]), box_overlaps(found[0], truth)
    covered = _intersections(boxes, _boxes(crowds)).max(axis=1, initial=0)
    in_crowd = (covered > 0) & (covered >= overlap * boxes[:, 2:].prod(axis=1))
    matches = np.where(in_crowd, IGNORED, UNMATCHED)
    for index in _best_first(found):
        if (most := overlaps[index].max(initial=-1)) >= overlap:
            matches[index] = np.flatnonzero(overlaps[index] == most)[-1]  # As COCO breaks a tie.
            overlaps[:, matches[index]] = -1
    return matches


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


def _intersections(
    a: Float[np.ndarray, "n 4"], b: Float[np.ndarray, "m 4"]
) -> Float[np.ndarray, "n m"]:
    first, second = a[:, None], b[None]
    starts = np.maximum(first[..., :2], second[..., :2])
    ends = np.minimum(first[..., :2] + first[..., 2:], second[..., :2] + second[..., 2:])
    return np.maximum(ends - starts, 0).prod(axis=-1)


def _boxes(boxes: ArrayLike) -> Float[np.ndarray, "box 4"]:
    return np.asarray(boxes, float).reshape(-1, 4)
