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
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.matching import einsum, weighted_unit
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.core.warp import interpolate_stored
from compjax.front_ends.orientations import turn_channels
from compjax.templates.alignment import Hypothesis
from compjax.templates.bending import along_axes, areas
from compjax.templates.parameters import MixtureParameters
from compjax.templates.poses import PoseGrid, similarity
from compjax.templates.registration.mesh import Smoothed, by_point, mesh_of, n_values
from compjax.templates.registration.targets import Targets


class _Iterate(NamedTuple):
    """A hypothesis, and what was measured there. P counts the parameters of a pose.

    Attributes:
        at: The hypothesis.
        objective: n s |s| / 2, plus the field's log-prior.
        correlation: s.
        length: The field's squared length under the prior at stiffness 1.
        gradient: That of the objective.
        direction: The whole Gauss-Newton step.
    """

    at: Hypothesis
    objective: Float[Array, ""]
    correlation: Float[Array, ""]
    length: Float[Array, ""]
    gradient: Float[Array, " P"]
    direction: Float[Array, " P"]


def register_each(
    model: MixtureParameters, prepared: Targets, smoothed: Smoothed, starts: Hypothesis
) -> tuple[Hypothesis, Float[Array, "image start"], Float[Array, "image start"]]:
    """Refine each start, which has no bend, in each image of a chunk. `prepared` is `targets`.

    Returns:
        Where each ends, its correlation s, and its field's squared length at stiffness 1.
    """
    images = jnp.moveaxis(smoothed.pixels, -1, 0)
    return each_start(functools.partial(_register, model, prepared, images, smoothed.noise), starts)


def each_start(function: Callable[[Array, Hypothesis], Any], starts: Hypothesis) -> Any:
    """`function(image's index, start)` over both leading axes, which go as one for XLA's sake."""
    shape = starts.template.shape
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (jnp.indices(shape)[0], starts))
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), jax.vmap(function)(*flat))


def _register(
    model: MixtureParameters,
    prepared: Targets,
    images: Float[Array, "image *size channel"],
    noises: Float[Array, " image"],
    index: Int[Array, ""],
    start: Hypothesis,
) -> tuple[Hypothesis, Float[Array, ""], Float[Array, ""]]:
    """Inverse compositional Gauss-Newton in one image. A step must gain, and must not fold."""
    mesh, n, settings = mesh_of(model), n_values(model), model.poses.registration
    own, noise = take(prepared, start.template), noises[index]
    stiffness = model.bending.stiffness if model.bending else 0.0

    def measure(at: Hypothesis) -> tuple[_Iterate, Array]:
        """The iterate there, and whether its field folds."""
        area = jnp.ones_like(own.weights)
        if at.bend is not None:
            area = jnp.tile(areas(mesh.spline, at.bend, mesh.axes), model.channels)
        weights = own.weights * jnp.maximum(area, settings.least_area)
        window = read_window(model, images, index, at, mesh.bases).ravel()
        # The window's norm gets the noise's variance back, so that s keeps its law in white noise.
        window = weighted_unit(window, weights, noise=noise)
        values = weighted_unit(own.values, weights)
        s = (weights * window * values).sum()

        # The chain rule: the gradient by each point, by each knot, and by each rigid move.
        at_points = by_point(mesh, own.slopes * (weights * (s * values - window))[None])
        at_knots = n * jnp.abs(s) * along_axes(at_points, [x.T for x in mesh.bases]).ravel()
        gradient, length = along_axes(at_knots, [mesh.moves.reshape(len(mesh.moves), -1)]), 0 * s
        if at.bend is not None and mesh.precision is not None:
            prior = along_axes(at.bend.reshape(len(at_points), -1), [mesh.precision]).ravel()
            gradient = jnp.concatenate([gradient, at_knots - stiffness * prior])
            length = (prior * at.bend.ravel()).sum()
        objective = (n * s * jnp.abs(s) - stiffness * length) / 2
        direction = einsum("pq,q->p", own.inverse_hessian, gradient)
        folds = area.min() < settings.least_area
        return _Iterate(at, objective, s, length, gradient, direction), folds

    def step(carry: tuple[_Iterate, Array], _: None) -> tuple[tuple[_Iterate, Array], None]:
        best, size = carry
        trial, folds = measure(_moved(model.poses, best.at, size * best.direction))
        accept = (trial.objective > best.objective) & ~folds
        # The secant rule: the step size at which the slope along the last direction would be 0.
        before, after = ((x.gradient * best.direction).sum() for x in (best, trial))
        secant = size * before / jnp.maximum(before - after, 1e-3 * before + 1e-30)
        onward = jnp.clip(secant, *settings.step_sizes)
        backtrack = jnp.clip(secant, size / 8, size / 2)
        size = jnp.where(before > 0, jnp.where(accept, onward, backtrack), 1)
        return (jax.tree.map(functools.partial(jnp.where, accept), trial, best), size), None

    zero = jnp.zeros_like(noise)
    zeros = jnp.zeros(len(own.inverse_hessian), zero.dtype)
    start = start._replace(bend=jnp.zeros(mesh.moves.shape[1:], float) if model.bending else None)
    steps = settings.steps[model.bending is not None]
    # The first step has size 0 and beats -inf, so it measures the start.
    unmeasured = _Iterate(start, zero - jnp.inf, zero, zero, zeros, zeros)
    (best, _), _ = jax.lax.scan(step, (unmeasured, zero), length=steps)
    return best.at, best.correlation, best.length


def read_window(
    model: MixtureParameters,
    images: Float[Array, "image *size channel"],
    index: Int[Array, ""],
    at: Hypothesis,
    bases: list[np.ndarray],
) -> Float[Array, "channel point"]:
    """An image at those points of a posed template where `bases` are taken."""
    knots, ndim = model.spline.knots, model.poses.ndim
    matrix = similarity(at.pose, model.poses)
    bent = jnp.asarray(knots, float) if at.bend is None else knots + at.bend
    posed = sum(map(jnp.outer, matrix.T, bent), at.center[:, None])
    points = along_axes(posed.reshape(knots.shape), bases)
    first = index * math.prod(images.shape[1:])
    window = interpolate_stored(images.ravel(), images.shape[1:], first, points.reshape(ndim, -1))
    return turn_channels(window.T, matrix.T).T if model.poses.turns_channels else window


def _moved(grid: PoseGrid, start: Hypothesis, step: Float[Array, " P"]) -> Hypothesis:
    """`start` after a step that was taken in the template's frame."""
    (scale, angle, mirrored), shift, rest = start.pose, step[: grid.ndim], step[grid.ndim :]
    center = start.center + (similarity(start.pose, grid) * shift[None]).sum(axis=1)
    if len(grid.scales) > 1:
        least, most = np.exp(_span(np.log(grid.scales))).tolist()
        scale, rest = jnp.clip(scale * jnp.exp(rest[0]), least, most), rest[1:]
    if len(grid.rotations) > 1:
        sense = jnp.where(mirrored, grid.mirrored_sense, 1)
        angle, rest = angle + jnp.degrees(sense * rest[0]), rest[1:]
        angle = angle if grid.closes_circle else jnp.clip(angle, *_span(grid.rotations))
    bend = None if start.bend is None else start.bend + rest.reshape(start.bend.shape)
    return Hypothesis(start.template, center, Pose(scale, angle, mirrored), bend)


def _span(values: Any) -> tuple[float, float]:
    """From half a step below the least to half a step above the greatest."""
    x = np.sort(values).tolist()
    return x[0] - (x[1] - x[0]) / 2, x[-1] + (x[-1] - x[-2]) / 2
