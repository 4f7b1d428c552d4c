"""Calibrating margins as log-likelihood ratios."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view
from scipy import optimize, special

from compjax.evidence import Margins
from compjax.front_ends.base import AbstractFrontEnd
from compjax.inference.parts.learning import SVMs, peaks

_KEPT = 2048  # The highest background windows decide the line, so this many are kept exactly.
_PEAKS = 64  # How many of the highest peaks are measured for their median breadth.
_LEAST_SLOPE = 1e-2  # The log-ratio must rise with the margin, however poor the template.


class Odds(NamedTuple):
    """A margin's log-likelihood ratio is `slope` times it, plus `offset`.

    Attributes:
        loss: The held-out log-loss for each example, in nats. It compares front ends.
    """

    slope: float
    offset: float
    loss: float


def fit_odds(
    examples: Float[np.ndarray, " view"],
    background: Float[np.ndarray, " window"],
    n_examples: int,
    rarity: float,
) -> Odds:
    """Platt scaling: logistic regression on held-out margins, with the classes at their real odds.

    Args:
        examples: The margins of views of the thing.
        background: Those of windows without it.
        n_examples: How many distinct things the views show. Each class is allowed half a mistake
            more than was seen, so that a few examples cannot give certainty.
        rarity: The number of places in a search for each that holds the thing.

    Returns:
        The line, and its loss.
    """
    rows, shares = _subsample(background)
    margins = np.concatenate([examples, background[rows]]).astype(float)
    own = np.concatenate([np.full(len(examples), 1 / len(examples)), np.zeros(len(rows))])
    other = np.concatenate([np.zeros(len(examples)), shares])
    smoothing = 0.5 / (n_examples + 2)
    positive, negative = own + smoothing * other, rarity * other + smoothing * own

    def loss(
        line: np.ndarray, positive: np.ndarray, negative: np.ndarray
    ) -> tuple[float, np.ndarray]:
        logits = line[0] * margins + line[1]
        errors = (positive + negative) * special.expit(logits) - positive
        total = positive @ np.logaddexp(0, -logits) + negative @ np.logaddexp(0, logits)
        return total, np.array([errors @ margins, errors.sum()])

    start, bounds = [1, -np.log(rarity)], [(_LEAST_SLOPE, None), (None, None)]
    line = optimize.minimize(loss, start, (positive, negative), jac=True, bounds=bounds).x
    unsmoothed_loss, _ = loss(line, own, rarity * other)
    # Without the prior odds, which are 1 / rarity, the logit is a log-likelihood ratio.
    return Odds(slope=line[0], offset=line[1] + np.log(rarity), loss=unsmoothed_loss)


def _subsample(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few windows and the share that each stands for: the highest, and a sample."""
    count = len(scores)
    is_high = np.zeros(count, bool)
    is_high[np.argpartition(-scores, min(_KEPT, count) - 1)[:_KEPT]] = True
    rest = np.flatnonzero(~is_high)
    sample = rest[:: max(len(rest) // _KEPT, 1)]
    weights = np.repeat([1, len(rest) / max(len(sample), 1)], [is_high.sum(), len(sample)])
    return np.concatenate([np.flatnonzero(is_high), sample]), weights / max(count, 1)


def peak_breadth(log_ratios: Float[np.ndarray, "tile row column"], clear: np.ndarray) -> float:
    """The odds summed about one of the highest peaks, over those at the peak itself."""
    heights = peaks(log_ratios, clear).ravel()
    highest = np.argpartition(-heights, min(_PEAKS, len(heights) - 1))[:_PEAKS]
    tile, row, column = np.unravel_index(highest[np.isfinite(heights[highest])], clear.shape)
    padded = np.pad(log_ratios, [(0, 0), (2, 2), (2, 2)], constant_values=-np.inf)
    around = sliding_window_view(padded, (5, 5), axis=(1, 2))[tile, row, column]
    ratios = np.exp(np.minimum(around - around[:, 2:3, 2:3], 0)).sum(axis=(1, 2))
    return float(np.median(ratios)) if len(ratios) else 1.0


def as_margins(svms: SVMs, odds: Odds, front: AbstractFrontEnd) -> Margins:
    """The SVMs of all the data, as evidence whose best template has the log-ratio of `odds`."""
    count = svms.gains.shape[1]
    # Summing over the templates at even weights would take log(count) from the best.
    biases = odds.slope * svms.biases[-1] + odds.offset + np.log(count)
    arrays = svms.templates[-1], np.full(count, 1 / count), odds.slope * svms.gains[-1], biases
    templates, weights, gains, biases = (jnp.asarray(x, float) for x in arrays)
    return Margins(templates, weights, gains, biases, front)
