import brick_twin as twin
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from brick_twin import WORD, alike
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS, HMCGibbs, Predictive
from numpyro.infer.util import log_density
from scipy import stats

import compjax as cj
from compjax.distributions import Interpretation, enumerated


@pytest.mark.parametrize("perturbed", [False, True])
def test_plates_predictions_and_observations(key, perturbed):
    system = twin.solve(WORD, [alike()])
    prior, p = cj.Backbone(WORD), system.p0
    if perturbed:
        prior = cj.bricks.one_step(prior, alike())
        p = twin.step(p, system.values[0], alike().target)

    def model(x=None):
        with numpyro.plate("scenes", 17):
            numpyro.sample("x", Interpretation(prior), obs=x)

    x = Predictive(model, num_samples=1000)(key)["x"]
    assert x.shape == (1000, 17, 4)
    assert_allclose(twin.frequencies(system.rows, x.reshape(-1, 4)), p, atol=0.01)
    assert log_density(model, (system.rows,), {}, {})[0] == pytest.approx(np.log(p).sum(), 1e-5)


def test_support_and_pytree():
    law = jax.jit(lambda law: law)(Interpretation(cj.Backbone(WORD)))
    assert (law.batch_shape, law.event_shape, law.is_discrete) == ((), (4,), True)
    assert law.support(np.array([[1, 1, 2, 2], [2, 1, 2, 2]])).tolist() == [True, False]
    assert law.log_prob(np.array([1, 1, 1, 2])) == pytest.approx(np.log(0.09))


def test_a_sampled_probability_has_its_conjugate_posterior():
    x = np.array([[0, 1, 1, 1]] * 12 + [[0, 0, 0, 0]] * 6 + [[1, 1, 1, 1]] * 9)

    def model():
        p = numpyro.sample("p", dist.Beta(1, 1))
        backbone = cj.Backbone(WORD | {"pair": cj.Brick([1 - p, p], [["left", "right"]])})
        numpyro.sample("x", Interpretation(backbone), obs=x)

    slope = jax.jit(jax.grad(lambda p: log_density(model, (), {}, {"p": p})[0]))
    assert float(slope(0.4)) == pytest.approx(12 / 0.4 - 6 / 0.6, 1e-5)


def coin(p):
    return cj.Backbone(WORD | {"pair": cj.Brick(jnp.stack([1 - p, p], -1), [["left", "right"]])})


def test_a_batch_of_backbones_is_each_of_them(key):
    chances, rows = np.array([[0.1], [0.8]]), cj.Backbone(WORD).interpretations()
    expected = np.array([coin(p).log_prob(rows) for p in chances[:, 0]])
    for law in Interpretation(coin(chances)), jax.jit(lambda p: Interpretation(coin(p)))(chances):
        assert law.batch_shape == (2, 1)
        assert_allclose(law.log_prob(rows), expected, 1e-5)
    draws = law.expand((2, 3)).sample(key, (4000,))
    for own, log_p in zip(np.moveaxis(draws, 1, 0), expected, strict=True):
        assert_allclose(twin.frequencies(rows, own.reshape(-1, 4)), np.exp(log_p), atol=0.015)


def test_a_batch_is_refused_where_one_backbone_is_meant(tmp_path):
    batch = coin(np.array([0.1, 0.8]))
    for call in (
        lambda: cj.inference.perturb(batch, [alike()]),
        lambda: cj.save(tmp_path / "batch.cjx", batch),
        lambda: batch.estimate([[0, 0, 0, 0]]),
    ):
        with pytest.raises(ValueError, match=r"batch of shape \(2,\)"):
            call()
    with pytest.raises(ValueError, match="states last"):
        cj.Backbone({"a": cj.Brick([np.array([0.5, 0.2]), np.array([0.5, 0.8])])})


# Noisy readings of whether each brick is on, in 12 scenes.
SEEN = np.random.default_rng(0).normal(np.repeat([[0, 1, 1, 1], [0, 0, 0, 1]], [9, 3], axis=0), 0.5)


def latent_model(latent):
    p = numpyro.sample("p", dist.Uniform(0, 1))
    with numpyro.plate("scenes", len(SEEN)):
        x = latent("x", coin(p))
        numpyro.sample("seen", dist.Normal((x > 0) * 1.0, 0.5).to_event(1), obs=SEEN)


def sampled(name, prior):
    return numpyro.sample(name, Interpretation(prior))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["enumeration", "gibbs"])
def test_a_latent_interpretation_gives_the_exact_posterior(key, how):
    grid, rows = np.linspace(0.005, 0.995, 100), cj.Backbone(WORD).interpretations()
    likelihood = stats.norm.pdf(SEEN[:, None], rows > 0, 0.5).prod(axis=-1)
    weights = (np.exp(coin(grid[:, None]).log_prob(rows)).astype(float) @ likelihood.T).prod(axis=1)
    mean = np.average(grid, weights=weights)
    deviation = np.average((grid - mean) ** 2, weights=weights) ** 0.5

    latent, kernel = enumerated, NUTS(latent_model)
    if how == "gibbs":
        latent, moves = sampled, cj.inference.SubtreeMoves(cj.Backbone(WORD))
        kernel = HMCGibbs(kernel, moves.gibbs_fn(latent_model, "x", latent), ["x"])
    mcmc = MCMC(kernel, num_warmup=200, num_samples=2000, progress_bar=False)
    with jax.numpy_rank_promotion("allow"):  # NumPyro's and funsor's own code relies on it.
        mcmc.run(key, latent)
    p = np.asarray(mcmc.get_samples()["p"])
    assert (p.mean(), p.std()) == pytest.approx((mean, deviation), abs=0.025)
