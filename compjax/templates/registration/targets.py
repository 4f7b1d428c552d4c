"""What registration works out once for each template: its values, slopes and Hessian."""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Float

from compjax.core.matching import weighted_unit
from compjax.templates.bending import along_axes
from compjax.templates.parameters import MixtureParameters
from compjax.templates.registration.mesh import (
    SplineMesh,
    by_point,
    mesh_of,
    n_values,
    sampling_matrices,
    smoothed_templates,
)


class Targets(NamedTuple):
    """What the steps need of the templates. P counts the parameters of a pose.

    A `value` is one channel at one point, and the points of a channel lie together.

    Attributes:
        values: Each smoothed template at the points that are read, centred and of norm 1.
        slopes: Its gradient there.
        weights: How much each point counts.
        inverse_hessian: The inverse of the Hessian, for a match as good as the law's mean.
        freedom: The effective number of a field's coefficients: those that a typical match decides.
    """

    values: Float[Array, "template value"]
    slopes: Float[Array, "template axis value"]
    weights: Float[Array, "template value"]
    inverse_hessian: Float[Array, "template P P"]
    freedom: Float[Array, " template"]


def targets(model: MixtureParameters) -> Targets:
    """The precomputation of the inverse compositional algorithm, for each template of `model`."""
    mesh, grid = mesh_of(model), model.poses
    readers = sampling_matrices(grid.shape, mesh.axes)
    planes = jnp.moveaxis(smoothed_templates(model, mesh.template_blur), -1, 1)

    def read(derived_axis: int | None) -> Array:
        matrices = [
            reader @ _derivative(reader.shape[1]) if axis == derived_axis else reader
            for axis, reader in enumerate(readers)
        ]
        return along_axes(planes, matrices).reshape(len(planes), -1)

    masks = grid.support[None].astype(float) if model.masks is None else model.masks
    weights = jnp.asarray(along_axes(masks, readers), float).reshape(len(masks), -1)
    weights = jnp.tile(weights, (len(planes) // len(masks), model.channels))
    values, slopes = read(None), jnp.stack([read(axis) for axis in range(grid.ndim)], axis=1)
    least = grid.registration.least_correlation
    typical = jnp.clip(model.law.mean, least, 1) * jnp.ones_like(model.weights)

    def prepare(own: tuple[Array, Array, Array, Array]) -> Targets:
        smoothed, slopes, weights, typical = own
        values = weighted_unit(smoothed, weights)
        norm = (weights * values * smoothed).sum()
        slopes /= jnp.maximum(norm, jnp.finfo(norm.dtype).eps ** 0.5)
        curvature = n_values(model) * typical**2 * _gauss_newton_hessian(mesh, slopes, weights)
        return Targets(values, slopes, weights, *_inverse_and_freedom(model, curvature))

    # One at a time, since a batched factorisation can hang when devices hold all the threads.
    return jax.lax.map(prepare, (values, slopes, weights, typical))


def _derivative(side: int) -> np.ndarray:
    return np.array(np.gradient(np.eye(side), axis=0)) if side > 1 else np.zeros((1, 1))


def _gauss_newton_hessian(
    mesh: SplineMesh, slopes: Array, weights: Array
) -> Float[Array, "coefficient coefficient"]:
    """J'J, where J is the template's derivative by the moves of the knots."""
    ndim, counts = len(slopes), mesh.moves.shape[2:]
    # The structure tensor at each point, summed against every pair of knots' bases.
    tensor = by_point(mesh, slopes[:, None] * (weights[None] * slopes)[None])
    pairs = [(x[:, :, None] * x[:, None]).reshape(len(x), -1).T for x in mesh.bases]
    each_twice = itertools.chain(*zip(counts, counts, strict=True))
    sums = along_axes(tensor, pairs).reshape(ndim, ndim, *each_twice)
    order = (*range(0, sums.ndim, 2), *range(1, sums.ndim, 2))
    return sums.transpose(order).reshape(ndim * math.prod(counts), -1)


def _inverse_and_freedom(model: MixtureParameters, curvature: Array) -> tuple[Array, Array]:
    """The last two fields of `Targets`, from the curvature by the moves of the knots."""
    mesh = mesh_of(model)
    moves = mesh.moves.reshape(len(mesh.moves), -1)
    across = along_axes(curvature, [moves])
    # A faint prior keeps a blank template's steps finite: it allows moves of about the whole side.
    damping = np.diag(np.square(moves).mean(axis=1)) / max(model.poses.shape) ** 2
    rigid = along_axes(across.T, [moves]) + damping
    if model.bending is None or mesh.precision is None:
        return _inverse(rigid), jnp.zeros((), rigid.dtype)
    least = model.poses.registration.damping * n_values(model)
    stiffness = jnp.maximum(model.bending.stiffness, least)
    precision = stiffness * jnp.asarray(mesh.precision, float)
    prior = jnp.kron(jnp.eye(model.poses.ndim), precision)
    inverse = _inverse(jnp.block([[rigid, across.T], [across, curvature + prior]]))
    return inverse, len(prior) - (inverse[len(moves) :, len(moves) :] * prior).sum()


def _inverse(matrix: Array) -> Array:
    return cho_solve(cho_factor(matrix), jnp.eye(len(matrix), dtype=matrix.dtype))
