"""From cues to probabilities and counts, by a calibration on held-out candidates after selection."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_expit, log_softmax

from compjax.core.boxes import best_matches
from compjax.inference.voting.finding import Candidates
from compjax.inference.voting.marks import Marks
from compjax.io.schema import check_finite, check_range, check_shapes
from compjax.io.storage import storable
from compjax.scenes import Count

P_HIDDEN = 0.2

_RIGHT = 0.5  # The overlap of a match.
# The prior on the weights of `Candidates.cues`, which is all that one or two marks leave.
_WEIGHTS = np.array([-4.3, 2.0, 4.0, 4.0, 0.0, -2.0, -4.0])
_DEVIATIONS = np.array([2.0, 1.2, 1.5, 1.5, 1.0, 2.0, 2.5])
_SHARPNESS, _SPREAD = 8.0, 0.15
_PRIOR_OBJECTS, _PRIOR_PICTURES = (
    10,
    3,
)  # What the priors on the count's ratio and spread are worth.
_Z_90 = 1.645


@storable("odds")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Odds:
    """What a candidate's cues mean.

    Attributes:
        weights: From `Candidates.cues` to the log-odds of being an object, of whatever class.
        p_hidden: The prior probability that one of an object's cells is hidden.
        sharpness: From what a look says of the classes to their logits.
        ratio: The true number of objects, over the sum of the candidates' probabilities.
        spread: The deviation of that ratio from picture to picture, as a share of it.
    """

    weights: Float[Array, " 7"] | np.ndarray
    p_hidden: float
    sharpness: float = _SHARPNESS
    ratio: float = 1.0
    spread: float = _SPREAD

    def of_objects(self, candidates: Candidates) -> Float[np.ndarray, " candidate"]:
        """The log-odds that each of some selected candidates is an object."""
        return candidates.cues(self.p_hidden) @ np.asarray(self.weights, float)

    def of_classes(self, candidates: Candidates, log_odds: np.ndarray) -> np.ndarray:
        """The log-odds that each is an object of its likeliest class, given `of_objects`."""
        log_share = log_softmax(self.sharpness * candidates.classes.astype(float), axis=1).max(
            axis=1
        )
        with np.errstate(divide="ignore"):
            return log_share - np.logaddexp(-log_odds, np.log(-np.expm1(log_share)))

    def count(self, log_odds: np.ndarray, known: int = 0) -> Count:
        """How many objects there are, given `of_objects`, and `known` others that are sure."""
        chances = expit(log_odds)
        mean = self.ratio * chances.sum()
        reach = _Z_90 * math.sqrt(_variance(chances, self.ratio) + (self.spread * mean) ** 2)
        low, high = max(round(mean - reach), 0), round(mean + reach)
        return Count(float(known + mean), known + min(low, round(mean)), known + high)

    def shifted(self, shift: float) -> "Odds":
        """These odds with `shift` added to every log-odds."""
        return replace(self, weights=(self.weights + shift * np.eye(len(_WEIGHTS))[0]).astype("f"))

    def _check_stored(self) -> None:
        check_finite(self)
        check_shapes(self, weights=_WEIGHTS.shape)
        check_range("p_hidden", self.p_hidden, 0, 0.99)
        check_range("ratio and spread", (self.ratio, self.spread), 0, 100)


def prior_odds() -> Odds:
    """The odds before any calibration."""
    return Odds(_WEIGHTS.astype(np.float32), P_HIDDEN)


class Outcome(NamedTuple):
    """One picture's selected candidates: the mark that each finds, or -1; and whether it counts."""

    candidates: Candidates
    match: np.ndarray
    counts: Bool[np.ndarray, " candidate"]
    marks: Marks

    @classmethod
    def of(cls, candidates: Candidates, marks: Marks) -> "Outcome":
        """Match some selected candidates to the marks, best first and one to one."""
        match, overlap = best_matches(candidates.boxes, marks.boxes)
        match[overlap < _RIGHT] = -1
        match[np.setdiff1d(np.arange(len(match)), np.unique(match, return_index=True)[1])] = -1
        return cls(candidates, match, (match >= 0) | ~marks.ignores(candidates.boxes), marks)


def calibrate(outcomes: Sequence[Outcome]) -> Odds:
    """The odds for some held-out pictures in which every object is marked."""
    cues = np.concatenate([x.candidates.cues(P_HIDDEN)[x.counts] for x in outcomes])
    signs = np.concatenate([np.where(x.match >= 0, 1, -1)[x.counts] for x in outcomes])

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins, departure = signs * (cues @ weights), (weights - _WEIGHTS) / _DEVIATIONS
        slope = departure / _DEVIATIONS - cues.T @ (signs * expit(-margins))
        return departure @ departure / 2 - log_expit(margins).sum(), slope

    weights = minimize(cost, _WEIGHTS, jac=True).x.astype(np.float32)
    odds = Odds(weights, P_HIDDEN, class_sharpness(outcomes))
    chances = [expit(odds.of_objects(x.candidates))[x.counts] for x in outcomes]
    found, true = np.array(
        [(x.sum(), len(y.marks.boxes)) for x, y in zip(chances, outcomes, strict=True)]
    ).T
    ratio = (true.sum() + _PRIOR_OBJECTS) / (found.sum() + _PRIOR_OBJECTS)
    variances, errors = np.array([_variance(x, ratio) for x in chances]) + 0.1, true - ratio * found

    def surprise(spread: float) -> float:
        total = variances + (spread * ratio * found) ** 2
        prior = _PRIOR_PICTURES * (math.log(spread) + (_SPREAD / spread) ** 2 / 2)
        return np.sum(np.log(total) + errors**2 / total) / 2 + prior

    spread: Any = minimize_scalar(surprise, bounds=(0.02, 1.5), method="bounded")
    return replace(odds, ratio=float(ratio), spread=float(spread.x))


def class_sharpness(outcomes: Sequence[Outcome]) -> float:
    """The sharpness under which the classes of the held-out matches are likeliest."""
    said = np.concatenate([x.candidates.classes[x.match >= 0] for x in outcomes]).astype(float)
    truth = np.concatenate([x.marks.classes[x.match[x.match >= 0]] for x in outcomes])

    def cost(log_factor: float) -> float:
        chances = np.exp(log_softmax(_SHARPNESS * math.exp(log_factor) * said, axis=1))
        # A class that is held out whole cannot be named, and must not blunt all the others.
        return 2 * log_factor**2 - np.log(chances[np.arange(len(truth)), truth] + 0.02).sum()

    best: Any = minimize_scalar(cost, bounds=(-2, 2), method="bounded")
    return _SHARPNESS * math.exp(best.x)


def _variance(chances: np.ndarray, ratio: float) -> float:
    """That of the count in one picture: from doubtful candidates, and from objects that have none."""
    return float(np.sum(chances * (1 - chances)) + max(ratio - 1, 0) * chances.sum())
