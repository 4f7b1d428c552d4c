import numpy as np
import pytest

from compjax import models
from compjax.models.detector.boxes import gathered

PICTURES = [np.eye(40), np.eye(40)]
BOX = [(5, 5, 20, 10)]


def test_a_box_that_is_too_small_is_skipped_with_a_warning():
    with pytest.warns(UserWarning, match="skipped 1 of 2 boxes .* image 1"):
        marks, _ = gathered([(40, 40)] * 2, "object", boxes=[BOX, [(3, 3, 5, 2)]])
    assert [(len(x.boxes), len(x.ignored)) for x in marks] == [(1, 0), (0, 1)]


def test_an_ignored_box_is_no_example():
    (own,), _ = gathered([(40, 40)], "object", boxes=[[*BOX, (1, 20, 9, 9)]], ignore=[BOX])
    assert own.boxes.tolist() == [[1, 20, 9, 9]]
    assert own.ignores(np.array([*BOX, (30, 30, 9, 9)], float)).tolist() == [True, False]


def test_a_picture_may_lack_a_mask():
    marks, _ = gathered([(40, 40)] * 2, "object", boxes=[BOX, BOX], masks=[None, PICTURES[0]])
    assert [x.mask is None for x in marks] == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boxes": [BOX]}, "each of the 2 pictures"),
        ({"boxes": [BOX, [(1, 2, 3)]]}, r"image 1: .*\(n, 4\)"),
        ({"boxes": [BOX, [(np.nan, 2, 30, 30)]]}, "image 1: .*finite"),
        ({"boxes": [BOX, [(45, 2, 30, 30)]]}, "image 1: .*outside"),
        ({"boxes": [BOX, BOX], "labels": [["a"], ["a", "b"]]}, "image 1: .*1 boxes but 2 labels"),
        ({"boxes": [[], []]}, "no box of at least 4"),
        ({"boxes": [BOX, BOX], "ignore": [BOX]}, "for each of the 2 pictures"),
        ({"boxes": [BOX, BOX], "ignore": [[], [1, 2, 3]]}, "image 1.* boxes to ignore"),
        ({"labels": ["a", "b"]}, "need `boxes`"),
        ({"boxes": [BOX, BOX], "front_end": "hog"}, 'one of "pixels"'),
        ({"boxes": [BOX, BOX], "rotations": "all"}, 'must be "any"'),
    ],
)
def test_bad_boxes_are_refused(key, options, message):
    with pytest.raises(ValueError, match=message):
        models.fit_detector(key, PICTURES, **options)
