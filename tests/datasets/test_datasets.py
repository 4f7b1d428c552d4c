from pathlib import Path

import numpy as np
from scipy import ndimage

from compjax import datasets


def test_the_data_are_small_whole_and_credited():
    digits, labels = datasets.digits()
    assert (digits.shape, digits.min(), digits.max()) == ((2000, 28, 28), 0, 1)
    assert (np.bincount(labels) == 200).all()
    assert digits[labels == 1].sum() < 0.6 * digits[labels == 0].sum()
    assert [photo.ndim for photo in datasets.photos()] == [2] * 8

    folder = Path(datasets.__file__).parent
    assert sum(file.stat().st_size for file in folder.rglob("*.*")) < 2e6
    credits = (folder / "CREDITS.md").read_text()
    assert all(file.stem in credits for file in (folder / "photographs").iterdir())


def test_scatter_moves_images_within_the_stated_range(key):
    dots = np.pad(np.ones((200, 3, 3)), [(0, 0), (4, 4), (4, 4)])
    scattered = datasets.scatter(key, dots, noise=0)
    moves = np.array([ndimage.center_of_mass(x - x.min()) for x in scattered]) - 9
    assert scattered.shape == (200, 19, 19)
    assert 3.8 < np.abs(moves).max() < 4.1
