"""A pose apart from its place: a scale, an angle and a mirroring, and the matrices of those."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float


class Pose(NamedTuple):
    """A thing is mirrored left to right if at all, and then turned and scaled.

    The fields may be arrays that broadcast, for many poses at once, and may be traced.

    Attributes:
        scale: Its size, relative to its own.
        rotation: Degrees anticlockwise.
        mirrored: Whether it is mirrored.
    """

    scale: Any = 1.0
    rotation: Any = 0.0
    mirrored: Any = False

    @property
    def turn(self) -> Any:
        """The (..., 2, 2) matrix from (row, column) in its own frame to the picture's, unscaled."""
        xp: Any = jnp if any(isinstance(x, jax.Array) for x in self) else np
        angle, flip = xp.broadcast_arrays(
            xp.radians(self.rotation), 1 - 2 * xp.asarray(self.mirrored)
        )
        cos, sin = xp.cos(angle), xp.sin(angle)
        turn = xp.stack([xp.stack([cos, -sin * flip], -1), xp.stack([sin, cos * flip], -1)], -2)
        return turn.round(12) if xp is np else turn  # Right angles then move whole pixels.

    @property
    def matrix(self) -> Any:
        """`turn`, times the scale."""
        turn = self.turn
        xp: Any = np if isinstance(turn, np.ndarray) else jnp
        scale, turn = xp.broadcast_arrays(xp.asarray(self.scale)[..., None, None], turn)
        return scale * turn


def rotation_matrix(
    degrees: float, ndim: int, mirrored: bool = False
) -> Float[np.ndarray, "axis axis"]:
    """Turns (..., row, column) vectors anticlockwise, with row 0 at the top, after any mirror."""
    matrix = np.eye(ndim)
    if ndim > 1:
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        matrix[-2:, -2:] = [[cos, -sin], [sin, cos]]
    matrix[:, -1] *= -1 if mirrored else 1
    return matrix


def transform(
    matrix: Float[ArrayLike, "2 2"], points: Float[ArrayLike, "*batch 2"]
) -> Float[Array, "*batch 2"]:
    """The matrix times each point, by plain arithmetic, which no accelerator rounds."""
    matrix, points = jnp.asarray(matrix), jnp.asarray(points)
    rows, columns = points[..., 0], points[..., 1]
    return jnp.stack([first * rows + second * columns for first, second in matrix], axis=-1)
