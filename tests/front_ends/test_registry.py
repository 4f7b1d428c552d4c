"""What every registered front end must do, and that a new one is one class and one line."""

import csv
from dataclasses import dataclass, field, replace

import jax
import numpy as np
import pytest
import staged
from PIL import Image
from scipy import ndimage

import compjax as cj
from compjax import inference, models
from compjax.cli import main
from compjax.core.poses import Pose
from compjax.front_ends.base import (
    AbstractFrontEnd,
    FeatureMap,
    Recipe,
    Sample,
    planes_of,
    unit_range,
)
from compjax.front_ends.orientations import turn_channels
from compjax.front_ends.registry import FRONT_ENDS, build
from compjax.io import storage
from compjax.scenes.chart.lattice import levels_about, squares
from compjax.scenes.chart.pyramid import view
from compjax.templates import FrontEnd

QUIET = {"progress": False}
GREY = staged.PHOTOS[2][:64, :64].astype(float)
COLORED = np.stack([GREY, GREY.T, GREY[::-1]], axis=-1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Details(AbstractFrontEnd):
    stride: int = field(default=1, metadata={"static": True})
    color = False
    name = "details"
    channels = 2

    def features(self, picture):
        unit = unit_range(picture)[..., 0]
        return FeatureMap.of(np.dstack([unit - ndimage.gaussian_filter(unit, x) for x in (4, 8)]))


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(storage._TYPES, "details", Details)
    monkeypatch.setitem(FRONT_ENDS, "details", Details())


@pytest.fixture(
    params=[
        pytest.param(name, marks=[pytest.mark.slow] * front.is_pretrained)
        for name, front in {**FRONT_ENDS, "details": Details()}.items()
    ]
)
def name(request):
    if FRONT_ENDS.get(request.param, Details()).is_pretrained:
        request.getfixturevalue("real_weights")
    return request.param


@pytest.fixture
def front(name):
    return inference.fit_front_end(name, [COLORED], stride=4)


def picture_for(front):
    return COLORED if front.color else GREY


def test_it_has_its_name_its_stride_and_its_channels(name, front):
    assert (front.name, front.stride) == (name, 4)
    picture = picture_for(front)
    assert front(picture[:50]).shape == (12, 16, front.channels)
    assert front(picture[:3]).shape == (0, 16, front.channels)
    np.testing.assert_allclose(front(np.stack([picture**2, picture]))[1], front(picture), atol=1e-4)


def test_gain_and_offset_do_not_matter(front):
    picture = picture_for(front)
    np.testing.assert_allclose(front(255 * picture + 1e3), front(picture), atol=2e-3)


def test_a_file_gives_it_back(front, tmp_path):
    cj.save(tmp_path / "front.cjx", front)
    picture = picture_for(front)
    np.testing.assert_array_equal(cj.load(tmp_path / "front.cjx")(picture), front(picture))


@pytest.mark.parametrize("whitening", ["fixed", "none"])
def test_it_takes_every_learner_s_recipe_and_is_fitted_only_once(name, whitening):
    sample, recipe = Sample.of([COLORED]), Recipe(4, whitening=whitening, channels=8, patches=256)
    front = build(name, sample, recipe)
    assert front.stride == 4
    assert np.ptp(front(picture_for(front))) > 0
    assert build(front, sample, Recipe(2)) is front


def test_a_block_is_a_piece_of_the_whole(front):
    planes = np.atleast_3d(picture_for(front))
    planes = np.tile(planes, (3, 1, 1)) if front.is_local else planes  # Longer than its halo.
    block = front.reader(planes)(np.array([2, 3]), np.array([9, 14]))
    np.testing.assert_allclose(block, front.of_planes(planes)[2:9, 3:14], atol=1e-3)


def test_the_channels_that_it_calls_directions_turn_with_the_picture(name):
    front = build(name, Sample.of([COLORED]), Recipe(4, whitening="none", patches=256))
    if not front.is_local:
        assert front.orientations == 0
        return
    picture, count = picture_for(front), front.orientations
    expected = np.rot90(front(picture)).copy()
    if count:
        expected[..., :count] = turn_channels(expected[..., :count], Pose(rotation=90.0).turn)
    np.testing.assert_allclose(front(np.rot90(picture)), expected, atol=2e-3)


@pytest.mark.slow
def test_a_search_sees_the_same_cells_at_the_upright_pose(front):
    picture = picture_for(front)
    levels = levels_about(np.full((1, 2), 31.5), 4 * np.eye(2)[None], front.stride, 16)
    lattice = squares(levels, 1, np.array(picture.shape[:2]), front.stride, 16, 1)
    planes = planes_of(np.atleast_3d(picture), front.color).astype(np.float32)
    (seen,) = view(front, front.project(front.features(planes)), lattice)
    # Features are pooled by a mipmap in a search, and otherwise by a triangle.
    least = 0.999 if front.is_local else 0.95
    assert np.corrcoef(seen.ravel(), front(picture).ravel())[0, 1] > least


@pytest.mark.parametrize(
    "number",
    ["black", "contrast_cells", "faint", "surround_cells", "truncate", "gradient_per_step"],
)
def test_the_numbers_of_the_filters_are_in_their_file(number, tmp_path):
    usual = FrontEnd(4, stride=4, log=True)
    other = replace(usual, **{number: 0.6 * getattr(usual, number)})
    cj.save(tmp_path / "front.cjx", other)
    np.testing.assert_array_equal(cj.load(tmp_path / "front.cjx")(GREY), other(GREY))
    assert np.abs(other(GREY) - usual(GREY)).max() > 1e-3
    cj.save(tmp_path / "front.cjx", replace(usual, **{number: 0.0}))
    with pytest.raises(ValueError, match="must be above 0"):
        cj.load(tmp_path / "front.cjx")


def reloaded(model, folder):
    cj.save(folder / "model.cjx", model)
    model = cj.load(folder / "model.cjx")
    assert isinstance(model.front_end, Details)
    return model


@pytest.mark.slow
def test_a_new_name_serves_templates(key, tmp_path):
    threes, ones = (staged.DIGITS[digit == staged.LABELS][:12] for digit in (3, 1))
    fit = inference.fit_templates(key, threes, 1, (24, 24), front_end="details", **QUIET)
    model = reloaded(fit.model, tmp_path)
    assert np.median(model.log_ratio(threes)) > model.log_ratio(ones).max()


@pytest.mark.slow
def test_a_new_name_serves_a_classifier(key, tmp_path):
    model = models.fit_classifier(key, staged.DIGITS[:2], [0, 1], front_end="details", **QUIET)
    found = reloaded(model, tmp_path).predict(staged.DIGITS[[10, 11, 20, 21]])
    assert found.tolist() == [0, 1, 0, 1]


@pytest.mark.slow
def test_a_new_name_serves_a_tracker_whose_numbers_are_in_its_file(key, tmp_path):
    frames = np.stack([staged.PHOTOS[0][t : t + 120, 2 * t : 2 * t + 160] for t in range(6)])
    tracker = models.fit_tracker(key, frames[0], (30, 90, 50, 44), front_end="details")
    (track,) = reloaded(tracker, tmp_path).track(frames, **QUIET)
    corner, size = np.split(track.boxes[-1], 2)
    np.testing.assert_allclose(corner + size / 2, (50, 102), atol=1)
    doubtful = replace(tracker, following=replace(tracker.following, even_memory=2.0))
    (lost,) = reloaded(doubtful, tmp_path).track(frames, **QUIET)
    assert lost.stay_probability[-1] < 0.5 < track.stay_probability[-1]


@pytest.mark.slow
def test_a_new_name_serves_landmarks(key, tmp_path):
    pictures, points = staged.examples(12)
    model = models.fit_landmarks(key, pictures, points, front_end="details", mirror=True, **QUIET)
    found = reloaded(model, tmp_path).parse(pictures[0]).objects[0]
    np.testing.assert_allclose(found.parts["seven"].center, points["seven"][0], atol=4)


@pytest.mark.slow
def test_a_new_name_serves_a_detector_and_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    picture = np.random.default_rng(0).random((96, 112)) / 4
    corners = [(top, left) for top in (6, 56) for left in (4, 42, 78)]
    for top, left in corners:
        picture[top : top + 28, left : left + 28] += 0.7 * staged.DIGITS[0]
    Image.fromarray(np.uint8(255 * picture)).save("a.png")
    line = "find a.png --like 6,4,28,28 --like 6,42,28,28 --front-end details --save-model m.cjx"
    with pytest.raises(SystemExit, match=r"^0$"):
        main(line.split())
    rows = list(csv.DictReader(capsys.readouterr().out.split()))[:6]
    found = np.array([(float(x["top"]), float(x["left"])) for x in rows])
    assert np.linalg.norm(found[:, None] - np.array(corners)[None], axis=-1).min(axis=0).max() < 3
    assert isinstance(cj.load("m.cjx").front_end, Details)
