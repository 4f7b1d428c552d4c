"""Smooth fields of displacement: cubic B-splines, and a Gaussian prior on their coefficients.

A template's point x lies in the image at centre + M (x + u(x)), where M is the pose's matrix. The
field u is a sum of B-splines, with a coefficient for each axis at each knot.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from compjax.core.matching import einsum
from compjax.core.warp import interpolate
from compjax.io.schema import check_finite, check_shapes
from compjax.io.storage import storable

# Knots closer than this would follow noise, and each Newton step costs the square of their number.
_SPACING = 8.0
_MOST_COEFFICIENTS = {1: 64, 2: 256, 3: 2048}
# Half steps converge wherever the field stretches less than fourfold.
_INVERSE_STEPS, _INVERSE_DAMPING = 40, 0.5
_DRAWS = 16  # Rejection sampling under jit needs a fixed number of tries.
# Up to this many entries, one product beats one for each axis with the transposes between them.
_MOST_DENSE = 2**17
_USUAL_KERNEL = (0.2, 0.15, 0.1)


@storable("bending")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Bending:
    """The prior on how a template bends in each image.

    Attributes:
        stiffness: The prior's precision. At 1, points stray by about a fifth of the knots' spacing
            and the whole stretches or shears by 15%; at 4, by half as much.
        intervals: The number of spans between knots along each axis of the template.
        kernel: At stiffness 1, the deviation of a knot's own move, in spacings; that of a stretch
            or a shear of the whole; and the share of the former's variance that is independent.
    """

    stiffness: Float[Array, ""]
    intervals: tuple[int, ...] = field(metadata={"static": True})
    kernel: tuple[float, float, float] = field(default=_USUAL_KERNEL, metadata={"static": True})

    @classmethod
    def for_shape(cls, shape: Sequence[int], stiffness: float = 1.0) -> Self:
        """A prior for templates of `shape`, with knots about 8 pixels apart, or more if large.

        Args:
            shape: The size of a template.
            stiffness: The prior's precision.

        Returns:
            The prior.
        """
        if not 0 < stiffness < math.inf:
            raise ValueError(f"stiffness must be a number above 0, not {stiffness}")
        spacing = min(_SPACING, max(shape) / 3)
        while True:
            intervals = tuple(max(round(side / spacing), 1) for side in shape)
            if len(shape) * math.prod(n + 3 for n in intervals) <= _MOST_COEFFICIENTS[len(shape)]:
                return cls(jnp.asarray(stiffness, float), intervals)
            spacing *= 1.05

    def _check_stored(self) -> None:
        check_finite(self)
        check_shapes(self, stiffness=(), kernel=(3,))
        if not self.stiffness > 0 or min(self.intervals) < 1:
            raise ValueError("stiffness and intervals must be above 0")
        if not all(0 < x <= 1 for x in self.kernel):
            raise ValueError(f"each number of kernel must be above 0 and at most 1: {self.kernel}")


@dataclass(frozen=True)
class Spline:
    """Cubic B-splines over a template of `shape`. Positions count from the template's centre."""

    shape: tuple[int, ...]
    intervals: tuple[int, ...]
    kernel: tuple[float, float, float] = _USUAL_KERNEL

    @property
    def spacings(self) -> Float[np.ndarray, " axis"]:
        """The pixels between knots."""
        return np.maximum(np.subtract(self.shape, 1), 1) / self.intervals

    @property
    def knots(self) -> Float[np.ndarray, "axis *knot"]:
        """Where they lie. As coefficients, these give the identity map."""
        sides = [h * (np.arange(n + 3) - 1 - n / 2) for h, n in self._axes()]
        return np.array(np.meshgrid(*sides, indexing="ij"))

    def bases(
        self, points: Sequence[np.ndarray], derived: int | None = None
    ) -> list[Float[np.ndarray, "point knot"]]:
        """For each axis, the weight of each knot at each point; along `derived`, its derivative.

        Past an end, those at the end hold.
        """
        bases = []
        for axis, (at, (spacing, count)) in enumerate(zip(points, self._axes(), strict=True)):
            d = np.clip(at / spacing + count / 2, 0, count)[:, None] + 1 - np.arange(count + 3)
            far, near = np.maximum(2 - np.abs(d), 0), np.maximum(1 - np.abs(d), 0)
            # The cubic B-spline at d spacings from its knot, and its derivative.
            slopes = np.sign(d) * (4 * near**2 - far**2) / (2 * spacing)
            bases.append(slopes if axis == derived else (far**3 - 4 * near**3) / 6)
        return bases

    def _axes(self) -> list[tuple[float, int]]:
        return list(zip(self.spacings.tolist(), self.intervals, strict=True))


@functools.lru_cache(maxsize=8)
def prior_covariance(spline: Spline) -> Float[np.ndarray, "knot knot"]:
    """That of one axis's coefficients at stiffness 1: a squared-exponential and a linear kernel."""
    knots = spline.knots.reshape(len(spline.shape), -1).T
    spacing, (local_spread, affine_spread, nugget) = spline.spacings.max(), spline.kernel
    distances = np.square(knots[:, None] - knots).sum(axis=-1) / spacing**2
    local = (1 - nugget) * np.exp(-distances / 2) + nugget * np.eye(len(knots))
    return (local_spread * spacing) ** 2 * local + affine_spread**2 * knots @ knots.T


def pixel_axes(shape: Sequence[int]) -> list[np.ndarray]:
    """The positions of the pixels along each axis, from the centre."""
    return [np.arange(side) - (side - 1) / 2 for side in shape]


def along_axes(values: Any, matrices: Sequence[np.ndarray]) -> Any:
    """Multiply each of the last axes by its own matrix. NumPy's arrays stay NumPy's."""
    if len(matrices) > 1 and math.prod(x.size for x in matrices) <= _MOST_DENSE:
        lead, sides = values.shape[: -len(matrices)], [len(x) for x in matrices]
        dense = functools.reduce(np.kron, matrices)
        return along_axes(values.reshape(*lead, -1), [dense]).reshape(*lead, *sides)
    for axis, matrix in enumerate(matrices, values.ndim - len(matrices)):
        if isinstance(values, np.ndarray):
            values = np.moveaxis(np.tensordot(values, matrix, (axis, 1)), -1, axis)
        else:
            moved = jnp.moveaxis(values, axis, -1)
            product = einsum("...k,pk->...p", moved, matrix.astype(values.dtype))
            values = jnp.moveaxis(product, -1, axis)
    return values


def areas(
    spline: Spline, bend: Float[Array, "axis *knot"], axes: Sequence[np.ndarray]
) -> Float[Array, " point"]:
    """The Jacobian determinant of x + u(x) on a grid of points, which is below 0 at a fold."""
    ndim, control = len(axes), bend + spline.knots
    first, *rest = (
        along_axes(control, spline.bases(axes, x)).reshape(ndim, -1) for x in range(ndim)
    )
    if ndim == 3:
        normal = jnp.cross(rest[0], rest[1], axis=0)
        return first[0] * normal[0] + first[1] * normal[1] + first[2] * normal[2]
    return first[0] * rest[0][1] - first[1] * rest[0][0] if rest else first[0]


def displacements(spline: Spline, bend: Any) -> Any:
    """The field u at each pixel of the template, as (..., axis, *shape)."""
    return along_axes(bend, spline.bases(pixel_axes(spline.shape)))


@jax.jit
def unbend(
    moves: Float[Array, "axis *shape"], points: Float[Array, "axis point"]
) -> Float[Array, "axis point"]:
    """The x for which x + u(x) is each of `points`, by damped fixed-point iteration."""
    moves, middle = jnp.moveaxis(moves, 0, -1), np.subtract(moves.shape[1:], 1)[:, None] / 2

    def step(_: int, x: Array) -> Array:
        bent = x + interpolate(moves, x + middle)
        return x - _INVERSE_DAMPING * (bent - points)

    return jax.lax.fori_loop(0, _INVERSE_STEPS, step, points)


def bent(
    spline: Spline, template: Float[Array, "*shape channel"], bend: Float[Array, "axis *knot"]
) -> Float[Array, "*shape channel"]:
    """A template under a field so slight that its inverse is its negative."""
    points = (np.indices(spline.shape) - displacements(spline, bend)).reshape(len(bend), -1)
    return interpolate(template, points).T.reshape(template.shape)


def sample_bend(
    key: PRNGKeyArray, spline: Spline, stiffness: Array, least_area: float
) -> Float[Array, "axis *knot"]:
    """A draw from the prior that does not fold; if several tries all do, no bend."""
    knots, axes = spline.knots, pixel_axes(spline.shape)
    root = np.linalg.cholesky(prior_covariance(spline))
    noise = jax.random.normal(key, (_DRAWS, len(knots), len(root))) / jnp.sqrt(stiffness)
    bends = along_axes(noise, [root]).reshape(_DRAWS, *knots.shape)
    sound = jax.vmap(lambda x: areas(spline, x, axes).min())(bends) > least_area
    return jnp.where(sound.any(), bends[sound.argmax()], 0)
