"""The score above which a picture is faulty, from those of good pictures that were held out."""

import math
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import stats

FALSE_ALARMS = 0.05

_USUAL_SPREAD, _PRIOR_PICTURES = 0.15, 3  # Of the logarithm of good scores, and what that is worth.


def checked_rate(rate: Any) -> float:
    """A user's share of false alarms."""
    if not isinstance(rate, Real) or not 0 < float(rate) < 1:
        raise ValueError(f"false_alarms is a share above 0 and below 1, such as 0.05, not {rate!r}")
    return float(rate)


def threshold_for(scores: Float[ArrayLike, " picture"], rate: float) -> float:
    """A conformal quantile; or with too few scores for that, the tail of a log-normal law."""
    scores = np.asarray(scores, float).clip(1)  # Under the usual score, none is odd.
    if above := _allowed_above(len(scores), rate):
        return float(np.sort(scores)[-above])
    logs, freedom = np.log(scores), len(scores) - 1 + _PRIOR_PICTURES
    variance = (len(logs) * logs.var() + _PRIOR_PICTURES * _USUAL_SPREAD**2) / freedom
    reach = stats.t.isf(rate, freedom) * math.sqrt(variance * (1 + 1 / len(logs)))
    return float(np.exp(np.clip(logs.mean() + reach, logs.max(), 50)))


def promised_rate(count: int, rate: float) -> float:
    """The most false alarms that `threshold_for` gives on average, whatever the scores' law."""
    return max(_allowed_above(count, rate), 1) / (count + 1) if count > 1 else 1.0


def pictures_needed(rate: float) -> int:
    """The fewest good pictures that can promise a rate."""
    return max(math.ceil(1 / rate - 1 - 1e-9), 2)


def _allowed_above(count: int, rate: float) -> int:
    """Of the `count` + 1 ranks that a new good picture may take, how many are called faulty."""
    return min(math.floor(rate * (count + 1) + 1e-9), count) if count > 1 else 0
