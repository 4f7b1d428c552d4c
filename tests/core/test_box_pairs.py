"""Sparse overlaps of boxes, against every pair."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from compjax.core.boxes import best_matches, overlapping, overlaps, turned_sizes
from compjax.core.poses import rotation_matrix


def scattered(rng, count):
    return np.hstack([rng.uniform(0, 100, (count, 2)), np.exp(rng.uniform(0, 4.5, (count, 2)))])


def test_the_overlap_is_that_of_the_pixels():
    a, b = np.zeros((2, 20, 20), bool)
    a[2:12, 3:9], b[5:19, 1:7] = True, True
    found = overlaps(np.array([2.0, 3, 10, 6]), np.array([5.0, 1, 14, 6]))
    assert found == (a & b).sum() / (a | b).sum()


@given(st.integers(0, 999), st.integers(0, 60), st.sampled_from([0, 0.08, 0.45, 0.8]))
def test_no_pair_is_missed(seed, count, least):
    rng = np.random.default_rng(seed)
    a = scattered(rng, count)
    b = np.vstack([scattered(rng, 30), a * rng.uniform(0.9, 1.1, a.shape)])
    every = overlaps(a[:, None], b[None])
    i, j, found = overlapping(a, b, least)
    assert np.array_equal([i, j], np.nonzero(every > least))
    assert np.allclose(found, every[i, j])
    match, most = best_matches(a, b)
    assert np.allclose(most, every.max(axis=1))
    assert np.allclose(every[np.arange(count), match] * (match >= 0), most)


def test_a_turned_size_is_that_of_the_turned_ellipse():
    angles, turn = np.linspace(0, 2 * np.pi, 9999), rotation_matrix(35, 2)
    rim = np.column_stack([4 * np.sin(angles), 10 * np.cos(angles)]) @ turn.T
    assert np.allclose(turned_sizes(np.array([8, 20]), turn), np.ptp(rim, axis=0), atol=1e-3)
