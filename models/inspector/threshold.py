"""The score above which a picture is faulty, from those of good pictures that were held out."""

import math
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import stats

FALSE_ALARMS = 0.05

# Pictures that were taken together vary less than later ones will. So the deviation of the good
# scores' logarithms is at least that of a usual product, which counts as so many pictures.
_LEAST_SPREAD, _PRIOR_PICTURES = 0.15, 3
_CONFIDENCE = 0.8
_LEAST_SCORE = 0.75  # Two pictures that are nearly the same say nothing of how odd others may be.
_ODD, _ODD_MARGIN = 2.5, 1.15


def checked_rate(rate: Any) -> float:
    """A user's share of false alarms."""
    if not isinstance(rate, Real) or not 0 < float(rate) < 1:
        raise ValueError(f"false_alarms is a share above 0 and below 1, such as 0.05, not {rate!r}")
    return float(rate)


def threshold_for(scores: Float[ArrayLike, " picture"], rate: float) -> float:
    """The greater of a conformal quantile, and a tolerance bound for a log-normal law.

    The first keeps the promise under any law. The second reaches rates that so few scores cannot.
    """
    logs = np.sort(np.log(np.asarray(scores, float).clip(_LEAST_SCORE)))
    count, freedom = len(logs), len(logs) - 1 + _PRIOR_PICTURES
    variance = (count * logs.var() + _PRIOR_PICTURES * _LEAST_SPREAD**2) / freedom
    reach = stats.nct.ppf(_CONFIDENCE, freedom, stats.norm.isf(rate) * count**0.5) / count**0.5
    bound = max(logs.mean(), 0) + reach * max(math.sqrt(variance), _LEAST_SPREAD)
    return math.exp(max(bound, logs[-_ranks_above(count, rate)]))


def odd_ones(scores: Float[np.ndarray, " picture"]) -> np.ndarray:
    """The good pictures that score far above the usual, or above what the rest would allow."""
    is_odd, worst = scores > _ODD, int(scores.argmax())
    if len(scores) > 2:
        allowed = threshold_for(np.delete(scores, worst), FALSE_ALARMS)
        is_odd[worst] |= scores[worst] > _ODD_MARGIN * allowed
    return np.flatnonzero(is_odd)


def promised_rate(count: int, rate: float) -> float:
    """The most false alarms that `threshold_for` gives on average, whatever the scores' law."""
    return _ranks_above(count, rate) / (count + 1) if count > 1 else 1.0


def pictures_needed(rate: float) -> int:
    """The fewest good pictures that can promise a rate."""
    return max(math.ceil(1 / rate - 1 - 1e-9), 2)


def _ranks_above(count: int, rate: float) -> int:
    """Of the `count` + 1 ranks that a new good picture may take, how many may be faulty."""
    return min(max(math.floor(rate * (count + 1) + 1e-9), 1), count)
