import brick_twin as twin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brick_twin import WORD, alike, leaning
from numpy.testing import assert_allclose

from compjax import Backbone, Constraint
from compjax.bricks import one_pass, one_step, product_form
from compjax.bricks.tabulation import log_masses

SYSTEM = twin.solve(WORD, [leaning(), alike()])


def law(prior):
    return np.exp(prior.log_prob(SYSTEM.rows))


def test_steps_and_passes_match_the_twin():
    backbone, (first, second) = Backbone(WORD), SYSTEM.constraints
    once = twin.step(SYSTEM.p0, SYSTEM.values[0], first.target)
    twice = twin.step(once, SYSTEM.values[1], second.target)
    assert_allclose(law(one_step(backbone, first)), once, rtol=1e-5)
    assert_allclose(law(one_step(one_step(backbone, first), second)), twice, rtol=1e-5)
    assert_allclose(law(one_pass(backbone, [first, second])), twice, rtol=1e-5)
    assert SYSTEM.residual(twice) > 0.01


def test_product_form_measures_every_factor_on_the_backbone():
    prior = product_form(Backbone(WORD), SYSTEM.constraints)
    assert_allclose(prior.factors, [[0.9 / 0.6, 0.1 / 0.4], [0.2 / 0.55, 0.8 / 0.45]], rtol=1e-5)
    pairs = zip(SYSTEM.values, SYSTEM.constraints, strict=True)
    factor = np.prod([twin.step(SYSTEM.p0, v, c.target) / SYSTEM.p0 for v, c in pairs], axis=0)
    assert_allclose(np.exp(prior.log_factor(SYSTEM.rows)), factor, rtol=1e-5)
    assert_allclose(law(prior), SYSTEM.p0 * factor / (SYSTEM.p0 @ factor), rtol=1e-5)


def test_forms_are_pure():
    def score(p):
        return one_step(Backbone(WORD), alike([p, 1 - p])).log_prob([1, 1, 1, 2])

    assert_allclose(jax.jit(jax.vmap(jax.grad(score)))(jnp.array([0.2, 0.5])), [5, 2], rtol=1e-4)


def test_an_attribute_out_of_range_under_jit_gives_nan():
    stray = Constraint("pair", attribute=lambda x: x["left"], target=[0.5, 0.5])
    assert np.isnan(jax.jit(lambda b: product_form(b, [stray]).log_normaliser)(Backbone(WORD)))


def test_masses_survive_underflow_and_long_sums():
    tiny = log_masses(jnp.array([0, -300, -301, -jnp.inf]), jnp.array([-1, 0, 0, 1]), 2)
    assert_allclose(tiny, [np.logaddexp(-300, -301), -np.inf, 0], rtol=1e-6)
    weights = np.r_[1, np.full(999_999, 0.1)]
    long = log_masses(jnp.log(weights), jnp.zeros(len(weights), int), 1)
    assert long[0] == pytest.approx(np.log(weights.sum()), abs=1e-5)


def test_a_target_from_examples_is_smoothed_over_what_the_backbone_allows():
    examples = [[0, 1, 1, 2], [1, 1, 1, 2], [0, 1, 2, 2], [0, 0, 2, 1]]

    def both(x):
        return jnp.stack([x["left"], x["right"]])

    learned = Constraint.from_examples(Backbone(WORD), "pair", attribute=both, examples=examples)
    assert_allclose(learned.target, np.array([[0, 0, 0], [0, 1, 3], [0, 1, 2]]) / 7)
    with pytest.raises(ValueError, match="'pair': no example"):
        Constraint.from_examples(Backbone(WORD), "pair", attribute=both, examples=examples[3:])


@pytest.mark.parametrize(
    ("brick", "state", "attribute", "target", "complaint"),
    [
        ("pair", 1, lambda x: x["word"], [0.5, 0.5], "'pair' in state 1.*reads 'word'"),
        ("left", None, lambda x: x["right"], [0.5, 0.5], "'left'.*reads 'right'"),
        ("pair", None, lambda x: x["left"], [0.5, 0.5], "'pair'.*takes the value 2"),
        ("pair", None, lambda x: x["left"] - 2, [0.5, 0.5], "'pair'.*takes the value -1"),
        ("pair", None, lambda x: x["pair"], [0.5, 0.5], "'pair'.*mass on the value 0"),
        ("pair", None, lambda x: x["left"] / 2, [0.5, 0.5], "'pair'.*must give an integer"),
        ("pair", None, lambda x: 1 if x["left"] else 0, [0.5, 0.5], "'pair'.*a JAX function"),
        ("pair", None, twin.same, [[0.5, 0.5]], "'pair'.*gives 1 indices"),
        ("pair", None, twin.same, [0.5, 0.6], "'pair': target must sum to 1"),
        ("pair", 0, twin.same, [0.5, 0.5], "'pair': state must be an on-state"),
        ("pair", 2, twin.same, [0.5, 0.5], "'pair' in state 2.*last state is 1"),
        ("pear", None, twin.same, [0.5, 0.5], "'pear'.*no such brick"),
    ],
)
def test_a_bad_constraint_is_refused_by_name(brick, state, attribute, target, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        product_form(Backbone(WORD), [Constraint(brick, state, attribute=attribute, target=target)])
