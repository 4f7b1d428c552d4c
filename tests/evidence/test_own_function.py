"""What is particular to a user's function: its pixels, its parameters, its faults and its file."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
import tiny_scenes
from jax.tree_util import Partial
from numpyro.infer import MCMC, NUTS

import compjax as cj
from compjax import distributions, inference


def brighter(rate, window):
    """Poisson counts at `rate`, against those at 2."""
    return jnp.sum(window * jnp.log(rate / 2) - (rate - 2))


def of(function, shape=(3, 4), **options):
    return cj.Grammar({"spot": cj.Terminal(cj.Evidence(function, shape, **options))})


def spots(count, rate=9.0):
    rates = np.full((count, 10, 12), 2.0)
    rates[:, 4:7, 3:7] = rate
    return np.random.default_rng(0).poisson(rates)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float64])
def test_it_sees_the_pictures_own_values(dtype):
    picture, grammar = spots(1)[0], of(Partial(brighter, 9.0))
    (found,) = inference.parse(grammar, picture.astype(dtype)).objects
    assert found.center == (5, 4.5)
    expected = float(brighter(9.0, picture[4:7, 3:7])) + np.log(1e-6)
    assert found.score == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("shape", [(3, 4), (3, 4, 3)])
def test_a_colour_window_has_its_channels_last(shape, tmp_path):
    def greener(window):
        return brighter(9.0, window[:, :, 1]) - window[:, :, 2].sum()

    picture = np.stack([spots(1, 2.0)[0], spots(1)[0], np.zeros((10, 12))], axis=-1)
    cj.save(tmp_path / "own.cjx", of(greener, shape))
    grammar = cj.load(tmp_path / "own.cjx", evidence=greener)
    assert inference.parse(grammar, picture).objects[0].center == (5, 4.5)


@pytest.mark.slow
def test_it_stands_beside_a_mixture_and_em_learns_that_alone(key):
    parts = [cj.Part("eye", (0, -8)), cj.Part("spot", (0, 8))]
    spot = cj.Terminal(cj.Evidence(lambda x: jnp.sum(2 * x - 2), (3, 3)))
    eye = tiny_scenes.terminal(tiny_scenes.PATTERNS[:1])
    grammar = cj.Grammar({"spot": spot, "eye": eye, "whole": cj.Composition(parts)})
    picture = tiny_scenes.painted((16, 32), (0, 8, 7))
    picture[7:10, 22:25] += 2
    fit = inference.fit_grammar(key, grammar, [picture] * 4, max_steps=2, progress=False)
    assert fit.model.kinds["eye"].templates.law.rate[0] > 3.5
    found = inference.parse(fit.model, picture).objects[0].parts
    assert (found["eye"].center, found["spot"].center) == ((8, 7), (8, 23))


@pytest.mark.slow
def test_nuts_finds_its_parameter(key):
    pictures = spots(12)

    def model():
        rate = numpyro.sample("rate", numpyro.distributions.Uniform(3, 20))
        law = distributions.ObjectPicture(of(Partial(brighter, rate)), (10, 12))
        with numpyro.plate("pictures", len(pictures)):
            numpyro.sample("picture", law, obs=pictures)

    mcmc = MCMC(NUTS(model), num_warmup=100, num_samples=200, progress_bar=False)
    mcmc.run(key)
    rates, counts = mcmc.get_samples()["rate"], pictures[:, 4:7, 3:7]
    assert rates.mean() == pytest.approx(counts.mean(), abs=0.1)
    assert rates.std() == pytest.approx(np.sqrt(counts.mean() / counts.size), rel=0.3)


def test_a_batch_of_parameters_is_a_batch_of_laws():
    rates, picture = jnp.array([5.0, 9.0]), spots(1)[0]
    grammars = jax.vmap(lambda rate: of(Partial(brighter, rate)))(rates)
    found = distributions.ObjectPicture(grammars, (10, 12)).log_prob(picture)
    expected = [of(Partial(brighter, rate)).log_ratio([picture])[0] for rate in rates]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_file_keeps_the_parameters_and_knows_the_function(tmp_path):
    def darker(window):
        return brighter(0.5, window)

    def of_a_dict(parameters, window):
        return brighter(parameters["rate"], window)

    functions = {"a": Partial(brighter, 9.0), "b": darker, "c": Partial(of_a_dict, {"rate": 5.0})}
    grammar = cj.Grammar({x: cj.Terminal(cj.Evidence(y, (3, 4))) for x, y in functions.items()})
    cj.save(path := tmp_path / "own.cjx", grammar)
    others = [Partial(of_a_dict, {"rate": 1.0}), darker, Partial(brighter, 3.0)]
    for given in (functions, others, [*others[:2], brighter]):
        loaded = cj.load(path, evidence=given)
        assert jax.tree.leaves(loaded) == [9.0, 5.0]
    np.testing.assert_allclose(loaded.log_ratio(spots(2)), grammar.log_ratio(spots(2)), rtol=1e-6)
    with pytest.raises(ValueError, match="function 'brighter'; pass that to `load` as evidence="):
        cj.load(path)
    with pytest.raises(ValueError, match="not the function 'darker'"):
        cj.load(path, evidence=[brighter, lambda x: brighter(0.6, x), others[0]])
    with pytest.raises(ValueError, match="pass that to `load`"):
        cj.load(path, attributes=False).log_ratio(spots(1))


def test_faults_are_named():
    with pytest.raises(ValueError, match=r"one log-ratio .* but gives shape \(3, 4\)"):
        of(lambda window: window).log_ratio(spots(1))
    with pytest.raises(ValueError, match="gives NaN"):
        inference.parse(of(lambda window: jnp.log(window - 1).sum()), spots(1)[0])
    with pytest.raises(ValueError, match=r"wrap a function in cj\.Evidence"):
        cj.Grammar({"spot": cj.Terminal(brighter)})
    with pytest.raises(ValueError, match="rows, columns and perhaps channels"):
        cj.Evidence(brighter, 5)
    part = cj.andor.BernoulliMixture.from_templates(np.eye(3)[None], 0.1)
    with pytest.raises(ValueError, match="bits must be binary"):
        inference.parse(cj.Grammar({"part": cj.Terminal(part)}), spots(1)[0])


def test_a_file_tells_apart_functions_of_bright_pixels_that_have_one_name(tmp_path):
    def about(mean):
        return lambda window: jnp.sum((window - 100) ** 2 - (window - mean) ** 2) / 50

    kinds = {str(x): cj.Terminal(cj.Evidence(about(x), (5, 5))) for x in (150, 200)}
    cj.save(path := tmp_path / "own.cjx", cj.Grammar(kinds))
    loaded = cj.load(path, evidence=[about(200), about(150)]).kinds
    scores = [x.templates.function(np.full((5, 5), 200.0)) for x in loaded.values()]
    assert scores == [3750, 5000]
    with pytest.raises(ValueError, match="not the function"):
        cj.load(path, evidence=[about(150), about(200.5)])


def test_a_path_has_no_units_and_is_refused():
    grammar = of(Partial(brighter, 9.0))
    for call in (lambda x: inference.parse(grammar, x), lambda x: grammar.log_ratio([x])):
        with pytest.raises(ValueError, match="pass arrays and not paths"):
            call("counts.png")
