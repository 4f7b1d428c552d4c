"""The states of parts: their smoothers against dense sums, and the films that are drawn so."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from canned import node
from tiny_scenes import faces

from compjax.core.poses import rotation_matrix
from compjax.inference.tracking.modes import forward_backward, steadied
from compjax.inference.tracking.parts import with_smooth_parts
from compjax.inference.tracking.series import smoothed
from compjax.inference.voting.points.parsing import Placed
from compjax.scenes import Motion


@pytest.mark.parametrize("taps", [(-0.8, 1), (1, -2, 1)])
def test_a_series_is_its_posterior_mean(taps):
    rng = np.random.default_rng(0)
    values, precisions = rng.normal(size=(9, 2)), rng.random(9) * (np.arange(9) != 4)
    noise = np.array([np.roll(np.pad(taps, (0, 9 - len(taps))), i) for i in range(10 - len(taps))])
    expected = np.linalg.solve(
        np.diag(precisions) + noise.T @ noise / 0.3, precisions[:, None] * values
    )
    np.testing.assert_allclose(smoothed(values, precisions, taps, 0.3), expected)


def test_the_chain_of_modes_is_a_sum_over_paths():
    rng = np.random.default_rng(0)
    weights, moves = rng.random((4, 1, 3)), rng.random((3, 1, 3, 3))
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    each = weights[range(4), 0, paths].prod(axis=1) * moves[
        range(3), 0, paths[:, :-1], paths[:, 1:]
    ].prod(axis=1)
    expected = [np.bincount(x, each / each.sum()) for x in paths.T]
    np.testing.assert_allclose(forward_backward(weights, moves)[:, 0], expected)


def test_a_leap_to_another_paw_and_back_is_not_believed():
    places, chances = np.zeros((9, 1, 2, 2)), np.tile([0.95, 0.01], (9, 1, 1))
    places[..., 0, 1], places[..., 1, 1] = np.arange(9)[:, None], 140
    places[4], chances[4] = places[4, :, ::-1], (0.9, 0.08)
    placed = Placed(
        np.ones(9), np.zeros((9, 4)), np.zeros(9, bool), places, chances, chances, np.ones((9, 1))
    )
    found = steadied(placed, np.arange(9.0), 5.0)
    np.testing.assert_array_equal(found.places[:, 0, 0, 1], np.arange(9))
    assert found.chances[4, 0, 0] < 0.6 < 0.9 < found.chances[1, 0, 0]


@pytest.mark.parametrize(("persistence", "error"), [(0.95, 0.75), (0.0, 1.02)])
def test_a_part_is_smoothed_in_the_frame_of_a_whole_that_jerks_and_spins(persistence, error):
    rng, offsets = np.random.default_rng(0), np.zeros((400, 2))
    for t in range(1, 400):
        offsets[t] = persistence * offsets[t - 1] + rng.normal(
            0, 3 * (1 - persistence**2) ** 0.5, 2
        )
    nodes, truth = [], []
    for t, offset in enumerate(offsets + np.array([20, 0])):
        whole = node("a", 5, *rng.uniform(0, 300, 2))
        truth.append(whole.center + rotation_matrix(50 * t, 2) @ offset)
        seen = (*truth[-1] + rng.normal(0, 1.5, 2),) if t != 100 else (0.0, 0.0)
        paw = replace(node("paw", 0, 0, 0), center=seen, spread=1.5 * 2**0.5, present=t != 100)
        nodes.append(replace(whole, rotation=50.0 * t, parts={"paw": paw}))
    found, (learned,) = with_smooth_parts(np.arange(400), nodes, None)
    errors = [x.parts["paw"].center for x in found] - np.array(truth)
    assert errors.std() < 1.5 * error
    assert np.abs(errors[100]).max() < (3 if persistence else 9)
    assert learned == pytest.approx(persistence, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("persistence", [0.0, 0.9])
def test_sampled_parts_sway_about_their_usual_places(key, persistence):
    def offsets(persistence):
        motion = Motion(acceleration=0, p_hide=0, part_persistence=persistence)
        _, (track,) = faces().sample_film(
            key, (40, 40), 500, {"face": 1}, motion=motion, starts=[(20, 20, 0, 0)]
        )
        own = np.array([[x.center for x in y.parts.values()] for y in track.nodes]).reshape(500, -1)
        return own - own.mean(axis=0)

    own = offsets(persistence)
    assert np.mean(own[1:] * own[:-1]) / own.var() == pytest.approx(persistence, abs=0.1)
    if persistence:
        assert own.std() == pytest.approx(offsets(0.0).std(), rel=0.2)
