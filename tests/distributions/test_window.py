import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
import twin
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS

from compjax.distributions import TemplateWindow
from compjax.templates import BetaLaw, ExponentialLaw

TEMPLATES = np.random.default_rng(0).normal(size=(2, 2, 3))


@pytest.mark.parametrize("law", [ExponentialLaw(jnp.array([1.0, 2.0])), BetaLaw(5.0, 3.0)])
def test_the_density_is_normalised_and_draws_follow_it(key, law):
    window = TemplateWindow(TEMPLATES, law, [0.3, 0.7])
    uniform = np.random.default_rng(1).normal(size=(200_000, 2, 3))
    density = np.exp(window.log_prob(uniform))
    assert density.mean() == pytest.approx(1, abs=0.03)

    uniform -= uniform.mean(axis=(1, 2), keepdims=True)
    uniform /= np.linalg.norm(uniform, axis=(1, 2), keepdims=True)
    expected = np.average(uniform, axis=0, weights=density)
    np.testing.assert_allclose(window.sample(key, (20_000,)).mean(axis=0), expected, atol=0.02)


def test_log_prob_follows_the_formula_through_jit():
    law = ExponentialLaw(jnp.array([3.0, 8.0]))
    x = np.random.default_rng(1).normal(size=(2, 3))
    terms = [twin.log_ratio(law, t, "sphere", twin.correlation(x, TEMPLATES[t]), 6) for t in (0, 1)]
    found = jax.jit(lambda window: window.log_prob(x))(TemplateWindow(TEMPLATES, law))
    assert found == pytest.approx(np.logaddexp(*terms) - np.log(2), abs=1e-4)


def test_batch_shapes(key):
    window = TemplateWindow(TEMPLATES, jnp.array([[1.0], [2.0], [3.0]]))
    draws = window.sample(key, (5,))
    assert (draws.shape, window.log_prob(draws).shape) == ((5, 3, 2, 3), (5, 3))


@pytest.mark.slow
def test_nuts_infers_the_rate(key):
    templates = twin.smooth_noise(0, (2, 5, 5))
    windows = TemplateWindow(templates, 8.0).sample(key, (400,))

    def model():
        rate = numpyro.sample("rate", dist.LogNormal(1, 2))
        with numpyro.plate("windows", 400):
            numpyro.sample("window", TemplateWindow(templates, rate), obs=windows)

    mcmc = MCMC(NUTS(model), num_warmup=150, num_samples=300, progress_bar=False)
    mcmc.run(key)
    rates = mcmc.get_samples()["rate"]
    assert rates.std() == pytest.approx(8 / 400**0.5, rel=0.3)
    assert abs(rates.mean() - 8) < 3 * rates.std()
