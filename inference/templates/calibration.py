"""Learning from photographs what chance looks like: the natural null."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from compjax.core.chunking import in_chunks
from compjax.core.images import Images
from compjax.inference.templates.front_ends import background_pictures, naming_background
from compjax.io.validation import size_text
from compjax.templates.mixture import TemplateMixture
from compjax.templates.projection import centred_bank
from compjax.templates.scanning import pose_centred
from compjax.templates.scoring import Posed, correlate

# Small tiles spread the windows over more of the pictures, and more tiles steady the sixth moment.
_TILE_PLACES, _TILES = 8, 2048
_TILE_VALUES = 2**15  # About what the work on one tile holds.
_LEAST_SIZE = 5.0  # At n = 4 the sphere null is uniform, and below that it peaks at -1 and 1.


def calibrate(model: TemplateMixture, background: Images | None = None) -> TemplateMixture:
    """Measure a model's null p0(s) on photographs, so that its scores hold on them.

    The natural null is the sphere null for fewer values than a window has, since neighbouring
    values are alike. That number is measured for each template and pose: it is the one that gives
    positive correlations the sixth moment that they have in `background`. Where correlations do
    follow a sphere law this is 1 + 1 / Var(s); where their tail is heavier, it fits the tail.

    Args:
        model: A mixture of 2-D templates.
        background: Photographs without the object; by default, the built-in ones.

    Returns:
        The same model under the natural null, with the measured numbers in `null_sizes`.

    Examples:
        >>> digits, labels = cj.datasets.digits()
        >>> white = cj.TemplateMixture.from_templates(digits[labels == 7][:1, 6:26, 4:24])
        >>> natural = inference.calibrate(white, cj.datasets.photos()[:2])
        >>> bool(np.max(natural.null_sizes) < 100)  # The 400 pixels are far from independent.
        True
    """
    return calibrate_on_cells(model, background_cells(model, background))


def calibrate_on_cells(model: TemplateMixture, cells: Sequence[np.ndarray]) -> TemplateMixture:
    """`calibrate`, for a background that has been through the model's front end."""
    white = replace(model, null="sphere", null_sizes=None)
    posed, tiles = pose_centred(white), _tiles(cells, centred_bank(model.poses).frame)

    def measure(indices: np.ndarray) -> tuple[Array, Array]:
        return _sixth_moments(posed, np.stack([tiles[index] for index in indices], axis=-1))

    each = in_chunks(measure, np.arange(len(tiles)), _TILE_VALUES)
    moments, count = (x.sum(axis=0, dtype=np.float64) for x in each)
    if not np.all(count):
        raise ValueError("the background photographs are blank")
    # For n values the moment is 15 / ((n - 1) (n + 1) (n + 3)). With `middle` for n + 1, the
    # product is middle^3 - 4 middle, which Newton's method inverts.
    product = 15 * count / np.maximum(moments, 1e-30)
    middle = np.cbrt(product) + 2
    for _ in range(8):
        middle -= (middle**3 - 4 * middle - product) / (3 * middle**2 - 4)
    sizes = np.clip(middle - 1, _LEAST_SIZE, np.maximum(posed.sizes, _LEAST_SIZE))
    return replace(model, null="natural", null_sizes=jnp.asarray(sizes.T, float))


def background_cells(model: TemplateMixture, background: Images | None) -> Sequence[np.ndarray]:
    """A background as the model sees it, if the model can be calibrated on it."""
    if model.poses.ndim != 2:
        raise ValueError("the natural null is measured on photographs, so it needs 2-D templates")
    if model.front_end or model.channels == 1:
        background = background_pictures(
            background, bool(model.front_end and model.front_end.color)
        )
    elif background is None:
        raise ValueError(
            f"the built-in photographs are grey, so the natural null of {model.channels} channels "
            "needs a background of your own, or a front end"
        )
    with naming_background():
        cells = model.features(background, whole=False)
    _tiles(cells, centred_bank(model.poses).frame)
    return cells


def _tiles(cells: Sequence[np.ndarray], frame: tuple[int, ...]) -> list[np.ndarray]:
    """Tiles spread evenly over the pictures that are large enough to hold the frame."""
    fitting = np.array([np.subtract(x.shape[:2], frame) + 1 for x in cells])
    if not (fitting > 0).all(axis=1).any():
        raise ValueError(f"no background picture can hold a template of {size_text(frame)} cells")
    places = np.minimum(
        np.median(fitting[(fitting > 0).all(axis=1)], axis=0).astype(int), _TILE_PLACES
    )
    if not (fitting >= places).all(axis=1).any():
        places = np.ones(2, int)
    tiles = []
    for index in np.flatnonzero((fitting >= places).all(axis=1)).tolist():
        views = sliding_window_view(cells[index], (*(places + frame - 1), cells[index].shape[-1]))
        tiles += [tile for row in views[:: places[0], :: places[1], 0] for tile in row]
    return [tiles[index] for index in np.random.default_rng(0).permutation(len(tiles))[:_TILES]]


@jax.jit
def _sixth_moments(
    posed: Posed, tiles: Float[Array, "row column channel tile"]
) -> tuple[Float[Array, "tile pose template"], Int[Array, "tile pose #template"]]:
    """Twice the sum of s^6 over positive s, and the number of windows that are not flat."""
    x = tiles - tiles[:1, :1, :1]
    x -= x.mean(axis=(0, 1, 2), keepdims=True)
    x /= jnp.maximum(jnp.abs(x).max(axis=(0, 1, 2), keepdims=True), jnp.finfo(x.dtype).tiny)
    places = tuple(np.subtract(x.shape[:2], posed.filters.shape[2:4]) + 1)
    s, inverse_norm = correlate(posed, x.astype(posed.filters.dtype), places)
    varied = (inverse_norm > 0).sum(axis=(0, 2)).T.reshape(-1, *posed.footprints.shape[:2])
    return 2 * (jnp.maximum(s, 0) ** 6).sum(axis=(0, 3)).transpose(2, 0, 1), varied
