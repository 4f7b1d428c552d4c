"""Both routes to a parse, held against the unrolled grammar."""

from collections import Counter

import numpy as np
import pytest
import tiny_scenes
from numpyro.infer import MCMC
from scipy import special

from compjax import inference
from compjax.inference.scenes.parsing import best_interpretation

GRAMMAR = tiny_scenes.pairs()
PICTURES = list(np.random.default_rng(0).normal(size=(12, 1, 4)))
EVERYTHING = {"threshold": -np.inf, "slack": np.inf, "beam": 99}


@pytest.fixture(scope="module")
def listed():
    return tiny_scenes.listed_posterior(GRAMMAR, PICTURES)


def on_sets(names, x):
    keep = ["." not in name for name in names]
    return [frozenset(np.array(names)[keep][row > 0]) for row in np.asarray(x)[:, keep]]


def test_the_best_parse_is_the_most_probable(listed):
    bests = np.array([table.max() for table in listed[2]])
    assert (bests > 0).sum() >= 4
    for picture, best in zip(PICTURES, bests, strict=True):
        scene = inference.survivors(GRAMMAR, picture, **EVERYTHING)
        assert scene.log_posterior(best_interpretation(scene)) == pytest.approx(best, abs=1e-3)


def test_the_sampler_follows_the_posterior(listed, key):
    names, x, (table, *_) = listed
    expected = Counter()
    for bricks, p in zip(on_sets(names, x), special.softmax(table), strict=True):
        expected[bricks] += p
    scene = inference.survivors(GRAMMAR, PICTURES[0], **EVERYTHING)
    chains = {"num_chains": 16, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(inference.SubtreeMoves(scene), num_warmup=50, num_samples=8000, **chains)
    mcmc.run(key)
    draws, counts = np.unique(np.sign(mcmc.get_samples()["x"]), axis=0, return_counts=True)
    for bricks, count in zip(on_sets(scene.graph.names, draws), counts, strict=True):
        expected[bricks] -= count / counts.sum()
    assert sum(map(abs, expected.values())) / 2 < 0.02
