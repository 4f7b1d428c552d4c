import numpy as np
import pytest

from compjax import models
from compjax.core.poses import rotation_matrix
from compjax.inference.parts.tiles import Tiles
from compjax.inference.parts.views import window_offsets
from compjax.models.detector import boxes
from compjax.models.metrics import box_overlaps

PICTURES = [np.eye(40), np.eye(40)]
BOX = [(5, 5, 20, 10)]


def test_a_window_is_clear_if_it_overlaps_no_box_by_much():
    marked = np.array([(10, 12, 30, 14), (35, 40, 18, 20)])
    table = boxes.checked_boxes([marked], None, np.array([[80, 80]]), "object")
    tiles = Tiles(np.zeros(1, int), np.array([[33.3, 36.1]]), np.diag([3.0, -3.0])[None])
    size = np.array([8.0, 5.5])
    centers = tiles.in_picture(window_offsets(24, (10, 7))).reshape(-1, 2)
    windows = np.hstack([centers - (3 * size - 1) / 2, np.tile(3 * size, (len(centers), 1))])
    expected = box_overlaps(windows, marked).max(axis=1) < 0.4
    assert 10 < np.sum(~expected) < 60
    np.testing.assert_array_equal(boxes.clear_of(table, tiles, 24, (10, 7), size).ravel(), expected)


def test_outlines_fit_every_aspect_tightly():
    sizes = 60 * np.exp(np.outer(np.linspace(-0.2, 0.8, 30), [0.5, -0.5]))
    outlines = [(*(-2 * x.box), *(4 * x.box)) for x in boxes.outlines_for("any", sizes, 4)]
    assert box_overlaps(np.hstack([-sizes / 2, sizes]), outlines).max(axis=1).min() > 0.85
    assert len(boxes.outlines_for("any", sizes[:3], 4)) == 1


def test_a_turned_thing_has_its_own_size_and_stands_upright():
    angles = np.arange(0, 180, 15.0)
    upright = np.array([np.abs(rotation_matrix(x + 20, 2)) @ (50, 18) for x in angles])
    tilt, sizes = boxes._own_sizes(upright, angles)
    assert tilt == 20
    np.testing.assert_allclose(sizes, np.tile([50, 18], (12, 1)), rtol=0.03)


def test_a_box_that_is_too_small_is_skipped_with_a_warning():
    table = boxes.checked_boxes([BOX, [(3, 3, 20, 4)]], None, np.full((2, 2), 40), "object")
    with pytest.warns(UserWarning, match="skipped 1 of 2 boxes .* image 1"):
        assert boxes.large_enough(table).tolist() == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boxes": [BOX]}, "each of the 2 pictures"),
        ({"boxes": [BOX, [(1, 2, 3)]]}, r"image 1: .*\(n, 4\)"),
        ({"boxes": [BOX, [(np.nan, 2, 30, 30)]]}, "image 1: .*finite"),
        ({"boxes": [BOX, [(45, 2, 30, 30)]]}, "image 1: .*outside"),
        ({"boxes": [BOX, BOX], "labels": [["a"], ["a", "b"]]}, "image 1: .*1 boxes but 2 labels"),
        ({"boxes": [[], []]}, "no box of at least 8"),
        ({"labels": ["a", "b"]}, "need `boxes`"),
        ({"boxes": [BOX, BOX], "front_end": "hog"}, 'one of "pixels"'),
        ({"boxes": [BOX, BOX], "rotations": "all"}, 'must be "any"'),
    ],
)
def test_bad_boxes_are_refused(key, options, message):
    with pytest.raises(ValueError, match=message):
        models.fit_detector(key, PICTURES, **options)
