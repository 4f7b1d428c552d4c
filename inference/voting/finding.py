"""From a scene to its candidates: votes, a second look, a close look, and the choice among them."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import expit

from compjax.core.boxes import centers
from compjax.core.chunking import spans
from compjax.core.pytrees import take
from compjax.inference.scenes.ownership import covered, distinct
from compjax.inference.voting import hiding
from compjax.inference.voting.looks import STEPS, Look, frames_of, judge, see
from compjax.inference.voting.scene import Scene
from compjax.inference.voting.votes import FoldAt

FLOOR = 0.12  # The least centrality that votes, as a share of the usual one.
SAME_OBJECT = 0.6  # The overlap from which two candidates are one thing.
CLOSE_LOOKS = 32  # For a usual picture. Each costs 15 ms on two cores.

_AT_ONCE = 4096
_VOTE_SHARE = 0.25


class Candidates(NamedTuple):
    """Things that may be objects.

    Attributes:
        vote: The centrality of each, as a share of the usual one.
        score: What the second look says, from about 0 to 1.
        close: What the close look says; for those that had none, `score` again.
        classes: About 1 for its class, and 0 for the others.
        cells: The log-ratio of each of its cells.
    """

    boxes: Float[np.ndarray, "candidate 4"]
    vote: Float[np.ndarray, " candidate"]
    score: Float[np.ndarray, " candidate"]
    close: Float[np.ndarray, " candidate"]
    classes: Float[np.ndarray, "candidate class"]
    cells: Float[np.ndarray, "candidate cell"]

    @property
    def rank(self) -> Float[np.ndarray, " candidate"]:
        """About 1 for an object and 0 for anything else, before any calibration."""
        return (
            _VOTE_SHARE * self.vote.clip(max=1.2)
            + (1 - _VOTE_SHARE) * (self.score + self.close) / 2
        )

    def selected(self) -> "Candidates":
        """The best of each group that is one thing, best first."""
        return take(self, distinct(self.boxes, self.rank, SAME_OBJECT)[0])

    def cues(self, p_hidden: float) -> Float[np.ndarray, "candidate 7"]:
        """What the log-odds of `selected` candidates are linear in.

        A cell that a better object owns has a ratio of 1.
        """
        owned, nested = covered(self.boxes, expit(8 * (self.rank - 0.4)), STEPS)
        own_evidence = ((1 - owned) * hiding.evidence(self.cells, p_hidden)) @ hiding.CELL_WEIGHTS
        looks = self.vote.clip(max=1.2), self.score, self.close
        return np.column_stack(
            [
                np.ones(len(nested)),
                *looks,
                own_evidence / 4,
                nested,
                (owned @ hiding.CELL_WEIGHTS) ** 2,
            ]
        )


def second_look(
    look: Look,
    cells: Any,
    scene: Scene,
    proposals: Any,
    zoom: float,
    edges: bool,
    fold_at: FoldAt | None = None,
) -> Candidates:
    """Judge and move the boxes from `propose`."""
    found = []
    for span in spans(max(len(proposals[0]), 1), _AT_ONCE):
        boxes, vote = take(proposals, span)
        sight, folds = (
            see(scene, frames_of(boxes), zoom),
            fold_at(centers(boxes)) if fold_at else -1,
        )
        score, moved, classes = judge(look, sight, boxes, edges, folds)
        found.append(
            Candidates(moved, vote, score, score, classes, hiding.log_ratios(cells, sight, folds))
        )
    return joined(found)


def for_a_close_look(candidates: Candidates, count: int) -> np.ndarray:
    """The best few that are not nearly the same."""
    return distinct(candidates.boxes, candidates.rank, 0.6)[0][:count]


def after_close_look(candidates: Candidates, chosen: np.ndarray, verdict: Any) -> Candidates:
    """Candidates of which some have been judged and moved again."""
    boxes, close, classes = (
        x.copy() for x in (candidates.boxes, candidates.close, candidates.classes)
    )
    boxes[chosen], close[chosen], classes[chosen] = verdict.boxes, verdict.score, verdict.classes
    return candidates._replace(boxes=boxes, close=close, classes=classes)


def joined(pieces: list[Any]) -> Any:
    """Rows that came in pieces."""
    return jax.tree.map(lambda *x: np.concatenate(x), *pieces)
