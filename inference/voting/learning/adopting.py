"""Pictures in which only some objects are marked: the rest are found, and adopted as examples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compjax.core.boxes import best_matches
from compjax.inference.voting.finding import Candidates
from compjax.inference.voting.learning.calibration import Outcome
from compjax.inference.voting.marks import Marks
from compjax.inference.voting.odds import Odds, prior_odds

ROUNDS = 2
_ADOPTED, _DOUBTFUL = -0.3, -2.5  # In log-odds.
_SAME = 0.3  # The overlap from which a candidate is a mark.
_MANY_MARKS, _MAY_FAIL = 30, 0.1
# A few marks are a noisy guide, so the odds move only part of the way, and within bounds.
_USUAL_LOG_ODDS, _TRUST, _SHIFTS = 3.0, 0.6, (-0.3, 1.6)
_MOST_GROWTH = 1.5


def odds_from_marks(marks: Sequence[Marks], candidates: Sequence[Candidates]) -> Odds:
    """The prior odds, moved so that held-out marks score as objects usually do."""
    each = [prior_odds().of_objects(x) for x in candidates]
    scores = []
    for own, other, log_odds in zip(marks, candidates, each, strict=True):
        match, overlap = best_matches(own.boxes, other.boxes)
        scores.append(np.where(overlap > _SAME, np.append(log_odds, 0)[match], -np.inf))
    of_marks, of_all = np.concatenate(scores), np.sort(np.concatenate(each))[::-1]
    shortfall = _USUAL_LOG_ODDS - np.quantile(of_marks, 0.5, method="higher")
    # A shift that multiplies the count has reached the background.
    most = int(_MOST_GROWTH * np.sum(of_all > 0)) + 2 * len(of_marks)
    ceiling = -of_all[most] if most < len(of_all) else np.inf
    return prior_odds().shifted(np.clip(min(_TRUST * shortfall, ceiling), *_SHIFTS))


def are_mostly_marked(marks: Sequence[Marks], grown: Sequence[Marks]) -> bool:
    """Whether many marks outnumber what was adopted. They then teach more than a guess can."""
    count, with_adopted = (sum(len(x.boxes) for x in own) for own in (marks, grown))
    return count >= _MANY_MARKS and with_adopted < 2 * count


def generous(odds: Odds, outcomes: Sequence[Outcome]) -> Odds:
    """Odds of being marked, raised to those of being an object: most held-out marks then pass."""
    scores = np.concatenate([odds.of_objects(x.candidates)[x.match >= 0] for x in outcomes])
    shift = np.clip(-np.quantile(scores, _MAY_FAIL), 0, 3) if len(scores) else 0.0
    return replace(odds.shifted(shift), ratio=1.0)


def adopted(marks: Sequence[Marks], candidates: Sequence[Candidates]) -> list[Marks]:
    """The marks with the sure candidates as further objects, and the doubtful ones ignored."""
    found, odds = [], odds_from_marks(marks, candidates)
    for own, other in zip(marks, candidates, strict=True):
        log_odds = odds.of_objects(other)
        free = best_matches(other.boxes, own.boxes)[1] < _SAME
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
