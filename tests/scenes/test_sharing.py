"""Objects that share a part, and grammars that share a stack."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from small_words import (
    MARKS,
    SIZE,
    mark,
)

import compjax as cj
from compjax import inference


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
