"""A map over a picture at every octave, from which windows of any size and angle are sampled."""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from compjax.core.chunking import padded_length

_OCTAVES = 12
_LEAST_VALUES = 2**21  # Smaller maps share one program.
_BLUR = 0.4  # In octaves. With less, samples would skip pixels; with more, they would lose detail.


class Mipmap(NamedTuple):
    """A map and its halvings, in one array of one of a few lengths.

    Attributes:
        values: The octaves one after another, each row by row.
        starts: Where each begins.
        shapes: The rows and columns of each.
        zoom: The first one's samples to a pixel of the picture, down and across.
        outside: The value beyond the picture.
    """

    values: Float[Array, "sample channel"]
    starts: Int[Array, " octave"]
    shapes: Int[Array, "octave 2"]
    zoom: Float[Array, " 2"]
    outside: Float[Array, " channel"]

    @classmethod
    def of(
        cls, values: Float[np.ndarray, "row column channel"], size: Any, outside: ArrayLike
    ) -> Self:
        """The octaves of a map that covers a picture of `size`."""
        octaves = [values]
        while len(octaves) < _OCTAVES:
            octaves.append(halved(octaves[-1]))
        shapes, channels = np.array([x.shape[:2] for x in octaves], np.int32), values.shape[2]
        ends = shapes.prod(axis=1).cumsum()
        flat = np.zeros((padded_length(ends[-1], _LEAST_VALUES // channels), channels), np.float32)
        np.concatenate([x.reshape(-1, channels) for x in octaves], out=flat[: ends[-1]])
        starts = np.append(0, ends[:-1]).astype(np.int32)
        zoom, outside = (np.asarray(x, np.float32) for x in (shapes[0] / size, outside))
        return cls(*jax.device_put((flat, starts, shapes, zoom, outside)))


class Frames(NamedTuple):
    """Windows in a picture. Places count from its corner, so a pixel's middle is at a half.

    Attributes:
        center: The row and column of each one's middle.
        matrix: From steps down and across the window to pixels.
    """

    center: Float[np.ndarray, "frame 2"]
    matrix: Float[np.ndarray, "frame 2 2"]

    def places(self, steps: Float[np.ndarray, "*#frame point 2"]) -> Any:
        """Where some steps from the middle of each frame lead."""
        with jax.default_matmul_precision("highest"):
            return self.center[:, None] + steps @ self.matrix.swapaxes(1, 2)


def grid(side: int) -> Float[np.ndarray, "side*side 2"]:
    """The steps from the middle of a square to each of its cells, row by row."""
    return np.indices((side, side), np.float32).reshape(2, -1).T - np.float32((side - 1) / 2)


def halved(values: Float[np.ndarray, "row column channel"]) -> np.ndarray:
    """The means of blocks of two by two. An odd last row or column is repeated."""
    even = np.pad(values, [(0, n % 2) for n in values.shape[:2]] + [(0, 0)], "edge")
    rows = even[::2] + even[1::2]
    return (rows[:, ::2] + rows[:, 1::2]) / 4


@partial(jax.jit, static_argnames=("side", "density"))
def windows(
    mipmap: Mipmap, frames: Frames, side: int, density: int = 1
) -> Float[Array, "frame row column channel"]:
    """Sample `side` steps each way in each frame, `density` times a step."""
    places = frames.places(grid(side * density) / density) * mipmap.zoom[None, None]
    (a, b), (c, d) = frames.matrix.transpose(1, 2, 0)
    spacing = jnp.sqrt(jnp.abs(a * d - b * c) * mipmap.zoom.prod()) / density
    octave = jnp.clip(jnp.floor(jnp.log2(spacing) + _BLUR), 0, _OCTAVES - 1).astype(int)
    shape, start = mipmap.shapes[octave][:, None], mipmap.starts[octave][:, None]
    at = jnp.clip(places / 2.0 ** octave[:, None, None] - 0.5, 0, shape - 1)
    first = at.astype(int)
    second, share = jnp.minimum(first + 1, shape - 1), at - first

    def along(row: Array) -> Array:
        left, right = (
            mipmap.values.at[start + row * shape[..., 1] + x[..., 1]].get(mode="promise_in_bounds")
            for x in (first, second)
        )
        return left + share[..., 1:] * (right - left)

    upper, lower = along(first[..., 0]), along(second[..., 0])
    found = upper + share[..., :1] * (lower - upper)
    depth = jnp.minimum(places, mipmap.shapes[:1, None] - places).min(axis=-1)
    within = jnp.clip(depth / spacing[:, None] + 0.5, 0, 1)[..., None]
    found = within * found + (1 - within) * mipmap.outside[None, None]
    return found.reshape(len(found), side * density, side * density, -1)
