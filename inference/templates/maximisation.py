"""The prior of a template mixture, and the part of the M-step that no pose search has a say in.

The prior is one imaginary image for each template, spread evenly over its poses, with a middling
correlation. It keeps every weight above 0, and the law finite for a template with one image.
The pose search may also have it charge for a template's roughness.
"""

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.templates.grid_sum.maximisation import roughness
from compjax.templates.mixture import TemplateMixture
from compjax.templates.parameters import Estimates
from compjax.templates.pose_search import pose_search
from compjax.templates.poses import has_any_angle

# Each imaginary image is half at each of two values, since one alone would make a Beta or gamma
# law a spike.
_PRIOR_CORRELATIONS = (0.25, 0.75)
_PRIOR_VARIANCES = (1e-4, 1e-2)


def log_prior(model: TemplateMixture) -> Float[Array, ""]:
    """The prior's part of EM's objective."""
    law = sum(model.law.log_prob(s) for s in _PRIOR_CORRELATIONS) / len(_PRIOR_CORRELATIONS)
    poses = jnp.log(model.scale_weights).mean(-1) + jnp.log(model.rotation_weights).mean(-1)
    total = (jnp.log(model.weights) + poses + law - roughness_cost(model) * roughness(model)).sum()
    if model.flat is not None:
        total += len(model.weights) * jnp.log1p(-model.flat.weight) + jnp.log(model.flat.weight)
        total += model.flat.log_prob(jnp.array(_PRIOR_VARIANCES)).mean()
    return total


def roughness_cost(model: TemplateMixture) -> float:
    """What the prior charges for a template that is a pure checkerboard, in nats."""
    return pose_search(model.poses).roughness_cost(model)


def with_estimates(model: TemplateMixture, estimates: Estimates) -> TemplateMixture:
    """The model with new templates, and the weights, laws and flat component that suit them."""
    templates, counts, statistics, flat = estimates
    if model.flat is not None and flat is not None:
        flat += model.flat.statistics(jnp.array(_PRIOR_VARIANCES)).mean(axis=0)
        model = replace(model, flat=model.flat.fit(flat, flat[0] + counts.sum() + len(templates)))
    return with_weights_and_law(replace(model, templates=templates), counts, statistics)


def with_weights_and_law(
    model: TemplateMixture,
    counts: Float[Array, "pose template"],
    statistics: Float[Array, "template statistic"],
) -> TemplateMixture:
    """The model with the weights and the law that suit the expected counts and statistics of s."""
    grid = model.poses
    counts = counts.reshape(len(grid.scales), len(grid.rotations), -1, counts.shape[-1]).sum(axis=2)
    total = counts.sum(axis=(0, 1)) + 1
    prior = model.law.statistics(jnp.array(_PRIOR_CORRELATIONS)).mean(axis=0, keepdims=True)
    by_rotation = (counts.sum(axis=0).T + 1 / len(grid.rotations)) / total[:, None]
    return replace(
        model,
        weights=total / total.sum(),
        scale_weights=(counts.sum(axis=1).T + 1 / len(grid.scales)) / total[:, None],
        rotation_weights=model.rotation_weights if has_any_angle(grid) else by_rotation,
        law=model.law.fit((statistics + prior) / total[:, None]),
    )
