"""The front end's cells at every level: the picture is posed, and not the templates."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.compiling import computed_once, stage
from compjax.core.warp import reflect, warp_stored
from compjax.front_ends.built_in import (
    FrontEnd,
    cell_margin,
    log_brightness,
    normalise,
    pixel_margin,
    pool,
    shrunk,
)
from compjax.front_ends.function import AnyFrontEnd, FeatureMap, FunctionFrontEnd, features_of
from compjax.scenes.chart.lattice import Lattice

# Padding costs little beside the search, so its steps are wide: few sizes then need a compilation.
_SIDES = (256, 1024, *(2**power for power in range(11, 27)))
_SQUARE_UP_TO = 1024  # Up to here, tall and wide pictures are padded to the same square.
_OCTAVES = 7  # Down to 1/64 of each side. Coarser levels are sampled from the last.


def engine_input(front: AnyFrontEnd | None, pictures: Any, exact: bool = False) -> Any:
    """What `view` takes for each of a batch of `as_floats`: its features, or else its pixels.

    Unless `exact`, the last rows and columns of pixels are repeated, up to one of a few sizes.
    """
    if not isinstance(front, FunctionFrontEnd):
        return pictures if exact else _padded(pictures)
    maps = [front.project(features_of(front.function, picture)) for picture in pictures]
    return jax.tree.map(lambda *x: jnp.stack(x), *maps)


def _padded(pictures: Any) -> Float[Array, "picture row column channel"]:
    sides = [next(x for x in _SIDES if x >= side) for side in pictures.shape[1:3]]
    if max(sides) <= _SQUARE_UP_TO:
        sides = [max(sides)] * 2
    extra = [(0, 0), *((0, n) for n in np.subtract(sides, pictures.shape[1:3]).tolist()), (0, 0)]
    return (np if isinstance(pictures, np.ndarray) else jnp).pad(pictures, extra, mode="edge")


@stage("arrays")
def view(front_end: AnyFrontEnd | None, picture: Any, lattice: Lattice) -> Array:
    """What the terminals look at: a map of cells, or else the picture itself.

    `picture` is one of those from `engine_input`.
    """
    if isinstance(front_end, FunctionFrontEnd):
        return feature_cells(picture, lattice)
    if front_end is None:
        return picture
    shifted = picture - picture[:1, :1, :1]
    span = jax.lax.stop_gradient(jnp.ptp(shifted))
    unit = shifted * computed_once(1 / jnp.where(span > 0, span, 1))
    return level_cells(front_end, unit, lattice)


def level_cells(
    front: FrontEnd, picture: Float[Array, "row column plane"], lattice: Lattice
) -> Float[Array, "tile side side channel"]:
    """The map of cells. `picture` may be padded past the lattice's, by repeating its edges.

    The first pass samples each tile from a mipmap, and pools it into cells. The second normalises
    those, for which it needs the neighbouring tiles and the contrast of the whole level.
    """
    stride, side, levels, step = front.stride, lattice.side, lattice.levels, front.shrink
    planes = log_brightness(picture) if front.log else picture
    octaves, stored = jax.vmap(_mipmap, -1, (0, None))(planes)
    front = shrunk(front)

    def pooled(level: Array, corner: Array) -> tuple[Array, Array]:
        octave, own_size = _nearest_octave(levels.scale[level] * step), levels.size[level] // step
        shrink = 1 << octave
        steps = jnp.arange(-pixel_margin(front), side * front.stride + pixel_margin(front))
        rows, columns = (
            step * (reflect(corner[axis] * front.stride + steps, own_size[axis]) + 0.5)
            for axis in (0, 1)
        )
        rows, columns = computed_once((rows, columns))
        at_rows, at_columns = (
            (origin + down * rows[:, None] + across * columns[None]) / shrink - 0.5
            for (down, across), origin in zip(
                levels.matrix[level], levels.origin[level], strict=True
            )
        )
        size, (first, width) = -(-lattice.picture // shrink), stored[octave]
        pixels = [warp_stored(x, at_rows, at_columns, size, first, width) for x in octaves]
        return pool(front, jnp.stack(pixels), corner * front.stride, own_size)

    raw, shares = lattice.map(jax.vmap(pooled))
    contrast = jax.ops.segment_sum(shares * lattice.used, lattice.level, len(levels.scale))

    def normalised(level: Array, corner: Array) -> Array:
        size, margin = levels.size[level] // stride, cell_margin(front)
        steps = jnp.arange(-margin, side + margin)
        rows, columns = (reflect(corner[axis] + steps, size[axis]) for axis in (0, 1))
        around = lattice.read(raw, level, rows, columns, 0.0)
        cells = normalise(front, around, contrast[level], corner, size)
        return cells * lattice.holds(level, lattice.cells_of(corner))[..., None]

    return lattice.map(jax.vmap(normalised))


def feature_cells(features: FeatureMap, lattice: Lattice) -> Float[Array, "tile side side channel"]:
    """The map of cells for a front end that has seen the picture once, by resampling."""
    octaves, stored = _mipmap(features.values)
    zoom = features.size / lattice.picture

    def sampled(level: Array, corner: Array) -> Array:
        octave = _nearest_octave(lattice.levels.scale[level] * lattice.stride * zoom.mean())
        places, shrink = lattice.cells_of(corner), 1 << octave
        at = (lattice.in_picture(level, places) + 0.5) * zoom[None, None] / shrink - 0.5
        size, (first, width) = -(-features.size // shrink), stored[octave]
        cells = warp_stored(octaves, at[..., 0], at[..., 1], size, first, width)
        return cells * lattice.holds(level, places)[..., None]

    return lattice.map(jax.vmap(sampled))


def _nearest_octave(step: Float[Array, ""]) -> Int[Array, ""]:
    """The octave whose pixels are within a factor of 1.4 of the step between samples."""
    return jnp.clip(jnp.round(jnp.log2(step)).astype(int), 0, _OCTAVES - 1)


def _mipmap(picture: Float[Array, "row column ..."]) -> tuple[Array, Int[Array, "octave 2"]]:
    """The picture and ever smaller halves of it in one array; where each begins, and its width."""
    halves: list[Any] = [picture]
    rest = picture.shape[2:]
    for _ in range(_OCTAVES - 1):
        odd = [(0, side % 2) for side in halves[-1].shape[:2]] + [(0, 0)] * len(rest)
        even = jnp.pad(halves[-1], odd, mode="edge")
        squares = even.reshape(len(even) // 2, 2, -1, 2, *rest)
        halves.append(sum(squares[:, i, :, j] for i, j in np.ndindex(2, 2)) / 4)
    firsts = np.cumsum([0, *(len(x) * x.shape[1] for x in halves[:-1])])
    stored = jnp.array([(first, x.shape[1]) for first, x in zip(firsts, halves, strict=True)])
    return jnp.concatenate([x.reshape(-1, *rest) for x in halves]), stored
