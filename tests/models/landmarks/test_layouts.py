import numpy as np
import pytest

from compjax.core.poses import rotation_matrix
from compjax.models.landmarks.layouts import fit_layouts
from compjax.models.landmarks.points import checked_points, partners_of, with_a_size

BIRD = np.array([[-3.0, 4], [-4, 2], [0, 2], [2, -1], [1, -7]])


def flock(count, degrees=0, mirrored=0.0, noise=0.05, hidden=0.0, seed=0):
    rng = np.random.default_rng(seed)
    angles, flips = rng.uniform(-degrees, degrees, count), rng.random(count) < mirrored
    turns = [rotation_matrix(x, 2) * [1, 1 - 2 * y] for x, y in zip(angles, flips, strict=True)]
    own = BIRD + rng.normal(0, noise, (count, 5, 2))
    places = rng.uniform(5, 10, (count, 1, 1)) * own @ np.swapaxes(turns, 1, 2)
    places[:, 3:][rng.random((count, 2)) < hidden] = np.nan
    return places + rng.uniform(100, 200, (count, 1, 2)), angles, flips


def fit(places, turning=False, partners=None):
    return fit_layouts(np.random.default_rng(0), places, turning, partners)


def test_poses_and_hidden_points_follow_from_the_others():
    places, angles, flips = flock(40, 180, mirrored=0.3, hidden=0.3)
    whole = flock(40, 180, mirrored=0.3)[0]
    found = fit(places, True, np.arange(5))
    assert len(found.means) == 1
    np.testing.assert_array_equal(found.mirrored, flips)
    for own, *pose, center, radius in zip(whole, *found[4:6], *found[2:4], strict=True):
        turn = rotation_matrix(pose[0], 2) * [1, 1 - 2 * pose[1]]
        np.testing.assert_allclose(center + radius * found.means[0] @ turn.T, own, atol=3)
    gaps = np.exp(1j * np.radians((found.rotation - angles) * (1 - 2 * flips)))
    assert abs(gaps.mean()) > 0.999


def test_facing_left_and_right_are_two_layouts_unless_mirrored():
    places, _, flips = flock(20, mirrored=0.4)
    found = fit(places)
    assert len(found.means) == 2
    assert len(set(zip(found.layout, flips, strict=True))) == 2
    assert len(fit(places, partners=np.arange(5)).means) == 1


def test_points_that_swap_are_renamed_in_a_mirrored_object():
    places, _, flips = flock(20, mirrored=0.3)
    partners = partners_of(list("abcde"), [("a", "b")], True)
    places[flips] = places[flips][:, partners]
    found = fit(places, partners=partners)
    np.testing.assert_array_equal(found.mirrored, flips)
    assert np.abs(found.points - found.means[0]).max() < 0.06


def test_the_covariance_from_a_few_objects_holds_for_new_ones():
    many = fit(flock(400, noise=0.3, seed=99)[0])
    few = [fit(flock(3, noise=0.3, seed=seed)[0]) for seed in range(30)]
    expected = np.mean([np.trace(x.covariance(0)) for x in few])
    errors = [np.square(many.points - x.means[0]).sum(axis=(1, 2)).mean() for x in few]
    assert expected == pytest.approx(np.mean(errors), rel=0.2)


def test_pictures_may_hold_no_object_or_several():
    points = {
        "a": [[], [(1, 2), (np.nan, 4)], (5, 6)],
        "b": [[], [(7, 8), (9, 9)], [(np.nan,) * 2]],
    }
    found = checked_points(points, np.full((3, 2), 10), "object")
    assert found.picture.tolist() == [1, 1, 2]
    assert found.known.tolist() == [[True, True], [False, True], [True, False]]
    with pytest.warns(UserWarning, match="skipped 2 of 3 objects .* image 1"):
        assert with_a_size(found, ["a", "b"]).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("swap", "mirror", "message"),
    [
        (["ab"], True, "pairs of names"),
        ([("a", "z")], True, "'z', which is none"),
        ([("a", "b"), ("b", "c")], True, "twice"),
        ([("a", "b")], False, "needs mirror"),
    ],
)
def test_bad_swaps_are_refused(swap, mirror, message):
    with pytest.raises(ValueError, match=message):
        partners_of(list("abc"), swap, mirror)
