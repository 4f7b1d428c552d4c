"""The front end's cells at every level: the picture is posed, and not the templates."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.scenes.lattice import Lattice
from compjax.templates.compiling import computed_once
from compjax.templates.front_end import FrontEnd, cell_margin, normalise, pixel_margin, pool
from compjax.templates.warp import reflect, warp_stored

_OCTAVES = 7


def level_cells(
    front: FrontEnd, picture: Float[Array, "row column"], lattice: Lattice
) -> Float[Array, "tile side side channel"]:
    """The map of cells. `picture` may be padded past the lattice's, by repeating its edges."""
    stride, side, levels = front.stride, lattice.side, lattice.levels
    octaves, stored = _octaves(picture)

    def pooled(level: Array, corner: Array) -> tuple[Array, Array]:
        # Each level reads the octave that is within a factor of 1.4 of its own fineness.
        octave = jnp.clip(jnp.round(jnp.log2(levels.scale[level])).astype(int), 0, _OCTAVES - 1)
        shrink = 1 << octave
        steps = jnp.arange(-pixel_margin(front), side * stride + pixel_margin(front))
        rows, columns = (
            reflect(corner[axis] * stride + steps, levels.size[level, axis]) + 0.5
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
        pixels = warp_stored(octaves, at_rows, at_columns, size, first, width)
        return pool(front, pixels, corner * stride, levels.size[level])

    raw, shares = lattice.map(jax.vmap(pooled))
    contrast = jax.ops.segment_sum(shares * lattice.used, lattice.level, len(levels.scale))

    def finished(level: Array, corner: Array) -> Array:
        size, margin = levels.size[level] // stride, cell_margin(front)
        steps = jnp.arange(-margin, side + margin)
        rows, columns = (reflect(corner[axis] + steps, size[axis]) for axis in (0, 1))
        around = lattice.read(raw, level, rows, columns, 0.0)
        cells = normalise(front, around, contrast[level], corner, size)
        return cells * lattice.holds(level, lattice.cells_of(corner))[..., None]

    return lattice.map(jax.vmap(finished))


def _octaves(picture: Float[Array, "row column"]) -> tuple[Array, Int[Array, "octave 2"]]:
    """The picture and ever smaller halves of it in one array; where each begins, and its width."""
    halves: list[Any] = [picture]
    for _ in range(_OCTAVES - 1):
        even = jnp.pad(halves[-1], [(0, side % 2) for side in halves[-1].shape], mode="edge")
        squares = even.reshape(len(even) // 2, 2, -1, 2)
        halves.append(sum(squares[:, i, :, j] for i, j in np.ndindex(2, 2)) / 4)
    firsts = np.cumsum([0, *(x.size for x in halves[:-1])])
    stored = jnp.array([(first, x.shape[1]) for first, x in zip(firsts, halves, strict=True)])
    return jnp.concatenate([x.ravel() for x in halves]), stored
