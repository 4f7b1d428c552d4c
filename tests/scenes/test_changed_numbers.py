"""A grammar with other numbers: free parameters, invalid ones, and continuous targets."""

from dataclasses import replace

import jax
import listed_twin
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from small_words import (
    CASES,
    SIZE,
    constrained,
    mark,
    nested,
)

import compjax as cj
from compjax import inference


@pytest.mark.long
@CASES
def test_free_parameters_give_valid_grammars_and_true_gradients(correlated, inner):
    grammar, picture = constrained(4, correlated, inner)
    free, rebuild = grammar.unconstrained()
    rng, score = np.random.default_rng(0), jax.jit(lambda x: rebuild(x).log_ratio(picture[None])[0])
    assert score(free) == pytest.approx(float(grammar.log_ratio([picture])[0]), abs=1e-3)
    way = jax.tree.map(lambda x: rng.normal(size=np.shape(x)), free)

    def moved(step):
        return jax.tree.map(lambda x, y: x + step * y, free, way)

    slope = jax.grad(lambda step: score(moved(step)))(0.0)
    assert slope == pytest.approx(
        float(score(moved(2e-3)) - score(moved(-2e-3))) / 4e-3, rel=0.03, abs=0.02
    )
    near = rebuild(moved(0.3))
    assert score(moved(0.3)) == pytest.approx(
        listed_twin.log_ratio(near, "word", picture), abs=2e-3
    )
    for step in (30.0, 1e30):
        assert np.isfinite(score(moved(step)))
        cj.Grammar(rebuild(moved(step)).kinds)  # It checks every number.


def test_invalid_probabilities_are_refused():
    grammar, model = nested(np.random.default_rng(0), False), mark(0).templates
    for field in ("weights", "scale_weights", "rotation_weights"):
        with pytest.raises(ValueError, match=f"{field} must be probabilities"):
            replace(model, **{field: 2 * getattr(model, field)})
    with pytest.raises(ValueError, match="parameter of the law"):
        mark(0, rate=-1.0)
    stepped, noise = jax.tree.map(lambda x: 3 * x, grammar), np.ones((1, *SIZE))
    with pytest.raises(ValueError, match="kind 'pair' has a probability of 3"):
        stepped.log_ratio(noise)
    assert np.isnan(jax.jit(lambda x: x.log_ratio(noise))(stepped)).all()


@pytest.mark.slow
def test_a_continuous_attribute_follows_its_distribution(key, tmp_path):
    def gap(x):
        return x["b"].offset[1] - x["a"].offset[1]

    parts = [cj.Part(x, (0, at), spread=2, reach=(0, 3)) for x, at in (("a", -6), ("b", 6))]
    plain = cj.Grammar({"a": mark(0), "b": mark(1), "pair": cj.Composition(parts)})
    rule = cj.Constraint("pair", attribute=gap, target=dist.Normal(13.3, 1.0))
    grammar = inference.perturb(plain, [rule]).model
    expected = np.diff(stats.norm.cdf(np.arange(5.5, 19), 13.3, 1))
    np.testing.assert_allclose(grammar.constraints[0].target, expected, atol=1e-3)
    _, truth = grammar.sample(key, (600, 600), {"pair": 500})
    gaps = [x.parts["b"].center[1] - x.parts["a"].center[1] for x in truth.objects]
    assert (np.mean(gaps), np.std(gaps)) == pytest.approx((13.3, 1.04), abs=0.15)

    cj.save(tmp_path / "pair.cjx", grammar)
    again, noise = (
        cj.load(tmp_path / "pair.cjx", attributes=[gap]),
        np.random.default_rng(0).normal(size=(2, *SIZE)),
    )
    np.testing.assert_allclose(again.log_ratio(noise), grammar.log_ratio(noise), atol=1e-4)
    traced = jax.jit(lambda mean: again.with_targets([dist.Normal(mean, 1.0)]).log_ratio(noise))
    np.testing.assert_allclose(traced(13.3), grammar.log_ratio(noise), atol=1e-3)
    with pytest.raises(ValueError, match=r"0% of its mass .* from 5.5 to 18.5"):
        grammar.with_targets([dist.Normal(40.0, 1.0)])
