"""The forms in which a detector takes a picture."""

import numpy as np
import shapes
from PIL import Image

from compjax.models.metrics import box_overlaps

PICTURE, TRUTH = shapes.discs(50, ["red", "blue"])


def test_masked_pixels_show_nothing(key, detector):
    top, left = TRUTH[0, :2].astype(int) - 2
    masked = np.ma.masked_array(PICTURE.copy())
    masked[top : top + 26, left : left + 26] = np.ma.masked
    for parse in (detector.parse(masked), detector.posterior(key, masked, draws=4).parse):
        (found,) = parse.objects
        assert box_overlaps([found.box], TRUTH[1]) > 0.7


def test_a_path_is_read_in_colour(detector, tmp_path):
    Image.fromarray(np.uint8(255 * PICTURE.clip(0, 1))).save(tmp_path / "a.png")
    assert sorted(x.kind for x in detector.parse(tmp_path / "a.png").objects) == ["blue", "red"]


def test_blank_and_tiny_pictures_hold_no_object(detector):
    assert detector.parse(np.full((80, 90), 7)).objects == ()
    assert detector.parse(PICTURE[:3]).objects == ()
