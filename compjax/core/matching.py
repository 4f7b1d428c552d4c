"""Normalised correlation: of one window with one template, and of all windows with many."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from compjax.io.validation import refuse_masks

# GPUs and TPUs round the factors of a product to fewer bits unless they are told not to.
einsum = partial(jnp.einsum, precision="highest")

# A window is flat when its variance is under this many roundings of the sums that it came from.
_FLAT_ROUNDINGS = 32
_FEWEST_VALUES = 4  # Once centred and scaled, fewer have hardly any freedom left.
_MIN_TILE_ROWS = 64  # Shorter tiles would spend more of their rows on the overlap.

# Past this many pixels in a row of a template, explicit windows cost more than a full transform.
MAX_WINDOW_WIDTH = 128


def unit(
    values: Float[ArrayLike, "*batch n"], mask: Float[ArrayLike, "*#batch n"] | None = None
) -> Float[Array, "*batch n"]:
    """Centre the last axis and scale it to length 1, over the entries where `mask` is 1.

    Entries outside the mask become 0, and so does all of a constant vector.
    """
    x = jnp.asarray(values, float)
    inside = jnp.broadcast_to(True if mask is None else jnp.asarray(mask) > 0, x.shape)
    # Subtracting one of the values is exact for those near it, whatever their offset.
    x = x - jnp.max(x, axis=-1, keepdims=True, where=inside, initial=-jnp.inf)
    x = jnp.where(inside, x - jnp.mean(x, axis=-1, keepdims=True, where=inside), 0)
    largest = jax.lax.stop_gradient(jnp.abs(x).max(axis=-1, keepdims=True))
    x = x / jnp.where(largest > 0, largest, 1)
    return x * jax.lax.rsqrt(jnp.where(largest > 0, (x * x).sum(axis=-1, keepdims=True), 1))


def weighted_unit(
    values: Array, weights: Array, axes: Sequence[int] | None = None, noise: ArrayLike = 0.0
) -> Array:
    """`unit` under soft weights, over some axes. `noise` is a variance that each value has too."""
    weights = jnp.broadcast_to(weights, jnp.broadcast_shapes(values.shape, weights.shape))
    total = jnp.maximum(weights.sum(axes, keepdims=True), 1e-6)
    centred = values - (weights * values).sum(axes, keepdims=True) / total
    energy = (weights * (centred**2 + noise)).sum(axes, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.maximum(energy, jnp.finfo(energy.dtype).eps))


def correlation(
    window: Float[ArrayLike, "*#batch n"],
    template: Float[ArrayLike, "*#batch n"],
    mask: Float[ArrayLike, "*#batch n"] | None = None,
) -> Float[Array, "*batch"]:
    """The normalised correlation s of a window with a template, along the last axis.

    Args:
        window: The n values of a window, flattened. Leading axes broadcast.
        template: The n values of a template. Neither it nor the window need be normalised.
        mask: 1 on the values that count and 0 elsewhere, or None for all.

    Returns:
        s for each pair, in [-1, 1]. It is 0 if either is flat.
    """
    refuse_masks(window, template)
    window, template = jnp.broadcast_arrays(unit(window, mask), unit(template, mask))
    return jnp.clip((window * template).sum(axis=-1), -1, 1)


def masked_correlations(
    filters: Float[Array, "*template row column channel"],
    footprints: Float[Array, "*#template row column"],
    windows: Float[Array, "row column window channel"],
    visible: Float[Array, "row column window"],
    flat: float,
) -> tuple[Array, Array, Array]:
    """Correlate templates with windows that each have a mask of their own.

    Args:
        filters: Unit templates, times their footprints.
        footprints: The weight of each of a template's pixels.
        windows: 0 where they are not visible.
        visible: 1 on the pixels that count.
        flat: The deviation under which a window counts as flat.

    Returns:
        For each template and window: s, which is 0 if either is flat; the visible share of the
        footprint; and whether that share holds enough of the template for s to say anything.
    """
    total, energy = (_weighted(footprints, x.sum(axis=-1)) for x in (windows, windows**2))
    product = einsum("...rck,rcwk->...w", filters, windows)
    over_visible = partial(_weighted, windows=visible)
    return _over_the_visible(
        filters, footprints, over_visible, product, total, energy, energy, flat
    )


def _weighted(weights: Array, windows: Float[Array, "row column window"]) -> Array:
    return einsum("...rc,rcw->...w", weights, windows)


def cropped_correlation_maps(
    filters: Float[Array, "*template row column channel"],
    footprints: Float[Array, "*#template row column"],
    images: Float[Array, "wide_row wide_column channel image"],
    rows: Bool[Array, "wide_row image"],
    columns: Bool[Array, "wide_column image"],
    flat: float,
) -> tuple[Float[Array, "place_row *template place_column*image"], Array]:
    """The first two results of `masked_correlations`, for every window within some images.

    Each image is visible in some of its `rows` and `columns`, and is 0 elsewhere.
    """
    *_, height, width, channels = filters.shape
    places = len(rows) - height + 1, len(columns) - width + 1

    def slid(values: Array, weights: Array) -> Array:
        found = _slide(values, weights.reshape(-1, *weights.shape[-3:]), places)
        return found.reshape(places[0], *weights.shape[:-3], -1)

    down, across = (
        flags.astype(images.dtype)[np.arange(side)[:, None] + np.arange(count)]
        for flags, side, count in zip((rows, columns), (height, width), places, strict=True)
    )

    def over_visible(weights: Array) -> Array:
        found = einsum("...rxi,ryi->y...xi", einsum("...rc,cxi->...rxi", weights, across), down)
        return found.reshape(*found.shape[:-2], -1)

    # The sums and the energies of the windows slide together, as twice as many images.
    squares = images**2
    both = jnp.concatenate([x.sum(axis=2, keepdims=True) for x in (images, squares)], axis=-1)
    sums = slid(both, footprints[..., None]).reshape(
        places[0], *footprints.shape[:-2], -1, 2, len(rows.T)
    )
    total, energy = (sums[..., x, :].reshape(*sums.shape[:-3], -1) for x in (0, 1))
    # A transform spreads its rounding over the whole of each image.
    typical = jnp.tile(squares.mean(axis=(0, 1, 2)), places[1]) * height * width * channels
    product, rounded = slid(images, filters), energy + typical[*[None] * (energy.ndim - 1)]
    return _over_the_visible(
        filters, footprints, over_visible, product, total, energy, rounded, flat
    )[:2]


def _over_the_visible(
    filters: Array,
    footprints: Array,
    over_visible: Callable[[Array], Array],
    product: Array,
    total: Array,
    energy: Array,
    rounded: Array,
    flat: float,
) -> tuple[Array, Array, Array]:
    """The results of `masked_correlations`, from each window's sums.

    `over_visible` sums some weights over each window's visible pixels, and `rounded` is the size of
    the numbers whose rounding is in `energy`.
    """
    channels, eps = filters.shape[-1], jnp.finfo(filters.dtype).eps
    count = channels * over_visible(footprints)
    n = jnp.maximum(count, 1e-6)
    template_total = over_visible(filters.sum(axis=-1))
    squares = (filters**2).sum(axis=-1) / jnp.where(footprints > 0, footprints, 1)
    # A scatter is a sum of squared deviations from the mean.
    template_scatter = over_visible(squares) - template_total**2 / n
    scatter = energy - total**2 / n
    can_tell = (template_scatter > flat) & (count >= _FEWEST_VALUES)
    varies = can_tell & (scatter > _FLAT_ROUNDINGS * eps * rounded + flat**2 * n)
    s = product - template_total * total / n
    s *= jax.lax.rsqrt(jnp.where(varies, scatter * template_scatter, 1))
    whole = channels * footprints.sum(axis=(-2, -1))[..., None]
    share = count / jnp.maximum(whole, 1e-6).reshape((1,) * (count.ndim - whole.ndim) + whole.shape)
    return jnp.where(varies, jnp.clip(s, -1, 1), 0), share, can_tell


def correlation_maps(
    images: Float[Array, "row *column channel image"],
    templates: Float[Array, "pose template *frame channel"],
    footprints: Float[Array, "pose *frame"],
    places: tuple[int, ...],
) -> tuple[Float[Array, "row pose template *column image"], Float[Array, "row pose *column image"]]:
    """Correlate templates with the window at each of the first `places` corners of the images.

    Images should be centred, and each template a unit vector over its pose's footprint. Where a
    footprint leaves the image the result means nothing. The axes are in the order in which the
    matrix products leave them, since moving them would cost as much as the products.

    Returns:
        The correlations, and 1 / the norm of each centred window. Both are 0 for a flat window.
    """
    height = footprints.shape[1]
    tile = max(_MIN_TILE_ROWS, 2 * height)
    if len(images) <= tile * 3 // 2:
        return _correlate_tile(images, templates, footprints, places)

    # The transform's cost grows with the number of rows, so tall images go in overlapping tiles.
    stride = tile - height + 1
    rows = np.arange(0, places[0], stride)[:, None] + np.arange(tile)
    tiles = jnp.take(images, rows, axis=0, mode="clip")
    tiles -= tiles.mean(axis=range(1, tiles.ndim - 1), keepdims=True)
    maps = jax.vmap(lambda x: _correlate_tile(x, templates, footprints, (stride, *places[1:])))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: places[0]], maps(tiles))


def _correlate_tile(
    images: Array, templates: Array, footprints: Array, places: tuple[int, ...]
) -> tuple[Array, Array]:
    n_poses, n_templates, *frame, channels = templates.shape
    # Each footprint rides along as one more template, to give the windows' sums.
    ones = jnp.broadcast_to(footprints[:, None, ..., None], (n_poses, 1, *frame, channels))
    filters = jnp.concatenate([templates, ones], axis=1).reshape(-1, *frame, channels)
    products = _slide(images, filters, places)
    products = products.reshape(places[0], n_poses, n_templates + 1, *products.shape[2:])
    products, sums = products[:, :, :-1], products[:, :, -1]

    squares = images * images
    energy = _slide(squares.sum(axis=-2, keepdims=True), footprints[..., None], places)
    n = channels * footprints.reshape(n_poses, -1).sum(axis=-1)
    n = n.reshape(1, n_poses, *[1] * len(places))
    spread = energy - sums * sums / n  # The squared norm of each centred window.

    typical = n * squares.mean(axis=range(images.ndim - 1)).reshape(*[1] * (n.ndim - 1), -1)
    varies = spread > _FLAT_ROUNDINGS * jnp.finfo(images.dtype).eps * (energy + typical)
    inverse_norms = jnp.where(varies, jax.lax.rsqrt(jnp.where(varies, spread, 1)), 0)
    return jnp.clip(products * inverse_norms[:, :, None], -1, 1), inverse_norms


def _slide(
    images: Float[Array, "row *column channel image"],
    filters: Float[Array, "filter *frame channel"],
    places: tuple[int, ...],
) -> Float[Array, "row filter *column image"]:
    """The inner product of each filter with each window.

    Down the rows this is a Fourier transform, and along the other axes it is explicit windows.
    All of it is matrix products, with a third to a half of a convolution's arithmetic.
    """
    n_filters, height, *widths, _ = filters.shape
    if math.prod(widths) > MAX_WINDOW_WIDTH:
        return _slide_by_transform(images, filters, places)
    if places[0] * height <= 2 * len(images) + 4:
        return _slide_directly(images, filters, places)
    forward, turn, inverse = (
        jnp.asarray(matrix, images.dtype) for matrix in _fourier_matrices(len(images), height)
    )
    spare = np.maximum(np.add(places[1:], widths) - 1 - images.shape[1:-2], 0).astype(int)
    images = jnp.pad(
        jnp.moveaxis(images, -2, 1), [(0, 0), (0, 0), *((0, n) for n in spare), (0, 0)]
    )
    spectra = einsum("fcr,r...->fc...", forward, images)
    for axis in range(-1, -len(places), -1):
        # With the later axes flattened, each slice is one long run in memory.
        shape, run = spectra.shape, math.prod(spectra.shape[axis:])
        flat = spectra.reshape(*shape[: axis - 1], -1)
        lags = [flat[..., lag * run : (lag + places[axis]) * run] for lag in range(widths[axis])]
        spectra = jnp.stack(lags, axis=2)
        spectra = spectra.reshape(*spectra.shape[:-1], places[axis], *shape[axis:])

    filter_spectra = einsum("fdcr,krw->fdkcw", turn, filters.reshape(n_filters, height, -1))
    filter_spectra = filter_spectra.reshape(len(forward), 2 * n_filters, -1)
    windows = spectra.reshape(len(forward), filter_spectra.shape[-1], -1)
    products = einsum("fkw,fwm->fkm", filter_spectra, windows).reshape(2 * len(forward), -1)
    maps = einsum("rf,fm->rm", inverse[: places[0]], products)
    return maps.reshape(places[0], n_filters, *places[1:], images.shape[-1])


def _slide_directly(images: Array, filters: Array, places: tuple[int, ...]) -> Array:
    """`_slide` with explicit windows along every axis, for so few rows that a transform loses."""
    windows = images
    for axis, (count, side) in enumerate(zip(places, filters.shape[1:-1], strict=True)):
        windows = windows.take(np.arange(side)[:, None] + np.arange(count), 2 * axis, mode="clip")
    order = (*range(0, windows.ndim, 2), *range(1, windows.ndim, 2))
    windows = windows.transpose(order).reshape(filters[0].size, places[0], -1)
    maps = einsum("kv,vrm->rkm", filters.reshape(len(filters), -1), windows)
    return maps.reshape(places[0], len(filters), *places[1:], images.shape[-1])


def _slide_by_transform(images: Array, filters: Array, places: tuple[int, ...]) -> Array:
    """`_slide` with a Fourier transform along every axis, for volumes and very wide templates."""
    size, axes = images.shape[:-2], tuple(range(2, images.ndim))
    spectra = jnp.fft.rfftn(jnp.moveaxis(images, (-1, -2), (0, 1)), axes=axes)
    filter_spectra = jnp.fft.rfftn(jnp.moveaxis(filters, -1, 1), size, axes).conj()
    maps = jnp.fft.irfftn((filter_spectra[:, None] * spectra[None]).sum(axis=2), size, axes)
    return jnp.moveaxis(maps[:, :, *map(slice, places)], (0, 1), (1, -1))


def _fourier_matrices(length: int, height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The real transform of a column, the rotation of its parts by each lag, and the inverse."""
    frequencies = np.arange(length // 2 + 1)
    angles = 2 * math.pi / length * np.outer(frequencies, np.arange(max(length, height)))
    cos, sin = np.cos(angles), np.sin(angles)
    waves = np.stack([cos, sin], axis=1)
    turn = np.stack([waves, np.stack([-sin, cos], axis=1)], axis=1)[..., :height]
    forward = waves[..., :length]
    copies = np.where(2 * frequencies % length == 0, 1, 2)  # The others stand for a mirror image.
    return forward, turn, (forward * copies[:, None, None] / length).reshape(-1, length).T
