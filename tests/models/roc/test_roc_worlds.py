import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from compjax.models import roc


@pytest.mark.parametrize("test", ["optimal", "parts", "parts_max", "null"])
def test_scores_pass_through_jit_and_vmap(key, test):
    world = roc.hierarchical_world(7)
    pixels = world.sample(key, (20,))
    compiled = jax.jit(jax.vmap(lambda x: world.score(x, test)))(jnp.asarray(pixels))
    np.testing.assert_allclose(compiled, world.score(pixels, test), atol=1e-4)


def test_tests_take_any_evidence():
    world, evidence = roc.flat_world(1), [np.log([0.1, 0.4]), np.log([[0.3, 0.6], [0.2, 0.1]])]
    np.testing.assert_allclose(np.exp(roc.parts_test(world, evidence)), [2, 0.5])
    np.testing.assert_allclose(np.exp(roc.null_test(world, evidence)), [8, 2])
    rivals = (0.49 + 0.21 * 4 + 0.21 * np.array([2, 0.5])) / 0.91
    np.testing.assert_allclose(np.exp(roc.optimal_test(world, evidence)), [8, 2] / rivals)


def test_a_prior_in_a_row_has_the_first_part_changing_fastest(key):
    world = roc.flat_world(5, 1e-9, [0.1, 0.6, 0.0, 0.3])
    np.testing.assert_allclose(world.sample(key, (4000,)).mean(axis=(0, 2)), [0.9, 0.3], atol=0.03)


def test_curve_of_scores_with_ties_matches_mann_whitney():
    rng = np.random.default_rng(0)
    present, absent = (
        np.r_[rng.integers(2, 9, 50), np.inf],
        np.r_[rng.integers(6, size=70), -np.inf],
    )
    curve = roc.Curve.from_scores(present, absent)
    assert curve.area_above == pytest.approx(stats.mannwhitneyu(absent, present)[0] / 51 / 71)
    np.testing.assert_allclose(curve.miss[1:], [np.mean(present < t) for t in curve.thresholds[1:]])
    threshold = curve.threshold(miss=0.2)
    assert np.mean(present < threshold) <= 0.2 < np.mean(present < threshold + 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: roc.flat_world(0), "n must be"),
        (lambda: roc.flat_world(10**9), "limit"),
        (lambda: roc.flat_world(3, 0.5), "noise"),
        (lambda: roc.flat_world(3, np.nan), "noise"),
        (lambda: roc.flat_world(3, parts=10**9), "limit"),
        (lambda: roc.flat_world(3, prior=[0.5, 0.2, 0.2, 0.2]), "sum to 1"),
        (lambda: roc.flat_world(3, prior=[0.5, 0.25, 0.25]), "shape"),
        (lambda: roc.flat_world(3, prior=[0.5, 0.25, 0.25, 0]), "some probability"),
        (lambda: roc.hierarchical_world(3, composed=[[1.0]]), "lengths"),
        (lambda: roc.hierarchical_world(3, chance=[[0, 0.5, 0.5]] * 2), "every state"),
        (lambda: roc.hierarchical_world(3, base_rate=1), "base_rate"),
        (lambda: roc.hierarchical_world(5000).curve("parts"), "use simulate"),
        (lambda: roc.flat_world(3).curve("best"), "one of optimal"),
        (lambda: roc.flat_world(3).score(np.zeros((2, 4)), "null"), "shape"),
        (lambda: roc.flat_world(3).score(np.full((2, 3), 2), "null"), "0..1"),
        (lambda: roc.flat_world(3).work_saved(costs=[1]), "2 numbers"),
        (lambda: roc.flat_world(3).simulate(jax.random.key(0), "null", 10**12), "limit"),
        (lambda: roc.null_test(roc.flat_world(3), [np.zeros(2)]), "each part"),
        (lambda: roc.Curve.from_scores([], [1.0]), "present"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
