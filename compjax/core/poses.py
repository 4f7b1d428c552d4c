"""A pose apart from its place: a scale, an angle and a mirroring, and the matrices of those."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float


class Pose(NamedTuple):
    """An object is mirrored left to right if at all, and then turned and scaled."""

    scale: float = 1.0
    rotation: float = 0.0
    mirrored: bool = False

    @property
    def turn(self) -> Float[np.ndarray, "2 2"]:
        """From (row, column) in the object's frame to the picture's, but for the scale."""
        return rotation_matrix(self.rotation, 2).round(12) * [1, -1 if self.mirrored else 1]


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


def pose_matrix(
    scale: Float[ArrayLike, "*batch"],
    degrees: Float[ArrayLike, "*batch"],
    mirrored: ArrayLike = False,
) -> Float[Array, "*batch 2 2"]:
    """From (row, column) in a thing's own frame to the picture's: mirror, then turn and scale."""
    angle, flip = jnp.radians(degrees), 1 - 2 * jnp.asarray(mirrored, float)
    cos, sin = scale * jnp.cos(angle), scale * jnp.sin(angle)
    return jnp.stack([jnp.stack([cos, -sin * flip], -1), jnp.stack([sin, cos * flip], -1)], -2)


def transform(
    matrix: Float[ArrayLike, "2 2"], points: Float[ArrayLike, "*batch 2"]
) -> Float[Array, "*batch 2"]:
    """The matrix times each point, by plain arithmetic, which no accelerator rounds."""
    matrix, points = jnp.asarray(matrix), jnp.asarray(points)
    rows, columns = points[..., 0], points[..., 1]
    return jnp.stack([first * rows + second * columns for first, second in matrix], axis=-1)
