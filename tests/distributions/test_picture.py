import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS
from scipy import special
from tiny_scenes import dumbbell

import compjax as cj
from compjax.distributions import ObjectPicture

SHAPE = (24, 32)


@pytest.mark.slow
def test_a_grammar_of_traced_numbers_is_the_grammar_of_those_numbers():
    pictures = np.random.default_rng(0).normal(size=(2, 7, 14))
    traced = jax.jit(lambda *numbers: dumbbell(*numbers).log_ratio(pictures))(0.3, 1.7)
    np.testing.assert_allclose(traced, dumbbell(0.3, 1.7).log_ratio(pictures), atol=1e-5)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (lambda x: cj.Part("a", spread=x), "needs a `reach`"),
        (lambda x: cj.Part("a", (x, 0)), "`at`"),
    ],
)
def test_what_fixes_the_structure_cannot_be_traced(part, message):
    a = dumbbell().kinds["a"]
    with pytest.raises(ValueError, match=f"'whole'.*{message}"):
        jax.jit(lambda x: cj.Grammar({"a": a, "whole": cj.Composition([part(x)])}))(jnp.ones(()))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::arviz", "ignore:The inplace keyword")
def test_nuts_finds_the_exact_posterior_and_loo_the_better_grammar(key):
    import arviz as az

    pictures = ObjectPicture(dumbbell(0.6, 0.9), SHAPE).sample(key, (48,))

    def run(spread):
        def model():
            presence = numpyro.sample("presence", dist.Uniform(0.05, 0.95))
            own = spread or numpyro.sample("spread", dist.Uniform(0.2, 2))
            with numpyro.plate("pictures", len(pictures)):
                numpyro.sample("x", ObjectPicture(dumbbell(presence, own), SHAPE), obs=pictures)

        kernel = NUTS(model, max_tree_depth=3)
        mcmc = MCMC(kernel, num_warmup=40, num_samples=100, progress_bar=False)
        mcmc.run(key)
        return mcmc

    free, rigid = run(None), run(0.01)
    axes = np.meshgrid(np.linspace(0.3, 0.9, 13), np.linspace(0.5, 1.6, 12))
    grid = np.reshape(axes, (2, -1))
    weights = special.softmax([dumbbell(*x).log_ratio(pictures).sum() for x in grid.T])
    for name, values, truth in zip(("presence", "spread"), grid, (0.6, 0.9), strict=True):
        drawn = np.asarray(free.get_samples()[name], float)
        mean, deviation = weights @ values, np.sqrt(np.cov(values, aweights=weights, ddof=0))
        assert drawn.mean() == pytest.approx(mean, abs=0.5 * deviation)
        assert drawn.std() == pytest.approx(deviation, rel=0.4)
        assert drawn.mean() == pytest.approx(truth, abs=3 * deviation)

    fits = {"free": free, "rigid": rigid}
    table = az.compare({name: az.from_numpyro(x, log_likelihood=True) for name, x in fits.items()})
    assert list(table.index) == ["free", "rigid"]
