import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from compjax import inference
from compjax.andor import BernoulliMixture
from compjax.inference import two_round_em


def plant(seed, counts, noise, size=250):
    rng = np.random.default_rng(seed)
    templates = rng.random((len(counts), size)) < 0.5
    labels = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    return templates, labels, templates[labels] ^ (rng.random((len(labels), size)) < noise)


@given(st.integers(0, 10**6), st.integers(60, 120), st.floats(0.01, 0.2))
def test_each_template_is_as_near_the_truth_as_the_mean_of_its_examples(seed, rare, noise):
    truth, labels, bits = plant(seed, [250 - rare, rare], noise)
    model = two_round_em(jax.random.key(seed), bits, 2).model
    for index, template in enumerate(np.asarray(model.templates)):
        oracle = np.abs(bits[labels == index].mean(axis=0) - truth[index]).sum()
        assert np.abs(template - truth[index]).sum() <= oracle + 0.1 * noise
    np.testing.assert_allclose(model.weights, np.bincount(labels) / 250, atol=1e-4)
    assert model.noise == pytest.approx(np.mean(bits != truth[labels]), rel=1e-3)


def test_close_templates_are_recovered_exactly(key):
    rng = np.random.default_rng(0)
    first = rng.random(2000) < 0.5
    truth = np.stack([first, first ^ (np.arange(2000) < 100)])
    bits = truth[np.arange(300) // 160] ^ (rng.random((300, 2000)) < 0.1)
    fit = two_round_em(key, bits, 2)
    np.testing.assert_array_equal(fit.model.patterns, truth)
    assert fit.converged


def test_pruning_drops_an_outlier_that_is_farthest_from_everything(key):
    truth = plant(0, [1, 1], 0.0)[0]
    truth[1, 50:] = truth[0, 50:]
    bits = np.vstack([truth.repeat([150, 99], axis=0), ~truth[0]])
    np.testing.assert_array_equal(two_round_em(key, bits, 2).model.patterns, truth)


@pytest.mark.parametrize(
    ("counts", "noise", "copies"),
    [([40, 20], 0.0, 1), ([30, 15], 0.1, 4), ([60], 0.1, 1), ([1], 0.0, 1), ([230, 20], 0.1, 1)],
    ids=["no noise", "duplicates", "one template", "one example", "unequal weights"],
)
def test_awkward_data(key, counts, noise, copies):
    truth, labels, bits = plant(1, counts, noise)
    fit = two_round_em(key, np.tile(bits, (copies, 1)).reshape(-1, 10, 25).astype(int), len(counts))
    np.testing.assert_array_equal(fit.model.patterns, truth.reshape(-1, 10, 25))
    np.testing.assert_allclose(fit.model.weights, np.bincount(labels) / len(labels), atol=1e-4)
    assert fit.model.noise == pytest.approx(noise, abs=0.01)
    assert np.isfinite(fit.objective).all()


def test_as_many_examples_as_templates(key):
    patterns = two_round_em(key, [[0, 1, 1], [1, 0, 0]], 2).model.patterns
    assert sorted(patterns.tolist()) == [[0, 1, 1], [1, 0, 0]]


def test_spare_templates_are_reported(key):
    with pytest.warns(inference.FitWarning, match="only 1 of 2"):
        fit = two_round_em(key, np.ones((9, 5)), 2)
    assert fit.model.patterns.all()


def test_further_steps_raise_the_likelihood_until_it_settles(key):
    bits = plant(2, [90, 70, 60], 0.42)[2]
    short, long = (two_round_em(key, bits, 2, max_steps=steps) for steps in (1, 200))
    assert (short.status, short.steps) == (inference.Status.MAX_STEPS, 1)
    assert long.converged
    assert (np.diff(long.objective) > 0).all()
    np.testing.assert_array_equal(long.objective[:2], short.objective)
    assert long.objective[-1] == pytest.approx(long.model.log_prob(bits).mean().item(), rel=1e-5)


def test_step_matches_numpy():
    rng = np.random.default_rng(3)
    bits, means, weights = rng.integers(2, size=(11, 7)), rng.random((3, 7)), [0.5, 0.3, 0.2]
    model, objective = inference.bernoulli_em_step(
        BernoulliMixture.from_templates(means, 0.3, weights), bits
    )
    flips = np.abs(bits[:, None] - means.round()).sum(axis=-1)
    log_joint = np.log(np.array(weights) * 0.3**flips * 0.7 ** (7 - flips))
    shares = special.softmax(log_joint, axis=1)
    means = shares.T @ bits / shares.sum(axis=0)[:, None]
    flips = np.abs(bits[:, None] - means.round()).sum(axis=-1)
    np.testing.assert_allclose(model.templates, means, rtol=1e-5)
    np.testing.assert_allclose(model.weights, shares.mean(axis=0), rtol=1e-5)
    assert model.noise == pytest.approx((shares * flips).sum() / bits.size, rel=1e-5)
    assert objective == pytest.approx(special.logsumexp(log_joint, axis=1).mean(), rel=1e-5)


def test_kernel_maps_over_data_sets_in_float64(key, float64):
    truths, _, bits = zip(*(plant(seed, [30, 30], 0.05) for seed in range(3)), strict=True)
    models = jax.vmap(lambda x: inference.two_rounds(key, x, 2, 20))(np.stack(bits))
    assert models.templates.dtype == np.float64
    for patterns, truth in zip(models.patterns.tolist(), truths, strict=True):
        assert sorted(patterns) == sorted(truth.tolist())


def test_data_of_a_like_size_compile_nothing(key):
    two_round_em(key, plant(0, [50, 50], 0.1)[2], 2)
    compiled = inference.two_rounds._cache_size()
    two_round_em(key, plant(0, [70, 13], 0.1, size=101)[2], 2)
    assert inference.two_rounds._cache_size() == compiled


@pytest.mark.parametrize(
    ("bits", "options", "message"),
    [
        ([[0, 0.5], [1, 0]], {}, "binary.*0.5"),
        ([[0, np.nan], [1, 0]], {}, "binary.*nan"),
        ([["0", "1"], ["1", "0"]], {}, "binary"),
        ([[0, 1]], {}, "2 templates are more than the 1 examples"),
        ([0, 1, 1], {}, "first axis"),
        (np.zeros((0, 4)), {}, "one or more examples"),
        (np.eye(4), {"n_templates": 0}, "n_templates"),
        (np.eye(4), {"min_weight": 0.9}, "min_weight"),
        (np.eye(4), {"delta": 0}, "delta"),
        (np.eye(4), {"max_steps": -1}, "max_steps"),
        (np.zeros((10**5, 1), bool), {"min_weight": 1e-4}, "limit"),
    ],
)
def test_bad_input_is_refused(key, bits, options, message):
    with pytest.raises(ValueError, match=message):
        two_round_em(key, bits, **({"n_templates": 2} | options))
