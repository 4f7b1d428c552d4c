"""Procrustes analysis, on flocks whose poses are known."""

import numpy as np
import pytest

from compjax.core.mipmap import grid
from compjax.core.poses import Pose, rotation_matrix
from compjax.inference.voting.learning.points.shapes import learn_shape
from compjax.inference.voting.points.shapes import Alignment, as_complex, as_pairs

BIRD = np.array([[-3.0, 4], [-4, 2], [0, 2], [2, -1], [1, -7]])


def flock(count, degrees=0, mirrored=0.0, noise=0.05, hidden=0.0, seed=0):
    rng = np.random.default_rng(seed)
    angles, flips = rng.uniform(-degrees, degrees, count), rng.random(count) < mirrored
    turns = [rotation_matrix(x, 2) * [1, 1 - 2 * y] for x, y in zip(angles, flips, strict=True)]
    own = BIRD + rng.normal(0, noise, (count, 5, 2))
    places = rng.uniform(5, 10, (count, 1, 1)) * own @ np.swapaxes(turns, 1, 2)
    places[:, 3:][rng.random((count, 2)) < hidden] = np.nan
    return places + rng.uniform(100, 200, (count, 1, 2)), angles, flips


def fit(places, turns=None, mirror=None, partners=(0, 1, 2, 3, 4)):
    return learn_shape(as_complex(places), partners, turns, mirror, 4.0)


def test_an_alignment_is_a_pose_as_nodes_have_it():
    poses = Pose(np.array([2.0, 3]), np.array([30.0, -110]), np.array([False, True]))
    factors = poses.scale * np.exp(1j * np.radians(poses.rotation))
    own, steps = Alignment(np.array([5 + 7j, 1 - 2j]), factors, poses.mirrored), grid(2)
    np.testing.assert_allclose(own.frames(1.0).matrix, poses.matrix, atol=1e-9)
    places = own.in_picture(as_complex(steps))
    np.testing.assert_allclose(as_pairs(places), own.frames(1.0).places(steps), atol=1e-9)
    np.testing.assert_allclose(own.in_object(places), [as_complex(steps)] * 2)
    np.testing.assert_allclose(own.then(own).in_picture(as_complex(steps)), own.in_picture(places))


def test_poses_and_hidden_points_follow_from_the_others():
    places, _, flips = flock(40, 180, mirrored=0.3, hidden=0.3)
    found = fit(places, turns=True, mirror=True)
    assert len(set(found.poses.mirrored == flips)) == 1
    expected = as_pairs(found.poses.in_picture(as_complex(found.shape.mean)))
    np.testing.assert_allclose(expected, flock(40, 180, mirrored=0.3)[0], atol=3)


@pytest.mark.parametrize(
    ("degrees", "mirrored", "turns", "mirror"),
    [(8, 0, False, False), (40, 0, True, False), (180, 0, True, False), (40, 0.4, False, True)],
)
def test_the_marks_say_whether_objects_turn_and_face_both_ways(degrees, mirrored, turns, mirror):
    shape = fit(flock(20, degrees, mirrored)[0]).shape
    assert (shape.turns, shape.mirror) == (turns, mirror)


def test_points_that_swap_are_renamed_in_a_mirrored_object():
    (places, _, flips), partners = flock(20, mirrored=0.3), (1, 0, 2, 3, 4)
    places[flips] = places[flips][:, partners]
    found = fit(places, mirror=True, partners=partners)
    assert len(set(found.poses.mirrored == flips)) == 1
    own = found.poses.in_object(found.shape.renamed(as_complex(places), found.poses.mirrored))
    assert np.abs(own - as_complex(found.shape.mean)).max() < 0.06


def test_only_a_symmetric_shape_learns_from_its_mirror_image():
    noise, partners = np.random.default_rng(0).normal(0, 1, (12, 5, 2)), (1, 0, 2, 3, 4)
    face = np.array([(0, -15), (0, 15), (15, 0), (30, 0), (45, 0)]) + noise
    found = fit(face, partners=partners)
    assert (found.flips, found.shape.mirror, found.poses.mirrored.any()) == (True, False, False)
    face[:, 3, 1] += 25
    assert not fit(face, partners=partners).flips


def test_a_point_that_swings_far_does_not_move_the_whole():
    places = 10 * BIRD + np.random.default_rng(0).normal(0, 0.3, (30, 5, 2))
    places[:, 2, 1] += np.linspace(-90, 90, 30)
    assert fit(places).poses.center.std() < 0.4 * as_complex(places).mean(axis=1).std()
