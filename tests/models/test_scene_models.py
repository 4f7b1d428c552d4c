from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
import staged
from scipy.special import log_softmax

import compjax as cj
from compjax import models
from compjax.models.landmarks.training import _compose

PICTURES, POINTS = staged.examples(16)


@pytest.fixture(scope="module")
def from_crops():
    return models.fit_detector(jax.random.key(0), staged.crops(16), n_parts=2, progress=False)


def test_landmarks_are_found_in_new_pictures(landmarks):
    near = []
    for picture, truth in map(staged.stage, range(100, 120)):
        for best in landmarks.parse(picture).objects[:1]:
            near += [np.hypot(*(best.parts[name].center - truth[name])) < 4 for name in truth]
    assert sum(near) >= 34
    assert (best.kind, list(best.parts)) == ("code", ["zero", "seven"])


def ring_of_points(landmarks, count):
    angles = 2 * np.pi * np.arange(count) / count
    ring = 10 * np.column_stack([np.sin(angles), np.cos(angles)])
    terminals = dict.fromkeys(map(str, range(count)), landmarks.grammar.kinds["zero"])
    return _compose(terminals, "ring", [(ring, np.zeros((2 * count,) * 2))], [1], 1e-5)


def test_crowded_points_do_not_multiply_the_cost_of_a_layout(landmarks):
    """Were each of 40 points as free as each of 4, the prior would outweigh any evidence."""

    def entropy(count):
        whole = ring_of_points(landmarks, count)[0].kinds["ring"]
        spread = np.log1p(12 * np.diag(whole.covariance) / landmarks.grammar.stride**2).sum() / 2
        return spread - sum(np.log(part.presence) for part in whole.parts)

    assert entropy(40) < 1.5 * entropy(4)


def test_crowded_points_are_allowed_most_of_what_their_usual_layout_costs(landmarks):
    grammar, leeway = ring_of_points(landmarks, 40)
    whole, cells = grammar.kinds["ring"], np.arange(-20, 21)[:, None]
    means = np.ravel([part.at for part in whole.parts]) / grammar.stride
    variances = np.diag(whole.covariance) / grammar.stride**2 + 1 / 12
    likeliest = log_softmax(-((cells - means) ** 2) / variances / 2, axis=0).max(axis=0)
    cost = -likeliest.sum() - sum(np.log(part.presence) for part in whole.parts)
    assert 0.7 * cost < leeway < cost
    assert landmarks.leeway < 0.5 * leeway


def test_a_leeway_lowers_the_threshold_and_is_stored(landmarks, tmp_path):
    picture = staged.stage(100)[0]
    (found,) = landmarks.parse(picture).objects
    cj.save(tmp_path / "lenient.cjx", replace(landmarks, leeway=found.score))
    above = found.score + 1
    assert landmarks.parse(picture, threshold=above).objects == ()
    (again,) = cj.load(tmp_path / "lenient.cjx").parse(picture, threshold=above).objects
    assert again.score == pytest.approx(found.score)
    with pytest.raises(ValueError, match="leeway must be"):
        replace(landmarks, leeway=-1)


@pytest.mark.slow
def test_a_threshold_moves_an_object_to_the_rivals_with_its_probability(key, landmarks):
    picture = staged.stage(100)[0]
    (found,) = landmarks.parse(picture).objects
    options = {"threshold": found.score + 1, "draws": 100, "progress": False}
    strict = landmarks.posterior(key, picture, **options)
    lenient = replace(landmarks, leeway=found.score).posterior(key, picture, **options)
    assert strict.parse.objects == ()
    assert strict.rivals[0].probability == pytest.approx(lenient.parse.objects[0].probability, 0.05)


@pytest.mark.slow
def test_the_detector_finds_objects_at_other_scales(from_crops):
    found = []
    for seed in range(100, 110):
        picture, truth = staged.stage(seed, (110, 130), scale=1.5)
        for best in from_crops.parse(picture, scales=(1, 1.22, 1.5, 1.8)).objects:
            gap = np.hypot(*(best.center - (truth["zero"] + truth["seven"]) / 2))
            assert best.box[2:] == pytest.approx((28 * best.scale, 56 * best.scale))
            found.append(gap < 6 and best.scale > 1)
    assert 8 <= sum(found) <= len(found) <= 10


def test_parts_may_be_clutter_but_an_outline_may_not(from_crops):
    found = from_crops.parse(staged.stage(100)[0], threshold=1e4)
    assert not found.objects
    assert {node.kind for node in found.clutter} == {"part 1", "part 2"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["landmarks", "from_crops"])
def test_blank_and_tiny_pictures_hold_no_object(name, request):
    model, picture = request.getfixturevalue(name), staged.stage(100)[0]
    assert model.parse(np.full((80, 90), 7)).objects == model.parse(picture[:12]).objects == ()


@pytest.mark.slow
def test_a_photograph_without_the_object_has_a_posterior(key, landmarks):
    posterior = landmarks.posterior(key, staged.PHOTOS[7][:80, :80], progress=False)
    assert (posterior.parse.objects, posterior.rivals) == ((), ())


def test_a_faulty_background_is_not_blamed_on_an_example(key):
    with pytest.raises(ValueError, match=r"^background image 1: .*NaN") as caught:
        models.fit_landmarks(key, PICTURES, POINTS, background=[np.eye(9), np.eye(9) * np.nan])
    assert not isinstance(caught.value, cj.templates.ImageError)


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
        ({"a": POINTS["zero"] * np.nan}, "'a' is labelled in no picture"),
        ({"a": POINTS["zero"], "b": [np.ones((2, 2))] * 16}, "image 0: .* number of objects"),
        ({"a": POINTS["zero"], "b": POINTS["zero"]}, "within a pixel"),
        ({"object": POINTS["zero"]}, "another name"),
    ],
)
def test_bad_points_are_refused(key, points, message):
    with pytest.raises(ValueError, match=message):
        models.fit_landmarks(key, PICTURES, points)
