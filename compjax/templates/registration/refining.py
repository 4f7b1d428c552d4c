"""Taking a pose past the grid, and bending the template, by Gauss-Newton steps.

The image is read at the template's posed and bent points, and the steps climb
n s^2 / 2 + log p(field), for the correlation s there. They are inverse compositional, after Baker
and Matthews: the Jacobian is the template's, so one Hessian serves every image and every step.

Each point counts by the area that it covers in the image, so that a field gains nothing by
squeezing what it cannot explain. Both sides are smoothed first. That widens the basin, lets every
second pixel be skipped, and keeps interpolation, which averages noise away between pixels, from
favouring any sub-pixel phase.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from compjax.core.matching import einsum
from compjax.core.warp import interpolate_stored
from compjax.front_ends.orientations import turn_channels
from compjax.templates.bending import LEAST_AREA, along_axes, areas
from compjax.templates.parameters import MixtureParameters
from compjax.templates.poses import PoseGrid, similarity
from compjax.templates.registration.mesh import by_point, mesh_of, n_values
from compjax.templates.registration.targets import Targets, centred

# How often a pose is measured, its start included. Each time costs a reading of the image.
_STEPS = {"rigid": 4, "bending": 10}
# The least and the greatest share of Newton's step that follows one that gained.
_STEP_SIZES = (0.7, 2.0)


class Pose(NamedTuple):
    """Where one template lies in one image. `bend` is None for a rigid model."""

    template: Int[Array, ""]
    center: Float[Array, " axis"]
    scale: Float[Array, ""]
    rotation: Float[Array, ""]
    mirrored: Bool[Array, ""]
    bend: Float[Array, "axis *knot"] | None = None


class _Iterate(NamedTuple):
    """A pose, and what was measured there. P counts the parameters of a pose.

    Attributes:
        pose: The pose.
        objective: n s |s| / 2, plus the field's log-prior.
        correlation: s.
        length: The field's squared length under the prior at stiffness 1.
        gradient: That of the objective.
        direction: The whole Gauss-Newton step.
    """

    pose: Pose
    objective: Float[Array, ""]
    correlation: Float[Array, ""]
    length: Float[Array, ""]
    gradient: Float[Array, " P"]
    direction: Float[Array, " P"]


def register(
    model: MixtureParameters,
    prepared: Targets,
    images: Float[Array, "image *size channel"],
    noise: Float[Array, ""],
    index: Int[Array, ""],
    start: Pose,
) -> tuple[Pose, Float[Array, ""], Float[Array, ""]]:
    """Inverse compositional Gauss-Newton for one pose. A step must gain, and must not fold.

    Args:
        model: The mixture.
        prepared: `targets(model)`.
        images: The smoothed images of a chunk.
        noise: The variance that smoothing took from the noise in this image.
        index: Which of them it is.
        start: The pose to start from, with no bend.

    Returns:
        The pose, its correlation s, and its field's squared length under the prior at stiffness 1.
    """
    mesh, n = mesh_of(model), n_values(model)
    own = jax.tree.map(lambda x: x[start.template], prepared)
    stiffness = model.bending.stiffness if model.bending else 0.0

    def measure(pose: Pose) -> tuple[_Iterate, Array]:
        """The iterate at `pose`, and whether its field folds."""
        area = jnp.ones_like(own.weights)
        if pose.bend is not None:
            area = jnp.tile(areas(mesh.spline, pose.bend, mesh.axes), model.channels)
        weights = own.weights * jnp.maximum(area, LEAST_AREA)
        window = read_window(model, images, index, pose, mesh.bases).ravel()
        # The window's norm gets the noise's variance back, so that s keeps its law in white noise.
        window, values = _unit(window, weights, noise), _unit(own.values, weights)
        s = (weights * window * values).sum()

        # The chain rule: the gradient by each point, by each knot, and by each rigid move.
        at_points = by_point(mesh, own.slopes * (weights * (s * values - window))[None])
        at_knots = n * jnp.abs(s) * along_axes(at_points, [x.T for x in mesh.bases]).ravel()
        gradient, length = along_axes(at_knots, [mesh.moves.reshape(len(mesh.moves), -1)]), 0 * s
        if pose.bend is not None and mesh.precision is not None:
            prior = along_axes(pose.bend.reshape(len(at_points), -1), [mesh.precision]).ravel()
            gradient = jnp.concatenate([gradient, at_knots - stiffness * prior])
            length = (prior * pose.bend.ravel()).sum()
        objective = (n * s * jnp.abs(s) - stiffness * length) / 2
        direction = einsum("pq,q->p", own.inverse_hessian, gradient)
        return _Iterate(pose, objective, s, length, gradient, direction), area.min() < LEAST_AREA

    def step(carry: tuple[_Iterate, Array], _: None) -> tuple[tuple[_Iterate, Array], None]:
        best, size = carry
        trial, folds = measure(_moved(model.poses, best.pose, size * best.direction))
        accept = (trial.objective > best.objective) & ~folds
        # The secant rule: the step size at which the slope along the last direction would be 0.
        before, after = ((x.gradient * best.direction).sum() for x in (best, trial))
        secant = size * before / jnp.maximum(before - after, 1e-3 * before + 1e-30)
        onward, backtrack = jnp.clip(secant, *_STEP_SIZES), jnp.clip(secant, size / 8, size / 2)
        size = jnp.where(before > 0, jnp.where(accept, onward, backtrack), 1)
        return (jax.tree.map(functools.partial(jnp.where, accept), trial, best), size), None

    zero = jnp.zeros_like(noise)
    zeros = jnp.zeros(len(own.inverse_hessian), zero.dtype)
    start = start._replace(bend=jnp.zeros(mesh.moves.shape[1:], float) if model.bending else None)
    steps = _STEPS["bending" if model.bending else "rigid"]
    # The first step has size 0 and beats -inf, so it measures the start.
    unmeasured = _Iterate(
        start,
        objective=zero - jnp.inf,
        correlation=zero,
        length=zero,
        gradient=zeros,
        direction=zeros,
    )
    (best, _), _ = jax.lax.scan(step, (unmeasured, zero), length=steps)
    return best.pose, best.correlation, best.length


def read_window(
    model: MixtureParameters,
    images: Float[Array, "image *size channel"],
    index: Int[Array, ""],
    pose: Pose,
    bases: list[np.ndarray],
) -> Float[Array, "channel point"]:
    """An image at those points of a posed template where `bases` are taken."""
    knots, ndim = mesh_of(model).spline.knots, model.poses.ndim
    matrix = similarity(pose.scale, pose.rotation, pose.mirrored, model.poses)
    bent = jnp.asarray(knots, float) if pose.bend is None else knots + pose.bend
    posed = sum(map(jnp.outer, matrix.T, bent), pose.center[:, None])
    points = along_axes(posed.reshape(knots.shape), bases)
    first = index * math.prod(images.shape[1:])
    window = interpolate_stored(images.ravel(), images.shape[1:], first, points.reshape(ndim, -1))
    return turn_channels(window.T, matrix.T).T if model.poses.turns_channels else window


def _moved(grid: PoseGrid, pose: Pose, step: Float[Array, " P"]) -> Pose:
    """`pose` after a step that was taken in the template's frame."""
    matrix = similarity(pose.scale, pose.rotation, pose.mirrored, grid)
    shift, rest = step[: grid.ndim], step[grid.ndim :]
    pose = pose._replace(center=pose.center + (matrix * shift[None]).sum(axis=1))
    if len(grid.scales) > 1:
        least, most = np.exp(_span(np.log(grid.scales))).tolist()
        scale = jnp.clip(pose.scale * jnp.exp(rest[0]), least, most)
        pose, rest = pose._replace(scale=scale), rest[1:]
    if len(grid.rotations) > 1:
        sense = jnp.where(pose.mirrored, grid.mirrored_sense, 1)
        angle = pose.rotation + jnp.degrees(sense * rest[0])
        angle = angle if grid.closes_circle else jnp.clip(angle, *_span(grid.rotations))
        pose, rest = pose._replace(rotation=angle), rest[1:]
    if pose.bend is None:
        return pose
    return pose._replace(bend=pose.bend + rest.reshape(pose.bend.shape))


def _span(values: Any) -> tuple[float, float]:
    """From half a step below the least to half a step above the greatest."""
    x = np.sort(values).tolist()
    return x[0] - (x[1] - x[0]) / 2, x[-1] + (x[-1] - x[-2]) / 2


def _unit(values: Array, weights: Array, noise: Array | float = 0.0) -> Array:
    values = centred(values, weights)
    energy = (weights * (values**2 + noise)).sum()
    return values * jax.lax.rsqrt(jnp.maximum(energy, jnp.finfo(energy.dtype).eps))
