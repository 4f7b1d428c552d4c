"""Smoothing a series under a linear Gaussian state equation, in time linear in its length."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import solveh_banded

# A leap is longer than usual steps would be by this share of the object's size, and so many more.
_LEAP, _USUAL_STEPS = 0.3, 2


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
    for first, second in itertools.combinations_with_replacement(range(order + 1), 2):
        bands[second - first, first : first + count - order] += (
            taps[first] * taps[second] / variance
        )
    bands[0] += precisions
    return solveh_banded(bands, precisions[:, None] * values, lower=True)


def runs_between_leaps(
    frames: Int[np.ndarray, " sighting"], places: Float[np.ndarray, "sighting 2"]
) -> list[np.ndarray]:
    """The indices of an object's sightings, split where it leaps. `places` are in its sizes."""
    steps, gaps = np.linalg.norm(np.diff(places, axis=0), axis=1), np.diff(frames)
    usual = np.quantile(steps / gaps, 0.7) if len(steps) else 0
    is_leap = steps > _LEAP + usual * (gaps + _USUAL_STEPS)
    return np.split(np.arange(len(frames)), 1 + np.flatnonzero(is_leap))
