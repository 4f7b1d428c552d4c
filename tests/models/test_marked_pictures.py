"""Detectors and landmarks from whole pictures, on shapes whose truth is known."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapes

import compjax as cj
from compjax import inference, models
from compjax.models.metrics import box_overlaps

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
LABELS = ["red", "blue", "red"]


def boxes_of(parse):
    return np.array([node.box for node in parse.objects])


def test_with_no_weights_the_default_says_so_and_sees_colour(monkeypatch, tmp_path):
    pictures, boxes = zip(*(shapes.discs(seed, LABELS) for seed in range(6)), strict=True)
    options = {"boxes": boxes, "labels": [LABELS] * 6, "progress": False}
    with pytest.warns(inference.FitWarning, match="built-in front end alone: cannot download"):
        model = models.fit_detector(KEY, pictures, **options)
    monkeypatch.setenv("COMPJAX_DINOV2", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="set COMPJAX_DINOV2"):
        models.fit_detector(KEY, pictures, **options)
    assert "color" in repr(model)
    picture, truth = shapes.discs(50, LABELS * 2)
    found = model.parse(picture)
    overlaps = box_overlaps(truth, boxes_of(found))
    assert overlaps.shape == (6, 6)
    assert overlaps.max(axis=1).min() > 0.7
    assert [found.objects[index].kind for index in overlaps.argmax(axis=1)] == LABELS * 2


def edges(picture):
    grey = picture.mean(axis=-1)[::2, ::2]
    return jnp.stack([grey, *jnp.gradient(grey)], axis=-1)


def test_a_few_boxes_find_the_rest_through_a_function_of_ones_own(tmp_path):
    picture, truth = shapes.discs(0, ["white"] * 20, (160, 192))
    options = {"boxes": [truth[:3]], "exhaustive": False, "front_end": edges, "progress": False}
    model = models.fit_detector(KEY, [picture], **options)
    found = boxes_of(model.parse(picture))
    assert len(found) == 20
    assert box_overlaps(truth, found).max(axis=1).min() > 0.6
    cj.save(tmp_path / "own.cjx", model)
    again = cj.load(tmp_path / "own.cjx", front_end=edges)
    np.testing.assert_array_equal(boxes_of(again.parse(picture)), found)


def test_boxes_need_not_say_which_way_their_objects_face():
    angles = [0, 0, 0, 40, 100, 160, 215, 290]
    pictures, boxes, _ = zip(
        *(shapes.letters(seed, [(x, seed in (4, 6))]) for seed, x in enumerate(angles)), strict=True
    )
    options = {"rotations": "any", "mirror": True, "front_end": "gradients"}
    model = models.fit_detector(KEY, pictures, boxes=boxes, progress=False, **options)
    picture, truth, _ = shapes.letters(50, [(130, False), (250, True)])
    found = sorted(model.parse(picture).objects, key=lambda node: node.center[1])
    for node, box in zip(found, truth, strict=True):
        assert box_overlaps([node.box], [box]) > 0.7


def marked_letters(poses):
    """Two letters a picture, with a fifth of the feet unlabelled."""
    pictures, _, places = zip(*map(shapes.letters, range(len(poses)), poses), strict=True)
    places = np.array(places)
    places[::3, 0, 0] = np.nan
    return pictures, dict(zip(shapes.ENDS, np.moveaxis(places, 2, 0), strict=True))


def errors_of(parse, truth, names=tuple(shapes.ENDS)):
    found = sorted(parse.objects, key=lambda node: node.center[1])
    centers = [[node.parts[name].center for name in names] for node in found]
    return np.linalg.norm(centers - truth, axis=-1)


def test_objects_that_face_both_ways_are_found_so_unasked():
    pictures, points = marked_letters([[(0, False), (0, True)]] * 6)
    model = models.fit_landmarks(
        KEY, pictures, points, kind="F", front_end="pixels", progress=False
    )
    picture, _, truth = shapes.letters(50, [(0, True), (0, False)])
    posterior = model.posterior(KEY, picture, draws=50, progress=False)
    found = posterior.parse
    assert [node.kind for node in found.objects] == ["F", "F"]
    assert len({node.mirrored for node in found.objects}) == 2
    assert errors_of(found, truth).max() < 3
    assert min(x.probability for node in found.objects for _, x in node.walk()) > 0.8
    assert all(0.5 < x.spread < 4 for node in found.objects for x in node.parts.values())


def test_points_are_found_at_any_heading_and_swap_when_mirrored():
    poses = [[(45 * seed, False), (100 - 70 * seed, seed < 3)] for seed in range(6)]
    pictures, points = marked_letters(poses)
    flips = np.array(poses)[..., 1:] > 0
    foot, top = points["foot"], points["top"]
    points |= {"foot": np.where(flips, top, foot), "top": np.where(flips, foot, top)}
    options = {"rotations": "any", "mirror": True, "swap": [("foot", "top")], "progress": False}
    model = models.fit_landmarks(KEY, pictures, points, front_end="gradients", **options)
    picture, _, truth = shapes.letters(50, [(200, False), (75, True)])
    truth[1] = truth[1, [1, 0, 2]]
    assert errors_of(model.parse(picture, n_objects=2), truth).max() < 4


def test_format_2_of_a_detector_from_boxes_still_parses():
    model = cj.load(Path(__file__).parents[1] / "fixtures/box_detector_v2.cjx")
    picture, truth = shapes.discs(50, ["red", "red"])
    assert box_overlaps(truth, boxes_of(model.parse(picture))).max(axis=1).min() > 0.6
    assert (model.mirror, model.front_end.name, model.points) == (True, "color", ())
