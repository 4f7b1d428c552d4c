"""What the words say of named points: a map for each over an object's frame, and its best spots."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from compjax.core.compiling import computed_once
from compjax.core.matching import einsum
from compjax.core.mipmap import grid
from compjax.core.peaks import parabola_peak
from compjax.core.pytrees import take
from compjax.inference.voting.cells import describe, detail, detail_on_axes
from compjax.inference.voting.points.shapes import Alignment, as_complex
from compjax.inference.voting.ridge import responses, unit
from compjax.inference.voting.scene import PIXELS_PER_CELL, Scene
from compjax.io.schema import check_finite, check_range, check_shapes
from compjax.io.storage import storable

SPOTS = 40  # The highest cells of a point's map, among which the layout chooses.
LEVELS = (1, 2, 4)  # The sides of the cells whose detail is read, in cells of the map.

_REACH = 3  # The cells to each side in a window of detail.
_RING_CHANNELS = 12
_PLACE_WAVES = np.array([1.2, 2.4], np.float32)  # Radians from the middle of a frame to its side.


@storable("window")
@jax.tree_util.register_static
@dataclass(frozen=True)
class Window:
    """`side` cells each way, which reach so many of an object's units from its middle."""

    side: int
    reach: float
    edges: bool

    @property
    def cell(self) -> float:
        """The side of a cell, in the object's units."""
        return 2 * self.reach / self.side

    @property
    def places(self) -> Complex[np.ndarray, " cell"]:
        """The middle of each cell, row by row."""
        return as_complex(grid(self.side)) * self.cell

    def cut(self, scene: Scene, pose: Alignment) -> tuple[list[Array], Array | None]:
        """For one object, the pixels at each level, and the tokens."""
        frames = [pose.frames(self.cell * x) for x in LEVELS]
        pixels = [
            scene.sample(scene.pixels, own, self.side // x + 2 * _REACH, PIXELS_PER_CELL)
            for own, x in zip(frames, LEVELS, strict=True)
        ]
        tokens = scene.tokens and scene.sample(scene.tokens, frames[1], self.side // 2 + 2 * _REACH)
        return pixels, tokens

    def _check_stored(self) -> None:
        check_range("side", self.side, LEVELS[-1], 256)
        check_range("reach", self.reach, 0.1, 100)


@storable("point_look")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PointLook:
    """Words for the cells of an object's frame, and what they say of each point.

    Attributes:
        means: Of the detail at each level.
        axes: Its principal axes.
        readouts: From responses to about 1 at each point. In training there is one for each fold,
            and the last has seen them all.
    """

    window: Window
    means: Float[Array, "level detail"]
    axes: Float[Array, "level detail axis"]
    words: Float[Array, "word feature"]
    gains: Float[Array, " feature"]
    readouts: Float[Array, "fold word point"]

    def _check_stored(self) -> None:
        check_finite(self)
        n_words, n_features = np.shape(self.words)
        check_shapes(self, means=(len(LEVELS), np.shape(self.axes)[1]), gains=(n_features,))
        check_shapes(self, readouts=(1, n_words, np.shape(self.readouts)[-1]))


class Spots(NamedTuple):
    """Where each point may be in its object's units, best first, and the map's height there."""

    places: Complex[np.ndarray, "*object point spot"]
    heights: Float[np.ndarray, "*object point spot"]


def spots_of(
    look: PointLook, scene: Scene, poses: Alignment, folds: Int[np.ndarray, " object"]
) -> Spots:
    """The spots of some objects' maps, each by the readout of its fold."""
    window, found = look.window, []
    for index, fold in enumerate(folds.tolist()):
        pose = take(poses, [index])
        cells = cells_of(*window.cut(scene, pose), float(window.edges), look.means, look.axes)
        inside = within(scene, pose.in_picture(window.places)[0], abs(pose.factor[0]) * window.cell)
        found.append(_spots(cells, look.words, look.gains, look.readouts, fold, inside))
    shape = len(folds), look.readouts.shape[-1], SPOTS, 3
    rows = np.reshape(jax.device_get(found), shape)
    return Spots(as_complex(rows[..., :2]) * window.cell, rows[..., 2].astype(float))


def within(scene: Scene, places: np.ndarray, margin: float) -> np.ndarray:
    """Which of some places are in the picture, or within a margin of it."""
    gaps = places - as_complex(scene.size) / 2
    half = scene.size / 2 + margin / 2
    return (np.abs(gaps.real) < half[0]) & (np.abs(gaps.imag) < half[1])


@jax.jit
def details_of(pixels: list[Array], edges: float) -> list[Float[Array, "row column detail"]]:
    """At each level, the window of fine cells about every cell."""
    found = []
    for own in pixels:
        fine = describe(own, None)[1][0]
        side, near = len(fine) - 2 * _REACH, range(2 * _REACH + 1)
        shifted = [
            fine[down : down + side, across : across + side] for down in near for across in near
        ]
        found.append(detail(jnp.stack(shifted, axis=2), edges))
    return found


def blocks_of(
    pixels: list[Array], tokens: Array | None, edges: float, means: Any, axes: Any
) -> list[Array]:
    """Each cell's detail at every level, its content, a ring of that, and its place."""
    blocks = [
        detail_on_axes(describe(x, None)[1][0], edges, own)
        - einsum("d,da->a", mean, own)[None, None]
        for x, mean, own in zip(pixels, means, axes, strict=True)
    ]
    content, side = describe(pixels[1], tokens)[0][0], len(blocks[0])

    def at(down: int, across: int) -> Array:
        return content[_REACH + down :, _REACH + across :][: side // 2, : side // 2]

    around = [(-3, 0), (-2, 2), (0, 3), (2, 2), (3, 0), (2, -2), (0, -3), (-2, -2)]
    blocks += [at(0, 0), jnp.dstack([at(*x)[..., :_RING_CHANNELS] for x in around])]
    blocks = [jax.image.resize(x, (side, side, x.shape[-1]), "linear") for x in blocks]
    phases = (grid(side)[..., None] / (side / 2) * _PLACE_WAVES).reshape(side, side, -1)
    blocks.append(jnp.dstack([jnp.cos(phases), jnp.sin(phases)]))
    return [unit(x.reshape(side**2, -1)) for x in blocks]


@jax.jit
def cells_of(
    pixels: list[Array], tokens: Array | None, edges: float, means: Any, axes: Any
) -> Float[Array, "cell feature"]:
    """`blocks_of`, side by side."""
    return jnp.hstack(blocks_of(pixels, tokens, edges, means, axes))


@jax.jit
def _spots(
    cells: Array, words: Array, gains: Array, readouts: Array, fold: Array, inside: Array
) -> Float[Array, "point spot 3"]:
    """Steps from the middle, and heights."""
    side = round(len(cells) ** 0.5)
    maps = computed_once(einsum("cw,wp->cp", responses(cells, words, gains), readouts[fold])).T
    ranked = jnp.where(inside[None], maps, -1)
    heights, index = jax.lax.top_k(ranked, SPOTS)
    padded = jnp.pad(maps.reshape(-1, side, side), [(0, 0), (1, 1), (1, 1)], "reflect")

    @jax.vmap
    @partial(jax.vmap, in_axes=(None, 0))
    def refined(own: Array, index: Array) -> Array:
        cell = jnp.stack(jnp.divmod(index, side))
        around, taps = jax.lax.dynamic_slice(own, cell, (3, 3)), np.array([1, 2, 1], np.float32)
        before, here, after = jnp.stack(
            [jnp.sum(around * taps[None], axis=1), jnp.sum(around * taps[:, None], axis=0)], axis=1
        )
        return cell + parabola_peak(before, here, after, 0.5) - (side - 1) / 2

    return jnp.dstack([refined(padded, index), heights.clip(0)])
