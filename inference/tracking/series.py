"""Smoothing a series under a linear Gaussian state equation, in time linear in its length."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.linalg import solveh_banded


def smoothed(
    values: Float[np.ndarray, "frame axis"],
    precisions: Float[np.ndarray, " frame"],
    taps: Sequence[float],
    variance: float,
) -> Float[np.ndarray, "frame axis"]:
    """The posterior mean of a series, which is what Kalman's smoother gives.

    Args:
        values: Its measurements.
        precisions: Theirs; 0 where there is none.
        taps: The state equation: the sum of successive states, each times its tap, is noise.
        variance: That of the noise.
    """
    count, order = len(values), len(taps) - 1
    if count <= order or np.count_nonzero(precisions) < order:
        return values
    bands = np.zeros((order + 1, count))
    for first, second in zip(*np.triu_indices(order + 1), strict=True):
        bands[second - first, first : first + count - order] += (
            taps[first] * taps[second] / variance
        )
    bands[0] += precisions
    return solveh_banded(bands, precisions[:, None] * values, lower=True)


def lag_products(values: Float[np.ndarray, "frame axis"], seen: np.ndarray) -> tuple[float, float]:
    """The mean square of a series about 0, and its mean product with the next frame's."""
    both = seen[1:] & seen[:-1]
    product = np.sum(values[1:][both] * values[:-1][both]) / max(values[1:][both].size, 1)
    return float(np.sum(values[seen] ** 2) / max(values[seen].size, 1)), float(product)
