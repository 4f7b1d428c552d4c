"""The front end's cells at every level: the picture is posed, and not the templates."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.compiling import computed_once, stage
from compjax.core.warp import reflect, warp_stored
from compjax.front_ends.base import AbstractFrontEnd, FeatureMap
from compjax.scenes.chart.lattice import Lattice

# Padding costs little beside the search, so its steps are wide: few sizes then need a compilation.
_SIDES = (256, 1024, *(2**power for power in range(11, 27)))
_SQUARE_UP_TO = 1024  # Up to here, tall and wide pictures are padded to the same square.
_SAMPLES_AT_ONCE = 16
_OCTAVES = 7  # Down to 1/64 of each side. Coarser levels are sampled from the last.


def engine_input(front: AbstractFrontEnd | None, pictures: Any, exact: bool = False) -> Any:
    """What `view` takes for each of a batch of `as_floats`: its features, or else its pixels.

    Unless `exact`, the last rows and columns of pixels are repeated, up to one of a few sizes.
    """
    if front is None or front.is_local:
        return pictures if exact else _padded(pictures)
    maps = [front.project(front.features(picture)) for picture in pictures]
    return jax.tree.map(lambda *x: jnp.stack(x), *maps)


def _padded(pictures: Any) -> Float[Array, "picture row column channel"]:
    sides = [next(x for x in _SIDES if x >= side) for side in pictures.shape[1:3]]
    if max(sides) <= _SQUARE_UP_TO:
        sides = [max(sides)] * 2
    extra = [(0, 0), *((0, n) for n in np.subtract(sides, pictures.shape[1:3]).tolist()), (0, 0)]
    return (np if isinstance(pictures, np.ndarray) else jnp).pad(pictures, extra, mode="edge")


@stage("loops")
def view(front_end: AbstractFrontEnd | None, picture: Any, lattice: Lattice) -> Array:
    """What the terminals look at: a map of cells, or else the picture itself.

    `picture` is one of those from `engine_input`.
    """
    if front_end is None:
        return picture
    return front_end.posed(picture, _Pyramid(lattice, front_end.stride))


class _Pyramid(NamedTuple):
    """The `Pyramid` of a lattice, for cells of `stride` pixels."""

    lattice: Lattice
    stride: int

    def filtered(
        self, planes: Array, shrink: int, margins: tuple[int, int], pool: Any, normalise: Any
    ) -> Float[Array, "tile side side channel"]:
        """The map of cells. `planes` may repeat their edges past the lattice's picture.

        The first pass samples each tile from a mipmap at every `shrink` pixels, and pools it into
        cells. The second normalises those, for which it needs the neighbouring tiles and the
        contrast of the whole level. `margins` are the samples and the cells that each needs.
        """
        lattice, (pixel_margin, cell_margin) = self.lattice, margins
        side, levels, samples = lattice.side, lattice.levels, self.stride // shrink
        octaves, stored = jax.vmap(_mipmap, -1, (0, None))(planes)

        def pooled(level: Array, corner: Array, side: int = side) -> tuple[Array, Array]:
            octave = _nearest_octave(levels.scale[level] * shrink)
            factor, own_size = 1 << octave, levels.size[level] // shrink
            steps = jnp.arange(-pixel_margin, side * samples + pixel_margin)
            rows, columns = computed_once(
                [shrink * (reflect(corner[i] * samples + steps, own_size[i]) + 0.5) for i in (0, 1)]
            )
            at_rows, at_columns = (
                (origin + down * rows[:, None] + across * columns[None]) / factor - 0.5
                for (down, across), origin in zip(
                    levels.matrix[level], levels.origin[level], strict=True
                )
            )
            size, (first, width) = -(-lattice.picture // factor), stored[octave]
            pixels = [warp_stored(x, at_rows, at_columns, size, first, width) for x in octaves]
            return pool(jnp.stack(pixels), corner * samples, own_size)

        raw, shares = lattice.map(jax.vmap(pooled))
        shares, owners = shares * lattice.used, lattice.level
        if (sample := lattice.sample) is not None:
            of_cells = jax.lax.map(
                lambda x: pooled(x[0], x[1], side=1)[1], sample[:2], batch_size=_SAMPLES_AT_ONCE
            )
            shares, owners = of_cells * sample.weight, sample.level
        contrast = jax.ops.segment_sum(shares, owners, len(levels.scale))

        def normalised(level: Array, corner: Array) -> Array:
            size = levels.size[level] // self.stride
            steps = jnp.arange(-cell_margin, side + cell_margin)
            rows, columns = (reflect(corner[axis] + steps, size[axis]) for axis in (0, 1))
            around = lattice.read(raw, level, rows, columns, 0.0)
            cells = normalise(around, contrast[level], corner, size)
            return cells * lattice.holds(level, lattice.cells_of(corner))[..., None]

        return lattice.map(jax.vmap(normalised))

    def resampled(self, features: FeatureMap) -> Float[Array, "tile side side channel"]:
        """The map of cells for a front end that has seen the picture once, by resampling."""
        lattice, (octaves, stored) = self.lattice, _mipmap(features.values)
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
        half = halves[-1]
        for axis in (0, 1):
            if half.shape[axis] % 2:
                half = jnp.concatenate(
                    [half, jax.lax.slice_in_dim(half, -1, None, axis=axis)], axis
                )
            half = jax.lax.add(*(jax.lax.slice_in_dim(half, x, None, 2, axis) for x in (0, 1)))
        halves.append(half / 4)
    firsts = np.cumsum([0, *(len(x) * x.shape[1] for x in halves[:-1])])
    stored = jnp.array([(first, x.shape[1]) for first, x in zip(firsts, halves, strict=True)])
    return jnp.concatenate([x.reshape(-1, *rest) for x in halves]), stored
