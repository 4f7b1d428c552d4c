import numpy as np
import pytest

from compjax.andor import gabor_sketches

ROWS, COLUMNS = np.mgrid[:21, :21] - 10
ANGLES = np.radians(22.5 * np.arange(8))[:, None, None]
# Rows run downward, so a line that rises to the right has (x, -y) along its direction.
LINES = np.exp(-((COLUMNS * np.sin(ANGLES) + ROWS * np.cos(ANGLES)) ** 2) / 2)


def test_a_line_turns_on_its_own_orientation_where_it_lies():
    bits = gabor_sketches(LINES, wavelength=5, threshold=1)
    assert bits.shape == (8, 11, 11, 8)
    np.testing.assert_array_equal(bits[:, 2:-2, 2:-2].sum(axis=(1, 2)).argmax(axis=1), np.arange(8))
    assert bits[0, 5, :, 0].all()
    assert not bits[0, :3].any()
    assert bits[2, 2, 8, 2]


def test_gain_offset_and_polarity_do_not_matter():
    bits = gabor_sketches(LINES)
    assert 0 < bits.mean() < 0.5
    np.testing.assert_array_equal(gabor_sketches(1e4 - 0.01 * LINES), bits)
    assert not gabor_sketches(np.full_like(LINES, 0.1)).any()


def test_images_of_different_sizes_give_a_list():
    whole, cut = gabor_sketches([LINES[0], LINES[0, :, :8]])
    assert cut[5, :, 0].all()
    np.testing.assert_array_equal(cut, whole[:, :4])


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (LINES[0], {}, "batch axis"),
        (LINES * np.nan, {}, "NaN"),
        (np.zeros((1, 9, 9, 3)), {}, "channels"),
        (LINES, {"wavelength": 2}, "wavelength"),
        (LINES, {"cell": 0}, "cell"),
        (LINES, {"threshold": 0}, "threshold"),
    ],
)
def test_bad_input_is_refused(images, options, message):
    with pytest.raises(ValueError, match=message):
        gabor_sketches(images, **options)
