"""Trees that overlap and share parts, on a lattice where all their combinations can be listed."""

import itertools
from collections import Counter
from functools import partial

import jax
import numpy as np
import pytest
import scene_twin
import tiny_scenes
from scipy import special

from compjax import inference
from compjax.core.logs import possible
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.inference.scenes.proposals import Peaks, find_peaks, search_peaks
from compjax.scenes.posterior.interpretation import log_posterior
from compjax.scenes.survey import survey

pytestmark = pytest.mark.slow

GRAMMAR = tiny_scenes.pairs()
PICTURES = np.random.default_rng(0).normal(size=(8, 1, 7))
MOST_TREES = 8  # Of one root.


def every_tree(picture):
    """The kind and the column of every root, and all of its trees."""
    _, lattice, _, evidence = survey(GRAMMAR, picture, [Pose()])
    tables = GRAMMAR.tables
    cells = np.flatnonzero(jax.device_put(lattice).valid)
    symbol, cell = np.array(list(itertools.product(tables.roots, cells))).T
    order = np.argsort(tables.is_terminal(symbol), kind="stable")  # As the search lists them.
    symbol, cell = symbol[order], cell[order]
    chart, _ = find_peaks(tables, lattice, evidence.log_ratio, 0.0, capacity=1)
    roots = Peaks(symbol, cell, np.array(len(cell)))
    found = search_peaks(chart, roots, keep=MOST_TREES, beam=MOST_TREES).candidates
    names = [(GRAMMAR.symbols[x].name, y) for x, y in zip(symbol, cell, strict=True)]
    return names, jax.tree.map(lambda x: x.reshape(-1, MOST_TREES, *x.shape[1:]), found)


def listed(picture):
    """All the roots, every interpretation of them with up to three trees, and their scores."""
    names, candidates = every_tree(picture)
    trees = np.argwhere(possible(candidates.score))
    rows = [np.zeros(len(names), int)]
    for count in (1, 2, 3):
        for roots, ranks in (np.transpose(x) for x in itertools.combinations(trees, count)):
            if len(set(roots)) == count:
                rows.append(rows[0].copy())
                rows[-1][roots] = ranks + 1
    rows = np.array(rows)
    return names, rows, np.asarray(log_posteriors(candidates, rows), float)


@jax.jit
@partial(jax.vmap, in_axes=(None, 0))
def log_posteriors(candidates, row):
    return log_posterior(take(candidates, (np.arange(len(row)), row - 1)), row > 0)


@pytest.fixture(scope="module")
def first():
    return listed(PICTURES[0])


def distance(expected, drawn):
    """The total variation between a law and some draws."""
    law = Counter()
    for value, p in expected:
        law[value] += p
    for value in drawn:
        law[value] -= 1 / len(drawn)
    return sum(map(abs, law.values())) / 2


def test_the_best_parse_is_the_most_probable():
    bests = [listed(picture)[2].max() for picture in PICTURES]
    assert np.count_nonzero(bests) >= 3
    found = [inference.parse(GRAMMAR, picture).log_posterior for picture in PICTURES]
    np.testing.assert_allclose(found, bests, atol=1e-3)


def test_the_sampler_follows_the_posterior(first, key):
    names, rows, scores = first
    objects = (rows > 0) @ np.array([kind == "thing" for kind, _ in names], int)
    counts = zip(objects.tolist(), ((rows > 0).sum(axis=1) - objects).tolist(), strict=True)
    posterior = inference.sample_parses(key, GRAMMAR, PICTURES[0], draws=2000, progress=False)
    drawn = [(len(x.objects), len(x.clutter)) for x in posterior.draws[::2]]
    chances = special.softmax(scores)
    assert distance(zip(counts, chances, strict=True), drawn) < 0.04
    mean = posterior.mcmc.get_samples()["log_posterior"].mean()
    assert mean == pytest.approx(chances @ np.where(chances > 0, scores, 0), abs=0.1)


def test_a_lone_tree_has_the_odds_of_the_composition_machine():
    """Its prior comes from `bricks`, over the unrolled grammar, and its evidence from the twin."""
    picture = np.random.default_rng(1).normal(size=(1, 9))
    backbone, constraints = GRAMMAR.unroll(picture.shape)
    names, (target,) = (
        list(backbone.names),
        (x.target for x in constraints if x.brick == "pair@0,3"),
    )
    factors = np.log(np.asarray(target)[0] / (0.7 / 3))  # The backbone's own law is uniform.
    evidence = (
        GRAMMAR.weights["dash"] * scene_twin.log_ratios(GRAMMAR.kinds["dash"].templates, picture)[0]
    )
    states = {"thing@0,3": 1, "thing@0,3.pair": 1, "pair@0,3": 1, "pair@0,3.second": 1}
    expected = []
    for state, column in enumerate((2, 3, 4), start=1):
        x = np.zeros(len(names), int)
        on = states | {"pair@0,3.first": state, f"dash@0,{column}": 1, "dash@0,6": 1}
        x[[names.index(name) for name in on]] = list(on.values())
        log_odds = backbone.log_prob(x) - backbone.log_prob(0 * x) + factors[state - 1]
        expected.append(log_odds + evidence[column] + evidence[6])
    roots, candidates = every_tree(picture)
    scores = np.asarray(candidates.score[roots.index(("thing", 3))])
    assert np.abs(np.subtract.outer(expected, scores)).min(axis=1).max() < 1e-3
