"""Exact curves. A test sees only how often each symbol occurs, so a curve is a sum over counts."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Protocol

import numpy as np
from jaxtyping import ArrayLike, Float, Int
from scipy import special

from compjax.models.roc.curves import Curve, lowest_tie
from compjax.models.roc.decisions import Form, Prior, Test, named, part_ratio

MAX_OUTCOMES = 2**23  # An exact sum holds several float64 arrays of this length.


class NoisyWorld(Prior, Protocol):
    """What the sums read of a `World`: its prior, and the pixels through which it is seen."""

    @property
    def n(self) -> int: ...
    @property
    def noise(self) -> float: ...
    @property
    def parts(self) -> int: ...
    @property
    def is_flat(self) -> bool: ...


def exact_curve(world: NoisyWorld, test: Test) -> Curve:
    """The curve of `test`, from every combination of counts that it can tell apart."""
    score = named(test)
    if world.is_flat and test != "optimal":
        return _curve_of_one_count(world, least=test != "null")
    _refuse_past_limit(math.prod(_n_outcomes(world.n, size) for size in world.present.shape))
    evidence, laws = zip(*(_outcomes(world, size) for size in world.present.shape), strict=True)
    grid = [
        np.expand_dims(values, [axis for axis in range(world.parts) if axis != part])
        for part, values in enumerate(evidence)
    ]
    present, absent = (_joint_law(table, laws) for table in (world.present, world.absent))
    return Curve._from_masses(np.asarray(score(world, grid)), present, absent)


def work_saved(world: NoisyWorld, threshold: float, costs: ArrayLike | None, form: Form) -> float:
    """The share of the parts test's cost that is spared by stopping at the first failure."""
    stages = world.parts + (not world.is_flat)
    costs = np.ones(stages) if costs is None else np.asarray(costs, np.float64)
    if costs.shape != (stages,) or not (0 < costs.sum() < np.inf and costs.min() >= 0):
        raise ValueError(f"costs must be {stages} numbers, none negative and not all 0")
    if np.isnan(threshold):
        raise ValueError("threshold is NaN")
    alive, reached = world.prior, [1.0]
    for part, size in enumerate(world.present.shape[: stages - 1]):
        evidence, law = _outcomes(world, size)
        passes = part_ratio(world, part, evidence, form) >= lowest_tie(threshold)
        alive = np.tensordot(law[passes].sum(axis=0), alive, 1)
        reached.append(alive.sum())
    return float(1 - costs @ reached / costs.sum())


def log_odds_of_match(noise: float, size: int) -> float:
    """The evidence for a state that one pixel showing it gives, among `size` states."""
    return math.log1p(-noise) - math.log(noise / (size - 1))


def by_parts_on(table: Float[np.ndarray, "*state"]) -> Float[np.ndarray, " count"]:
    """The law of how many parts of a flat world are on."""
    return np.bincount(np.bitwise_count(np.arange(table.size)), table.ravel())


def _n_outcomes(n: int, size: int) -> int:
    return math.comb(n + size - 1, n)


def _refuse_past_limit(outcomes: int) -> None:
    if outcomes > MAX_OUTCOMES:
        raise ValueError(
            f"an exact sum has about 1e{math.log10(outcomes):.0f} terms, over the limit of "
            f"{MAX_OUTCOMES:,}; lower n, or use simulate"
        )


def _outcomes(
    world: NoisyWorld, size: int
) -> tuple[Float[np.ndarray, "outcome state"], Float[np.ndarray, "outcome state"]]:
    """For every histogram of one part's pixels: its evidence, and its probability in each state."""
    _refuse_past_limit(size * _n_outcomes(world.n, size))
    counts = _histograms(world.n, size)
    evidence = counts * log_odds_of_match(world.noise, size)
    log_ways = special.gammaln(world.n + 1) - special.gammaln(counts + 1).sum(axis=1, keepdims=True)
    return evidence, np.exp(log_ways + evidence + world.n * math.log(world.noise / (size - 1)))


def _histograms(n: int, size: int) -> Int[np.ndarray, "outcome state"]:
    """Every way to share n pixels among `size` symbols, by placing bars between them."""
    bars = itertools.combinations(range(n + size - 1), size - 1)
    return np.diff(np.fromiter(bars, (int, (size - 1,))), prepend=-1, append=n + size - 1) - 1


def _joint_law(table: np.ndarray, laws: Sequence[np.ndarray]) -> np.ndarray:
    """The law of all the parts' outcomes, from that of their states."""
    return reduce(lambda joint, law: np.tensordot(joint, law, (0, 1)), laws, table)


def _curve_of_one_count(world: NoisyWorld, least: bool) -> Curve:
    """In a flat world the parts test sees the least count of ones, and the null test their sum.

    Either has a law that is built a part at a time, so the number of parts hardly matters.
    """
    evidence, law = _outcomes(world, 2)
    off, on = law[np.argsort(evidence[:, 1])].T
    join = _law_of_least if least else np.convolve
    laws = [reduce(join, [on] * k + [off] * (world.parts - k)) for k in range(world.parts + 1)]
    ones = np.arange(len(laws[0]))
    scores = (2 * ones - ones[-1]) * log_odds_of_match(world.noise, 2)
    return Curve._from_masses(scores, laws[-1], by_parts_on(world.absent) @ laws)


def _law_of_least(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first_at_least, second_at_least = (np.cumsum(law[::-1])[::-1] for law in (first, second))
    return first * second_at_least + second * np.r_[first_at_least[1:], 0]
