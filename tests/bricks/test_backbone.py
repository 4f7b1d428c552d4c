import itertools

import brick_twin as twin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brick_twin import WORD
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from compjax import Backbone, Brick

COIN = Brick([0.5, 0.5])


@given(twin.systems)
def test_law_and_enumeration_match_brute_force(system):
    backbone, every = Backbone(system.bricks), twin.assignments(system.bricks)
    expected = np.array([twin.probability(system.bricks, row) for row in every])
    p = np.exp(backbone.log_prob(every))
    assert_allclose(p, expected, rtol=1e-5)
    assert p.sum() == pytest.approx(1, abs=1e-5)
    assert sorted(backbone.interpretations().tolist()) == every[expected > 0].tolist()


@given(twin.systems)
def test_samples_follow_the_law(system):
    draws = Backbone(system.bricks).sample(jax.random.key(0), (20_000,))
    counts = 20_000 * twin.frequencies(system.rows, draws)
    assert counts.sum() == pytest.approx(20_000)
    common = system.p0 > 5e-4
    pooled = [np.append(x[common], x[~common].sum() + 1) for x in (counts, 20_000 * system.p0)]
    assert stats.chisquare(*pooled).pvalue > 1e-4


def test_validity_and_naming():
    backbone = Backbone(WORD)
    x = [[1, 1, 1, 2], [0, 0, 2, 0], [1, 0, 1, 1], [0, 1, 1, 0], [0, 0, 3, 0], [0, 0, -1, 0]]
    assert backbone.is_valid(x).tolist() == [True, True, False, False, False, False]
    assert_allclose(np.exp(backbone.log_prob(x)), [0.09, 0.8 * 0.7 * 0.2 * 0.6, 0, 0, 0, 0], 1e-6)
    assert backbone.named(x[0]).tolist() == [False, True, True, True]
    assert not backbone.is_valid([0, 0, 1.5, 0])
    with pytest.raises(ValueError, match="each of the 4 bricks"):
        backbone.log_prob([0, 0, 0])


def test_transformations_reach_the_probabilities(key):
    def build(p):
        return Backbone(WORD | {"pair": Brick([1 - p, p], [["left", "right"]])})

    def score(p):
        return build(p).log_prob([[0, 1, 1, 1], [0, 1, 2, 1], [0, 0, 0, 0], [1, 1, 1, 1]]).sum()

    p = jnp.array([0.3, 0.8])
    assert_allclose(jax.jit(jax.vmap(jax.grad(score)))(p), 2 / p - 1 / (1 - p), atol=1e-5)
    draws = jax.jit(jax.vmap(lambda p: build(p).sample(key, (4000,))))(p)
    assert_allclose((draws[..., 1] > 0).mean(axis=1), 0.2 + 0.8 * p, atol=0.03)


def test_certain_bricks_have_finite_gradients():
    backbone = Backbone({"a": Brick([0, 1], [["b"]]), "b": Brick(p_on=0, given_on=[0, 1])})
    assert backbone.interpretations().tolist() == [[1, 2]]
    gradient = jax.grad(lambda b: b.log_prob([1, 2]))(backbone)
    assert gradient.log_on.tolist() == [1, 0]
    assert gradient.log_given_on.tolist() == [1, 0, 1]


def test_rare_states_keep_their_precision():
    backbone = Backbone({"rare": Brick(p_on=1e-9), "sure": Brick([1e-9, 1 - 1e-9])})
    expected = [-2e-9, np.log(1e-9), np.log(1e-9)]
    assert_allclose(backbone.log_prob([[0, 1], [1, 1], [0, 0]]), expected, rtol=1e-5)
    assert_allclose(backbone.probs("sure"), [1e-9, 1], rtol=1e-5)


def test_sampling_neither_inflates_rare_bricks_nor_takes_impossible_states(key):
    sparse = np.zeros(300)
    sparse[[0, 130, 298]] = 0.2, 0.3, 0.5
    bricks = {str(index): Brick(p_on=1e-11) for index in range(999)}
    draws = Backbone(bricks | {"wide": Brick(p_on=1, given_on=sparse)}).sample(key, (40_000,))
    assert not np.asarray(draws)[:, :-1].any()  # A float32 uniform would turn on about five.
    states, counts = np.unique(np.asarray(draws)[:, -1], return_counts=True)
    assert states.tolist() == [1, 131, 299]
    assert_allclose(counts / 40_000, [0.2, 0.3, 0.5], atol=0.01)


def test_a_chain_deeper_than_the_call_stack(key):
    links = {str(i): Brick(p_on=0, children=[[str(i + 1)]]) for i in range(3000)}
    backbone = Backbone(links | {"3000": Brick(p_on=0), "top": Brick([0.5, 0.5], [["0"]])})
    assert backbone.interpretations().sum(axis=1).tolist() == [0, 3002]
    assert set(np.asarray(backbone.sample(key, (20,))).sum(axis=1)) == {0, 3002}


def test_enumeration_builds_only_interpretations_and_has_a_limit():
    parts = {str(index): Brick(p_on=0) for index in range(200)}
    assert len(Backbone(parts | {"all": Brick([0.5, 0.5], [list(parts)])}).interpretations()) == 2
    with pytest.raises(ValueError, match=r"more than 1,000,000 interpretations.*draws"):
        Backbone(dict.fromkeys(parts, COIN)).interpretations()


def test_estimates_count_only_the_free_choices():
    x = [[1, 1, 1, 2], [0, 1, 2, 2], [0, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]
    fitted = Backbone(WORD).estimate(x)
    assert_allclose(fitted.probs("pair"), [3 / 4, 1 / 4], 1e-6)
    assert_allclose(fitted.probs("left"), [2 / 3, 2 / 9, 1 / 9], 1e-6)
    assert np.isfinite(fitted.log_prob(fitted.interpretations())).all()
    assert_allclose(Backbone(WORD).estimate(x, 1).probs("right"), [4 / 5, 1 / 20, 3 / 20], 1e-6)
    assert_allclose(Backbone(WORD).estimate(x[:1]).probs("left"), [0.5, 0.5, 0], 1e-6)
    with pytest.raises(ValueError, match="example 1 is no interpretation"):
        fitted.estimate([[0, 0, 0, 0], [1, 0, 0, 0]])


def test_estimates_recover_the_source(key):
    flat = {n: Brick(np.ones(len(b.probs)) / len(b.probs), b.children) for n, b in WORD.items()}
    fitted = Backbone(flat).estimate(Backbone(WORD).sample(key, (20_000,)))
    for name, brick in WORD.items():
        assert_allclose(fitted.probs(name), brick.probs, atol=0.015)


def test_draws_have_the_shape_asked_for(key):
    backbone = Backbone(WORD)
    assert_array_equal(backbone.sample(key, (2, 3)).reshape(6, 4), backbone.sample(key, (6,)))
    assert backbone.log_prob(backbone.sample(key, (0,))).shape == (0,)


@pytest.mark.parametrize(
    ("brick", "complaint"),
    [
        (Brick([0.5, 0.5], [["top"]]), "cycle.*'top' -> 'odd'"),
        (Brick([0.5, 0.5], [["odd"]]), "cycle.*'odd' -> 'odd'"),
        (Brick([0.5, 0.5], [["nobody"]]), "'odd' names an unknown child, 'nobody'"),
        (Brick([0.5, 0.6]), "'odd': probs must sum to 1"),
        (Brick([np.nan, 1]), "'odd': probs must sum to 1"),
        (Brick([1.5, -0.5]), "'odd': probs must not be negative"),
        (Brick(p_on=0.5, given_on=[0.2, 0.2]), "'odd': given_on must sum to 1"),
        (Brick(p_on=2), "'odd': p_on"),
        (Brick(), "'odd': give either"),
        (Brick([1]), "'odd': probs must list off and"),
        (Brick([1, 0]), "'odd' is a child"),
        (Brick([0, 0.5, 0.5], list(itertools.permutations("ab"))), "'odd'.*repeat one children"),
        (Brick([0.5, 0.5], [["a", "a"]]), "'odd'.*twice"),
        (Brick([0.5, 0.5], ["a"]), "'odd': children must hold a list"),
        (Brick([0.5, 0.5], [["a"], ["b"]]), "'odd' has 1 on-states but 2"),
    ],
)
def test_a_bad_brick_is_refused_by_name(brick, complaint):
    with pytest.raises(ValueError, match=complaint):
        Backbone({"a": COIN, "b": COIN, "top": Brick([0.5, 0.5], [["odd"]]), "odd": brick})
