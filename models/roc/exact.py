"""Exact curves. A test sees only how often each symbol occurs, so a curve is a sum over counts."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from compjax.models.roc.curves import Curve

MAX_OUTCOMES = 2**23  # An exact sum holds several float64 arrays of this length.


def log_odds_of_match(noise: float, size: int) -> float:
    """The evidence for a state that one pixel showing it gives, among `size` states."""
    return math.log1p(-noise) - math.log(noise / (size - 1))


def by_parts_on(table: Float[np.ndarray, "*state"]) -> Float[np.ndarray, " count"]:
    """The law of how many parts of a flat world are on."""
    return np.bincount(np.bitwise_count(np.arange(table.size)), table.ravel())


def n_outcomes(n: int, size: int) -> int:
    """The number of histograms of n pixels over `size` symbols."""
    return math.comb(n + size - 1, n)


def refuse_past_limit(terms: int) -> None:
    """Refuse a sum that is too long to be held."""
    if terms > MAX_OUTCOMES:
        raise ValueError(
            f"an exact sum has about 1e{math.log10(terms):.0f} terms, over the limit of "
            f"{MAX_OUTCOMES:,}; lower n, or use simulate"
        )


def outcomes(
    n: int, noise: float, size: int
) -> tuple[Float[np.ndarray, "outcome state"], Float[np.ndarray, "outcome state"]]:
    """For every histogram of one part's pixels: its evidence, and its probability in each state."""
    refuse_past_limit(size * n_outcomes(n, size))
    counts = _histograms(n, size)
    evidence = counts * log_odds_of_match(noise, size)
    log_ways = special.gammaln(n + 1) - special.gammaln(counts + 1).sum(axis=1, keepdims=True)
    return evidence, np.exp(log_ways + evidence + n * math.log(noise / (size - 1)))


def _histograms(n: int, size: int) -> Int[np.ndarray, "outcome state"]:
    """Every way to share n pixels among `size` symbols, by placing bars between them."""
    bars = itertools.combinations(range(n + size - 1), size - 1)
    return np.diff(np.fromiter(bars, (int, (size - 1,))), prepend=-1, append=n + size - 1) - 1


def joint_law(table: np.ndarray, laws: Sequence[np.ndarray]) -> np.ndarray:
    """The law of all the parts' outcomes, from that of their states."""
    return reduce(lambda joint, law: np.tensordot(joint, law, (0, 1)), laws, table)


def curve_of_one_count(n: int, noise: float, absent: np.ndarray, least: bool) -> Curve:
    """In a flat world the parts test sees the least count of ones, and the null test their sum.

    Either has a law that is built a part at a time, so the number of parts hardly matters.
    """
    evidence, law = outcomes(n, noise, 2)
    off, on = law[np.argsort(evidence[:, 1])].T
    join = _law_of_least if least else np.convolve
    laws = [reduce(join, [on] * k + [off] * (absent.ndim - k)) for k in range(absent.ndim + 1)]
    ones = np.arange(len(laws[0]))
    scores = (2 * ones - ones[-1]) * log_odds_of_match(noise, 2)
    return Curve._from_masses(scores, laws[-1], by_parts_on(absent) @ laws)


def _law_of_least(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first_at_least, second_at_least = (np.cumsum(law[::-1])[::-1] for law in (first, second))
    return first * second_at_least + second * np.r_[first_at_least[1:], 0]
