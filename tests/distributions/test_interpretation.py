import brick_twin as twin
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from brick_twin import WORD, alike
from numpy.testing import assert_allclose
from numpyro.infer import Predictive
from numpyro.infer.util import log_density

import compjax as cj
from compjax.distributions import Interpretation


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
