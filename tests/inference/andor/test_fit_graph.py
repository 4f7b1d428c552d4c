import jax
import numpy as np
import pytest

from compjax.andor import AndOrGraph
from compjax.inference import fit_graph

# Three levels. A vehicle lacks either its sail or its wheels, and always has a cabin.
RULES = {
    "vehicle": [["boat", "cabin"], ["car", "cabin"]],
    "boat": [["sail", *range(100, 110)]],
    "car": [["wheels"]],
    "sail": [range(14), range(14, 28)],
    "wheels": [range(30, 44)],
    "cabin": [range(60, 76), range(70, 86)],
}
STRUCTURE = {
    "vehicle": (["boat", "car", "cabin"], 2),
    "boat": (["sail", *range(95, 120)], 1),
    "car": (["wheels"], 1),
    "sail": (range(30), 2),
    "wheels": (range(30, 60), 1),
    "cabin": ((np.arange(120) >= 60) & (np.arange(120) < 90), 2),
}
WEIGHTS = {"vehicle": [0.65, 0.35], "sail": [0.7, 0.3], "cabin": [0.6, 0.4]}


@pytest.fixture(scope="module")
def truth():
    return AndOrGraph.from_rules(RULES, 120, WEIGHTS, foreground_noise=0.1, background_noise=0.04)


@pytest.fixture(scope="module")
def bits(truth):
    return np.asarray(truth.sample(jax.random.key(1), (250,)))


def weighted_branches(graph):
    nodes = zip(graph.names, graph.branches, graph.weights, strict=True)
    return {
        (name, frozenset(branch)): weight
        for name, branches, weights in nodes
        for branch, weight in zip(branches, weights.tolist(), strict=True)
    }


@pytest.mark.slow
def test_a_deep_graph_with_absent_parts_is_recovered(key, truth, bits):
    fit = fit_graph(key, bits, STRUCTURE)
    assert weighted_branches(fit.model) == pytest.approx(weighted_branches(truth), abs=0.08)
    assert fit.model.foreground_noise == pytest.approx(0.1, abs=0.015)
    assert fit.model.background_noise == pytest.approx(0.04, abs=0.005)
    assert fit.converged
    # The parses are nearly certain, so the joint probability is nearly the marginal one.
    assert fit.objective[-1] == pytest.approx(fit.model.log_prob(bits).mean().item(), abs=0.05)


def test_known_parts_are_kept_if_they_are_used(key, bits):
    known = {"cabin": RULES["cabin"], "mast": [range(86, 95)], "unnamed": [[0]]}
    graph = fit_graph(key, bits, {"top": (["cabin", "mast"], 1)}, known=known).model
    assert graph.rules == {"top": (("cabin",),), "cabin": tuple(map(tuple, RULES["cabin"]))}


def test_blank_examples_give_a_graph_that_asks_for_nothing(key):
    graph = fit_graph(key, np.zeros((5, 120)), STRUCTURE).model
    assert graph.rules == {"vehicle": ((),)}
    assert graph.accepts(np.zeros(120))
    assert graph.log_prob(np.zeros(120)) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("structure", "known", "message"),
    [
        ({"a": [0, 1, 2]}, None, "pair"),
        ({"a": ([0], 0)}, None, "branches of 'a'"),
        ({"a": ([], 1)}, None, "no inputs"),
        ({"a": (["b"], 1)}, None, "'b' is neither"),
        ({"a": ([0], 1)}, {"a": [[0]]}, "both known"),
        ({"a": ([0, 1], 9)}, None, "more than the 4 examples"),
    ],
)
def test_bad_structures_are_refused(key, structure, known, message):
    with pytest.raises(ValueError, match=message):
        fit_graph(key, np.eye(4), structure, known=known)
