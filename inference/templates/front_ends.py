"""Front ends by name, and their whitening, which is learned from pictures."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from compjax import datasets
from compjax.core.images import ImageError, Images, as_seen, check_images
from compjax.front_ends.built_in import FrontEnd
from compjax.front_ends.dinov2 import Dinov2
from compjax.front_ends.function import (
    AnyFrontEnd,
    FeatureMap,
    Function,
    FunctionFrontEnd,
    as_pytree,
    features_of,
)
from compjax.io.conversion import Channels
from compjax.io.validation import whole_number

FrontEndOption = AnyFrontEnd | Function | str | None


class _Kind(NamedTuple):
    """A front end before it is fitted.

    Attributes:
        side: That of its whitening filter, or 0 for none.
        floor: What is added to the covariance's eigenvalues, as a share of their mean.
    """

    front: FrontEnd
    side: int
    floor: float = 0.0


KINDS = {
    "pixels": _Kind(FrontEnd(0), 0),
    "whiten": _Kind(FrontEnd(0), 7, 0.1),
    "bandpass": _Kind(FrontEnd(0, log=True), 7, 0.1),
    "color": _Kind(FrontEnd(0, color=True), 3, 0.03),
    "gradients": _Kind(FrontEnd(12), 3, 0.3),
    "color gradients": _Kind(FrontEnd(12, color=True), 3, 0.3),
}
_COVARIANCE_SAMPLES = 2**16  # Many for each row of a covariance, which has a few hundred at most.
_MOST_CHANNELS = 64  # Of a function's features. The cost of every correlation grows with them.
_MOST_PICTURES = 32  # Enough for a covariance of features, each of which costs a forward pass.
_FEWEST_TOKENS = 16  # Even a tiny picture gets a grid of 4x4 patches.


def fit_front_end(
    kind: str | Function = "gradients",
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
            (row, column, feature); it is given colour if the background has it.
        background: Pictures like those that it will see; by default, the built-in photographs.
        stride: The side of a cell, in pixels. A function's cells are no smaller than its own.
        blur: For the built-in kinds, the deviation of a Gaussian that smooths each picture first.

    Returns:
        A front end, which turns pictures into cells when it is called.
    """
    check_kind(kind)
    whole_number("stride", stride)
    if isinstance(kind, str) and kind in KINDS:
        plain = replace(KINDS[kind].front, stride=stride, blur=float(blur))
        pictures = background_pictures(background, plain.color)
        _, side, floor = KINDS[kind]
        return whitened(plain, list(map(plain, pictures)), side, floor) if side else plain

    with naming_background():
        photos = datasets.photos() if background is None else background
        checked = check_images(photos, 2, channels_for(kind))
    color = kind == "dinov2" or has_color(checked)
    chosen = checked[:: -(-len(checked) // _MOST_PICTURES)]
    pictures = [np.atleast_3d(x) for x in as_seen(chosen, color)]
    if isinstance(kind, str):
        cells = np.median([x.shape[0] * x.shape[1] for x in pictures]) / stride**2
        function = Dinov2.pretrained(int(np.clip(cells, _FEWEST_TOKENS, Dinov2.tokens)))
    else:
        function = as_pytree(kind)
    maps = [features_of(function, picture) for picture in pictures]
    own_stride = 1 if isinstance(kind, str) else round(len(pictures[0]) / int(maps[0].size[0]))
    mean, projection = whitening_of(maps, _MOST_CHANNELS)
    return FunctionFrontEnd(function, mean, projection, max(stride, own_stride), color)


def check_kind(kind: object) -> None:
    """Refuse what is neither a function nor the name of a front end."""
    if not callable(kind) and not (isinstance(kind, str) and kind in (*KINDS, "dinov2")):
        names = ", ".join(f'"{name}"' for name in (*KINDS, "dinov2"))
        raise ValueError(f"a front end is a function or one of {names}, not {kind!r}")


def channels_for(option: FrontEndOption) -> Channels:
    """How to read the pictures for a front end that may not be fitted yet."""
    if isinstance(option, str):
        sees_color = option == "dinov2" or (option in KINDS and KINDS[option].front.color)
    else:
        sees_color = isinstance(option, AnyFrontEnd) and option.color
    return "color" if sees_color else None


def has_color(pictures: Iterable[np.ndarray]) -> bool:
    """Whether any of some checked pictures has red, green and blue that differ."""
    return any(x.shape[-1] in (3, 4) and (x[..., :2] != x[..., 1:3]).any() for x in pictures)


def whitened(plain: FrontEnd, grids: Sequence[np.ndarray], side: int, floor: float) -> FrontEnd:
    """The front end with a ZCA whitening filter, fitted to `grids` of its own cells.

    The filter is the middle cell's part of the inverse square root of the covariance of
    neighbourhoods. `side` and `floor` are as in `_Kind`.
    """
    rng, share = np.random.default_rng(0), -(-_COVARIANCE_SAMPLES // len(grids))
    samples = []
    for cells in filter(np.size, grids):
        padded = np.pad(cells, [(side // 2,) * 2, (side // 2,) * 2, (0, 0)], mode="edge")
        around = sliding_window_view(padded, (side, side), axis=(0, 1))
        around = around.reshape(-1, plain.channels * side**2)
        samples.append(around[rng.integers(len(around), size=share)])
    if not any(map(np.any, samples)):
        raise ValueError("the background photographs are blank, or smaller than a cell")
    covariance = np.cov(np.concatenate(samples), rowvar=False)
    gains = _channel_gains(plain, np.diag(covariance).reshape(plain.channels, -1)).repeat(side**2)
    values, vectors = np.linalg.eigh(covariance * np.outer(gains, gains))
    inverse_root = gains[:, None] * vectors / np.sqrt(values / values.mean() + floor) @ vectors.T
    middles = inverse_root[:, side**2 // 2 :: side**2]
    return replace(plain, whitening=jnp.asarray(middles.reshape(-1, side, side, plain.channels)))


def _channel_gains(front: FrontEnd, variances: Float[np.ndarray, "channel cell"]) -> np.ndarray:
    """Colours and gradients have no unit in common, so the two get equal variance in all."""
    gains, count = np.ones(front.channels), front.orientations
    if front.color and count:
        ratio = variances[:count].mean() / max(variances[count:].mean(), 1e-12)
        gains[count:] = np.sqrt(ratio * count / 3)
    return gains


def whitening_of(maps: Sequence[FeatureMap], most: int) -> tuple[Any, Any]:
    """PCA whitening: the mean of some features, and a projection on at most `most` axes.

    Each axis is divided by the root of its variance plus the mean variance, which evens out the
    strong ones and does not magnify the weak.
    """
    rng, share, rows = np.random.default_rng(0), -(-_COVARIANCE_SAMPLES // len(maps)), []
    for features, size in maps:
        own = np.asarray(features)[: size[0], : size[1]].reshape(-1, features.shape[-1])
        rows.append(own[rng.permutation(len(own))[:share]])
    samples = np.concatenate(rows).astype(float)
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(samples, rowvar=False, ddof=0)))
    if not values.mean() > 0:
        raise ValueError("the front end gives the same features everywhere in these pictures")
    projection = (vectors / np.sqrt(values + values.mean()))[:, ::-1][:, :most]
    return jnp.asarray(samples.mean(axis=0), float), jnp.asarray(projection, float)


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
