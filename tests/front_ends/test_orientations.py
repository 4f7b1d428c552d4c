"""Oriented channels, against pictures that are really turned."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import ndimage

import compjax as cj
from compjax import inference
from compjax.core.poses import Pose
from compjax.front_ends.orientations import turn_channels
from compjax.inference.templates.candidates import averages, exemplars
from compjax.templates import ExponentialLaw, FrontEnd, PoseGrid

FRONT_END = FrontEnd(orientations=12, stride=2, blur=1.0)
ANGLES = (0, 37, 90, 200)
DIGITS, LABELS = cj.datasets.digits()
SEVEN = np.pad(DIGITS[LABELS == 7][0], 6)
MIDDLE = np.s_[..., 5:15, 5:15, :]
FIXTURE = Path(__file__).parents[1] / "fixtures" / "turning_mixture_v2.cjx"
pytestmark = pytest.mark.usefixtures("quick_compilation")


def turned(picture, degrees):
    return ndimage.rotate(picture, degrees, reshape=False, order=3)


def correlation(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


PICTURES = np.stack([turned(SEVEN, degrees) for degrees in ANGLES])
UPRIGHT = FRONT_END(SEVEN)[MIDDLE]


def mixture(turns_channels=True):
    grid = PoseGrid((10, 10), rotations=ANGLES, turns_channels=turns_channels)
    model = cj.TemplateMixture.from_templates(UPRIGHT[None], grid, ExponentialLaw(500.0))
    return replace(model, front_end=FRONT_END)


def test_a_quarter_turn_of_the_picture_is_exact():
    expected = FRONT_END(np.rot90(SEVEN))
    turned = turn_channels(np.rot90(FRONT_END(SEVEN)), Pose(1.0, 90.0).matrix)
    np.testing.assert_allclose(turned, expected, atol=1e-4)


def test_a_reflection_of_the_picture_is_exact():
    mirrored = turn_channels(FRONT_END(SEVEN)[:, ::-1], Pose(2.0, 0.0, mirrored=True).matrix)
    np.testing.assert_allclose(mirrored, FRONT_END(SEVEN[:, ::-1]), atol=1e-4)


def test_an_odd_angle_is_shared_between_neighbours():
    found = jax.vmap(turn_channels, (None, 0))(
        np.array([8.0, 0, 0, 0]), Pose(1.0, np.array([22.5, -405, 360])).matrix
    )
    np.testing.assert_allclose(found, [[6, 0, 0, 2], [4, 4, 0, 0], [8, 0, 0, 0]], atol=1e-5)
    np.testing.assert_allclose(turn_channels(np.array([3.0]), Pose(1.0, 37.0).matrix), [3])


def test_a_template_matches_a_turned_picture_at_its_angle():
    found, still = mixture().align(PICTURES), mixture(False).align(PICTURES)
    assert found.rotation.tolist() == list(ANGLES)
    np.testing.assert_allclose(found.center, 19.5, atol=0.1)
    assert found.correlation.min() > 0.9
    assert still.correlation[1:].max() < 0.6


def test_a_scan_peaks_on_the_turned_object():
    (found,) = mixture().scan(PICTURES[1], correlations=True)
    row, column = np.unravel_index(found.log_ratio.argmax(), found.log_ratio.shape)
    assert (found.rows[row], found.columns[column]) == (19.5, 19.5)
    assert found.correlations.max() > 0.9


def test_a_sample_is_the_cells_of_a_turned_picture(key):
    model = replace(mixture(), rotation_weights=np.array([[0, 0, 1.0, 0]]))
    with pytest.warns(UserWarning, match=r"no room for 2 of 4 rotations \(37, 200\)"):
        cells = model.sample(key, size=(10, 10))
    assert correlation(cells, FRONT_END(PICTURES[2])[MIDDLE]) > 0.95


def test_candidates_from_turned_pictures_stand_upright():
    model, rng = mixture(), np.random.default_rng(0)
    cells, pose = FRONT_END(PICTURES), jax.device_get(model.align(PICTURES))
    in_cells = replace(pose, center=(pose.center - 0.5) / 2)
    means, _ = averages(rng, model, cells, in_cells, least=4)
    assert correlation(means[0], UPRIGHT) > 0.95
    _, middle = exemplars(rng, cells[[2, 2]], replace(model.poses, rotations=(90,)), 2)
    assert correlation(middle, UPRIGHT) > 0.99


@pytest.mark.slow
def test_a_new_fit_learns_one_template_from_all_angles(key, tmp_path):
    sevens = np.pad(DIGITS[LABELS == 7][:12], [(0, 0), (6, 6), (6, 6)])
    angles = np.tile(ANGLES, 3)
    pictures = list(map(turned, sevens, angles))
    options = {"rotations": ANGLES, "front_end": FRONT_END, "start": UPRIGHT[None]}
    options |= {"checkpoint": tmp_path / "fit.cjx", "progress": False}
    for max_steps in (1, 4):
        fit = inference.fit_templates(key, pictures, 1, (10, 10), max_steps=max_steps, **options)
    assert fit.model.poses.turns_channels
    assert (np.diff(fit.objective) > 0).all()
    # One of these sevens is much like itself upside down.
    assert (np.abs(fit.model.align(pictures).rotation - angles) < 20).sum() >= 11
    mean = FRONT_END(sevens)[MIDDLE].mean(axis=0)
    assert correlation(fit.model.templates, mean) > max(0.8, correlation(UPRIGHT, mean))


def test_format_2_stores_whether_channels_turn(tmp_path):
    cj.save(tmp_path / "still.cjx", mixture(False))
    assert not cj.load(tmp_path / "still.cjx").poses.turns_channels
    expected = mixture().log_ratio(PICTURES)
    np.testing.assert_allclose(cj.load(FIXTURE).log_ratio(PICTURES), expected, rtol=1e-3)
