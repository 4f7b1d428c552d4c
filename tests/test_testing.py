import numpy as np
import pytest
from brick_twin import WORD, alike, leaning
from hypothesis import given, settings

import compjax as cj
from compjax import testing
from compjax.bricks.forms import scaling

pytestmark = pytest.mark.usefixtures("quick_compilation")


def half_step(log_law, target):
    return scaling(log_law, target) / 2


@pytest.mark.slow
@settings(max_examples=5)
@given(testing.systems(max_bricks=5))
def test_a_sound_rule_of_one_s_own_passes(system):
    fit = testing.check_theorem_4(*system, rule=half_step)
    for law, constraint in zip(fit.laws_after, system[1], strict=True):
        np.testing.assert_allclose(law, constraint.target, atol=1e-5)


@pytest.mark.parametrize(("factor", "complaint"), [(3, "KL.*rose"), (0, "left a residual")])
def test_a_rule_that_overshoots_or_idles_fails(factor, complaint):
    with pytest.raises(AssertionError, match=complaint):
        testing.check_theorem_4(
            cj.Backbone(WORD), [leaning(), alike()], lambda *x: factor * scaling(*x)
        )


@settings(max_examples=10)
@given(testing.systems())
def test_every_system_has_a_witness(system):
    backbone, constraints = system
    x = dict(zip(backbone.names, backbone.interpretations().T, strict=True))
    witness = cj.inference.witness(backbone, constraints)
    for constraint in constraints:
        weights = witness * (x[constraint.brick] > 0)
        law = np.bincount(constraint.attribute(x), weights, len(constraint.target))
        np.testing.assert_allclose(law / law.sum(), constraint.target, atol=1e-9)


@given(testing.grammars())
def test_grammars_have_one_object_whose_parts_keep_their_whole_weight(grammar):
    assert repr(grammar).endswith("objects: object)")
    assert grammar.weights == pytest.approx({"first": 1, "second": 1})


@pytest.mark.slow
@settings(max_examples=2)
@given(testing.grammars(max_parts=2))
def test_a_grammar_holds_a_rule_to_the_theorem(grammar):
    rules = [cj.Constraint("either", attribute=lambda x: x[""].choice, target=[0.97, 0.03])]
    fit = testing.check_theorem_4(grammar, rules, half_step)
    np.testing.assert_allclose(fit.laws_after[0], [0.97, 0.03], atol=1e-5)
    with pytest.raises(AssertionError, match=r"KL.*rose"):
        testing.check_theorem_4(grammar, rules, lambda *x: 5 * scaling(*x))
