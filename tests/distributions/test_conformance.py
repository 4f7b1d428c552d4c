"""What NumPyro asks of any distribution, for each of ours."""

import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from brick_twin import WORD, alike
from numpy.testing import assert_allclose
from numpyro import infer
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import log_density
from tiny_scenes import dumbbell

import compjax as cj
from compjax.distributions import Interpretation, ObjectPicture, TemplateWindow

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compilation")]

TEMPLATES = np.random.default_rng(0).normal(size=(2, 2, 3))


@pytest.fixture(autouse=True)
def _as_numpyro_needs():
    with jax.numpy_rank_promotion("allow"):
        yield


def backbone(p):
    return cj.Backbone(WORD | {"pair": cj.Brick(p_on=p, children=[["left", "right"]])})


# Each is a function of one probability.
LAWS = {
    "backbone": lambda p, **options: Interpretation(backbone(p), **options),
    "perturbed": lambda p, **options: Interpretation(
        cj.bricks.one_step(backbone(p), alike()), **options
    ),
    "window": lambda p, **options: TemplateWindow(TEMPLATES, 3.0, jnp.stack([p, 1 - p]), **options),
    "picture": lambda p, **options: ObjectPicture(dumbbell(presence=p), (7, 14), **options),
}


@pytest.fixture(scope="module", params=LAWS)
def make(request):
    return LAWS[request.param]


@pytest.fixture(scope="module")
def draws(make):
    return make(0.4).sample(jax.random.key(1), (6,))


def test_shapes(make, draws, key):
    law = make(0.4)
    assert (law.batch_shape, draws.shape) == ((), (6, *law.event_shape))
    scores = law.log_prob(draws)
    assert np.isfinite(scores).all()
    assert law.support(draws).tolist() == [True] * 6
    assert_allclose(law.log_prob(draws.reshape(2, 3, *law.event_shape)).ravel(), scores, 1e-5)
    assert law.expand((3,)).sample(key, (2,)).shape == (2, 3, *law.event_shape)


def test_a_scan_whose_steps_differ(make, draws):
    chances = jnp.array([0.2, 0.5, 0.9, 0.2, 0.5, 0.9])

    def model():
        scan(lambda _, x: (None, numpyro.sample("x", make(x[0]), obs=x[1])), None, (chances, draws))

    expected = sum(make(p).log_prob(draws)[i::3].sum() for i, p in enumerate(chances[:3].tolist()))
    assert jax.jit(lambda: log_density(model, (), {}, {})[0])() == pytest.approx(
        float(expected), 1e-4
    )


def test_predictive_under_a_plate(make, key):
    def model():
        with numpyro.plate("items", 3):
            numpyro.sample(
                "x", make(numpyro.sample("p", numpyro.distributions.Uniform(0.3, 0.4))[0])
            )

    x = infer.Predictive(model, num_samples=20)(key)["x"]
    assert x.shape == (20, 3, *make(0.4).event_shape)
    assert len(np.unique(x.reshape(60, -1), axis=0)) > 5


def test_validation(make, draws):
    law = make(0.4, validate_args=True)
    with pytest.raises(ValueError, match="shape"):
        law.log_prob(draws[..., :-1])
    if law.is_discrete:
        with pytest.warns(UserWarning, match="Out-of-support"):
            assert law.log_prob(draws[0] + 9) == -np.inf
    else:
        assert not law.support(draws[0] * np.nan)


def test_pickling_and_jit(make, draws):
    law = make(0.4)
    for copy in pickle.loads(pickle.dumps(law)), jax.jit(lambda x: x)(law):
        assert_allclose(copy.log_prob(draws), law.log_prob(draws), 1e-5, 1e-5)


@pytest.mark.parametrize(
    "elbo",
    [infer.Trace_ELBO, infer.TraceMeanField_ELBO, infer.TraceGraph_ELBO, infer.RenyiELBO],
)
def test_the_slope_for_observations_is_that_of_the_likelihood(make, draws, key, elbo):
    def model():
        with numpyro.plate("items", 6):
            numpyro.sample("x", make(numpyro.param("p", 0.4)), obs=draws)

    slope = jax.jit(jax.grad(lambda p: elbo().loss(key, {"p": p}, model, lambda: None)))(0.4)
    after, before = (make(p).log_prob(draws).sum() for p in (0.41, 0.39))
    assert -slope == pytest.approx(float(after - before) / 0.02, rel=0.01, abs=0.01)


@pytest.mark.parametrize("name", ["backbone", "perturbed"])
def test_a_guide_gets_its_score_term(name, key):
    make, rows = LAWS[name], backbone(0.4).interpretations()

    def model():
        numpyro.factor("data", 4.0 * numpyro.sample("x", make(0.5))[..., 1])

    def guide():
        numpyro.sample("x", make(numpyro.param("p", 0.4)))

    def exact(p):
        log_q = make(p).log_prob(rows)
        return jnp.exp(log_q) @ (log_q - make(0.5).log_prob(rows) - 4.0 * rows[:, 1])

    loss = partial(infer.TraceGraph_ELBO(20_000).loss, key, model=model, guide=guide)
    slope = jax.jit(jax.grad(lambda p: loss({"p": p})))(0.4)
    assert slope == pytest.approx(float(jax.grad(exact)(0.4)), abs=0.2)


def test_none_claims_to_be_reparameterised(make):
    assert not make(0.4).has_rsample
