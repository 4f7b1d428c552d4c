import json
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.path import Path
from scipy import special, stats

from compjax.scenes import Count, Node, Parse


def node(top, left, height, width, score=1.0, **more):
    center = (top + (height - 1) / 2, left + (width - 1) / 2)
    return Node("thing", score, (top, left, height, width), center, 1.0, {}, **more)


@pytest.mark.parametrize("n", [0, 1, 2, 7, 64, 300])
def test_a_count_has_the_quantiles_of_one_convolution_at_a_time(n):
    chances, law = np.random.default_rng(n).beta(0.4, 0.3, n), np.ones(1)
    for chance in chances:
        law = np.convolve(law, [1 - chance, chance])
    count = Count.of(chances)
    assert count.mean == pytest.approx(law @ np.arange(n + 1))
    assert [count.low, count.high] == [np.argmax(law.cumsum() >= x) for x in (0.05, 0.95)]


def test_a_large_count_is_binomial():
    count = Count.of(np.full(30_000, 0.7))
    assert (count.low, count.high) == stats.binom.interval(0.9, 30_000, 0.7)
    assert repr(Count.of(np.ones(5))) == "Count(5.0, probably 5 to 5)"


@pytest.mark.parametrize("chance", [-0.1, 1.1, np.nan])
def test_a_count_refuses_what_is_no_probability(chance):
    with pytest.raises(ValueError, match="from 0 to 1"):
        Count.of([chance])


def test_a_parse_counts_by_probability_or_else_by_score():
    objects = node(0, 0, 2, 2, 9.0, probability=0.25), node(3, 3, 2, 2, -1.0), node(0, 0, 1, 1, 1e4)
    found = Parse(objects, (), (8, 8))
    assert found.count.mean == pytest.approx(1.25 + special.expit(-1))
    told = replace(found, expected=Count(4.5, 3, 7))
    assert json.loads(told.to_json())["count"] == {"mean": 4.5, "low": 3, "high": 7}


def test_a_grammars_masks_are_its_outlines_with_the_better_in_front():
    turned = node(6, 8, 9, 9, size=(5.3, 11.1), rotation=31.0)
    objects = node(2, 3, 6, 8), turned, node(-2, 17, 5, 9), node(40, 40, 3, 3), node(1, 1, 0, 4)
    pixels, expected = np.indices((16, 20)).reshape(2, -1).T, np.zeros((16, 20), int)
    for number in (3, 2, 1):
        expected.flat[Path(objects[number - 1].corners).contains_points(pixels)] = number
    np.testing.assert_array_equal(Parse(objects, (), (16, 20)).masks, expected)


def test_owners_are_the_masks_and_are_labelled_as_objects():
    owners = np.eye(4, 5, dtype=int)
    found = Parse((node(0, 0, 4, 4),), (), (4, 5), owners=owners)
    np.testing.assert_array_equal(found.masks, owners)
    np.testing.assert_array_equal(found.labels(), 2 * owners)
    with pytest.raises(ValueError, match="the number of objects"):
        replace(found, objects=())
    with pytest.raises(ValueError, match="the picture has"):
        replace(found, shape=(5, 4))
