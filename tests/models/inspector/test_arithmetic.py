"""The inspector's distances, thresholds and areas, beside plain loops and simulation."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compjax.models.inspector.distances import distances, learn_metric, matches
from compjax.models.inspector.evaluation import (
    area_under_roc,
    better_rate,
    picture_area,
    pixel_counts,
)
from compjax.models.inspector.settings import Settings
from compjax.models.inspector.threshold import (
    odd_ones,
    pictures_needed,
    promised_rate,
    threshold_for,
)

RNG = np.random.default_rng(0)
LAYOUTS = RNG.normal(size=(3, 4, 5, 6)).astype(np.float32)
PLACES = list(np.ndindex(4, 5))


@pytest.mark.parametrize("own", [None, 1])
def test_distances_are_those_of_a_loop(own):
    cells = LAYOUTS[1] if own else RNG.normal(size=(4, 5, 6)).astype(np.float32)
    metric = RNG.normal(size=(6, 6)).astype(np.float32)
    blank = np.sqrt(np.square(LAYOUTS[0] @ metric).sum(axis=-1).mean())

    def apart(a, b):
        a, b = np.append(a @ metric, blank), np.append(b @ metric, blank)
        return 1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    found = distances(cells, LAYOUTS, metric, np.arange(3) == own, Settings())
    for (index, good), p in itertools.product(enumerate(LAYOUTS), PLACES):
        anywhere = [q for q in PLACES if (index, q) != (own, p)]
        near = [q for q in anywhere if np.abs(np.subtract(p, q)).max() <= 1]
        expected = [
            min(apart(cells[p], good[q]) for q in anywhere),
            min(apart(cells[p], good[q]) for q in near),
            min(apart(cells[q], good[p]) for q in near),
        ]
        np.testing.assert_allclose(found[index, :, *p], expected, atol=1e-5)


def test_the_metric_discounts_what_varies_and_knows_nothing_of_a_picture_held_out():
    def squared(layouts, used):
        metric = learn_metric(layouts, matches(layouts, Settings()), np.array(used), Settings())
        return np.asarray(metric @ metric.T)

    noise = RNG.normal(size=LAYOUTS.shape) * [0.3, 0.01, 0.01, 0.01, 0.01, 0.01]
    layouts = (LAYOUTS[0] + noise).astype(np.float32)
    changed = np.concatenate([layouts[:2], LAYOUTS[2:]])
    gains = np.diag(squared(layouts, [True] * 3))
    assert 4 * gains[0] < gains[1:].min()
    np.testing.assert_allclose(*(squared(x, [True, True, False]) for x in (layouts, changed)))
    assert not np.allclose(*(squared(x, [True] * 3) for x in (layouts, changed)), atol=0.1)


@pytest.mark.parametrize(("count", "rate"), [(2, 0.05), (10, 0.05), (10, 0.2), (39, 0.05)])
@pytest.mark.parametrize("law", ["log-normal", "two kinds"])
def test_false_alarms_keep_the_promise_and_for_a_usual_law_the_aim(count, rate, law):
    rng = np.random.default_rng(count)
    scores = rng.lognormal(0, 0.15, (300, count + 200))
    scores *= 1 + (law == "two kinds") * rng.exponential(9, scores.shape) * (
        rng.random(scores.shape) < 0.2
    )
    alarms = np.array([np.mean(x[count:] > threshold_for(x[:count], rate)) for x in scores])
    most = rate if law == "log-normal" else promised_rate(count, rate)
    assert most / 100 < alarms.mean() < most + 2 * alarms.std() / len(alarms) ** 0.5


@given(st.lists(st.floats(0, 9), min_size=1, max_size=40), st.floats(1e-6, 0.98))
def test_a_lower_rate_never_lowers_the_threshold(scores, rate):
    assert np.inf > threshold_for(scores, rate) >= threshold_for(scores, rate + 0.01) > 0


@pytest.mark.parametrize("rate", [0.2, 0.1, 0.05, 0.03, 0.001])
def test_the_pictures_needed_are_the_fewest_that_promise_a_rate(rate):
    count = pictures_needed(rate)
    assert promised_rate(count, rate) <= rate < promised_rate(count - 1, rate)


@given(*[st.lists(st.integers(1, 6), min_size=1, max_size=12)] * 2)
def test_an_area_is_the_share_of_pairs_in_the_right_order(good, faulty):
    expected = np.mean(np.sign(np.subtract.outer(faulty, good)) + 1) / 2
    counts = pixel_counts(np.array(good + faulty), np.arange(len(good + faulty)) >= len(good))
    assert [picture_area(good, faulty), area_under_roc(*counts)] == pytest.approx([expected] * 2)


def test_a_good_picture_that_sets_the_threshold_by_itself_is_odd():
    usual = np.exp(np.random.default_rng(0).normal(0, 0.15, 19))
    assert odd_ones(usual).tolist() == []
    assert odd_ones(np.insert(usual, 4, 1.9)).tolist() == [4]


def test_evaluating_names_a_rate_that_would_catch_the_faults():
    scores = np.array([0.9, 1.0, 1.1] * 6 + [1.2, 2.4])

    def at(rate):
        return SimpleNamespace(threshold=threshold_for(scores, rate), with_false_alarms=at)

    said = better_rate(at(0.05), [1.0, 0.9], [2.0, 2.1, 1.0, 2.2])
    assert said == ["With --false-alarms 0.1, those would be 75% and 0%"]
    assert better_rate(at(0.05), [1.0, 0.9], [3.0, 4.0]) == []
