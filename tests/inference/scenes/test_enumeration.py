"""The chart, the default search and the sampler, held against a list of every tree."""

import pickle
import warnings
from dataclasses import replace

import jax
import numpy as np
import pytest
import scene_twin
import tiny_scenes
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import compjax as cj
from compjax import inference

GRAMMAR = tiny_scenes.couples()
SIZE = (24, 40)  # Two tiles, and 2.4 million trees.
seeds = st.integers(0, 10_000)


def sampled(seed, count=1):
    return GRAMMAR.sample(jax.random.key(seed), SIZE, {"couple": count})


def log_odds(grammar, picture):
    p_on = grammar.kinds["couple"].p_on
    return scene_twin.trees(grammar, "couple", picture) + np.log(p_on / (1 - p_on))


@given(seeds, st.integers(0, 1))
def test_the_one_best_object_is_the_best_of_all_trees(seed, count):
    picture, _ = sampled(seed, count)
    found = inference.parse(GRAMMAR, picture, n_objects=1)
    assert len(found.objects) == 1
    assert found.log_posterior == pytest.approx(log_odds(GRAMMAR, picture).max(), abs=0.02)


@given(seeds)
def test_the_best_parse_is_no_worse_than_any_tree_or_the_truth(seed):
    picture, truth = sampled(seed, 2)
    found = inference.parse(GRAMMAR, picture)
    assert found.log_posterior > max(log_odds(GRAMMAR, picture).max(), 0) - 0.02
    assert found.log_posterior > inference.log_posterior(GRAMMAR, picture, truth) - 0.02
    rescored = inference.log_posterior(GRAMMAR, picture, found)
    assert rescored == pytest.approx(found.log_posterior, abs=1e-3)


def test_the_log_ratio_is_the_mean_over_the_places_and_layouts_that_fit():
    grammar = tiny_scenes.couples(correlation=0)
    pictures = np.array([sampled(seed, seed % 2)[0] for seed in range(4)])
    sums = [special.logsumexp(scene_twin.trees(grammar, "couple", x)) for x in pictures]
    table = scene_twin.trees(grammar, "couple", pictures[0])
    log_probs = np.array([x for *_, x in scene_twin.layouts(grammar.kinds["couple"])])
    expected = np.subtract(
        sums, special.logsumexp(log_probs, b=np.isfinite(table).sum(axis=(1, 2)))
    )
    np.testing.assert_allclose(grammar.log_ratio(pictures), expected, atol=2e-3)


def with_odds(picture, odds):
    """The grammar in which the odds of an object in `picture` are about `odds`."""
    p_on = odds / np.exp(special.logsumexp(scene_twin.trees(GRAMMAR, "couple", picture)))
    return cj.Grammar({**GRAMMAR.kinds, "couple": replace(GRAMMAR.kinds["couple"], p_on=p_on)})


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "odds"), [(1, 0.3), (2, 1.5), (4, 6.7)])
def test_an_ambiguous_object_gets_its_exact_probability(seed, odds, key):
    picture, _ = sampled(seed)
    posterior = inference.sample_parses(key, with_odds(picture, odds), picture, progress=False)
    (found,) = (*posterior.parse.objects, *posterior.rivals)
    assert found.probability == pytest.approx(odds / (1 + odds), abs=0.04)
    assert posterior.r_hat[0] < 1.02
    assert posterior.ess[0] > 400


def test_with_the_number_known_draws_follow_the_list_of_trees(key):
    picture, _ = sampled(0, count=0)
    posterior = inference.sample_parses(key, GRAMMAR, picture, n_objects=1, progress=False)
    table = log_odds(GRAMMAR, picture)
    chances = special.softmax(table)
    whole = [len(kinds) == 2 for kinds, *_ in scene_twin.layouts(GRAMMAR.kinds["couple"])]
    samples = posterior.mcmc.get_samples()
    assert (samples["n_objects"] == 1).all()
    expected = np.sum(chances * np.where(chances > 0, table, 0))
    assert samples["log_posterior"].mean() == pytest.approx(expected, abs=0.3)
    drawn = np.mean([draw.objects[0].parts["b"].present for draw in posterior.draws[::2]])
    assert drawn == pytest.approx(chances[whole].sum(), abs=0.05)


def test_draws_are_whole_parses_that_reach_arviz_and_can_be_pickled(key):
    picture, truth = sampled(4)
    posterior = inference.sample_parses(key, GRAMMAR, picture, progress=False)
    scores = posterior.mcmc.get_samples()["log_posterior"]
    for index in (0, 777, 1999):
        rescored = inference.log_posterior(GRAMMAR, picture, posterior.draws[index])
        assert rescored == pytest.approx(scores[index], abs=1e-3)

    # These bytes are the test's own.
    copy = pickle.loads(pickle.dumps(posterior))
    assert (repr(copy), copy.draws[5].to_json()) == (repr(posterior), posterior.draws[5].to_json())
    with warnings.catch_warnings(action="ignore"):  # ArviZ announces its next version on import.
        data = copy.to_arviz().posterior.sel(node="couple 0/a")
    true = truth.objects[0].parts["a"]
    assert data["row"].shape == (4, 500)
    assert (data["row"].median(), data["column"].median()) == true.center
    assert posterior.readings[int(data["reading"].median())] == true.text


def test_a_second_picture_compiles_nothing(key, compilations):
    inference.sample_parses(key, GRAMMAR, sampled(4)[0], progress=False)
    other, _ = GRAMMAR.sample(key, (31, 57), {"couple": 2})
    compilations.clear()
    inference.sample_parses(key, GRAMMAR, other, progress=False, draws=60)
    assert compilations == []
