"""A world of objects made of parts, seen through noise."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray
from scipy import optimize

from compjax.core.randomness import host_generator
from compjax.io.validation import check_key, whole_number
from compjax.models.roc.curves import Curve, lowest_tie
from compjax.models.roc.decisions import Evidence, Form, Scores, Test, all_on, named, part_ratio
from compjax.models.roc.exact import (
    by_parts_on,
    curve_of_one_count,
    joint_law,
    log_odds_of_match,
    n_outcomes,
    outcomes,
    refuse_past_limit,
)

MAX_SIMULATION_WORK = 2**31
_PIXELS_PER_KEY = 2**22  # Simulated at once. This decides the draws, so is one on every device.


@dataclass(frozen=True, eq=False)
class World:
    """A detection problem: an object made of parts, each showing its state in n noisy pixels.

    State 0 is off. A pixel shows the true state with probability 1 - `noise`, and otherwise any
    other. `flat_world` and `hierarchical_world` build one. Its sums are made in NumPy's float64,
    whatever JAX is set to.

    A `test` is "optimal", "parts", "parts_max" or "null".

    Attributes:
        n: The number of pixels in each part.
        noise: The probability that a pixel is wrong.
        present: P(states | object), with an axis for each part.
        absent: P(states | no object).
        base_rate: P(object).
    """

    n: int
    noise: float
    present: Float[np.ndarray, "*state"]
    absent: Float[np.ndarray, "*state"]
    base_rate: float

    @property
    def parts(self) -> int:
        """The number of parts."""
        return self.present.ndim

    @property
    def prior(self) -> Float[np.ndarray, "*state"]:
        """P(states)."""
        return self.base_rate * self.present + (1 - self.base_rate) * self.absent

    @property
    def is_flat(self) -> bool:
        """Whether the object is no more than all its parts being on."""
        return not all_on(self.absent).any()

    def curve(self, test: Test) -> Curve:
        """Compute a test's exact ROC curve.

        Args:
            test: "optimal", "parts", "parts_max" or "null".

        Returns:
            The curve, summed over every outcome that the test can tell apart.

        Raises:
            ValueError: The sum has too many terms. Lower n, or use `simulate`.
        """
        score = named(test)
        if self.is_flat and test != "optimal":
            return curve_of_one_count(self.n, self.noise, self.absent, least=test != "null")
        refuse_past_limit(math.prod(n_outcomes(self.n, size) for size in self.present.shape))
        evidence, laws = zip(
            *(outcomes(self.n, self.noise, size) for size in self.present.shape), strict=True
        )
        grid = [
            np.expand_dims(values, [axis for axis in range(self.parts) if axis != part])
            for part, values in enumerate(evidence)
        ]
        present, absent = (joint_law(table, laws) for table in (self.present, self.absent))
        return Curve._from_masses(np.asarray(score(self, grid)), present, absent)

    def area_above(self, test: Test) -> float:
        """Compute the exact area above a test's ROC curve.

        Args:
            test: "optimal", "parts", "parts_max" or "null".

        Returns:
            1 - AUC.
        """
        return self.curve(test).area_above

    def limit_curve(self, test: Test) -> Curve:
        """Compute a test's ROC curve in the limit as n goes to infinity (Theorem 2).

        Args:
            test: "optimal", "parts", "parts_max" or "null".

        Returns:
            The curve when the parts' states are known, and only the prior is left.
        """
        named(test)
        possible = self.present > 0
        scores = np.full(possible.shape, -np.inf)
        with np.errstate(divide="ignore"):
            theta = np.log(self.present[possible] / self.absent[possible])
        # The null test ranks the object's arrangements by their noise, which is to say at random.
        scores[possible] = np.inf if test == "null" else theta
        return Curve._from_masses(scores, self.present, self.absent)

    def decay_rate(self, test: Test) -> float:
        """The exponential rate at which the area above the curve falls in a flat world (Theorem 1).

        For two parts it is L_J(1) for the optimal and parts tests, and L_K(1) for the null test.

        Args:
            test: "optimal", "parts", "parts_max" or "null".

        Returns:
            The limit of -log(area above) / n as n goes to infinity.
        """
        named(test)
        self._require_flat("the area has a positive limit here; see limit_curve")
        # By Cramer's theorem, the rival that lacks the fewest parts sets the rate.
        noise, shared = self.noise, int(np.flatnonzero(by_parts_on(self.absent))[-1])
        missing = self.parts - shared
        odds = log_odds_of_match(noise, 2)

        def log_mgf(tilt: float) -> float:  # Of one noise bit.
            return np.logaddexp(math.log1p(-noise), math.log(noise) + tilt)

        def exponent(tilt: float) -> float:
            if test == "optimal":
                return missing * (2 * log_mgf(tilt) - tilt)
            if test == "null":  # The parts that both scenes have add noise, and no evidence.
                return missing * (2 * log_mgf(tilt) - tilt) + shared * (
                    log_mgf(tilt) + log_mgf(-tilt)
                )
            return missing * (log_mgf(tilt) - tilt) + log_mgf(missing * tilt)

        best = optimize.minimize_scalar(exponent, bounds=(0, 2 * odds), options={"xatol": 1e-10})
        return float(-best.fun)

    def small_noise_ratio(self) -> float:
        """Compare the parts test with the null test, as the noise of a flat world goes to 0.

        Returns:
            The limit of the parts test's area above the curve over the null test's. It is positive,
            so fading noise does not separate the two tests, as growing n does.
        """
        self._require_flat("small_noise_ratio is about a flat world")
        n, parts = self.n, self.parts
        one_missing = by_parts_on(self.absent)[-2]
        if not one_missing:
            raise ValueError("the ratio has a finite limit only if one part alone can be missing")
        # Section 2.3.4: both areas shrink as noise^n, so count the ways to tie with n flips.
        # Null: the flips fall anywhere in the object, or in the part that the rival lacks.
        null_ways = math.comb((parts + 1) * n, n)
        # Parts: they are split between that part and any one of the object's. If all n fall in the
        # object, then it ties with every rival, whatever that one lacks.
        split_ways = parts * (math.comb(2 * n, n) - 2) + 1
        return float(split_ways / null_ways + parts / null_ways / one_missing)

    def work_saved(
        self, threshold: float = 0.0, costs: ArrayLike | None = None, test: Test = "parts"
    ) -> float:
        """The work saved by testing the parts in sequence, and stopping at the first failure.

        The stages are the parts in order, and then, in a hierarchical world, their arrangement.
        The verdict is that of the whole test.

        Args:
            threshold: The log-ratio that a stage must reach to pass.
            costs: The cost of each stage; by default, all the same.
            test: "parts" or "parts_max".

        Returns:
            The mean share of the total cost that is saved, over scenes from `prior`.
        """
        if test not in ("parts", "parts_max"):
            raise ValueError(f'only "parts" and "parts_max" have stages, not {test!r}')
        form: Form = "sum" if test == "parts" else "max"
        stages = self.parts + (not self.is_flat)
        costs = np.ones(stages) if costs is None else np.asarray(costs, np.float64)
        if costs.shape != (stages,) or not (0 < costs.sum() < np.inf and costs.min() >= 0):
            raise ValueError(f"costs must be {stages} numbers, none negative and not all 0")
        if np.isnan(threshold):
            raise ValueError("threshold is NaN")
        alive, reached = self.prior, [1.0]
        for part, size in enumerate(self.present.shape[: stages - 1]):
            evidence, law = outcomes(self.n, self.noise, size)
            passes = part_ratio(self, part, evidence, form) >= lowest_tie(threshold)
            alive = np.tensordot(law[passes].sum(axis=0), alive, 1)
            reached.append(alive.sum())
        return float(1 - costs @ reached / costs.sum())

    def evidence(self, pixels: Int[ArrayLike, "*batch part n"]) -> Evidence:
        """Compute the log-likelihoods that `optimal_test`, `parts_test` and `null_test` take.

        Args:
            pixels: The state that each pixel shows, with any batch axes before (parts, n).

        Returns:
            For each part, an array of log P(its pixels | state) up to a constant. It has the batch
            axes of `pixels`, and then the part's states.
        """
        data: Any = pixels if isinstance(pixels, jax.Array) else np.asarray(pixels)
        if data.shape[-2:] != (self.parts, self.n):
            raise ValueError(f"pixels must end in shape {(self.parts, self.n)}, not {data.shape}")
        evidence = []
        for part, size in enumerate(self.present.shape):
            counts = [(data[..., part, :] == state).sum(axis=-1) for state in range(size)]
            if not isinstance(data, jax.core.Tracer) and np.any(sum(counts) != self.n):
                raise ValueError(f"the pixels of part {part} must be whole numbers 0..{size - 1}")
            histogram = data.__array_namespace__().stack(counts, axis=-1)
            evidence.append(histogram * log_odds_of_match(self.noise, size))
        return evidence

    def score(self, pixels: Int[ArrayLike, "*batch part n"], test: Test) -> Scores:
        """Score scenes by a test.

        Args:
            pixels: The state that each pixel shows, with any batch axes before (parts, n).
            test: "optimal", "parts", "parts_max" or "null".

        Returns:
            For each scene, the log-ratio that `test` compares with its threshold.
        """
        return named(test)(self, self.evidence(pixels))

    def sample(
        self, key: PRNGKeyArray, shape: tuple[int, ...] = (), *, present: bool | None = None
    ) -> Int[np.ndarray, "*shape part n"]:
        """Draw noisy scenes.

        Args:
            key: A JAX random key.
            shape: The shape of the array of draws; by default, one draw.
            present: True for scenes with the object, and False for scenes without. By default a
                scene has it with probability `base_rate`.

        Returns:
            The state that each pixel shows, of shape `(*shape, parts, n)`.
        """
        rng = host_generator(key)
        table = self.prior if present is None else self.present if present else self.absent
        cells = rng.choice(table.size, shape, p=table.ravel())
        states = np.stack(np.unravel_index(cells, table.shape), axis=-1)[..., None]
        sizes = np.array(table.shape)[:, None]
        pixels = (*shape, self.parts, self.n)
        slips = (rng.random(pixels) < self.noise) * rng.integers(1, sizes, pixels)
        return (states + slips) % sizes

    def simulate(self, key: PRNGKeyArray, test: Test, count: int = 100_000) -> Curve:
        """Estimate a test's ROC curve from random scenes.

        Args:
            key: A JAX random key. One key gives every test the same scenes.
            test: "optimal", "parts", "parts_max" or "null".
            count: The number of scenes with the object, and also the number without.

        Returns:
            The empirical curve.
        """
        named(test)
        pixels = self.parts * self.n
        work = pixels * max(self.present.shape) + self.present.size
        if whole_number("count", count) * work > MAX_SIMULATION_WORK:
            raise ValueError(f"count is over this world's limit of {MAX_SIMULATION_WORK // work:,}")
        block = max(_PIXELS_PER_KEY // pixels, 1)
        sizes = np.diff(np.r_[0:count:block, count])

        def scores(key: PRNGKeyArray, present: bool) -> np.ndarray:
            blocks = zip(jax.random.split(key, len(sizes)), sizes, strict=True)
            scenes = (self.sample(key, (size,), present=present) for key, size in blocks)
            return np.concatenate([self.score(scene, test) for scene in scenes])

        both = np.concatenate(list(map(scores, jax.random.split(check_key(key)), (True, False))))
        has_object = np.repeat([1.0, 0.0], count)
        return Curve._from_masses(both, has_object, 1 - has_object)

    def _require_flat(self, otherwise: str) -> None:
        if not self.is_flat:
            raise ValueError(f"this world is hierarchical: {otherwise}")

    def __repr__(self) -> str:
        states = tuple(size - 1 for size in self.present.shape)
        kind = f"flat, {self.parts} parts" if self.is_flat else f"hierarchical, {states} on-states"
        return f"World({kind}, n={self.n}, noise={self.noise:g})"
