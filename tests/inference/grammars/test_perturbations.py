"""Learning grammars that have constraints and correlations, by EM and in NumPyro."""

from dataclasses import replace

import arviz
import jax
import jax.numpy as jnp
import listed_twin
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS
from scipy import special

import compjax as cj
from compjax import inference
from compjax.distributions import ObjectPicture
from compjax.scenes.constraints import splitting

MARKS = np.random.default_rng(0).normal(size=(2, 1, 5, 5))
PAIR, MOTH = (5, 14), (5, 28)


def marks(p_on=0):
    law = cj.templates.BetaLaw(60.0, 3.0)
    models = (cj.TemplateMixture.from_templates(x, law=law, null="sphere") for x in MARKS)
    return {x: cj.Terminal(y, texts=x, p_on=p_on) for x, y in zip("01", models, strict=True)}


def same(x):
    return x["a"].choice == x["b"].choice


def pairs(zeros=0.65, presence=1.0):
    parts = [cj.Part("digit", (0, -3), reach=0, role="a")]
    parts.append(cj.Part("digit", (0, 3), reach=0, role="b", presence=presence))
    digit = cj.Choice(["0", "1"], [zeros, 1 - zeros])
    return cj.Grammar(marks() | {"digit": digit, "pair": cj.Composition(parts)})


def twins(zeros=0.65, alike=0.9, presence=1.0):
    rule = cj.Constraint("pair", attribute=same, target=[1 - alike, alike])
    return inference.perturb(pairs(zeros, presence), [rule]).model


def moth(rho):
    wings = np.array([0, 0, 0, 1, 0, 1])
    covariance = 1.5 * (rho * np.outer(wings, wings) + (1 - rho) * np.diag(wings))
    parts = [cj.Part("1", (0, at), reach=(0, 2), role=x) for x, at in (("left", -8), ("right", 8))]
    whole = cj.Composition([cj.Part("0", reach=0), *parts], covariance=covariance)
    return cj.Grammar(marks() | {"moth": whole})


def drawn(grammar, size, count=1000):
    return np.asarray(ObjectPicture(grammar, size).sample(jax.random.key(1), (count,)))


def fitted(start, pictures, learn, **options):
    fit = inference.fit_grammar(jax.random.key(0), start, pictures, learn=learn, **options)
    assert fit.converged
    assert (np.diff(fit.objective) >= 0).all()
    assert fit.objective[-1] > fit.objective[0]
    return fit


def correlation(grammar):
    covariance = grammar.kinds["moth"].covariance
    return covariance[3, 5] / np.sqrt(covariance[3, 3] * covariance[5, 5])


@pytest.mark.slow
def test_a_constraint_does_not_count_twice():
    fit = fitted(twins(), drawn(twins(), PAIR), ["weights"])
    assert fit.model.kinds["digit"].weights[0] == pytest.approx(0.65, abs=0.03)
    np.testing.assert_allclose(fit.model.constraints[0].target, [0.1, 0.9])


@pytest.mark.slow
def test_weights_and_targets_come_back(tmp_path):
    pictures, learn = drawn(twins(), PAIR), ["weights", "targets"]
    fit = fitted(twins(0.4, 0.5), pictures, learn)
    weights, target = np.array(fit.model.kinds["digit"].weights), fit.model.constraints[0].target
    assert (weights[0], target[1]) == pytest.approx((0.65, 0.9), abs=0.03)
    prior = np.log(weights).mean() + np.log(target).mean()
    objective = (fit.model.log_ratio(pictures).sum() + prior) / len(pictures)
    assert fit.objective[-1] == pytest.approx(float(objective), abs=1e-3)

    options = {"learn": learn, "checkpoint": tmp_path / "fit.cjx"}
    inference.fit_grammar(jax.random.key(0), twins(0.4, 0.5), pictures, max_steps=1, **options)
    resumed = fitted(twins(0.4, 0.5), pictures, **options)
    np.testing.assert_allclose(resumed.model.constraints[0].target, target, atol=1e-3)
    with pytest.raises(ValueError, match="differs in constraints"):
        fitted(twins(0.4, 0.6), pictures, **options)


@pytest.mark.long
def test_constraints_that_are_too_large_to_list_are_learned_from_draws(monkeypatch):
    pictures = drawn(twins(), PAIR, 500)
    exact = fitted(twins(0.4, 0.5), pictures, ["weights", "targets"]).model
    monkeypatch.setattr(splitting, "MAX_TRANSITIONS", 0)
    rough = fitted(twins(0.4, 0.5), pictures, ["weights", "targets"]).model
    assert rough.factors.automata is None
    assert rough.kinds["digit"].weights == pytest.approx(exact.kinds["digit"].weights, abs=0.03)
    np.testing.assert_allclose(rough.constraints[0].target, exact.constraints[0].target, atol=0.03)


@pytest.mark.long
def test_a_small_picture_favours_no_presence():
    """Half of the places that hold the first digit have no room for the second."""
    parts = [cj.Part("0", reach=0), cj.Part("1", (0, 7), reach=0, presence=0.7)]
    truth = cj.Grammar(marks() | {"pair": cj.Composition(parts)})
    start = truth.with_targets(
        kinds={"pair": cj.Composition([parts[0], replace(parts[1], presence=0.3)])}
    )
    fit = fitted(start, drawn(truth, PAIR), ["presences"])
    assert fit.model.kinds["pair"].parts[1].presence == pytest.approx(0.7, abs=0.03)


@pytest.mark.long
def test_a_constraint_on_offsets_does_not_count_twice():
    def is_wide(x):
        return x["1"].offset[1] > 8.5

    def grammar(spread):
        parts = [cj.Part("0", reach=0), cj.Part("1", (0, 8), spread=spread, reach=(0, 3))]
        rule = cj.Constraint("pair", attribute=is_wide, target=[0.3, 0.7])
        return inference.perturb(
            cj.Grammar(marks() | {"pair": cj.Composition(parts)}), [rule]
        ).model

    fit = fitted(grammar(0.7), drawn(grammar(1.2), MOTH), ["spreads"])
    assert fit.model.kinds["pair"].parts[1].spread[1] == pytest.approx(1.2, abs=0.1)


@pytest.mark.parametrize("rho", [-0.95, 0.5])
@pytest.mark.slow
def test_correlations_come_back(rho):
    fit = fitted(moth(0.0), drawn(moth(rho), MOTH), ["correlations"])
    assert correlation(fit.model) == pytest.approx(rho, abs=0.1)


@pytest.mark.long
def test_points_teach_correlations(key):
    scenes = [moth(-0.8).sample(x, (9, 40), {"moth": 1}) for x in jax.random.split(key, 300)]
    points = {x: [y.objects[0].parts[x].center for _, y in scenes] for x in ("left", "right")}
    fit = fitted(moth(0.0), [x for x, _ in scenes], ["correlations"], points=points)
    assert correlation(fit.model) == pytest.approx(-0.8, abs=0.1)


@pytest.mark.long
def test_texts_keep_just_their_own_trees(key):
    """A lone digit may fill either role of the other kind of pair."""
    grammar, picture = twins(presence=0.6), np.random.default_rng(0).normal(size=PAIR)
    parts = [replace(x, presence=0.6) for x in grammar.kinds["pair"].parts]
    grammar = grammar.with_targets(kinds={"pair": cj.Composition(parts)})
    soft = {
        x: replace(y, templates=cj.TemplateMixture.from_templates(z))
        for (x, y), z in zip(marks().items(), MARKS, strict=True)
    }
    grammar = grammar.with_targets(kinds=soft)
    priors, evidence = listed_twin.scores(grammar, "pair", picture)
    listed = listed_twin.perturbed_trees(grammar, "pair")
    texts = np.array(["".join(x for x, _ in nodes.values() if x in "01") for _, nodes in listed])
    for text in ("0", "01"):
        fit = inference.fit_grammar(key, grammar, [picture], texts=[text], learn=[], max_steps=0)
        expected = special.logsumexp((priors + evidence)[texts == text]) - special.logsumexp(priors)
        assert fit.objective[0] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("learn", [["p_on"], ["p_on", "weights"]])
@pytest.mark.long
def test_the_rates_of_objects_and_clutter_come_back(key, learn):
    def grammar(pair, zero, one, zeros):
        kinds, rates = pairs(zeros).kinds, {"pair": pair, "0": zero, "1": one}
        return cj.Grammar(kinds | {x: replace(kinds[x], p_on=y) for x, y in rates.items()})

    truth, start = (
        grammar(1e-3, 2e-3, 5e-4, 0.8),
        grammar(1e-6, 1e-6, 1e-2, 0.5 if learn[1:] else 0.8),
    )
    scenes = [truth.sample(own, (30, 32))[0] for own in jax.random.split(key, 200)]
    kinds = fitted(start, scenes, learn).model.kinds
    np.testing.assert_allclose(
        [kinds[x].p_on for x in ("pair", "0", "1")], [1e-3, 2e-3, 5e-4], rtol=0.3
    )
    assert kinds["digit"].weights[0] == pytest.approx(0.8, abs=0.06)


def posterior(grammar_of, priors, pictures):
    def model():
        sampled = {name: numpyro.sample(name, prior) for name, prior in priors.items()}
        with numpyro.plate("pictures", len(pictures)):
            numpyro.sample(
                "x", ObjectPicture(grammar_of(**sampled), pictures.shape[1:]), obs=pictures
            )

    mcmc = MCMC(NUTS(model), num_warmup=60, num_samples=100, progress_bar=False)
    mcmc.run(jax.random.key(0))
    return mcmc


@pytest.mark.long
def test_nuts_covers_the_correlation():
    found = posterior(moth, {"rho": dist.Uniform(-1, 1)}, drawn(moth(-0.8), MOTH, 60)).get_samples()
    low, high = np.quantile(found["rho"], [0.01, 0.99])
    assert low < -0.8 < high < -0.4


@pytest.mark.filterwarnings("ignore:.*Pareto")
@pytest.mark.parametrize("alike", [0.9, None])
@pytest.mark.long
def test_loo_prefers_the_grammar_that_drew_the_pictures(alike):
    pictures, rule = drawn(twins(alike=alike) if alike else pairs(), PAIR, 100), twins()
    weights = {"zeros": dist.Beta(1, 1)}

    def constrained(zeros, target=None):
        digit = cj.Choice(["0", "1"], jnp.stack([zeros, 1 - zeros]))
        return rule.with_targets(None if target is None else [target], {"digit": digit})

    runs = {"plain": pairs, "constrained": constrained}
    runs = {
        x: arviz.from_numpyro(posterior(y, weights, pictures), log_likelihood=True)
        for x, y in runs.items()
    }
    assert max(runs, key=lambda x: arviz.loo(runs[x]).elpd_loo) == (
        "constrained" if alike else "plain"
    )
    if alike:
        found = posterior(constrained, weights | {"target": dist.Dirichlet(np.ones(2))}, pictures)
        low, high = np.quantile(found.get_samples()["target"][:, 1], [0.01, 0.99])
        assert 0.7 < low < alike < high
