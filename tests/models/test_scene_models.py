from pathlib import Path

import jax
import numpy as np
import pytest
import staged

import compjax as cj
from compjax import models, plots

PICTURES, POINTS = staged.examples(16)


@pytest.fixture(scope="module")
def landmarks():
    return models.fit_landmarks(jax.random.key(0), PICTURES, POINTS, kind="code", progress=False)


@pytest.fixture(scope="module")
def detector():
    return models.fit_detector(jax.random.key(0), staged.crops(16), n_parts=2, progress=False)


def test_landmarks_are_found_in_new_pictures(landmarks):
    near = []
    for picture, truth in map(staged.stage, range(100, 120)):
        for best in landmarks.parse(picture).objects[:1]:
            near += [np.hypot(*(best.parts[name].center - truth[name])) < 4 for name in truth]
    assert sum(near) >= 34
    assert (best.kind, list(best.parts)) == ("code", ["zero", "seven"])


def test_the_detector_finds_objects_at_other_scales(detector):
    found = []
    for seed in range(100, 110):
        picture, truth = staged.stage(seed, (110, 130), scale=1.5)
        for best in detector.parse(picture, scales=(1, 1.22, 1.5, 1.8)).objects[:1]:
            gap = np.hypot(*(best.center - (truth["zero"] + truth["seven"]) / 2))
            found.append(gap < 6 and best.box[2:] == (42, 84))
    assert sum(found) >= 8


@pytest.mark.parametrize("name", ["landmarks", "detector"])
def test_empty_pictures_and_a_round_trip(name, request, tmp_path):
    model, picture = request.getfixturevalue(name), staged.stage(100)[0]
    assert model.parse(np.full((80, 90), 7)).objects == model.parse(picture[:12]).objects == ()
    cj.save(tmp_path / "model.cjx", model)
    assert (
        cj.load(tmp_path / "model.cjx").parse(picture).to_json() == model.parse(picture).to_json()
    )
    assert {text.get_text() for text in plots.terminals(model.grammar).texts} < {
        *model.grammar.kinds
    }


def test_gain_offset_and_colour_make_no_difference(landmarks):
    picture = staged.stage(100)[0]
    plain = landmarks.parse(picture).objects[0]
    changed = landmarks.parse(picture[..., None] * [900.0, 500, 100] + 1e4).objects[0]
    assert (*changed.center, changed.score) == pytest.approx((*plain.center, plain.score), abs=0.05)


def test_format_1_still_parses():
    model = cj.load(Path(__file__).parents[1] / "fixtures/scene_model_v1.cjx")
    picture, truth = staged.stage(3)
    found = model.parse(picture).objects[0].parts["zero"].center
    assert found == pytest.approx(truth["zero"], abs=3)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ({}, "points must map"),
        ({"a": POINTS["zero"][1:]}, r"'a' have shape \(15, 2\)"),
        (
            {"a": POINTS["zero"] + 500 * (np.arange(16) == 3)[:, None]},
            "image 3: a at row .* outside",
        ),
        ({"a": POINTS["zero"] * np.nan}, "image 0: a at row nan"),
        ({"a": POINTS["zero"], "b": POINTS["zero"]}, "within a pixel"),
        ({"object": POINTS["zero"]}, "another name"),
    ],
)
def test_bad_points_are_refused(key, points, message):
    with pytest.raises(ValueError, match=message):
        models.fit_landmarks(key, PICTURES, points)
