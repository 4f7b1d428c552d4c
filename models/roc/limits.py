"""What becomes of the tests as the parts grow, and as the noise fades."""

import math

import numpy as np
from scipy import optimize

from compjax.models.roc.curves import Curve
from compjax.models.roc.decisions import Test, named
from compjax.models.roc.exact import NoisyWorld, by_parts_on, log_odds_of_match


def limit_curve(world: NoisyWorld, test: Test) -> Curve:
    """Theorem 2. With endless pixels the states are known, and only the prior is left."""
    named(test)
    possible = world.present > 0
    scores = np.full(possible.shape, -np.inf)
    with np.errstate(divide="ignore"):
        theta = np.log(world.present[possible] / world.absent[possible])
    # The null test ranks the object's arrangements by their noise, which is to say at random.
    scores[possible] = np.inf if test == "null" else theta
    return Curve._from_masses(scores, world.present, world.absent)


def decay_rate(world: NoisyWorld, test: Test) -> float:
    """Theorem 1. The rival that lacks the fewest parts sets the rate, by Cramer's theorem."""
    named(test)
    _require_flat(world, "the area has a positive limit here; see limit_curve")
    noise, shared = world.noise, int(np.flatnonzero(by_parts_on(world.absent))[-1])
    missing = world.parts - shared
    odds = log_odds_of_match(noise, 2)

    def log_mgf(tilt: float) -> float:  # Of one noise bit.
        return np.logaddexp(math.log1p(-noise), math.log(noise) + tilt)

    def exponent(tilt: float) -> float:
        if test == "optimal":
            return missing * (2 * log_mgf(tilt) - tilt)
        if test == "null":  # The parts that both scenes have add noise, and no evidence.
            return missing * (2 * log_mgf(tilt) - tilt) + shared * (log_mgf(tilt) + log_mgf(-tilt))
        return missing * (log_mgf(tilt) - tilt) + log_mgf(missing * tilt)

    best = optimize.minimize_scalar(exponent, bounds=(0, 2 * odds), options={"xatol": 1e-10})
    return float(-best.fun)


def small_noise_ratio(world: NoisyWorld) -> float:
    """Section 2.3.4. Both areas shrink as noise^n, so count the ways to tie with n flips."""
    _require_flat(world, "small_noise_ratio is about a flat world")
    n, parts = world.n, world.parts
    one_missing = by_parts_on(world.absent)[-2]
    if not one_missing:
        raise ValueError("the ratio has a finite limit only if one part alone can be missing")
    # Null: the flips fall anywhere in the object, or in the part that the rival lacks.
    null_ways = math.comb((parts + 1) * n, n)
    # Parts: they are split between that part and any one of the object's. If all n fall in the
    # object, then it ties with every rival, whatever that one lacks.
    split_ways = parts * (math.comb(2 * n, n) - 2) + 1
    return float(split_ways / null_ways + parts / null_ways / one_missing)


def _require_flat(world: NoisyWorld, otherwise: str) -> None:
    if not world.is_flat:
        raise ValueError(f"this world is hierarchical: {otherwise}")
