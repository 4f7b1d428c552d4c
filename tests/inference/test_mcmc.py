import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer import MCMC
from scipy import special

import compjax as cj
from compjax import inference

SHARED = cj.Backbone(
    {
        "word": cj.Brick([0.6, 0.3, 0.1], [["pair"], ["left", "stem"]]),
        "pair": cj.Brick([0.7, 0.3], [["left", "right"]]),
        "left": cj.Brick([0.5, 0.3, 0.2]),
        "right": cj.Brick([0.6, 0.1, 0.3]),
        "stem": cj.Brick(p_on=0, given_on=[0.5, 0, 0.5]),
        "always": cj.Brick([0, 0.5, 0.5], [["right"], []]),
    }
)


def distance(key, kernel, x, log_posterior, method="vectorized", chains=8, draws=6000):
    options = {"num_chains": chains, "chain_method": method, "progress_bar": False}
    mcmc = MCMC(kernel, num_warmup=100, num_samples=draws, **options)
    mcmc.run(key)
    samples = np.asarray(mcmc.get_samples()["x"])
    counts = np.array([(samples == row).all(axis=1).sum() for row in x])
    assert counts.sum() == len(samples)
    return np.abs(counts / len(samples) - special.softmax(np.asarray(log_posterior))).sum() / 2


def test_a_table_of_likelihoods_on_shared_children(key):
    x, table = SHARED.interpretations(), np.random.default_rng(0).normal(size=(6, 4))
    expected = SHARED.log_prob(x) + table[np.arange(6), x].sum(axis=1)
    assert distance(key, inference.SubtreeMoves(SHARED, table), x, expected) < 0.02


@pytest.mark.slow
def test_a_perturbed_prior_in_sequential_chains(key):
    alike = cj.Constraint("pair", attribute=lambda x: x["left"] == x["right"], target=[0.1, 0.9])
    prior, x = cj.bricks.product_form(SHARED, [alike]), SHARED.interpretations()
    kernel = inference.SubtreeMoves(prior)
    assert distance(key, kernel, x, prior.log_prob(x), "sequential", 2, 25_000) < 0.02


def test_two_sharp_explanations_get_their_due(key):
    rare = 1e-6
    bricks = {side + part: cj.Brick([1 - rare, rare]) for side in "ab" for part in "123"}
    for side in "ab":
        bricks[side] = cj.Brick([1 - rare, rare], [[side + part for part in "123"]])
    backbone = cj.Backbone(bricks)

    def log_likelihood(x):
        a, b = x[:3].sum(), x[3:6].sum()
        return jnp.where(a * b > 0, -200.0, 20.0 * a + 20.3 * b)

    x = backbone.interpretations()
    expected = backbone.log_prob(x) + np.array([log_likelihood(row) for row in x])
    assert np.sort(special.softmax(expected))[-2:] == pytest.approx([0.29, 0.71], abs=0.01)
    assert distance(key, inference.SubtreeMoves(backbone, log_likelihood), x, expected) < 0.02


def test_a_table_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"shape \(6, 4\)"):
        inference.SubtreeMoves(SHARED, np.zeros((6, 2)))


def test_a_kernel_can_be_pickled(key):
    kernel = inference.SubtreeMoves(SHARED, np.random.default_rng(0).normal(size=(6, 4)))
    copy = pickle.loads(pickle.dumps(MCMC(kernel, num_warmup=1, num_samples=1))).sampler
    start = kernel.init(key, 0)
    ours, theirs = (x.sample(start, (), {}) for x in (kernel, copy))
    assert ours.acceptance > 0
    assert (theirs.log_density, theirs.acceptance) == (ours.log_density, ours.acceptance)
    np.testing.assert_array_equal(theirs.z["x"], ours.z["x"])
