"""Belief propagation against the sum over every matching of objects to sites."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special

from compjax.core.logs import IMPOSSIBLE
from compjax.inference.tracking.association import associate

# Three objects and two sites in a chain. It has no loop, so belief propagation is exact.
LOG_ODDS = np.array([[1.0, IMPOSSIBLE], [0.5, -0.3], [IMPOSSIBLE, 2.0]])
LOG_BIRTHS = np.array([0.7, -1.0])
MISSED = 2


@pytest.mark.parametrize("offset", [0, 200], ids=["faint", "past the range of exp"])
def test_the_marginals_on_a_tree_are_exact(offset):
    log_odds = LOG_ODDS + offset
    each = itertools.product(range(3), repeat=3)
    matchings = np.array([x for x in each if x.count(0) <= 1 and x.count(1) <= 1])
    chosen = matchings[..., None] == np.arange(MISSED)
    unclaimed = ~chosen.any(axis=1)
    weights = special.softmax(
        np.where(chosen, log_odds, 0).sum(axis=(1, 2)) + unclaimed @ np.logaddexp(0, LOG_BIRTHS)
    )

    log_free, log_unclaimed = jax.device_get(jax.jit(associate)(log_odds, LOG_BIRTHS))
    found = special.softmax(np.pad(log_odds + log_free, [(0, 0), (0, 1)]), axis=1)
    np.testing.assert_allclose(found[:, :MISSED], np.tensordot(weights, chosen, 1), atol=1e-4)
    np.testing.assert_allclose(
        special.expit(LOG_BIRTHS + log_unclaimed),
        weights @ unclaimed * special.expit(LOG_BIRTHS),
        atol=1e-4,
    )
