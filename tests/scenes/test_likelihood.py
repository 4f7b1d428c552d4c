"""`log_ratio`, the best parse and the sampler under perturbations, against a list of every tree."""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import listed_twin
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from release import shown
from scipy import special, stats

import compjax as cj
from compjax import inference
from compjax.distributions import ObjectPicture
from compjax.scenes.constraints import splitting

SIZE = (6, 30)
MARKS = np.random.default_rng(0).normal(size=(11, 1, 5, 5))


def mark(index, rate=4.0):
    law = cj.templates.ExponentialLaw(jnp.asarray(rate))
    model = cj.TemplateMixture.from_templates(MARKS[index], law=law)
    return cj.Terminal(model, p_on=0, texts=["0123456789X"[index]])


def nested(rng, correlated):
    """A word of a pair and a digit, each of which may be missing, as may one of the pair."""

    def part(kind, column, role, presence):
        at, spread = (0, column + rng.uniform(-0.3, 0.3)), rng.uniform(0.5, 1.5)
        return cj.Part(kind, at, spread=spread, reach=(0, 1), role=role, presence=presence)

    def whole(*parts):
        rho = rng.uniform(-0.9, 0.9)
        covariance = np.kron([[1, rho], [rho, 1]], np.eye(2)) if correlated else None
        return cj.Composition(parts, covariance=covariance)

    def chance():
        return rng.uniform(0.4, 0.9)

    kinds = {"zero": mark(0), "one": mark(1)}
    kinds["digit"] = cj.Choice(list(kinds), [1, rng.uniform(0.3, 3)])
    kinds["pair"] = whole(part("digit", -4, "a", 1), part("digit", 4, "b", chance()))
    kinds["word"] = whole(part("pair", -5, "pair", chance()), part("digit", 9, "c", 1))
    return cj.Grammar(kinds)


def same(x):
    return x["a"].choice == x["b"].choice


def ends(x):
    return (x["pair/a"].choice + 2 * x["c"].choice + 1) % 3


def leans(x):
    return 2 * x["b"].present + (x["a"].offset[1] > -4.5)


def constrained(seed, correlated, inner):
    rng = np.random.default_rng(seed)
    rules = [("word", ends, 3), ("pair", inner, {same: 2, leans: 4}[inner])]
    rules = [cj.Constraint(x, attribute=y, target=rng.dirichlet([9] * n)) for x, y, n in rules]
    return inference.perturb(nested(rng, correlated), rules).model, noisy_marks(rng)


def noisy_marks(rng):
    picture = rng.normal(size=SIZE)
    for column in rng.choice([3, 11, 22], 2, replace=False):
        picture[:5, column : column + 5] += MARKS[rng.integers(2), 0]
    return picture


CASES = pytest.mark.parametrize(("correlated", "inner"), [(0, same), (1, leans)])


@st.composite
def small_grammars(draw):
    """Two levels of two parts, some of them optional, and a random rule on each level."""
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    kinds = dict(nested(rng, correlated=draw(st.booleans())).kinds)
    for name in ("pair", "word"):
        optional = draw(st.integers(0, 1))
        pairs = enumerate(kinds[name].parts)
        parts = [replace(x, presence=0.7 if rank == optional else 1) for rank, x in pairs]
        kinds[name] = replace(kinds[name], parts=parts)

    def rule(kind, paths):
        first, second = draw(st.permutations(paths))
        table = rng.integers(2, size=(3, 3))
        table[1, 1:] = 0, 1  # Both values can occur.

        def attribute(x):
            return jnp.asarray(table)[x[first].choice + 1, x[second].choice + 1]

        return cj.Constraint(kind, attribute=attribute, target=rng.dirichlet([30, 30]))

    rules = [rule("word", ["c", draw(st.sampled_from(["pair/a", "pair/b"]))])]
    rules.append(rule("pair", ["a", "b"]))
    return inference.perturb(cj.Grammar(kinds), rules).model, noisy_marks(rng)


def assert_is_the_sum(grammar, picture):
    (found,), (error,) = grammar.log_ratio([picture], with_error=True)
    assert found == pytest.approx(listed_twin.log_ratio(grammar, "word", picture), abs=1e-3)
    assert error == 0


@pytest.mark.slow
@settings(max_examples=5)
@given(small_grammars())
def test_the_log_ratio_is_the_sum_over_every_tree(case):
    assert_is_the_sum(*case)


@pytest.mark.parametrize("correlated", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_so_it_is_where_a_rule_reads_an_offset(correlated):
    assert_is_the_sum(*constrained(0, correlated, leans))


@pytest.mark.slow
def test_correlations_count_without_constraints():
    rng = np.random.default_rng(0)
    assert_is_the_sum(nested(rng, True), noisy_marks(rng))


@CASES
@pytest.mark.long
def test_an_estimate_lies_within_its_error(correlated, inner):
    grammar, _ = constrained(1, correlated, inner)
    pictures = np.random.default_rng(0).normal(size=(20, *SIZE))
    found, errors = grammar.log_ratio(pictures, draws=512, with_error=True)
    gaps = np.abs(found - grammar.log_ratio(pictures))
    assert (gaps < 4 * errors + 1e-3).all()
    assert errors.max() < 0.3 if correlated else errors.max() < 1e-3


@pytest.mark.long
@pytest.mark.parametrize("draws", [None, 4096])
def test_the_gradient_agrees_with_a_difference(draws):
    grammar, picture = constrained(2, True, leans)
    exact = jax.jit(lambda x: x.log_ratio(picture[None])[0])
    rng = np.random.default_rng(0)

    def moved(step):
        parts, word = list(grammar.kinds["word"].parts), grammar.kinds["word"]
        parts[0] = replace(parts[0], presence=parts[0].presence + step)
        covariance = word.covariance + 2 * step * np.kron([[0, 1], [1, 0.5]], np.eye(2))
        kinds = grammar.kinds | {"word": replace(word, parts=parts, covariance=covariance)}
        tables = tuple(x + step * y for x, y in zip(grammar.factors.log_tables, ways, strict=True))
        factors = replace(grammar.factors, log_tables=tables)
        return grammar.assembled(grammar.structure, kinds, factors)

    ways = [3 * rng.normal(size=len(x)) for x in grammar.factors.log_tables]
    slope = jax.grad(lambda step: moved(step).log_ratio(picture[None], draws=draws)[0])(0.0)
    difference = (exact(moved(5e-3)) - exact(moved(-5e-3))) / 1e-2
    assert abs(difference) > 0.3
    assert float(slope) == pytest.approx(float(difference), abs=0.2 if draws else 0.01)


@CASES
@pytest.mark.slow
def test_the_best_parse_and_the_draws_follow_the_list(correlated, inner, key):
    grammar, picture = constrained(3, correlated, inner)
    table = np.add(*listed_twin.scores(grammar, "word", picture)) + np.log(1e-6)
    posterior = inference.sample_parses(key, grammar, picture, n_objects=1, progress=False)
    assert posterior.parse.log_posterior == pytest.approx(table.max(), abs=2e-3)
    rescored = inference.log_posterior(grammar, picture, posterior.parse)
    assert rescored == pytest.approx(table.max(), abs=2e-3)
    expected = np.sum(special.softmax(table) * np.nan_to_num(table, neginf=0))
    assert posterior.mcmc.get_samples()["log_posterior"].mean() == pytest.approx(expected, abs=0.2)


def misprinted_code(length):
    """Digits with a check digit of base 11, and a clear picture that breaks the rule."""
    kinds = {f"mark {index}": mark(index, 12.0) for index in range(11)}
    kinds |= {"digit": cj.Choice(list(kinds)[:10]), "check": cj.Choice(list(kinds))}
    names = enumerate(["digit"] * length + ["check"])
    parts = [cj.Part(name, (0, 7 * x - 18), reach=1, role=str(x)) for x, name in names]

    def rule(x):
        return sum((place + 1) * x[str(place)].choice for place in range(length + 1)) % 11 == 0

    plain = cj.Grammar(kinds | {"code": cj.Composition(parts)})
    grammar = inference.perturb(plain, [cj.Constraint("code", attribute=rule, target=[0, 1])]).model
    picture = 0.2 * np.random.default_rng(0).normal(size=(9, 7 * length + 7))
    for place, digit in enumerate("3141592"[: length + 1]):
        picture[2:7, 7 * place + 1 : 7 * place + 6] += MARKS[int(digit), 0]
    return grammar, picture


@pytest.mark.long
def test_a_check_digit_of_base_11_mends_a_clear_misprint_of_six_digits(key):
    grammar, picture = misprinted_code(6)
    posterior = inference.sample_parses(key, grammar, picture, progress=False)
    texts = [draw.objects[0].text for draw in posterior.draws[::10]]
    for text in {*texts, posterior.parse.objects[0].text}:
        assert sum((i + 1) * "0123456789X".index(x) for i, x in enumerate(text)) % 11 == 0
        assert sum(a != b for a, b in zip(text, "3141592", strict=True)) == 1
    assert len(set(texts)) > 1


@pytest.mark.long
def test_an_estimate_from_no_lawful_draw_is_refused(monkeypatch):
    monkeypatch.setattr(splitting, "MAX_TRANSITIONS", 0)
    grammar, picture = misprinted_code(2)
    with pytest.raises(ValueError, match="no tree that was drawn obeys"):
        grammar.log_ratio([picture], draws=8)
    assert np.isinf(grammar.log_ratio([picture], draws=8, with_error=True)[1])


@pytest.mark.long
def test_a_constrained_grammar_has_a_gradient_of_its_own():
    grammar, picture = constrained(0, False, same)
    slopes = jax.grad(lambda x: x.log_ratio(picture[None])[0])(grammar)
    assert abs(slopes.kinds["pair"].parts[1].presence) > 1e-3


def test_the_manual_reproduces_the_log_ratio():
    page, names = Path(__file__).parents[2] / "docs" / "likelihood.md", {}
    exec(shown.blocks(page, "python")[0], names)
    assert names["grammar"].log_ratio([names["picture"]])[0] == pytest.approx(
        names["by_hand"], abs=1e-3
    )
    assert abs(names["plain"].log_ratio([names["picture"]])[0] - names["by_hand"]) > 0.01


@pytest.mark.slow
def test_both_samplers_have_the_prior_of_the_likelihood_at_the_edge(key):
    parts = [cj.Part("a", reach=0), cj.Part("b", (0, 7), reach=(0, 1), presence=0.6)]
    grammar = cj.Grammar({"a": mark(0, 30.0), "b": mark(1, 30.0), "pair": cj.Composition(parts)})
    size, keys = (5, 12), jax.random.split(key, 1500)
    scenes = [grammar.sample(own, size, {"pair": 1}) for own in keys]
    priors = np.exp(listed_twin.scores(grammar, "pair", scenes[0][0])[0])
    has_b = np.array(["b" in nodes for _, nodes in listed_twin.trees(grammar.kinds, "pair")])
    objects = [truth.objects[0] for _, truth in scenes]
    share = priors[has_b].sum() / priors.sum()
    assert np.mean([x.parts["b"].present for x in objects]) == pytest.approx(share, abs=0.04)
    columns = np.bincount([round(x.parts["a"].center[1]) for x in objects], minlength=12) / len(
        keys
    )
    np.testing.assert_allclose(columns, priors.sum(axis=(0, 1)) / priors.sum(), atol=0.03)
    pure = grammar.log_ratio(ObjectPicture(grammar, size).sample(key, (len(keys),)))
    on_host = grammar.log_ratio(np.stack([picture for picture, _ in scenes]))
    assert stats.ks_2samp(pure, on_host).pvalue > 0.01


@pytest.mark.slow
def test_an_unrelated_kind_that_shares_a_part_changes_no_score():
    def whole(kind, gap):
        return cj.Composition([cj.Part("a", reach=0), cj.Part(kind, (0, gap), reach=(0, 1))])

    kinds = {x: replace(mark(i, 9.0), p_on=1e-4) for i, x in enumerate("abc")} | {
        "apart": whole("b", 8)
    }
    picture = 0.2 * np.random.default_rng(0).normal(size=(9, 20))
    picture[2:7, 2:7] += MARKS[0, 0]
    picture[2:7, 10:15] += MARKS[1, 0]
    crowded = {"crowded": whole("c", 2)}
    grammars = [cj.Grammar(x) for x in (kinds, kinds | crowded, crowded | kinds)]
    found = [inference.parse(grammar, picture).objects[0] for grammar in grammars]
    assert {x.kind for x in found} == {"apart"}
    np.testing.assert_allclose([x.score for x in found], found[0].score, atol=1e-3)
    assert grammars[2].weights["a"] < 0.9


@pytest.mark.slow
def test_a_shared_part_does_not_beat_the_object_that_weighs_it_less():
    outline = np.random.default_rng(0).normal(size=(1, 9, 9))
    law = cj.templates.ExponentialLaw(jnp.asarray(9.0))
    kinds = {"b": mark(1, 9.0)} | {
        name: cj.Terminal(cj.TemplateMixture.from_templates(x, law=law))
        for name, x in (("a", outline), ("c", outline[:, 2:7, 2:7]))
    }
    kinds["face"] = cj.Composition([cj.Part("a", reach=0), cj.Part("c", reach=1, presence=0.8)])
    other = {"other": cj.Composition([cj.Part("a", reach=0), cj.Part("b", (0, 12), reach=1)])}
    picture = 0.3 * np.random.default_rng(1).normal(size=(15, 30))
    picture[3:12, 3:12] += outline[0]
    (alone,), (joined,) = (
        inference.parse(cj.Grammar(x), picture).objects for x in (kinds, kinds | other)
    )
    assert (joined.kind, joined.score) == ("face", pytest.approx(alone.score, abs=1e-3))


@pytest.mark.long
def test_objects_that_overlap_a_shared_part_differently_are_stacked():
    def grammar(gap):
        kinds = {x: mark(i) for i, x in enumerate("abc")}
        for name, at in (("b", 8), ("c", gap)):
            kinds[f"a{name}"] = cj.Composition(
                [cj.Part("a", reach=0), cj.Part(name, (0, at), presence=0.5)]
            )
        rule = cj.Constraint("ab", attribute=has_b, target=[0.2, 0.8])
        return inference.perturb(cj.Grammar(kinds), [rule]).model

    def has_b(x):
        return x["b"].present

    grammars, pictures = [grammar(8), grammar(2)], np.random.default_rng(0).normal(size=(3, *SIZE))
    found = jax.vmap(lambda x: x.log_ratio(pictures))(cj.scenes.stack(grammars))
    np.testing.assert_allclose(found, [x.log_ratio(pictures) for x in grammars], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("correlated", [False, True])
def test_a_stack_scores_as_each_grammar_does(correlated):
    def pair(gap, reach, presence, rho):
        parts = [cj.Part("a", reach=(0, 1)), cj.Part("b", (0, gap), reach=reach, presence=presence)]
        covariance = np.kron([[1, rho], [rho, 1]], np.eye(2)) if correlated and rho else None
        return cj.Grammar(
            {"a": mark(0), "b": mark(1), "pair": cj.Composition(parts, covariance=covariance)}
        )

    grammars = [pair(3, 1, 0.5, 0.8), pair(9.5, (0, 3), 1, 0), pair(-7, 0, 0.9, -0.5)]
    pictures = np.random.default_rng(0).normal(size=(3, *SIZE))
    found = jax.vmap(lambda x: x.log_ratio(pictures))(cj.scenes.stack(grammars))
    np.testing.assert_allclose(found, [x.log_ratio(pictures) for x in grammars], atol=1e-3)


def test_grammars_of_other_kinds_are_not_stacked():
    with pytest.raises(ValueError, match="same kinds"):
        cj.scenes.stack([cj.Grammar({"a": mark(0)}), cj.Grammar({"b": mark(0)})])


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


def test_roots_that_come_by_chance_may_touch_but_not_coincide(key):
    grammar = cj.Grammar({"a": replace(mark(0), p_on=0.01)})
    centers = np.array([x.center for x in grammar.sample(key, (100, 100))[1].objects])
    shared = np.maximum(5 - np.abs(centers[:, None] - centers), 0).prod(axis=-1)
    inside = ((centers > 2) & (centers < 97)).all(axis=1)
    assert 0 < np.triu(shared, 1)[inside][:, inside].max() <= 25 / 2
