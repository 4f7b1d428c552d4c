"""Judging a detector's masks and its counts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from compjax.commands.evaluation import share
from compjax.commands.labelled import Boxed
from compjax.commands.output import counted
from compjax.models import metrics
from compjax.scenes import Count, Parse


class MaskTally(NamedTuple):
    """The classes of a picture's found, true and matched masks, and each match's overlap."""

    found_labels: np.ndarray
    true_labels: np.ndarray
    matched_labels: np.ndarray
    overlaps: Float[np.ndarray, " match"]


def tally_masks(
    found: Parse,
    truth: Boxed,
    masks: Int[np.ndarray, "row column"] | None,
    box_matches: Int[np.ndarray, " found"],
    overlap: float,
) -> MaskTally:
    """Match masks of the same class.

    Crowds, difficult objects and objects with no mask are left out, with the detections of them.

    Args:
        found: What `parse` reports.
        truth: The picture's objects.
        masks: Theirs, in which k marks the kth; or None if there are none.
        box_matches: Each detection's true box, `UNMATCHED` or `IGNORED`.
        overlap: The least intersection over union of a match.
    """
    labels = np.array([x.kind for x in found.objects], object)
    is_judged = box_matches != metrics.IGNORED
    if masks is None:
        return MaskTally(labels[is_judged], labels[:0], labels[:0], np.zeros(0))
    counts = (np.bincount(masks.ravel(), minlength=len(truth.boxes) + 1)[1:] > 0) & ~truth.difficult
    pairs = metrics.match_masks(found.masks, masks, overlap)
    own, true = pairs.found - 1, pairs.truth - 1
    is_right = counts[true] & (labels[own] == truth.labels[true])
    is_judged[box_matches >= 0] = counts[box_matches[box_matches >= 0]]
    is_judged[own] = counts[true]
    return MaskTally(
        labels[is_judged], truth.labels[counts], labels[own[is_right]], pairs.overlaps[is_right]
    )


def mask_figures(tallies: Sequence[MaskTally], kind: str | None) -> list[float]:
    """The F1 score and the mean overlap of the matches, for one class, or with None for all."""
    *labels, overlaps = map(np.concatenate, zip(*tallies, strict=True))
    found, true, matched = ((x == kind) | (kind is None) for x in labels)
    f1 = share(2 * matched.sum(), found.sum() + true.sum())
    return [f1, share(overlaps[matched].sum(), matched.sum())]


def count_line(counts: Sequence[Count], truth: Sequence[Boxed]) -> list[str]:
    """How far the counts are off. A picture with crowds or difficult objects has no true count."""
    known = [(x, len(y.boxes)) for x, y in zip(counts, truth, strict=True) if not len(y.ignored)]
    if not known:
        return []
    error, total = sum(abs(x.mean - true) for x, true in known), sum(true for _, true in known)
    relative = f", or {error / total:.1%} of the objects" if total else ""
    inside = sum(x.low <= true <= x.high for x, true in known)
    return [
        f"Count: off by {error / len(known):.1f} a picture{relative}; "
        f"within its 90% interval in {inside:,} of {counted(len(known), 'picture')}"
    ]
