"""The lattice of poses over one picture.

A *level* is one scale, angle and mirroring: a grid of cells in the frame of an object at that pose.
All levels are cut into tiles of one size, and a *map* is an array with a value for each cell of
each tile. Which tiles there are is data, so pictures of many sizes share one compiled program.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from compjax.core.compiling import computed_once
from compjax.core.poses import Pose, transform
from compjax.core.pytrees import take

Rotations = Sequence[float] | Literal["any"]

MAX_LEVELS = 8192

# With "any" rotation, a step moves the rim of the largest object by about this many cells. Finer
# steps match better, and time grows with their number.
_RIM_STEP, _FEWEST_ANGLES, _MOST_ANGLES = 2.4, 12, 72


class Levels(NamedTuple):
    """Each level's pose, and where its grid lies.

    Attributes:
        matrix: From a step in the level to one in the picture.
        origin: The first corner of its first cell, from the picture's first corner.
        size: The rows and columns of its own pixels, of which a cell has `stride` a side.
        first: Where its tiles begin in the directory.
        across: The number of tiles in one of its rows.
    """

    scale: Float[Array, " level"]
    rotation: Float[Array, " level"]
    mirrored: Bool[Array, " level"]
    matrix: Float[Array, "level 2 2"]
    origin: Float[Array, "level 2"]
    size: Int[Array, "level 2"]
    first: Int[Array, " level"]
    across: Int[Array, " level"]


class Sample(NamedTuple):
    """Cells that are spread over all levels, each of which stands for `weight` cells."""

    level: Int[Array, " cell"]
    place: Int[Array, "cell 2"]
    weight: Float[Array, " cell"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Lattice:
    """The tiles of all levels. The arrays have room for more than there are.

    Attributes:
        levels: The levels.
        directory: The tile at each position of each level, or -1 where that misses the picture.
        level: Each tile's level.
        corner: Its first cell.
        count: The number of tiles in use.
        picture: The picture's rows and columns.
        turns: The number of angles and mirror images, which share a brick's `p_on`.
        stride: The side of a cell, in a level's pixels.
        side: The side of a tile, in cells.
        chunk: The number of tiles that are worked on at once.
        zooms: Where templates are posed and not the picture, the largest scale of each octave.
        turned: Whether there is then a level that is not upright.
        upright: Whether it is known that no level turns.
        is_plain: Whether it is known that the only level is the picture itself.
        sample: Where tiles are left out, the cells from which each level's contrast is measured.
    """

    levels: Levels
    directory: Int[Array, " position"]
    level: Int[Array, " tile"]
    corner: Int[Array, "tile 2"]
    count: Int[Array, ""]
    picture: Int[Array, " 2"]
    turns: Int[Array, ""]
    stride: int = field(metadata={"static": True})
    side: int = field(metadata={"static": True})
    chunk: int = field(metadata={"static": True})
    zooms: tuple[float, ...] = field(metadata={"static": True})
    turned: bool = field(metadata={"static": True})
    upright: bool = field(default=False, metadata={"static": True})
    is_plain: bool = field(default=False, metadata={"static": True})
    sample: Sample | None = None

    def without_evidence(self) -> "Lattice":
        """Without what only the terminals' scores depend on, so that more share a program."""
        return replace(self, zooms=(1.0,), turned=False, is_plain=False, sample=None)

    def cells_of(self, corner: Int[Array, " 2"]) -> Int[Array, "side side 2"]:
        """The (row, column) of each cell of a tile."""
        return corner[None, None] + jnp.moveaxis(jnp.indices((self.side, self.side)), 0, -1)

    def in_picture(self, level: Array, place: Float[ArrayLike, "*batch 2"]) -> Array:
        """Where points of a level, in cells, lie in the picture. Both count from first centres."""
        matrix, origin = take((self.levels.matrix, self.levels.origin), level)
        steps = transform(matrix, (jnp.asarray(place) + 0.5) * self.stride)
        return steps + jnp.broadcast_to(origin - 0.5, steps.shape)

    def holds(self, level: Array, place: Int[Array, "*batch 2"]) -> Bool[Array, "*batch"]:
        """Whether cells belong to a level, and have their centres in the picture."""
        if self.upright:  # Every cell of such a grid lies in the picture.
            return self._on_grid(level, place[..., 0], place[..., 1])
        center = self.in_picture(level, place)
        inside = (center > -0.5) & (center < jnp.broadcast_to(self.picture - 0.5, center.shape))
        return inside.all(axis=-1) & self._on_grid(level, place[..., 0], place[..., 1])

    def index(self, level: Array, place: Int[Array, "*batch 2"]) -> Int[Array, "*batch"]:
        """The position of cells in a flattened map, or -1 for those that no tile has."""
        return self._index(level, place[..., 0], place[..., 1])

    def locate(self, index: Int[Array, ""]) -> tuple[Int[Array, ""], Int[Array, " 2"]]:
        """The level and the cell at a position in a flattened map."""
        side = np.array(self.side, index.dtype)
        rows, column = lax.div(index, side), lax.rem(index, side)
        level, corner = take((self.level, self.corner), lax.div(rows, side))
        return level, corner + jnp.stack([lax.rem(rows, side), column])

    def read(self, values: Array, level: Array, rows: Array, columns: Array, fill: float) -> Array:
        """The block of a map at some rows and columns of a level, with `fill` where it has none."""
        index = computed_once(self._index(level, rows[:, None], columns[None]))
        found = values.reshape(-1, *values.shape[3:]).take(index, axis=0, mode="clip")
        there = (index >= 0).reshape(index.shape + (1,) * (found.ndim - 2))
        return computed_once(jnp.where(there, found, fill))

    def map(self, function: Callable[..., Any], *maps: Any) -> Any:
        """`function(level, corner, *maps)` for a chunk of tiles at a time; 0 for unused chunks."""
        tiles = (self.level, self.corner, *maps)
        if len(self.level) == self.chunk:
            return function(*tiles)
        chunks = jax.tree.map(lambda x: x.reshape(-1, self.chunk, *x.shape[1:]), tiles)
        traced_once = jax.jit(jax.checkpoint(function, prevent_cse=False))
        shapes = traced_once.eval_shape(*jax.tree.map(lambda x: x[0], chunks))

        def zeros(*_: Any) -> Any:
            return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)

        used = jnp.arange(0, len(self.level), self.chunk) < self.count
        found = lax.map(lambda x: lax.cond(x[0], traced_once, zeros, *x[1]), (used, chunks))
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), found)

    def held(self, levels: Array, corners: Array) -> Bool[Array, "tile side side"]:
        """`holds`, for every cell of some tiles."""
        return jax.vmap(lambda x, y: self.holds(x, self.cells_of(y)))(levels, corners)

    @property
    def used(self) -> Bool[Array, " tile"]:
        """Whether each tile is one of the picture's."""
        return jnp.arange(len(self.level)) < self.count

    @property
    def valid(self) -> Bool[Array, "tile side side"]:
        """The map of the cells at which a brick can stand."""
        return self.held(self.level, self.corner) & self.used[:, None, None]

    # Every stage asks these two many times, so they are written in `lax`, which traces fastest.
    def _on_grid(self, level: Array, rows: Array, columns: Array) -> Array:
        size = take(self.levels.size, level)
        height, width = lax.div(size, np.array(self.stride, size.dtype)).astype(np.uint32)
        # Unsigned, a place before the first is past the last.
        return lax.lt(rows.astype(np.uint32), height) & lax.lt(columns.astype(np.uint32), width)

    def _index(self, level: Array, rows: Array, columns: Array) -> Array:
        side = np.array(self.side, rows.dtype)
        first, across = take((self.levels.first, self.levels.across), level)
        position = lax.add(first, lax.mul(lax.div(rows, side), across)) + lax.div(columns, side)
        tile = (
            jnp.asarray(self.directory).at[position].get(mode="clip", wrap_negative_indices=False)
        )
        within = lax.mul(lax.rem(rows, side), side) + lax.rem(columns, side)
        index = lax.add(lax.mul(tile, side * side), within)
        return lax.max(
            jnp.where(self._on_grid(level, rows, columns), index, -1), np.array(-1, rows.dtype)
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Unbounded(Lattice):
    """A blank picture with no edge. All its cells are alike, so a map has one value."""

    @classmethod
    def blank(cls) -> "Unbounded":
        """The only one."""
        levels = levels_about(np.zeros((1, 2)), np.eye(2)[None], stride=1, side=1)
        return jax.tree.map(jnp.asarray, cls(**vars(squares(levels, 1, (1, 1), 1, 1, chunk=1))))

    def holds(self, level: Array, place: Int[Array, "*batch 2"]) -> Bool[Array, "*batch"]:
        """Every cell."""
        return jnp.ones(place.shape[:-1], bool)

    def _index(self, level: Array, rows: Array, columns: Array) -> Array:
        return 0 * (rows + columns)


def searched_poses(
    scales: Sequence[float], rotations: Rotations, mirror: bool, radius: float = 0.0
) -> tuple[Pose, ...]:
    """Every pose that was asked for. `radius` is that of the largest object, in cells."""
    sizes = np.ravel(np.asarray(scales, float))
    if not sizes.size or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise ValueError(f"scales must be one or more numbers above 0, not {scales}")
    if isinstance(rotations, str):
        if rotations != "any":
            raise ValueError(f'rotations must be "any" or a list of degrees, not {rotations!r}')
        # A multiple of 4 includes the right angles.
        count = 4 * math.ceil(2 * math.pi * radius / _RIM_STEP / 4)
        count = min(max(count, _FEWEST_ANGLES), _MOST_ANGLES)
        rotations = [360 * step / count for step in range(count)]
    angles = np.ravel(np.asarray(rotations, float))
    if not angles.size or not np.isfinite(angles).all():
        raise ValueError(f'rotations must be "any" or a list of degrees, not {rotations}')
    # Of angles that are whole turns apart, the first is kept.
    distinct = {round(angle % 360, 6): angle for angle in angles[::-1].tolist()}
    axes = (dict.fromkeys(sizes.tolist()), [*distinct.values()][::-1], {False, bool(mirror)})
    if (count := math.prod(map(len, axes))) > MAX_LEVELS:
        raise ValueError(f"{count:,} scales and angles are over the limit of {MAX_LEVELS:,}")
    return tuple(itertools.starmap(Pose, itertools.product(*axes)))


def count_turns(poses: Sequence[Pose]) -> int:
    """The number of angles and mirror images among some poses."""
    return len({(pose.rotation, pose.mirrored) for pose in poses})


def squares(
    levels: Levels,
    count: int,
    picture: Any,
    stride: int,
    side: int,
    chunk: int,
    across: int = 1,
    capacity: int = 0,
) -> Lattice:
    """A lattice whose levels are squares of one size.

    Args:
        levels: Their poses and origins.
        count: How many of them are in use.
        picture: The picture's rows and columns.
        stride: The side of a cell, in a level's pixels.
        side: That of a tile, in cells.
        chunk: The number of tiles that are worked on at once.
        across: The number of tiles along a side of a square.
        capacity: The least length of the arrays of tiles.

    Returns:
        The lattice, in NumPy.
    """
    n_levels, each = len(levels.scale), across**2
    tiles = np.arange(max(n_levels * each, capacity))
    corners = side * np.column_stack(np.divmod(tiles % each, across))
    tiled = levels._replace(
        size=on_host(np.full((n_levels, 2), across * side * stride)),
        first=on_host(each * np.arange(n_levels)),
        across=on_host(np.full(n_levels, across)),
    )
    return Lattice(
        levels=tiled,
        directory=on_host(tiles),
        level=on_host(tiles // each % n_levels),
        corner=on_host(corners),
        count=on_host(count * each),
        picture=on_host(picture),
        turns=on_host(1),
        stride=stride,
        side=side,
        chunk=chunk,
        zooms=(1.0,),
        turned=False,
    )


def levels_about(
    center: Float[ArrayLike, "tile 2"], matrix: Float[ArrayLike, "tile 2 2"], stride: int, side: int
) -> Levels:
    """Levels for `squares`, from the middle of each and its step of one cell, which may stretch."""
    step: Any = matrix
    area = abs(step[:, 0, 0] * step[:, 1, 1] - step[:, 0, 1] * step[:, 1, 0])
    unused = on_host(np.zeros(len(area)))
    return Levels(
        scale=area**0.5 / stride,
        rotation=unused,
        mirrored=unused > 0,
        matrix=step / stride,
        origin=center + 0.5 - step.sum(axis=2) * side / 2,
        size=unused,
        first=unused,
        across=unused,
    )


def on_host(values: Any) -> Any:
    """A NumPy array for a field that holds a JAX array under `jit`."""
    return np.asarray(values)
