"""From a candidate's cues to its probability, and from all of those to a count."""

import math
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit, log_softmax

from compjax.inference.voting.finding import Candidates
from compjax.io.schema import check_finite, check_range, check_shapes
from compjax.io.storage import storable
from compjax.scenes import Count

P_HIDDEN = 0.2

# The prior on the weights of `Candidates.cues`, which is all that one or two marks leave.
_WEIGHTS = np.array([-4.3, 2.0, 4.0, 4.0, 0.0, -2.0, -4.0])
_SHARPNESS, _SPREAD = 8.0, 0.15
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

    def of_classes(
        self, candidates: Candidates, log_odds: np.ndarray
    ) -> Float[np.ndarray, "candidate class"]:
        """The log-odds that each is an object of each class, given `of_objects`."""
        log_share = log_softmax(self.sharpness * candidates.classes.astype(float), axis=1)
        with np.errstate(divide="ignore"):
            return log_share - np.logaddexp(-log_odds[:, None], np.log(-np.expm1(log_share)))

    def count(self, log_odds: np.ndarray, known: int = 0) -> Count:
        """How many objects there are, given `of_objects`, and `known` others that are sure."""
        chances = expit(log_odds)
        mean = self.ratio * chances.sum()
        reach = _Z_90 * math.sqrt(count_variance(chances, self.ratio) + (self.spread * mean) ** 2)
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


def count_variance(chances: np.ndarray, ratio: float) -> float:
    """The variance of a count: from doubtful candidates, and from objects that have none."""
    return float(np.sum(chances * (1 - chances)) + max(ratio - 1, 0) * chances.sum())
