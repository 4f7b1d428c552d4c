"""The properties of the rule for overlap, on boxes with made-up evidence."""

import jax
import numpy as np
import pytest
import scene_twin
from hypothesis import given
from hypothesis import strategies as st
from tiny_scenes import PATTERNS, faces, terminal

import compjax as cj
from compjax.core.pytrees import take
from compjax.scenes.posterior import interpretation as posterior
from compjax.scenes.posterior.overlap import Candidates, shared_areas

PRIOR, TREES, TERMINALS = -3.0, 4, 2
seeds = st.integers(0, 10_000)
log_posterior = jax.jit(posterior.log_posterior)


def candidates(center, half, angle, log_ratio):
    shape = (TREES, TERMINALS)
    center, half = (np.broadcast_to(x, (*shape, 2)) * 1.0 for x in (center, half))
    angle, log_ratio = (np.broadcast_to(x, shape) * 1.0 for x in (angle, log_ratio))
    roots, score = np.arange(2 * TREES).reshape(-1, 2), PRIOR + log_ratio.sum(axis=1)
    return Candidates(score, roots, center, half, angle, np.ones(shape), np.maximum(log_ratio, 0))


def random_boxes(rng, spread=9):
    shape = (TREES, TERMINALS)
    center, half = rng.uniform(-spread, spread, (*shape, 2)), rng.uniform(1, 4, (*shape, 2))
    return center, half, rng.uniform(0, 7, shape) * rng.integers(2, size=shape)


def two(shift, half=3.0, angle=0.0):
    """Two objects of two squares side by side, the second of them moved, resized or turned."""
    center = np.zeros((TREES, TERMINALS, 2))
    center[0] = [(0, -3), (0, 3)]
    center[1] = np.outer([-half, half], [-np.sin(angle), np.cos(angle)]) + shift
    halves = np.array([3, half, 3, 3])[:, None, None]
    found = candidates(center, halves, np.array([0, angle, 0, 0])[:, None], 20.0)
    return float(log_posterior(found, np.arange(TREES) < 2))


ALONE = PRIOR + 40


@given(seeds)
def test_shared_areas_match_a_count_of_points(seed):
    center, half, angle = random_boxes(np.random.default_rng(seed), spread=4)
    trees = candidates(center, half, angle, 0.0)
    first, second = (
        [scene_twin.raster(*box) for box in zip(center[i], half[i], angle[i], strict=True)]
        for i in (0, 1)
    )
    counted = [[np.sum(a & b) / 400 for b in second] for a in first]
    np.testing.assert_allclose(shared_areas(take(trees, 0), take(trees, 1)), counted, atol=0.4)


@given(seeds)
def test_disjoint_trees_add_up(seed):
    rng = np.random.default_rng(seed)
    center, half, angle = random_boxes(rng)
    log_ratio = rng.normal(5, 10, angle.shape)
    apart = candidates(center + 40 * np.arange(TREES)[:, None, None], half, angle, log_ratio)
    expected = TREES * PRIOR + log_ratio.sum()
    assert log_posterior(apart, np.ones(TREES, bool)) == pytest.approx(expected, abs=1e-3)


def test_the_log_posterior_never_falls_when_evidence_rises():
    rng, on, disputed = np.random.default_rng(0), np.ones(TREES, bool), 0
    for _ in range(400):
        boxes, log_ratio = random_boxes(rng), rng.normal(5, 20, (TREES, TERMINALS))
        raised = log_ratio.copy()
        raised.flat[rng.integers(raised.size)] += rng.exponential(20)
        before, after = (log_posterior(candidates(*boxes, x), on) for x in (log_ratio, raised))
        assert after >= before - 1e-3
        disputed += -np.inf < before < TREES * PRIOR + log_ratio.sum() - 1
    assert disputed > 50


@pytest.mark.parametrize("shared", [1, 2, 3, 5, 6])
def test_no_pixel_counts_twice(shared):
    """With evidence spread evenly over the boxes, two objects get at most that of their union."""
    assert two((0, 12 - shared)) <= 2 * PRIOR + 40 * (24 - shared) / 12 + 1e-3


@pytest.mark.parametrize(
    "change",
    [{"shift": (1, 2)}, {"half": 3.75}, {"half": 2.4}, {"angle": 0.35}, {"shift": (3, 0)}],
)
def test_an_object_is_not_explained_again_at_a_neighbouring_pose(change):
    assert two(**{"shift": (0, 0), **change}) < ALONE


@pytest.mark.parametrize("shift", [(0, 12), (6, 0), (6, 5)])
def test_touching_objects_both_count_in_full(shift):
    assert two(shift) == pytest.approx(2 * ALONE)


def test_weights_are_1_without_overlap_and_divide_the_pixels_with_it():
    assert faces().weights == {"eye": 1, "mouth": 1}
    parts = [cj.Part("whole"), cj.Part("a", (0, -2)), cj.Part("b", (0, 2))]
    small = terminal(PATTERNS[:1, :5, :5])
    kinds = {"whole": terminal(PATTERNS[:1]), "a": small, "b": small, "it": cj.Composition(parts)}
    weights = cj.Grammar(kinds).weights
    assert 81 * weights["whole"] + 25 * (weights["a"] + weights["b"]) == pytest.approx(81)
    assert weights["a"] == pytest.approx(weights["b"])
