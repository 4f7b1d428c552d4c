"""`log_ratio`, the best parse and the sampler under perturbations, against a list of every tree."""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import listed_twin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from release import shown
from scipy import special, stats
from small_words import (
    CASES,
    MARKS,
    SIZE,
    constrained,
    leans,
    mark,
    nested,
    noisy_marks,
    same,
)

import compjax as cj
from compjax import inference
from compjax.distributions import ObjectPicture
from compjax.scenes.constraints import splitting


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
    page, names = Path(__file__).parents[2] / "docs" / "mathematics.md", {}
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


def test_roots_that_come_by_chance_may_touch_but_not_coincide(key):
    grammar = cj.Grammar({"a": replace(mark(0), p_on=0.01)})
    centers = np.array([x.center for x in grammar.sample(key, (100, 100))[1].objects])
    shared = np.maximum(5 - np.abs(centers[:, None] - centers), 0).prod(axis=-1)
    inside = ((centers > 2) & (centers < 97)).all(axis=1)
    assert 0 < np.triu(shared, 1)[inside][:, inside].max() <= 25 / 2
