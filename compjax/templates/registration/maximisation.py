"""The M-step under registration: a template is the weighted mean of its aligned windows."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array
from scipy import ndimage

from compjax.templates.bending import bent, displacements
from compjax.templates.parameters import (
    Estimates,
    MixtureParameters,
    normalise_templates,
    scale_each,
)
from compjax.templates.registration.aligning import WindowSums
from compjax.templates.registration.mesh import mesh_of

_INERTIA = 1e-3  # The old template's weight in the mean, so that one with no image stays as it is.


def maximise(model: MixtureParameters, sums: WindowSums) -> Estimates:
    """The mean windows, less any bend or change of pose that they all share."""
    means = sums.tangents.reshape(model.templates.shape) + _INERTIA * model.templates
    if sums.bends is not None:
        # What all the fields share belongs in the template, which would otherwise slowly swell.
        usual = scale_each(1 / (sums.counts.sum(axis=0) + 1), sums.bends)
        pixels = means.reshape(model.pixels.shape)
        means = jax.vmap(partial(bent, model.spline))(pixels, usual).reshape(means.shape)
    else:
        means = _without_drift(model, normalise_templates(means, model.poses))
    return Estimates(normalise_templates(means, model.poses), sums.counts, sums.statistics)


def _without_drift(model: MixtureParameters, templates: Array) -> Array:
    """New templates, less the part of their change that is a change of pose.

    Cutting off what varies raises the correlation, so a rigid template would drift out of its
    frame. The change is projected off the template's derivative by each pose parameter in turn.
    """
    new, support = templates.reshape(model.pixels.shape), model.poses.support
    inner = ndimage.binary_erosion(support, border_value=1)[None, ..., None]
    middle = (new + model.pixels) / 2
    gradients = jnp.stack(
        [
            jnp.asarray(jnp.gradient(middle, axis=1 + axis)) if side > 1 else 0 * middle
            for axis, side in enumerate(support.shape)
        ]
    )
    for move in displacements(model.spline, mesh_of(model).moves):
        slope = inner * (gradients * move[:, None, ..., None]).sum(axis=0)
        products = jnp.stack([slope * (new - model.pixels), slope**2])
        along, energy = products.reshape(2, len(new), -1).sum(axis=-1)
        new -= scale_each(along / jnp.maximum(energy, 1e-12), slope)
    return new.reshape(templates.shape)
