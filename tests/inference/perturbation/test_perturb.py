import brick_twin as twin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brick_twin import WORD, alike, leaning
from numpy.testing import assert_allclose

from compjax import Backbone, Brick, Constraint, inference
from compjax.bricks import limit_form, tabulate
from compjax.bricks.forms import scaling
from compjax.inference import FitWarning, Status, perturb

SYSTEM = twin.solve(WORD, [leaning(), alike()])


def law(fit):
    return np.exp(fit.model.log_prob(SYSTEM.rows))


def check_reference(settings, expected, tolerance):
    fit = perturb(Backbone(WORD), SYSTEM.constraints, **settings)
    p, on = law(fit), SYSTEM.rows > 0
    found = *(p @ on)[:2], p[(SYSTEM.rows == [1, 1, 1, 2]).all(axis=1)][0], twin.kl(p, SYSTEM.p0)
    assert (fit.converged, fit.check, len(p)) == (True, "constructed", 17)
    assert_allclose(found, expected, atol=tolerance)
    assert_allclose(list(fit.drift.values()), (p - SYSTEM.p0) @ on, atol=tolerance)
    assert fit.residuals.max() == pytest.approx(SYSTEM.residual(p), abs=tolerance / 10)
    witness = inference.witness(Backbone(WORD), SYSTEM.constraints)
    ends = twin.kl(witness, SYSTEM.p0), twin.kl(witness, p)
    assert_allclose(fit.objective[[0, fit.steps]], ends, atol=tolerance)


WORD_FIRST = [0.170195, 0.44, 0.046512, 0.205240]
PAIR_FIRST = [0.194314, 0.44, 0.051463, 0.214298]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, WORD_FIRST),
        ({"order": "top-down"}, WORD_FIRST),
        ({"order": "bottom-up"}, PAIR_FIRST),
        ({"order": [1, 0]}, PAIR_FIRST),
        ({"rule": "projection"}, [0.109115, 0.331806, 0.030834, 0.176642]),
    ],
)
def test_reference_table(settings, expected):
    check_reference(settings, expected, 1e-5)


def test_reference_in_float64(float64):
    check_reference({}, WORD_FIRST, 5e-7)


def test_the_assertion_fires_on_a_false_witness():
    with pytest.raises(AssertionError, match=r"sweep 1.*'word'.*misses that target by 0.3"):
        perturb(Backbone(WORD), SYSTEM.constraints, witness=SYSTEM.p0)


def test_a_true_witness_is_accepted():
    nearest = law(perturb(Backbone(WORD), SYSTEM.constraints, "projection"))
    fit = perturb(Backbone(WORD), SYSTEM.constraints, witness=nearest)
    assert (fit.converged, fit.check) == (True, "given")
    assert fit.objective[0] == pytest.approx(0.176642, abs=1e-5)


def test_the_assertion_fires_on_a_wrong_step_that_meets_its_target():
    def inflating(log_law, target):
        return scaling(log_law, target) + 3

    with pytest.raises(AssertionError, match=r"rose in sweep 1.*the step is wrong"):
        perturb(Backbone(WORD), SYSTEM.constraints, inflating)


def test_the_kernel_maps_over_targets_and_keeps_a_status_for_each():
    backbone, shares = Backbone(WORD), [0.2, 0.7, 0.2]
    witnesses = [inference.witness(backbone, [leaning(), alike([p, 1 - p])]) for p in shares[:2]]
    table = tabulate(backbone, SYSTEM.constraints)

    def run(p, witness):
        return inference.perturbation_loop(table.with_targets([[0.9, 0.1], [p, 1 - p]]), witness)

    results = jax.jit(jax.vmap(run))(jnp.array(shares), np.array([*witnesses, SYSTEM.p0]))
    assert results.status.tolist() == [Status.CONVERGED, Status.CONVERGED, Status.NOT_MONOTONE]
    alone = perturb(backbone, [leaning(), alike([0.7, 0.3])])
    assert_allclose(np.exp(results.log_weights[1]), law(alone), atol=1e-6)
    assert_allclose(np.exp(results.log_weights[2]), SYSTEM.p0, atol=1e-6)


def test_zeros_stay_exact_and_the_limit_is_the_witness():
    constraints = [leaning(), alike([0, 1])]
    with pytest.raises(ValueError, match="witness cannot be built"):
        inference.witness(Backbone(WORD), constraints)
    fit = perturb(Backbone(WORD), constraints)
    assert (fit.converged, fit.check) == (True, "limit")
    assert not law(fit)[SYSTEM.values[1] == 0].any()
    assert fit.objective[0] == pytest.approx(twin.kl(law(fit), SYSTEM.p0), abs=1e-5)


@pytest.mark.parametrize(
    ("constraints", "settings", "status", "complaint"),
    [
        ([alike(), alike([0.6, 0.4])], {}, Status.STALLED, "stalled at 0.4.*contradict"),
        ([alike(), alike([0.201, 0.799])], {}, Status.STALLED, "stalled at 0.001"),
        ([alike(), alike([0.6, 0.4])], {"rule": "projection"}, Status.VANISHED, "vanishes"),
        ([alike([0, 1]), alike([1, 0])], {}, Status.VANISHED, "vanishes"),
        ([alike(), leaning()], {"max_steps": 1}, Status.MAX_STEPS, "raise max_steps"),
    ],
)
def test_failure_has_a_status_and_names_the_brick(constraints, settings, status, complaint):
    with pytest.warns(FitWarning, match=f"'pair'.*{complaint}"):
        fit = perturb(Backbone(WORD), constraints, **settings)
    assert (fit.status, fit.converged, fit.blamed) == (status, False, ("pair",))
    assert law(fit).sum() == pytest.approx(1, abs=1e-4)


def test_a_parent_that_its_child_forbids_vanishes():
    with pytest.warns(FitWarning, match="'word' vanishes"):
        fit = perturb(Backbone(WORD), [leaning([1, 0], "pair"), leaning()])
    assert (fit.status, fit.blamed) == (Status.VANISHED, ("word",))


def test_a_plateau_is_no_stall():
    """The child can make room for its parent only once a rare interpretation has grown."""
    rare = WORD | {"pair": Brick(p_on=1e-20, children=[["left", "right"]])}
    fit = perturb(Backbone(rare), [leaning([0.6, 0.4]), leaning([0.4, 0.6], "pair")])
    assert fit.converged
    assert fit.steps > 50


@pytest.mark.slow
def test_past_the_limit_draws_find_the_same_factors_even_for_a_rare_brick(key):
    bricks = WORD | {"word": Brick(p_on=1e-9, children=[["pair"]])}
    exact = perturb(Backbone(bricks), SYSTEM.constraints)
    large = Backbone(bricks | {str(index): Brick([0.5, 0.5]) for index in range(30)})
    with pytest.raises(ValueError, match="key="):
        perturb(large, SYSTEM.constraints)
    fit = perturb(large, SYSTEM.constraints, key=key)
    assert (fit.converged, fit.check, fit.model.exact) == (True, "limit", False)
    assert_allclose(fit.model.factors, exact.model.factors, rtol=0.03)
    assert fit.residuals.max() < 1e-5 < fit.fresh_residuals.max() < 0.02
    assert 50_000 < fit.effective_sample_size < 200_000
    miss = abs(fit.model.log_normaliser - exact.model.log_normaliser)
    assert miss < 4 * fit.model.log_normaliser_error < 0.02


@pytest.mark.parametrize(
    "settings",
    [
        {"rule": "raking"},
        {"order": "random"},
        {"order": [0, 0]},
        {"tolerance": -1},
        {"max_steps": 1.5},
        {"witness": [1.0]},
        {"draws": 10},
    ],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        perturb(Backbone(WORD), SYSTEM.constraints, **settings)


@pytest.mark.parametrize("target", [[1 - 1e-10, 1e-10, 0], [1, 1e-12, 1e-60]])
def test_a_tiny_entry_beside_a_zero_is_no_alarm(target):
    backbone = Backbone({"p": Brick([0.5, 0.5], [["a"]]), "a": Brick([0.25] * 4)})
    fit = perturb(backbone, [Constraint("p", attribute=lambda x: x["a"] - 1, target=target)])
    assert fit.converged
    assert_allclose(fit.laws_after[0], target, rtol=1e-4, atol=1e-30)


def test_a_slow_fit_says_that_its_constraints_nearly_conflict():
    rare = WORD | {"pair": Brick(p_on=1e-20, children=[["left", "right"]])}
    close = [leaning([0.51, 0.49]), leaning([0.49, 0.51], "pair")]
    with pytest.warns(FitWarning, match="can all be met, but so nearly conflict.*raise max_steps"):
        fit = perturb(Backbone(rare), close, max_steps=300)
    assert fit.status == Status.MAX_STEPS
    assert f"{fit.status}" == "MAX_STEPS"


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["scaling", "projection"])
def test_the_limit_has_the_slopes_that_perturb_shows(rule, float64):
    def system(p, r):
        pair = Brick(p_on=p, children=[["left", "right"]])
        return Backbone(WORD | {"pair": pair}), [leaning(), alike(jnp.stack([r, 1 - r]))]

    def fitted(p, r):
        return perturb(*system(p, r), rule, tolerance=1e-13).model.log_prob(SYSTEM.rows)

    def limit(p, r):
        return limit_form(*system(p, r), rule).log_prob(SYSTEM.rows)

    assert_allclose(limit(0.3, 0.2), fitted(0.3, 0.2), atol=1e-9)
    slopes = jax.jacrev(limit, (0, 1))(0.3, 0.2)
    for slope, step in zip(slopes, 1e-5 * np.eye(2), strict=True):
        after, before = (fitted(*np.add([0.3, 0.2], x)) for x in (step, -step))
        assert_allclose(slope, (after - before) / 2e-5, atol=1e-5)
