import itertools
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import compjax as cj
from compjax.andor import AndOrGraph
from compjax.andor.bits import NOISE_FLOOR

P, Q = 0.2, 0.05
# "c" has two parents, terminals 1 and 2 have two each, one branch is empty, and 5 is never named.
RULES = {"c": [[1], [2, 3], []], "top": [["a", "c"], [4]], "a": [[0, 1], ["c", 2]]}
WEIGHTS = {"top": [0.7, 0.3], "a": [0.4, 0.6], "c": [0.5, 0.2, 0.3]}
ALL_BITS = np.array(list(itertools.product([False, True], repeat=6)))


@pytest.fixture(scope="module")
def graph():
    return AndOrGraph.from_rules(RULES, 6, WEIGHTS, foreground_noise=P, background_noise=Q)


@pytest.fixture(scope="module")
def joint():
    """P(states, x) for every x, from letting each node choose whether or not it is named."""
    table = {}
    for choice in itertools.product(*(range(len(branches)) for branches in RULES.values())):
        picks, on = dict(zip(RULES, choice, strict=True)), ["top"]
        for child in on:
            on += RULES[child][picks[child]] if child in RULES else []
        states = tuple((picks[name] + 1) * (name in on) for name in ("top", "a", "c"))
        p_one = np.array([1 - P if bit in on else Q for bit in range(6)])
        prior = np.prod([WEIGHTS[name][pick] for name, pick in picks.items()])
        table[states] = table.get(states, 0) + prior * np.where(ALL_BITS, p_one, 1 - p_one).prod(1)
    return np.array(list(table)), np.array(list(table.values())).T


def holds(rules, node, bits):
    if node not in rules:
        return bits[node]
    return any(all(holds(rules, child, bits) for child in branch) for branch in rules[node])


@given(st.integers(0, 10**6), st.integers(1, 7))
def test_boolean_function_matches_recursion(seed, size):
    rng, rules = np.random.default_rng(seed), {}
    for node in map(str, range(size)):
        pool = [*range(6), *rules]
        draws = [rng.choice(len(pool), 3, replace=False) for _ in range(3)]
        branches = [{pool[i] for i in draw} for draw in draws]
        branches[0] |= set(list(rules)[-1:])
        rules[node] = list(dict.fromkeys(map(frozenset, branches)))
    expected = [holds(rules, node, bits) for bits in ALL_BITS]
    np.testing.assert_array_equal(AndOrGraph.from_rules(rules, 6).accepts(ALL_BITS), expected)


def test_parse_matches_enumeration(graph, joint):
    states, table = joint
    posterior = table / table.sum(axis=1, keepdims=True)
    parse = graph.parse(ALL_BITS)
    np.testing.assert_allclose(np.exp(graph.log_prob(ALL_BITS)), table.sum(axis=1), rtol=1e-4)
    np.testing.assert_array_equal(parse.states[:, :3], states[posterior.argmax(axis=1)])
    np.testing.assert_allclose(parse.probability, posterior.max(axis=1), rtol=1e-4)
    for column, name in enumerate(graph.names):
        chosen = states[:, [column]] == np.arange(len(RULES[name]) + 1)
        np.testing.assert_allclose(parse.marginals[name], posterior @ chosen, atol=1e-5)
    assert graph.accepts(parse.clean).all()


def test_table_of_log_likelihoods_gives_the_backbone_the_same_evidence(graph, joint):
    backbone, table = graph.backbone(), np.asarray(graph.log_likelihoods(ALL_BITS))
    x = backbone.interpretations()
    ratios = np.exp(table[:, np.arange(x.shape[1]), x].sum(axis=-1))
    if_empty = np.where(ALL_BITS, Q, 1 - Q).prod(axis=1)
    evidence = ratios @ np.exp(backbone.log_prob(x)) * if_empty
    np.testing.assert_allclose(evidence, joint[1].sum(axis=1), rtol=1e-4)


def test_samples_follow_the_law(key, graph, joint):
    codes = np.asarray(graph.sample(key, (200, 1000))) @ 2 ** np.arange(6)[::-1]
    counts = np.bincount(codes.ravel(), minlength=64)
    assert stats.chisquare(counts, 200_000 * joint[1].sum(axis=1)).pvalue > 1e-3


def test_graph_passes_through_jit_vmap_and_grad(graph, joint):
    def evidence(graph, bits):
        return graph.log_prob(bits), graph.accepts(bits)

    log_probs, accepted = jax.jit(jax.vmap(evidence, (None, 0)))(graph, ALL_BITS)
    np.testing.assert_allclose(np.exp(log_probs), joint[1].sum(axis=1), rtol=1e-4)
    np.testing.assert_array_equal(accepted, [holds(RULES, "top", bits) for bits in ALL_BITS])

    @jax.jit
    @jax.value_and_grad
    def at(q):
        return replace(graph, background_noise=q).log_prob(ALL_BITS[21])

    np.testing.assert_allclose(at(Q)[1], (at(Q + 1e-3)[0] - at(Q - 1e-3)[0]) / 2e-3, rtol=0.01)


def test_without_noise_an_impossible_example_has_a_finite_parse():
    graph = AndOrGraph.from_rules({"x": [np.eye(2, dtype=bool), [1]]}, (2, 2))
    parse = graph.parse([[1, 0], [1, 1]])
    np.testing.assert_array_equal(parse.clean, np.eye(2))
    assert parse.score == pytest.approx(np.log(0.5) - 2 * np.log(NOISE_FLOOR), abs=1e-3)


def test_saved_graphs_open(tmp_path, graph):
    cj.save(tmp_path / "graph.cjx", graph)
    fixture = Path(__file__).parents[1] / "fixtures/and_or_graph_v1.cjx"
    for path in (tmp_path / "graph.cjx", fixture):
        loaded = cj.load(path)
        assert loaded.rules == graph.rules
        np.testing.assert_allclose(loaded.log_prob(ALL_BITS), graph.log_prob(ALL_BITS), rtol=1e-6)


@pytest.mark.parametrize(
    ("rules", "options", "message"),
    [
        ({}, {}, "one or more nodes"),
        ({"a": [["b"]], "b": [["a"]]}, {}, "cycle"),
        ({"a": [[0]], "b": [[1]]}, {}, "one root"),
        ({"a": [["b"]]}, {}, "'a': 'b' is neither"),
        ({"a": [[6]]}, {}, "0..5"),
        ({"a": [[True, False]]}, {}, "neither"),
        ({"a": [0, 1]}, {}, "list of children"),
        ({"a": []}, {}, "one or more branches"),
        ({"a": [[0, 1], [1, 0]]}, {}, "no two alike"),
        ({"a": [np.ones(5, bool)]}, {}, "mask"),
        ({"#0": [[0]]}, {}, "name"),
        ({"a": [[0], [1]]}, {"weights": {"a": [0.5, 0.6]}}, "sum to 1"),
        ({"a": [[0]]}, {"weights": {"b": [1]}}, "no such nodes"),
        ({"a": [[0]]}, {"background_noise": 0.7}, "background_noise"),
    ],
)
def test_bad_graphs_are_refused(rules, options, message):
    with pytest.raises(ValueError, match=message):
        AndOrGraph.from_rules(rules, 6, **options)


def test_a_graph_too_large_to_parse_says_so():
    slots = {f"slot {i}": [[j] for j in range(300)] for i in range(3)}
    graph = AndOrGraph.from_rules({"top": [list(slots)]} | slots, 300)
    with pytest.raises(ValueError, match="too many interpretations"):
        graph.parse(np.zeros(300))
