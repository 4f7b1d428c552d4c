"""Built-in digits staged on built-in photographs, as objects with known places."""

import numpy as np
from scipy import ndimage

from compjax import datasets

DIGITS, LABELS = datasets.digits()
PHOTOS = datasets.photos()


def stage(seed, size=(96, 112), scale=1.0):
    """A zero and, to its right, a seven; and the centre of each."""
    rng = np.random.default_rng(seed)
    photo = PHOTOS[seed % len(PHOTOS)]
    corner = rng.integers(np.subtract(photo.shape, size))
    picture = photo[*map(slice, corner, corner + size)] * 0.6
    first = rng.integers(26, np.subtract(size, (26, 30 + 26 * scale)))
    centers = {}
    for name, digit, step in (("zero", 0, (0, 0)), ("seven", 7, (0, 26))):
        ink = ndimage.zoom(DIGITS[digit == LABELS][seed % 200], scale, order=1)
        corner = np.rint(first + scale * np.add(step, rng.integers(-1, 2, 2)) - len(ink) / 2)
        window = picture[*(slice(int(at), int(at) + len(ink)) for at in corner)]
        window += ink * (1 - window)
        centers[name] = corner + (len(ink) - 1) / 2
    return picture, centers


def examples(count):
    pictures, centers = zip(*map(stage, range(count)), strict=True)
    return list(pictures), {name: np.array([x[name] for x in centers]) for name in centers[0]}


def crops(count):
    pictures, points = examples(count)
    corners = np.rint((points["zero"] + points["seven"]) / 2 - (13.5, 27.5)).astype(int)
    return [x[r : r + 28, c : c + 56] for x, (r, c) in zip(pictures, corners, strict=True)]
