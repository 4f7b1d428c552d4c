"""The figures of a detector: its ranking, default threshold, probabilities and counts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from common import report

from compjax.models.metrics import UNMATCHED, match_boxes, ranked_precision
from compjax.scenes import Parse

_LEAST_PROBABILITY = 0.05  # The mass of hopeless candidates would flatter the calibration.


class Detections(NamedTuple):
    """What a model or a peer found in one picture."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, parse: Parse) -> "Detections":
        nodes = parse.objects
        boxes, scores = np.reshape([x.box for x in nodes], (-1, 4)), [x.score for x in nodes]
        return cls(boxes, np.array(scores, float), np.array([x.kind for x in nodes], str))


class Judged(NamedTuple):
    """One picture: each detection's score, class and true object or -1; and the true classes."""

    scores: np.ndarray
    labels: np.ndarray
    matches: np.ndarray
    truth: np.ndarray


def judged(found: Detections, boxes: np.ndarray, labels: np.ndarray) -> Judged:
    """Match within each class, at an overlap of one half."""
    matches = np.full(len(found.scores), UNMATCHED)
    for label in np.unique(labels):
        own, true = found.labels == label, np.flatnonzero(labels == label)
        local = match_boxes((found.boxes[own], found.scores[own]), boxes[true])
        matches[own] = np.where(local >= 0, true[local], UNMATCHED)
    return Judged(found.scores, found.labels, matches, labels)


def _joined(pictures: Sequence[Judged]) -> Judged:
    return Judged(*map(np.concatenate, zip(*pictures, strict=True)))


def mean_precision(pictures: Sequence[Judged]) -> float:
    """The average precision of each class, averaged in turn."""
    scores, labels, matches, truth = _joined(pictures)
    each = [
        ranked_precision(scores[labels == x], matches[labels == x] >= 0, count)
        for x, count in zip(*np.unique(truth, return_counts=True), strict=True)
    ]
    return float(np.mean(each))


def default_f1(pictures: Sequence[Judged]) -> float:
    """That of the detections above 0, of all pictures and classes together."""
    scores, _, matches, truth = _joined(pictures)
    return 2 * np.sum(matches[scores > 0] >= 0) / (np.sum(scores > 0) + len(truth))


def best_f1(pictures: Sequence[Judged]) -> float:
    """Likewise, at the best threshold."""
    scores, _, matches, truth = _joined(pictures)
    _, rank = np.unique(-scores, return_inverse=True)
    hits, kept = np.bincount(rank, matches >= 0).cumsum(), np.bincount(rank).cumsum()
    return np.max(2 * hits / (kept + len(truth)), initial=0)


def calibration_gap(pictures: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """From the probabilities, and which are right: the mean gap in ten bins, weighted by count."""
    stated, right = map(np.concatenate, zip(*pictures, strict=True))
    likely = stated >= _LEAST_PROBABILITY
    bins = np.minimum(10 * stated[likely], 9).astype(int)
    gaps = np.abs(np.bincount(bins, (stated - right)[likely]))
    return gaps.sum() / len(bins) if len(bins) else np.nan


def report_threshold(name: str, pictures: Sequence[Judged]) -> None:
    report(f"{name}: F1", pictures, default_f1)
    report(f"{name}: best F1", pictures, best_f1)
    target = "0.05" if best_f1(pictures) > 0.7 else "0.1"
    report(f"{name}: F1 lost", pictures, lambda x: best_f1(x) - default_f1(x), target=target)


def report_trust(
    name: str, parses: Sequence[Parse], pictures: Sequence[Judged], n_marked: int = 0
) -> None:
    """Probabilities and counts. The first `n_marked` objects of each parse were given."""
    pairs = list(zip(parses, pictures, strict=True))
    claims = [
        (np.array([node.probability for node in x.objects[n_marked:]]), y.matches[n_marked:] >= 0)
        for x, y in pairs
    ]
    report(f"{name}: calibration gap", claims, calibration_gap, target="0.06")
    within = [x.count.low <= len(y.truth) <= x.count.high for x, y in pairs]
    report(f"{name}: counts inside", within, target="0.8")
