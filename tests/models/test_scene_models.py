from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
import shapes
import staged

import compjax as cj
from compjax import models

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def from_crops():
    return models.fit_detector(jax.random.key(0), staged.crops(16), n_parts=2, progress=False)


def test_what_other_layouts_add_is_part_of_the_score():
    model, picture = (
        cj.load(FIXTURES / "release_c345498/landmarks.cjx"),
        shapes.letters(50, [(0, False)])[0],
    )
    (found,) = model.parse(picture).objects
    (best_layout,) = replace(model, log_layouts=0.0).parse(picture).objects
    assert found.score - best_layout.score == pytest.approx(model.log_layouts, abs=1e-3)
    assert model.log_layouts > 0.5
    assert [len(model.parse(picture, threshold=found.score + x).objects) for x in (-0.2, 0.2)] == [
        1,
        0,
    ]
    with pytest.raises(ValueError, match="log_layouts must be"):
        replace(model, log_layouts=-1)


@pytest.mark.slow
def test_a_threshold_moves_an_object_to_the_rivals_with_its_probability(key, from_crops):
    picture = staged.stage(100)[0]
    (found,) = from_crops.parse(picture).objects
    options = {"threshold": found.score + 1, "draws": 100, "progress": False}
    strict = from_crops.posterior(key, picture, **options)
    lenient = replace(from_crops, log_layouts=found.score).posterior(key, picture, **options)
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


def test_format_1_still_parses():
    model = cj.load(FIXTURES / "scene_model_v1.cjx")
    picture, truth = staged.stage(3)
    found = model.parse(picture).objects[0].parts["zero"].center
    assert found == pytest.approx(truth["zero"], abs=3)
