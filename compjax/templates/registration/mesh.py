"""The points at which registration reads a template, and the blur that both sides get first."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.core.warp import gaussian_taps, smooth
from compjax.templates.batches import Batch
from compjax.templates.bending import Spline, pixel_axes, prior_covariance
from compjax.templates.parameters import MixtureParameters
from compjax.templates.poses import PoseGrid

# The mean of sqrt|z| for a standard normal z.
_ROOT_MOMENT = 0.8222


class Smoothed(NamedTuple):
    """Images after the blur, and the variance that it took from the noise in each."""

    pixels: Float[Array, "*size channel image"]
    noise: Float[Array, " image"]


@dataclass(frozen=True, eq=False)
class SplineMesh:
    """The points at which a template is registered. They are posed by moving a spline's knots.

    Attributes:
        spline: The model's.
        axes: The positions of the points that are read, along each axis.
        moves: How the knots move with a shift along each axis, a growth and a turn, if it has them.
        precision: That of the prior on one axis's coefficients at stiffness 1; None if rigid.
        blur: The Gaussian's standard deviation, in the image's pixels.
        template_blur: The same for the template, in its own.
    """

    spline: Spline
    axes: list[np.ndarray]
    moves: Float[np.ndarray, "move axis *knot"]
    precision: Float[np.ndarray, "knot knot"] | None
    blur: float
    template_blur: float

    @property
    def bases(self) -> list[np.ndarray]:
        """The spline's weights at the points."""
        return self.spline.bases(self.axes)


def mesh_of(model: MixtureParameters) -> SplineMesh:
    """The mesh of a model's templates."""
    return _mesh(model.poses, model.spline, model.bending is not None)


@functools.lru_cache(maxsize=32)
def _mesh(grid: PoseGrid, spline: Spline, bends: bool) -> SplineMesh:
    settings = grid.registration
    step = 2 if min(grid.shape) >= settings.skipping_side else 1
    axes = [np.linspace(x[0], x[-1], -(-len(x) // step)) for x in pixel_axes(grid.shape)]
    knots = spline.knots
    moves = list(np.multiply.outer(np.eye(grid.ndim), np.ones(knots.shape[1:])))
    moves += [knots] * (len(grid.scales) > 1)
    if len(grid.rotations) > 1:
        aspect = grid.aspects[-2, -1]
        moves.append(np.concatenate([0 * knots[:-2], [-aspect * knots[-1], knots[-2] / aspect]]))
    precision = np.linalg.inv(prior_covariance(spline)) if bends else None
    scale = float(np.median(grid.scales))
    blurs = settings.image_blurs, settings.template_blurs
    blur, template_blur = (x[step - 1] * max(scale, 1) for x in blurs)
    return SplineMesh(spline, axes, np.array(moves), precision, blur, template_blur / scale)


def n_values(model: MixtureParameters) -> float:
    """n, the number of values in a window. No pose changes it, so none gains by its size."""
    grid = model.poses
    pixels = grid.support.sum() * min(float(np.median(grid.scales)), 1) ** grid.ndim
    return float(model.channels * pixels)


def smoothed_templates(
    model: MixtureParameters, blur: float
) -> Float[Array, "template *shape channel"]:
    """The templates under a Gaussian of `blur` pixels, which stays within the mask."""
    inside = jnp.asarray(model.poses.support[None, ..., None], float)
    both = jnp.concatenate([model.pixels, jnp.broadcast_to(inside, (1, *model.pixels.shape[1:]))])
    blurred = smooth(both, blur, range(1, both.ndim - 1))
    return blurred[:-1] / jnp.maximum(blurred[-1:], 1e-3)


def smoothed_images(model: MixtureParameters, chunk: Batch) -> Smoothed:
    """Blur one chunk of images, and estimate how much of their noise that removes."""
    blur, ndim = mesh_of(model).blur, model.poses.ndim
    images, inside = chunk.standardised()[0], chunk.inside()
    blurred = jnp.where(inside, smooth(images, blur, range(ndim)), 0)
    # A low moment of what the blur removed measures the noise, and hardly sees an object's edges.
    axes = tuple(range(ndim + 1))
    count = jnp.maximum(inside.sum(axes), 1) * model.channels
    roots = jnp.sqrt(jax.lax.stop_gradient(jnp.abs(images - blurred)))
    removed = (roots.sum(axes) / count / _ROOT_MOMENT) ** 4
    # Of white noise's variance, the blur keeps `kept`, and the residual has 1 - 2 middle + kept.
    taps = gaussian_taps(blur)
    kept, middle = float(taps @ taps) ** ndim, float(taps.max()) ** ndim
    return Smoothed(blurred, removed * (1 - kept) / (1 - 2 * middle + kept))


def sampling_matrices(shape: tuple[int, ...], axes: list[np.ndarray]) -> list[np.ndarray]:
    """For each axis, linear interpolation from a template's pixels to the positions in `axes`."""
    pairs = zip(axes, pixel_axes(shape), strict=True)
    return [np.maximum(1 - np.abs(at.clip(x[0], x[-1])[:, None] - x), 0) for at, x in pairs]


def by_point(mesh: SplineMesh, values: Float[Array, "*batch value"]) -> Float[Array, "..."]:
    """Flattened values summed over their channels, on the grid of the mesh's points."""
    return values.reshape(*values.shape[:-1], -1, *map(len, mesh.axes)).sum(axis=values.ndim - 1)
