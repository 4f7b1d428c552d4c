"""A small grammar of numbers and pictures for it, from the built-in digits and photographs."""

from functools import cache

import jax
import numpy as np
from scipy import ndimage

import compjax as cj
from compjax import inference

NOISE = 0.1
PITCH = 22  # Pixels from one digit to the next.


@cache
def terminal(digit: int, front_end: str | None = None) -> cj.Terminal:
    """On plain pixels, two mean digits. Under a front end it is fitted, at twice the size."""
    digits, labels = cj.datasets.digits()
    own = digits[labels == digit]
    if front_end is None:
        means = np.stack([own[half::2, 4:24, 4:24].mean(axis=0) for half in (0, 1)])
        return cj.Terminal(cj.TemplateMixture.from_templates(means), texts=[str(digit)] * 2)
    cells = inference.fit_front_end(front_end, stride=4)
    options = {"front_end": cells, "null": "natural", "max_steps": 5, "progress": False}
    noisy = own[:64] / digits.max() + np.random.default_rng(0).normal(0, NOISE, own[:64].shape)
    large = ndimage.zoom(noisy, (1, 2, 2), order=1)
    fit = inference.fit_templates(jax.random.key(0), large, 2, (11, 11), **options)
    return cj.Terminal(fit.model, texts=[str(digit)] * 2)


def numbers(
    digits: tuple[int, ...] = (0, 7),
    length: int = 3,
    spread: float = 2.0,
    pitch: float = PITCH,
    front_end: str | None = None,
) -> cj.Grammar:
    """So many digits in a row."""
    zoom = 2 if front_end else 1
    kinds = {f"digit {digit}": terminal(digit, front_end) for digit in digits}
    parts = [
        cj.Part("digit", (0, zoom * pitch * place), spread=zoom * spread, role=f"place {place}")
        for place in range(-1, length - 1)
    ]
    return cj.Grammar(kinds | {"digit": cj.Choice(list(kinds)), "number": cj.Composition(parts)})


def strips(count: int, shape: tuple[int, int] = (40, 84)) -> np.ndarray:
    """Noisy pictures, each with three zeros or sevens at its top left."""
    (digits, labels), rng = cj.datasets.digits(), np.random.default_rng(0)
    digits = digits[np.isin(labels, (0, 7))] / digits.max()
    pictures = rng.normal(0, NOISE, (count, *shape)).astype(np.float32)
    for picture in pictures:
        for place in range(3):
            row, column = rng.integers(4, 9, 2) + np.array([0, PITCH * place])
            picture[row : row + 28, column : column + 28] += rng.choice(digits)
    return pictures


def photographs(count: int, shape: tuple[int, int]) -> list[np.ndarray]:
    """Photographs of any size, each with one number at twice the size."""
    photos, pictures = cj.datasets.photos(), []
    for index, strip in enumerate(strips(count)):
        photo = np.asarray(photos[index % len(photos)], np.float32)
        picture = ndimage.zoom(photo / photo.max(), np.divide(shape, photo.shape), order=1)
        picture[60:140, 10:178] = ndimage.zoom(strip, 2, order=1)
        pictures.append(picture)
    return pictures
