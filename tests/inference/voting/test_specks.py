import numpy as np

from compjax.inference.voting.outlines import without_specks


def test_small_islands_and_holes_go_and_large_ones_stay():
    clean = np.full((3, 28, 28), -1.0)
    clean[:2, 4:24, 0:18] = 2
    clean[1, 9:18, 5:14] = -1  # A ring.
    clean[1, 4:24, 20:26] = 2  # A second piece, as of something partly hidden.
    clean[0, 12, 0] = -1  # A notch at the frame's edge.
    specked = clean.copy()
    specked[0, 8:11, 8:11], specked[:2, 26, 20:23] = -2, 1
    np.testing.assert_array_equal(without_specks(specked), clean)
