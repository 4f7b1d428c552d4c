"""Fitting a front end for templates, to the caller's photographs or the built-in ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from compjax import datasets
from compjax.core.images import ImageError, Images, as_seen, check_images
from compjax.front_ends.base import USUAL_PATCHES, Recipe, Sample, planes_of
from compjax.front_ends.registry import FrontEndOption, build, channels_for, is_fitted
from compjax.io.validation import whole_number

_FEWEST_PATCHES = 16  # Even a tiny picture gets a grid of 4x4.


def fit_front_end(
    kind: FrontEndOption = "gradients",
    background: Images | None = None,
    *,
    stride: int = 1,
    blur: float = 0.0,
) -> Any:
    """Build a front end, and learn its whitening from background pictures.

    Under it, the background's channels and neighbouring cells hardly correlate. But "pixels" is not
    whitened, and the features of "dinov2" or a function are whitened across channels only.

    Args:
        kind: "pixels" are grey levels less their local mean, and "whiten" filters them. "bandpass"
            does that to their logarithm, and "color" to red, green and blue. "gradients" has a
            channel for each of 12 directions, and "color gradients" the colours too. "dinov2" is a
            pretrained network. Or any pure JAX function from one picture in 0..1 to an array of
            (row, column, feature); it is given colour if the background has it. A front end that
            is fitted already is returned as it is.
        background: Pictures like those that it will see; by default, the built-in photographs.
        stride: The side of a cell, in pixels. A function's cells are no smaller than its own.
        blur: For the built-in kinds, the deviation of a Gaussian that smooths each picture first.

    Returns:
        A front end, which turns pictures into cells when it is called.
    """
    if is_fitted(kind):
        return kind
    channels, stride = channels_for(kind), whole_number("stride", stride)
    with naming_background():
        photos = datasets.photos() if background is None else background
        pictures = list(map(np.asarray, check_images(photos, 2, channels)))
    cells = np.median([x.shape[0] * x.shape[1] for x in pictures]) / stride**2
    patches = int(np.clip(cells, _FEWEST_PATCHES, USUAL_PATCHES))
    front: Any = build(kind, Sample.of(pictures), Recipe(stride, float(blur), patches=patches))
    if front.is_local or front.is_pretrained:
        return front
    own_rows = int(front.features(planes_of(pictures[0], front.color)).size[0])
    return replace(front, stride=max(stride, round(len(pictures[0]) / own_rows)))


def background_pictures(background: Images | None, color: bool = False) -> list[np.ndarray]:
    """The caller's photographs, or else the built-in ones, checked and in grey or in colour."""
    with naming_background():
        return list(as_seen(datasets.photos() if background is None else background, color))


@contextmanager
def naming_background() -> Iterator[None]:
    """An `ImageError` would be taken to count among the images that are being fitted."""
    try:
        yield
    except ImageError as error:
        raise ValueError(f"background {error}") from None
