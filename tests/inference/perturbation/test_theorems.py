"""Theorems 3 and 4 on random systems, against brute force and a convex solver."""

from functools import cache

import brick_twin as twin
import jax
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import optimize, special

import compjax as cj
from compjax import inference
from compjax.bricks import Tabulation, tabulate

ROWS, CELLS, SWEEPS = 1536, 4, 3000


@cache
def prepare(system):
    """The tabulation and the witness, padded so that all systems share one compiled loop."""
    with jax.enable_x64(True):
        backbone = cj.Backbone(system.bricks)
        table = tabulate(backbone, system.constraints)
        witness = inference.witness(backbone, system.constraints)
    extra = (0, ROWS - len(witness))
    padded = Tabulation(
        np.zeros((ROWS, 0), int),
        np.pad(table.log_weights, extra, constant_values=-np.inf),
        np.pad(table.cells, [(0, 0), extra], constant_values=-1),
        np.pad(table.targets, [(0, 0), (0, CELLS - table.targets.shape[1])]),
        exact=True,
    )
    return padded, np.pad(witness, extra)


def run(system, rule, order=(0, 1, 2), float64=True):
    with jax.enable_x64(float64):
        result = inference.perturbation_loop(
            *prepare(system), rule=rule, order=np.array(order), max_steps=SWEEPS
        )
    result = jax.device_get(result)
    assert result.status == inference.Status.CONVERGED
    return np.exp(result.log_weights[: len(system.rows)]), result.objective[: result.steps + 1]


def witness_of(system):
    return prepare(system)[1][: len(system.rows)]


@given(twin.systems)
def test_the_witness_meets_the_constraints(system):
    witness = witness_of(system)
    assert witness.min() > 0
    assert witness.sum() == pytest.approx(1, abs=1e-12)
    assert system.residual(witness) < 1e-12


@given(twin.systems)
def test_scaling_lowers_kl_by_exactly_the_theorems_amount(system):
    witness, p = witness_of(system), system.p0
    limit, objective = run(system, "scaling")
    assert objective[0] == pytest.approx(twin.kl(witness, p), abs=1e-12)
    for fall in -np.diff(objective):
        expected = 0
        for constraint, value in zip(system.constraints, system.values, strict=True):
            target = constraint.target.ravel()
            expected += witness[value >= 0].sum() * twin.kl(target, twin.law(p, value, target.size))
            p = twin.step(p, value, target)
        assert fall == pytest.approx(expected, abs=1e-9)
    assert system.residual(limit) < 2e-10
    assert_allclose(limit, p, atol=1e-8)


@given(twin.systems)
def test_projection_ignores_the_order_and_agrees_with_a_convex_solver(system):
    pairs = zip(system.constraints, system.values, strict=True)
    rows = [(v == a) - r * (v >= 0) for c, v in pairs for a, r in enumerate(c.target.ravel())]
    equations = np.array(rows)

    def dual(multipliers):
        logits = np.log(system.p0) + multipliers @ equations
        return special.logsumexp(logits), equations @ special.softmax(logits)

    solution = optimize.minimize(dual, np.zeros(len(rows)), jac=True, tol=1e-12).x
    nearest = special.softmax(np.log(system.p0) + solution @ equations)
    for order in (0, 1, 2), (2, 0, 1):
        limit, objective = run(system, "projection", order)
        assert system.residual(limit) < 2e-10
        assert np.diff(objective).max() < 1e-12
        assert_allclose(limit, nearest, atol=1e-6)


@given(twin.systems)
def test_float32_converges_to_the_same_limit_with_no_false_alarm(system):
    limit, _ = run(system, "scaling", float64=False)
    assert limit.dtype == np.float32
    assert_allclose(limit, run(system, "scaling")[0], atol=1e-4)
