"""Windows sampled from a mipmap."""

import numpy as np
from scipy import ndimage

from compjax.core.mipmap import Frames, Mipmap, grid, windows
from compjax.core.poses import rotation_matrix

VALUES = np.random.default_rng(0).random((64, 48, 3), dtype=np.float32)


def window(mipmap, center, matrix, side):
    frames = Frames(np.float32([center]), np.float32([matrix]))
    return np.asarray(windows(mipmap, frames, side))[0], frames.places(grid(side))[0]


def test_a_turned_window_is_scipys_interpolation():
    mipmap = Mipmap.of(VALUES, (128, 96), np.zeros(3))
    found, places = window(mipmap, (60, 50), 1.7 * rotation_matrix(25, 2, True), 8)
    wanted = ndimage.map_coordinates(VALUES[..., 1], places.T / 2 - 0.5, order=1)
    assert np.allclose(found[..., 1].ravel(), wanted, atol=1e-4)


def test_coarse_steps_average_their_pixels_and_the_outside_has_its_own_value():
    found, _ = window(Mipmap.of(VALUES, (64, 48), np.full(3, 9)), (16, 8), 4 * np.eye(2), 8)
    blocks = VALUES[:32, :24].reshape(8, 4, 6, 4, 3).mean(axis=(1, 3))
    assert np.allclose(found[:, 2:], blocks, atol=1e-5)
    assert (found[:, :2] == 9).all()
