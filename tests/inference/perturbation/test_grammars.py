"""Constraints on a grammar, against the same system written out as bricks, and against counting."""

from collections import Counter
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiny_scenes import PATTERNS, couples, painted, terminal

import compjax as cj
from compjax import inference

pytestmark = pytest.mark.usefixtures("quick_compilation")

DIGITS = {str(x): terminal(PATTERNS[x : x + 1], 30.0, p_on=0, texts=str(x)) for x in range(3)}
PARTS = [
    cj.Part("digit", (0, -6), role="tens", presence=0.8),
    cj.Part("digit", (0, 6), role="units"),
]
NUMBERS = cj.Grammar(
    DIGITS | {"digit": cj.Choice(list(DIGITS), [5, 3, 2]), "number": cj.Composition(PARTS)}
)
ALIKE = 0.8 * (0.5**2 + 0.3**2 + 0.2**2)


def same(x):
    return x["tens"].choice == x["units"].choice


@cache
def twins(target=(0.1, 0.9)):
    return inference.perturb(NUMBERS, [cj.Constraint("number", attribute=same, target=target)])


def test_choices_and_presences_are_enumerated():
    fit = twins()
    assert (fit.converged, fit.check, fit.fresh_residuals) == (True, "limit", None)
    assert_allclose(fit.laws_before[0], [1 - ALIKE, ALIKE], 1e-5)
    assert_allclose(fit.laws_after[0], [0.1, 0.9], 1e-5)
    assert fit.model.unperturbed().constraints == ()


@pytest.mark.slow
def test_nested_constraints_reach_the_limit_of_the_same_bricks():
    target = [0.2, 0.3, 0.5]
    constraints = [
        cj.Constraint("number", attribute=same, target=[0.3, 0.7]),
        cj.Constraint("digit", attribute=lambda x: x[""].choice, target=target),
    ]
    fit = inference.perturb(NUMBERS, constraints)

    digit = cj.Brick(p_on=0, given_on=[0.5, 0.3, 0.2])
    number = cj.Brick([0, 0.8, 0.2], [["tens", "units"], ["units"]])
    backbone = cj.Backbone({"number": number, "tens": digit, "units": digit})
    twin = inference.perturb(
        backbone,
        [
            cj.Constraint("number", attribute=lambda x: x["tens"] == x["units"], target=[0.3, 0.7]),
            cj.Constraint("tens", attribute=lambda x: x["tens"] - 1, target=target),
            cj.Constraint("units", attribute=lambda x: x["units"] - 1, target=target),
        ],
    )
    assert fit.converged
    assert fit.steps > 2
    for own, expected in zip(fit.model.factors.log_tables, twin.model.log_factors, strict=False):
        assert_allclose(own, expected, atol=1e-4)


def apart(x):
    return jnp.where(x["b"].present, 1 + (x["b"].offset[1] - x["a"].offset[1] > 12.5), 0)


@pytest.mark.slow
def test_correlated_places_and_templates_are_listed_as_they_are_drawn(key):
    grammar = couples()
    constraints = [
        cj.Constraint("couple", attribute=apart, target=[0.1, 0.3, 0.6]),
        cj.Constraint("couple", attribute=lambda x: x["b"].template + 1, target=[0.1, 0.8, 0.1]),
    ]
    fit = inference.perturb(grammar, constraints)
    drawn = inference.perturb(grammar, constraints, key=key, draws=20_000)
    assert_allclose(fit.laws_before[1], [0.3, 0.35, 0.35], 1e-4)
    assert_allclose(drawn.laws_before, fit.laws_before, atol=0.01)
    assert 0 < drawn.fresh_residuals.max() < 0.03

    _, truth = fit.model.sample(key, (300, 300), {"couple": 300})
    parts = [(x.parts["a"], x.parts["b"]) for x in truth.objects]
    gaps = Counter(b.present * (1 + (b.center[1] - a.center[1] > 12.5)) for a, b in parts)
    assert_allclose([gaps[x] / 300 for x in range(3)], [0.1, 0.3, 0.6], atol=0.07)
    assert np.mean([b.text == "1" for _, b in parts]) == pytest.approx(0.8, abs=0.07)
    counted = cj.Constraint.from_examples(
        grammar, "couple", attribute=apart, examples=truth, pseudocount=0
    )
    assert_allclose(counted.target, [gaps[x] / 300 for x in range(3)])


def test_a_part_s_own_scale_and_angle_are_read():
    part = cj.Part("0", scales=(1, 1.5), rotations=(0, 90), scale_weights=(3, 1))
    grammar = cj.Grammar({"0": DIGITS["0"], "whole": cj.Composition([part])})
    even = np.full((2, 2), 0.25)
    posed = cj.Constraint(
        "whole", attribute=lambda x: (x["0"].scale > 1.2, x["0"].rotation > 45), target=even
    )
    assert_allclose(inference.perturb(grammar, [posed]).laws_before[0] * 8, [[3, 3], [1, 1]], 1e-5)


@pytest.mark.slow
def test_a_parse_gains_the_log_factor_and_obeys_a_rule(key):
    # The units are a 1 with a fainter 0 over it.
    picture = painted((30, 40), (0, 15, 14), (1, 15, 26))
    picture[11:20, 22:31] += 0.8 * PATTERNS[0]
    plain = inference.parse(NUMBERS, picture)
    assert plain.objects[0].text == "01"
    gain = inference.log_posterior(twins().model, picture, plain) - plain.log_posterior
    assert gain == pytest.approx(np.log(0.1 / (1 - ALIKE)), abs=1e-3)

    strict = twins((0, 1)).model
    assert [x.text for x in inference.parse(strict, picture).objects] == ["00"]
    posterior = inference.sample_parses(key, strict, picture, draws=50, progress=False)
    assert posterior.parse.objects[0].alternatives["00"] > 0.95


def test_attributes_are_passed_again_at_load(tmp_path):
    cj.save(tmp_path / "twins.cjx", twins().model)
    for path in tmp_path / "twins.cjx", Path(__file__).parents[2] / "fixtures/twins_v2.cjx":
        loaded = cj.load(path, [same])
        assert_allclose(
            np.exp(loaded.factors.log_tables[0]), [0.1 / (1 - ALIKE), 0.9 / ALIKE], 1e-4
        )
        with pytest.raises(ValueError, match="pass attributes"):
            cj.load(path)
        with pytest.raises(ValueError, match="not the one that it was saved with"):
            cj.load(path, [lambda x: ~same(x)])
        assert "constraints: 1" in repr(cj.load(path, attributes=False))
    assert jax.tree.map(lambda x: x, loaded).constraints[0].attribute is same


@pytest.mark.parametrize(
    ("brick", "attribute", "error", "message"),
    [
        ("0", same, ValueError, "no Composition or Choice"),
        ("number", lambda x: x["ones"].present, ValueError, "no part 'ones'; it has 'tens'"),
        ("number", lambda x: x["tens"].template, ValueError, "'digit' is no Terminal"),
        ("number", lambda x: x["tens"] == x["units"], TypeError, "compare a field"),
        ("number", lambda x: x["tens"].offset[0], ValueError, "NumPyro distribution"),
        ("number", lambda x: x["tens"].choice, ValueError, "no index.*missing part"),
    ],
)
def test_a_faulty_constraint_is_named(brick, attribute, error, message):
    with pytest.raises(error, match=message):
        inference.perturb(NUMBERS, [cj.Constraint(brick, attribute=attribute, target=[0.5, 0.5])])
