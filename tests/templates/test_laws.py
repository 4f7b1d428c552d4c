import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from compjax.templates import BetaLaw, ExponentialLaw, gaussian_null, sphere_null

LAWS = [ExponentialLaw(0.05), ExponentialLaw(3.0), ExponentialLaw(40.0), BetaLaw(9.0, 2.5)]
GRID = np.linspace(-1, 1, 20001)


@pytest.mark.parametrize(
    ("n", "rate", "s", "gaussian", "sphere"),
    [
        (228, 3.0, 0.5, 26.30536, 30.03126),
        (228, 10.0, 0.9, 91.84685, 185.51426),
        (100, 5.0, -0.2, -3.77416, -3.80206),
    ],
)
def test_reference_log_ratios(n, rate, s, gaussian, sphere):
    own = ExponentialLaw(rate).log_prob(s)
    assert own - gaussian_null(s, n) == pytest.approx(gaussian, abs=2e-4)
    assert own - sphere_null(s, n) == pytest.approx(sphere, abs=2e-4)


@pytest.mark.parametrize("law", LAWS, ids=repr)
def test_density_mean_and_draws_agree(law, key):
    density = np.exp(np.asarray(law.log_prob(GRID), np.float64))
    cdf = integrate.cumulative_trapezoid(density, GRID, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=1e-4)
    assert law.mean == pytest.approx(integrate.trapezoid(GRID * density, GRID), abs=1e-4)
    assert stats.kstest(law.sample(key, (4000,)), lambda s: np.interp(s, GRID, cdf)).pvalue > 0.01


@pytest.mark.parametrize("n", [2.5, 3, 4, 9, 40, 1e3, 1e6])
def test_the_sphere_null_is_a_stretched_beta_law(n, float64):
    s = np.array([-0.5, 0, 0.01])
    right = stats.beta(n / 2 - 1, n / 2 - 1, loc=-1, scale=2).logpdf(s)
    np.testing.assert_allclose(sphere_null(s, n), right, rtol=1e-8)


def test_the_sphere_null_is_the_law_of_white_noise():
    noise = np.random.default_rng(0).normal(size=(4000, 7))
    s = stats.pearsonr(noise, np.arange(7.0) ** 2, axis=1).statistic
    cdf = integrate.cumulative_trapezoid(np.exp(sphere_null(GRID, 7)), GRID, initial=0)
    assert stats.kstest(s, lambda x: np.interp(x, GRID, cdf)).pvalue > 0.01


@pytest.mark.parametrize(("rate", "mass"), [(3.0, 0.13), (10.0, 0.002)])
def test_the_gaussian_model_is_not_normalised(rate, mass):
    log_density = ExponentialLaw(rate).log_prob(GRID) - gaussian_null(GRID, 228)
    density = np.exp(log_density + sphere_null(GRID, 228))
    assert integrate.trapezoid(density, GRID) == pytest.approx(mass, rel=0.15)


@given(st.floats(0.001, 0.999))
def test_the_fitted_rate_gives_back_the_mean(mean):
    rate = float(ExponentialLaw.fit(jnp.array([mean])).rate)
    assert 1 / np.tanh(rate) - 1 / rate == pytest.approx(mean, abs=1e-5)


@pytest.mark.parametrize("mean", [-0.5, 0.0, 1.0])
def test_the_rate_is_positive_and_finite_at_the_extremes(mean):
    assert 0 < ExponentialLaw.fit(jnp.array([mean])).rate < np.inf


@pytest.mark.parametrize("shapes", [(0.7, 0.9), (5, 1), (60, 8)])
def test_the_beta_fit_is_scipys(shapes):
    x = np.random.default_rng(0).beta(*shapes, 500)
    law = BetaLaw.fit(BetaLaw.statistics(jnp.asarray(2 * x - 1)).mean(axis=0))
    expected = stats.beta.fit(x, floc=0, fscale=1)[:2]
    np.testing.assert_allclose([law.alpha, law.beta], expected, rtol=2e-3)
