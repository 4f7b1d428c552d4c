"""The features of a cell: what it shows, what lies around it, and the fine detail near it."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.core.matching import einsum
from compjax.inference.voting.ridge import unit
from compjax.inference.voting.scene import PIXELS_PER_CELL

MARGIN = 5  # The cells around one that its features read.
ORIENTATIONS = 6

_DETAIL_REACH = 3
_RINGS = ((1.7, 16), (3.3, 12))  # The radius of each, in cells, and the channels that it reads.
_LIKENESS_RADII, _LIKENESS_CHANNELS = (1.2, 2.2, 3.2, 5.0), 32
_NOISE = 0.03  # Contrast under this share of the picture's range is not stretched further.
# Waves over brightness and two colour differences. Their mean over a cell is a soft histogram.
_WAVES = np.array(
    [(3, 0, 0), (1, 6, 0), (1, 0, 6), (7, 0, 0), (-2, 9, 9), (2, 9, -9), (13, 0, 0), (0, 18, 0)],
    "f",
)
_OPPONENTS = np.array([(1 / 3, 1 / 3, 1 / 3), (1, -1, 0), (1 / 2, 1 / 2, -1)], np.float32)


def describe(
    pixels: Float[Array, "tile pixel pixel 3"],
    tokens: Float[Array, "tile side side channel"] | None,
) -> tuple[Float[Array, "tile side side channel"], Float[Array, "tile side side 9"]]:
    """Each cell's content, which is its token or else its colours; and its gradients and colour."""
    colors = einsum("tijc,oc->tijo", pixels, _OPPONENTS)
    down, across = jnp.gradient(colors[..., 0], axis=(1, 2))
    angles = np.arange(ORIENTATIONS, dtype=np.float32).reshape(1, 1, 1, -1) * np.pi / ORIENTATIONS
    along = jnp.abs(down[..., None] * np.sin(angles) + across[..., None] * np.cos(angles))
    energy = (down**2 + across**2 + 1e-12)[..., None]
    gradients = along * (along**2 / energy) ** 2  # The length times the cosine to the fifth.
    fine = jnp.concatenate(
        [_pooled(gradients, PIXELS_PER_CELL), _pooled(colors, PIXELS_PER_CELL)], -1
    )
    if tokens is None:
        phases = einsum("tijc,wc->tijw", fine[..., ORIENTATIONS:], _WAVES)
        tokens = jnp.concatenate([jnp.cos(phases), jnp.sin(phases)], axis=-1)
    return unit(tokens), fine


def thumbnail(pixels: Float[Array, "tile pixel pixel 3"]) -> Float[Array, "tile feature"]:
    """Brightness and colour at twice the resolution of the cells, less their mean."""
    colors = einsum("tijc,oc->tijo", _pooled(pixels, PIXELS_PER_CELL // 2), _OPPONENTS)
    taper = np.sin(np.pi * (np.arange(colors.shape[1]) + 0.5) / colors.shape[1]) ** 0.5
    window = np.outer(taper, taper).astype(np.float32)[None, :, :, None]
    colors -= jnp.sum(colors * window, axis=(1, 2), keepdims=True) / window.sum()
    return (colors * window).reshape(len(colors), -1)


def detail(fine: Float[Array, "... cell 9"], edges: Any) -> Float[Array, "... cell*9"]:
    """A window of fine cells, whatever its contrast. Gradients count if `edges` is 1."""
    gradients, colors = fine[..., :ORIENTATIONS], fine[..., ORIENTATIONS:]
    colors -= colors.mean(axis=-2, keepdims=True)
    gradient, variance = (x.mean(axis=(-2, -1), keepdims=True) for x in (gradients, colors**2))
    of_gradients, of_colors = _stretches(gradient, variance, edges)
    blocks = of_gradients * jnp.sqrt(gradients), of_colors * colors
    return jnp.concatenate([x.reshape(*fine.shape[:-2], -1) for x in blocks], axis=-1)


def detail_on_axes(
    fine: Float[Array, "row column 9"], edges: Any, axes: Float[Array, "detail axis"]
) -> Float[Array, "inner inner axis"]:
    """The `detail` of every square window, times some axes, without making the windows."""
    side = math.isqrt(len(axes) // fine.shape[-1])
    gradients, colors = fine[..., :ORIENTATIONS], fine[..., ORIENTATIONS:]
    colors -= colors.mean(axis=(0, 1), keepdims=True)  # Against rounding in the variance.

    def means(values: Any) -> Any:
        down: Any = sum(values[i : len(values) - side + 1 + i] for i in range(side))
        return sum(down[:, i : down.shape[1] - side + 1 + i] for i in range(side)) / side**2

    def correlated(values: Array, taps: Array) -> Array:
        kernel, layout = (
            taps.reshape(side, side, values.shape[-1], -1).astype(values.dtype),
            ("NHWC", "HWIO", "NHWC"),
        )
        return jax.lax.conv_general_dilated(
            values[None], kernel, (1, 1), "VALID", None, None, layout, precision="highest"
        )[0]

    variance = (means(colors**2) - means(colors) ** 2).mean(axis=-1, keepdims=True).clip(0)
    of_gradients, of_colors = _stretches(
        means(gradients.mean(axis=-1, keepdims=True)), variance, edges
    )
    for_gradients, for_colors = jnp.split(axes, [side**2 * ORIENTATIONS])
    for_colors = for_colors.reshape(side**2, 3, -1)
    for_colors -= for_colors.mean(axis=0, keepdims=True)
    return of_gradients * correlated(jnp.sqrt(gradients), for_gradients) + of_colors * correlated(
        colors, for_colors
    )


def _stretches(gradient: Array, variance: Array, edges: Any) -> tuple[Array, Array]:
    """The factors on a window's roots of gradients and on its colours, given the means there."""
    return 2 * edges / jnp.sqrt(ORIENTATIONS * gradient + _NOISE), 0.7 / (
        jnp.sqrt(3 * variance) + _NOISE
    )


@jax.jit
def raw_cells(pixels: Array, tokens: Array | None, edges: float) -> tuple[Array, ...]:
    """For the cells within the margin of each tile: content, two rings, likeness and detail."""
    content, fine = describe(pixels, tokens)
    inner = content.shape[1] - 2 * MARGIN

    def at(values: Array, down: int, across: int) -> Array:
        top, left = MARGIN + down, MARGIN + across
        return values[:, top : top + inner, left : left + inner].reshape(-1, values.shape[-1])

    def ring(radius: float, channels: int) -> Array:
        return unit(jnp.hstack([at(content[..., :channels], *x) for x in _around(radius)]))

    # How far a cell's own stuff goes on says where a thing ends, whatever the thing is.
    stuff = unit(content[..., :_LIKENESS_CHANNELS])
    steps = [step for radius in _LIKENESS_RADII for step in _around(radius)]
    likeness = jnp.stack([jnp.sum(at(stuff, *x) * at(stuff, 0, 0), axis=1) for x in steps], axis=1)
    angle = jnp.arccos(likeness.clip(-1, 1)) * 1.5
    near = range(-_DETAIL_REACH, _DETAIL_REACH + 1)
    window = jnp.stack([at(fine, down, across) for down in near for across in near], axis=1)
    rings = (ring(*x) for x in _RINGS)
    extent = unit(jnp.hstack([jnp.cos(angle), jnp.sin(angle)]))
    return at(content, 0, 0), *rings, extent, detail(window, edges)


@jax.jit
def projected(raw: tuple[Array, ...], mean: Array, axes: Array) -> Float[Array, "cell feature"]:
    """Raw blocks side by side, with the detail on its principal axes."""
    return jnp.hstack([*raw[:-1], unit(einsum("cf,fa->ca", raw[-1] - mean[None], axes))])


def principal_axes(rows: Float[np.ndarray, "row feature"], count: int, power: float) -> Any:
    """The mean of some rows, and their first axes, each divided by its variance to `power`."""
    mean = rows.mean(axis=0)
    variances, axes = _eigen(np.asarray((rows - mean).T @ (rows - mean) / len(rows), np.float32))
    variances, axes = (
        np.asarray(variances)[::-1][:count].clip(0),
        np.asarray(axes)[:, ::-1][:, :count],
    )
    return mean, (axes / (variances + 1e-3 * variances[0] + 1e-12) ** power).astype(np.float32)


_eigen = jax.jit(jnp.linalg.eigh)


def _pooled(values: Array, side: int) -> Array:
    tiles, rows, columns, channels = values.shape
    down = values.reshape(tiles, rows // side, side, columns, channels)
    across = sum(down[:, :, i] for i in range(side))
    across = jnp.reshape(across, (tiles, rows // side, columns // side, side, channels))
    return sum(across[:, :, :, i] for i in range(side)) / side**2  # type: ignore[return-value]


def _around(radius: float) -> Iterator[tuple[int, int]]:
    for angle in np.arange(8) * np.pi / 4:
        yield round(radius * np.sin(angle)), round(radius * np.cos(angle))
