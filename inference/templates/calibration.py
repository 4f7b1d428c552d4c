"""Learning from photographs what chance looks like: a front end, and the natural null."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from compjax import datasets
from compjax.templates.front_end import FrontEnd
from compjax.templates.images import ImageError, Images, as_grey
from compjax.templates.mixture import TemplateMixture
from compjax.templates.poses import size_text, whole_number
from compjax.templates.projection import centred_bank
from compjax.templates.scanning import pose_centred
from compjax.templates.scoring import Posed, correlate

# For each kind: its orientations, the side of its whitening filter, and the floor under the
# covariance's eigenvalues as a share of their mean.
_KINDS = {"whiten": (0, 7, 0.1), "gradients": (12, 3, 0.3)}
_COVARIANCE_SAMPLES = 2**16
_TILE_PLACES = 8
_TILES_AT_ONCE = 32
_TILES = 2048
_LEAST_SIZE = 5.0


def fit_front_end(
    kind: Literal["whiten", "gradients"] = "gradients",
    background: Images | None = None,
    *,
    stride: int = 1,
    blur: float = 0.0,
) -> FrontEnd:
    """A front end under which the background's neighbouring cells are nearly uncorrelated.

    Args:
        kind: "whiten" filters the grey levels. "gradients" has a channel for each of 12 directions.
        background: Photographs without the object; by default, the built-in ones.
        stride: The side of a cell, in pixels.
        blur: The standard deviation of a Gaussian that smooths each picture first.
    """
    if kind not in _KINDS:
        raise ValueError(f'a front end is "whiten" or "gradients", not {kind!r}')
    orientations, side, floor = _KINDS[kind]
    plain = FrontEnd(orientations, whole_number("stride", stride), float(blur))
    photos = grey_background(background)
    rng, share = np.random.default_rng(0), -(-_COVARIANCE_SAMPLES // len(photos))
    samples = []
    for cells in filter(np.size, map(plain, photos)):
        padded = np.pad(cells, [(side // 2,) * 2, (side // 2,) * 2, (0, 0)], mode="edge")
        around = sliding_window_view(padded, (side, side), axis=(0, 1))
        around = around.reshape(-1, plain.channels * side**2)
        samples.append(around[rng.integers(len(around), size=share)])
    if not any(map(np.any, samples)):
        raise ValueError("the background photographs are blank, or smaller than a cell")
    values, vectors = np.linalg.eigh(np.cov(np.concatenate(samples), rowvar=False))
    inverse_root = vectors / np.sqrt(values / values.mean() + floor) @ vectors.T
    middles = inverse_root[:, side**2 // 2 :: side**2]
    return replace(plain, whitening=jnp.asarray(middles.reshape(-1, side, side, plain.channels)))


def calibrate(model: TemplateMixture, background: Images | None = None) -> TemplateMixture:
    """The same model under the natural null, so that its scores hold on photographs.

    The natural null is the sphere null for fewer values than a window has, since neighbouring
    values are alike. That number is measured for each template and pose: it is the one that gives
    positive correlations the sixth moment that they have in `background`. Where correlations do
    follow a sphere law this is 1 + 1 / Var(s); where their tail is heavier, it fits the tail.

    Args:
        model: A mixture of 2-D templates.
        background: Photographs without the object; by default, the built-in ones.
    """
    return calibrate_on_cells(model, background_cells(model, background))


def calibrate_on_cells(model: TemplateMixture, cells: Sequence[np.ndarray]) -> TemplateMixture:
    """`calibrate`, for a background that has been through the model's front end."""
    white = replace(model, null="sphere", null_sizes=None)
    posed, moments, count = pose_centred(white), 0.0, 0.0
    tiles = _tiles(cells, centred_bank(model.poses).frame)
    for start in range(0, len(tiles), _TILES_AT_ONCE):
        more, windows = _sixth_moments(posed, np.stack(tiles[start : start + _TILES_AT_ONCE], -1))
        moments, count = moments + more, count + windows
    if not np.all(count):
        raise ValueError("the background photographs are blank")
    # For n values the moment is 15 / ((n - 1) (n + 1) (n + 3)); Newton's method inverts that.
    product = 15 * np.asarray(count, np.float64) / np.maximum(np.asarray(moments), 1e-30)
    middle = np.cbrt(product) + 2
    for _ in range(8):
        middle -= (middle**3 - 4 * middle - product) / (3 * middle**2 - 4)
    sizes = np.clip(middle - 1, _LEAST_SIZE, np.maximum(posed.sizes, _LEAST_SIZE))
    return replace(model, null="natural", null_sizes=jnp.asarray(sizes.T, float))


def grey_background(background: Images | None) -> list[np.ndarray]:
    """The caller's photographs, or else the built-in ones, checked and in grey."""
    with _as_background():
        return list(as_grey(datasets.photos() if background is None else background))


def background_cells(model: TemplateMixture, background: Images | None) -> Sequence[np.ndarray]:
    """A background as the model sees it, if the model can be calibrated on it."""
    if model.poses.ndim != 2:
        raise ValueError("the natural null is measured on photographs, so it needs 2-D templates")
    if model.front_end or model.channels == 1:
        background = grey_background(background)
    elif background is None:
        raise ValueError(
            f"the built-in photographs are grey, so the natural null of {model.channels} channels "
            "needs a background of your own, or a front end"
        )
    with _as_background():
        cells = model.features(background, whole=False)
    _tiles(cells, centred_bank(model.poses).frame)
    return cells


@contextmanager
def _as_background() -> Iterator[None]:
    """An `ImageError` would be taken to count among the images that are being fitted."""
    try:
        yield
    except ImageError as error:
        raise ValueError(f"background {error}") from None


def _tiles(cells: Sequence[np.ndarray], frame: tuple[int, ...]) -> list[np.ndarray]:
    """Tiles spread evenly over the pictures that are large enough to hold the frame."""
    room = np.array([np.subtract(x.shape[:2], frame) + 1 for x in cells])
    if not (room > 0).all(axis=1).any():
        raise ValueError(f"no background picture can hold a template of {size_text(frame)} cells")
    places = np.minimum(np.median(room[(room > 0).all(axis=1)], axis=0).astype(int), _TILE_PLACES)
    if not (room >= places).all(axis=1).any():
        places = np.ones(2, int)
    tiles = []
    for index in np.flatnonzero((room >= places).all(axis=1)).tolist():
        views = sliding_window_view(cells[index], (*(places + frame - 1), cells[index].shape[-1]))
        tiles += [tile for row in views[:: places[0], :: places[1], 0] for tile in row]
    count = min(-(-len(tiles) // _TILES_AT_ONCE) * _TILES_AT_ONCE, _TILES)
    return [
        tiles[index]
        for index in np.random.default_rng(0)
        .permutation(len(tiles))
        .take(range(count), mode="wrap")
    ]


@jax.jit
def _sixth_moments(
    posed: Posed, tiles: Float[Array, "row column channel tile"]
) -> tuple[Float[Array, "pose template"], Int[Array, "pose #template"]]:
    """Twice the sum of s^6 over positive s, and the number of windows that are not flat."""
    x = tiles - tiles[:1, :1, :1]
    x -= x.mean(axis=(0, 1, 2), keepdims=True)
    x /= jnp.maximum(jnp.abs(x).max(axis=(0, 1, 2), keepdims=True), jnp.finfo(x.dtype).tiny)
    places = tuple(np.subtract(x.shape[:2], posed.filters.shape[2:4]) + 1)
    s, inverse_norm = correlate(posed, x.astype(posed.filters.dtype), places)
    varied = (inverse_norm > 0).sum(axis=(0, 2, 3)).reshape(posed.footprints.shape[:2])
    return 2 * (jnp.maximum(s, 0) ** 6).sum(axis=(0, 3, 4)), varied
