import numpy as np
import pytest
import shapes

from compjax import models
from compjax.models.detector.collages import collages
from compjax.models.metrics import box_overlaps


def test_each_crop_lies_in_its_box_whatever_the_range_size_and_colour_of_the_background():
    rng = np.random.default_rng(0)
    crops = rng.integers(0, 256, (9, 20, 30, 1), np.uint8)
    crops[:, 0, :2, 0] = 0, 255
    pictures, boxes = collages(rng, crops, [rng.random((9, 200, 3)), 1e4 * rng.random((99, 99, 1))])
    assert [len(own) for own in boxes] == [2, 2, 2, 2, 1]
    pasted = [
        picture[top : top + height, left : left + width]
        for picture, own in zip(pictures, boxes, strict=True)
        for top, left, height, width in own.astype(int)
    ]
    assert np.allclose(np.array(pasted)[:, 1:-1, 1:-1], crops[:, 1:-1, 1:-1], atol=1e-3)
    assert 100 < np.median(pictures) < np.max(pictures) < 256
    assert not np.ptp(pictures, axis=-1).any()


@pytest.mark.slow
def test_a_network_that_learned_from_crops_finds_them_in_a_scene(key, real_weights):
    picture, boxes = shapes.discs(1, ["red"] * 8, (160, 160))
    crops = [picture[y : y + h, x : x + w] for y, x, h, w in np.rint(boxes).astype(int)]
    ground = [shapes.ground(np.random.default_rng(0), (160, 160))]
    model = models.fit_detector(key, crops, ground, front_end="dinov2", progress=False)
    scene, truth = shapes.discs(2, ["red"] * 3)
    found = np.array([node.box for node in model.parse(scene).objects])
    assert len(found) == 3
    assert box_overlaps(truth, found).max(axis=1).min() > 0.5


def test_boxes_that_fill_their_pictures_keep_their_classes_and_are_found_in_a_scene(key):
    labels = ["red", "blue"] * 8
    picture, boxes = shapes.discs(1, labels, (160, 160))
    crops = [picture[y : y + h, x : x + w] for y, x, h, w in np.rint(boxes).astype(int)]
    ground = [shapes.ground(np.random.default_rng(0), (160, 160))]
    marks = {"boxes": [[(0, 0, *x.shape[:2])] for x in crops], "labels": [[x] for x in labels]}
    model = models.fit_detector(key, crops, ground, **marks, front_end="color", progress=False)
    scene, truth = shapes.discs(2, labels[:3])
    found = model.parse(scene).objects
    overlaps = box_overlaps(truth, np.array([node.box for node in found]))
    assert len(found) == 3
    assert overlaps.max(axis=1).min() > 0.5
    assert [found[x].kind for x in overlaps.argmax(axis=1)] == labels[:3]
