"""Calibrating what the user gets: held-out candidates, after selection."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_expit, log_softmax

from compjax.core.boxes import best_matches
from compjax.inference.voting.finding import Candidates
from compjax.inference.voting.marks import Marks
from compjax.inference.voting.odds import Odds, count_variance, prior_odds

_RIGHT = 0.5  # The overlap of a match.
_DEVIATIONS = np.array([2.0, 1.2, 1.5, 1.5, 1.0, 2.0, 2.5])  # Of the prior on each weight.
_PRIOR_OBJECTS, _PRIOR_PICTURES = (
    10,
    3,
)  # What the priors on the count's ratio and spread are worth.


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


def logistic_weights(
    cues: np.ndarray, right: np.ndarray, prior: Any, deviations: Any
) -> np.ndarray:
    """Logistic regression, under a Gaussian prior on each weight."""
    signs = np.where(right, 1, -1)

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins, departure = signs * (cues @ weights), (weights - prior) / deviations
        slope = departure / deviations - cues.T @ (signs * expit(-margins))
        return departure @ departure / 2 - log_expit(margins).sum(), slope

    return minimize(cost, prior, jac=True).x.astype(np.float32)


def calibrate(outcomes: Sequence[Outcome]) -> Odds:
    """The odds for some held-out pictures in which every object is marked."""
    prior = prior_odds()
    cues = np.concatenate([x.candidates.cues(prior.p_hidden)[x.counts] for x in outcomes])
    right = np.concatenate([(x.match >= 0)[x.counts] for x in outcomes])
    weights = logistic_weights(cues, right, prior.weights, _DEVIATIONS)
    odds = replace(prior, weights=weights, sharpness=class_sharpness(outcomes))
    chances = [expit(odds.of_objects(x.candidates))[x.counts] for x in outcomes]
    found, true = np.array(
        [(x.sum(), len(y.marks.boxes)) for x, y in zip(chances, outcomes, strict=True)]
    ).T
    ratio = (true.sum() + _PRIOR_OBJECTS) / (found.sum() + _PRIOR_OBJECTS)
    variances, errors = (
        np.array([count_variance(x, ratio) for x in chances]) + 0.1,
        true - ratio * found,
    )

    def surprise(spread: float) -> float:
        total = variances + (spread * ratio * found) ** 2
        doubt = _PRIOR_PICTURES * (math.log(spread) + (prior.spread / spread) ** 2 / 2)
        return np.sum(np.log(total) + errors**2 / total) / 2 + doubt

    spread: Any = minimize_scalar(surprise, bounds=(0.02, 1.5), method="bounded")
    return replace(odds, ratio=float(ratio), spread=float(spread.x))


def class_sharpness(outcomes: Sequence[Outcome]) -> float:
    """The sharpness under which the classes of the held-out matches are likeliest."""
    said = np.concatenate([x.candidates.classes[x.match >= 0] for x in outcomes]).astype(float)
    truth = np.concatenate([x.marks.classes[x.match[x.match >= 0]] for x in outcomes])

    def cost(log_factor: float) -> float:
        chances = np.exp(log_softmax(prior_odds().sharpness * math.exp(log_factor) * said, axis=1))
        # A class that is held out whole cannot be named, and must not blunt all the others.
        return 2 * log_factor**2 - np.log(chances[np.arange(len(truth)), truth] + 0.02).sum()

    best: Any = minimize_scalar(cost, bounds=(-2, 2), method="bounded")
    return prior_odds().sharpness * math.exp(best.x)
