"""Choosing among objects off the lattice, and giving out the pixels."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from compjax.core.boxes import overlaps
from compjax.inference.scenes.ownership import Claim, covered, distinct, owners


@given(st.integers(0, 999), st.integers(0, 80))
def test_distinct_boxes_are_those_of_plain_suppression(seed, count):
    rng = np.random.default_rng(seed)
    boxes, scores = rng.uniform((0, 0, 5, 5), (40, 40, 30, 30), (count, 4)), rng.random(count)
    wanted = []
    for index in np.argsort(-scores):
        if all(overlaps(boxes[index], boxes[other]) <= 0.4 for other in wanted):
            wanted.append(index)
    assert distinct(boxes, scores, 0.4)[0].tolist() == wanted


def test_only_a_better_object_covers_cells():
    boxes = np.array([(0, 0, 20, 20), (0, 10, 20, 20), (50, 50, 9, 9.0)])
    cells, nested = covered(boxes, np.array([0.9, 1, 1]), np.array([(0, -0.3), (0, 0.3)]))
    assert np.allclose(cells, [(0, 0), (0.9, 0), (0, 0)])
    assert np.allclose(nested, [0, 0.9 * 0.5**2, 0])


def claims_of(rng, count):
    return [
        Claim(rng.integers(0, 12, 2), rng.normal(size=(8, 8)).astype("f")) for _ in range(count)
    ]


def test_each_pixel_goes_to_the_strongest_claim_or_to_the_background():
    claims, every = claims_of(np.random.default_rng(0), 5), np.zeros((6, 20, 20))
    for plane, ((top, left), log_odds) in zip(every[1:], claims, strict=True):
        plane[top : top + 8, left : left + 8] = log_odds
    labels, kept = owners((20, 20), claims, 5)
    assert np.array_equal(labels, every.argmax(axis=0))
    assert np.allclose(kept, [np.sum(labels == k) / np.sum(every[k] > 0) for k in range(1, 6)])


@given(st.integers(0, 999))
def test_every_object_has_a_pixel_and_doubtful_ones_take_no_more_from_the_sure(seed):
    claims = claims_of(np.random.default_rng(seed), 12)
    sure, every = owners((20, 20), claims[:4], 4)[0], owners((20, 20), claims, 4)[0]
    assert set(every.ravel()) >= set(range(1, 13))
    assert np.sum((sure > 0) & (sure != every)) <= 8
