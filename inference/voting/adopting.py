"""Pictures in which only some objects are marked: the rest are found, and adopted as examples."""

from collections.abc import Sequence

import numpy as np

from compjax.core.boxes import best_matches
from compjax.inference.voting.finding import Candidates
from compjax.inference.voting.marks import Marks
from compjax.inference.voting.odds import prior_odds

ROUNDS = 2
_ADOPTED, _DOUBTFUL = 0.5, -1.5
_SAME = 0.3


def adopted(marks: Sequence[Marks], candidates: Sequence[Candidates]) -> list[Marks]:
    """The marks with the sure candidates as further objects, and the doubtful ones ignored."""
    found = []
    for own, other in zip(marks, candidates, strict=True):
        log_odds = prior_odds().of_objects(other)
        free = best_matches(other.boxes, np.vstack([own.boxes, own.unlike]))[1] < _SAME
        sure, doubtful = (
            free & (log_odds > _ADOPTED),
            free & (log_odds <= _ADOPTED) & (log_odds > _DOUBTFUL),
        )
        boxes, classes = (
            np.vstack([own.boxes, other.boxes[sure]]),
            np.append(own.classes, other.classes[sure].argmax(axis=1)),
        )
        found.append(
            own._replace(
                boxes=boxes,
                classes=classes,
                ignored=np.vstack([own.ignored, other.boxes[doubtful]]),
            )
        )
    return found
