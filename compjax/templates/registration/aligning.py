"""Aligning a batch by registration from its best few coarse poses, and the sums for EM."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from compjax.core.compiling import stage
from compjax.core.matching import einsum, unit
from compjax.core.pytrees import take
from compjax.templates.alignment import Alignment, Hypothesis, alignment_of
from compjax.templates.batches import Batch, in_blocks, visit_chunks
from compjax.templates.bending import pixel_axes
from compjax.templates.parameters import MixtureParameters
from compjax.templates.poses import PoseGrid
from compjax.templates.registration.coarse import coarse_filters, coarse_level, coarse_starts
from compjax.templates.registration.mesh import n_values, smoothed_images
from compjax.templates.registration.refining import each_start, read_window, register_each
from compjax.templates.registration.targets import Targets, targets
from compjax.templates.scoring import (
    window_log_ratio,
)
from compjax.templates.scoring import workspace as scoring_workspace

# Responsibilities are nearly one-hot, so only this many of the results count toward the M-step.
_COUNTED = 2
_COPIES = 16  # About how many arrays of an image's size are held at once.
_ERROR = 0.01  # Registration ends near an optimum and not on it, so its objective is only so exact.


class WindowSums(NamedTuple):
    """Sufficient statistics under registration: sums over images, weighted by responsibility.

    Attributes:
        n_images: Their number.
        log_ratio: Of the images' log-ratios.
        counts: Of 1, by the pose of the grid at which registration began.
        statistics: Of the law's statistics of the correlation s.
        tangents: Of l'(s) times the unit window, in the template's frame.
        bends: Of the fields' coefficients; None for a rigid model.
        lengths: Of a field's squared length under the prior at stiffness 1.
        freedom: Of the number of its coefficients that the image decides.
        misfit: Of 1 - s^2, the share of the window's variance that the template leaves.
    """

    n_images: Float[Array, ""]
    log_ratio: Float[Array, ""]
    counts: Float[Array, "pose template"]
    statistics: Float[Array, "template statistic"]
    tangents: Float[Array, "template value"]
    bends: Float[Array, "template axis *knot"] | None
    lengths: Float[Array, ""]
    freedom: Float[Array, ""]
    misfit: Float[Array, ""]


def align(model: MixtureParameters, batch: Batch) -> Alignment:
    """The alignment of each slot of a batch."""
    return in_blocks(_register, model, batch)[0]


def expect(model: MixtureParameters, batches: Sequence[Batch], exact: bool) -> WindowSums:
    """The E-step, which is the same program as `align`. There is no `exact` M-step to serve."""
    return jax.tree.map(lambda *x: sum(x), *[in_blocks(_register, model, x)[1] for x in batches])


def sum_shapes(model: MixtureParameters) -> list[tuple[int, ...]]:
    """The shapes of the arrays of `WindowSums`, in order."""
    grid, count, n_statistics = model.poses, len(model.templates), len(jax.tree.leaves(model.law))
    n_poses = len(grid.scales) * len(grid.rotations) * (1 + grid.mirror)
    by_template = [(n_poses, count), (count, n_statistics), (count, model.templates[0].size)]
    bends = [(count, *model.spline.knots.shape)] if model.bending else []
    return [(), (), *by_template, *bends, (), (), ()]


def objective_error(model: MixtureParameters, sums: WindowSums, objective: Array) -> Array:
    """How far the objective may lie from that of the best poses."""
    return _ERROR * (jnp.abs(objective) + n_values(model) ** 0.5)


def workspace(size: tuple[int, ...], channels: int, grid: PoseGrid, n_templates: int) -> int:
    """About how many numbers one image needs: copies of itself, and the coarse search's scores."""
    level = coarse_level(grid)
    small = tuple(-(-side // level.image_step) for side in size)
    coarse = scoring_workspace(small, channels, level.poses, n_templates)
    return _COPIES * channels * math.prod(size) + coarse


@stage("loops")
def _register(model: MixtureParameters, batch: Batch) -> tuple[Alignment, WindowSums]:
    of_chunk = partial(_register_chunk, model, targets(model), coarse_filters(model))
    each, sums = visit_chunks(of_chunk, batch)
    return alignment_of(model.poses, *each), sums


def _register_chunk(
    model: MixtureParameters, prepared: Targets, filters: Array, chunk: Batch
) -> tuple[tuple[Hypothesis, Array], WindowSums]:
    """Coarse-to-fine registration of a chunk: each image's best pose, and the E-step's sums."""
    # Refine the best few starts of the coarse search.
    smoothed, n_templates = smoothed_images(model, chunk), len(model.templates)
    starts, coarse_s, states = coarse_starts(model.poses, filters, smoothed.pixels, chunk.sizes)
    count = model.poses.registration.refined[model.bending is not None]
    starts, states = _top(coarse_s, count, (starts, states))
    poses, s, lengths = register_each(model, prepared, smoothed, starts)

    # Score each by l(s) and the log-priors of its pose and its field.
    log_ratio = partial(_log_ratio, model, poses.template)
    log_joint, slopes = jax.jvp(log_ratio, (s,), (jnp.ones_like(s),))
    log_joint += _log_pose_prior(model, poses.template, states, chunk.sizes)
    log_joint -= model.bending.stiffness * lengths / 2 if model.bending else 0
    whose = poses.template[..., None] == jnp.arange(n_templates)[None, None]
    by_template = _best_by_template(model, log_joint, whose, coarse_s)
    score = jax.nn.logsumexp(by_template, axis=1)

    # Sum the statistics of the best of those, by their responsibilities.
    best = _top(log_joint, _COUNTED, (log_joint, poses, s, slopes, lengths, states, whose))
    log_joint, poses, s, slopes, lengths, states, whose = best
    present = chunk.indices >= 0
    share = jax.nn.softmax(log_joint, axis=1) * present[:, None]
    windows, shares = _unit_windows(model, chunk, poses), share[..., None] * whose
    pose = jax.lax.stop_gradient(take(poses, jnp.s_[:, 0]))
    correlation = (windows[:, 0] * model.templates.reshape(n_templates, -1)[pose.template]).sum(1)
    n_states = filters.shape[0]
    sums = WindowSums(
        n_images=present.sum(dtype=float),
        log_ratio=score.sum(where=present),
        counts=einsum("icp,ict->pt", jax.nn.one_hot(states, n_states), shares),
        statistics=einsum("ict,ick->tk", shares, model.law.statistics(s)),
        tangents=einsum("ict,icv->tv", shares * jnp.abs(slopes)[..., None], windows),
        bends=None if poses.bend is None else einsum("ict,ic...->t...", shares, poses.bend),
        lengths=(share * lengths).sum(),
        freedom=(share * prepared.freedom[poses.template]).sum(),
        misfit=(1 - correlation**2).sum(where=present),
    )
    return (pose, jnp.column_stack([correlation, score, by_template])), sums


def _best_by_template(
    model: MixtureParameters,
    log_joint: Float[Array, "image refined"],
    whose: Bool[Array, "image refined template"],
    coarse_s: Float[Array, "image start"],
) -> Float[Array, "image template"]:
    """Each template's highest log-joint, which is estimated if none of its starts was refined.

    The estimate lies as far below the worst refined pose as the template's coarse score,
    n s^2 / 2, lies below that of the worst refined template.
    """
    n_images, _, n_templates = whose.shape
    refined = jnp.where(whose, log_joint[..., None], -jnp.inf).max(axis=1)
    best_s = jnp.maximum(coarse_s, 0).reshape(n_images, -1, n_templates).max(1)
    coarse_score = n_values(model) / 2 * best_s**2
    worst = jnp.where(whose.any(axis=1), coarse_score, jnp.inf).min(axis=1, keepdims=True)
    estimate = log_joint.min(axis=1, keepdims=True) + coarse_score - worst
    return jnp.where(whose.any(axis=1), refined, estimate)


def _top(scores: Float[Array, "image start"], count: int, values: Any) -> Any:
    """`values` at the `count` highest-scoring starts of each image, best first."""
    order = jax.lax.top_k(scores, min(count, scores.shape[1]))[1]
    return take(values, (jnp.arange(len(order))[:, None], order))


def _log_ratio(model: MixtureParameters, template: Int[Array, "*batch"], s: Array) -> Array:
    """l(s), which is held level below 0, since a negative is no match."""
    n = (
        jnp.asarray([n_values(model)])
        if model.null_sizes is None
        else model.null_sizes.mean(axis=1)
    )
    shape = (1, len(model.templates), s.size)
    every = window_log_ratio(model, n[None], jnp.broadcast_to(s.clip(0, 1).ravel(), shape))
    return every[0, template.ravel(), jnp.arange(s.size)].reshape(s.shape)


def _log_pose_prior(
    model: MixtureParameters, template: Array, state: Array, sizes: Int[Array, "image axis"]
) -> Float[Array, "image start"]:
    """The log-prior of the grid's pose `state`, and of a place drawn evenly from those that fit."""
    grid = model.poses
    scale, rotation = jnp.divmod(state // (1 + grid.mirror), len(grid.rotations))
    prior = model.weights[template] / (1 + grid.mirror)
    prior *= model.scale_weights[template, scale] * model.rotation_weights[template, rotation]
    places = sizes - np.median(grid.scales) * np.array([grid.shape]) + 1
    return jnp.log(prior) - jnp.log(jnp.maximum(places, 1)).sum(axis=1, keepdims=True)


def _unit_windows(
    model: MixtureParameters, chunk: Batch, poses: Hypothesis
) -> Float[Array, "image start value"]:
    """The images themselves, not smoothed, on every pixel of each posed template."""
    bases = model.spline.bases(pixel_axes(model.poses.shape))
    images = jnp.moveaxis(chunk.standardised()[0], -1, 0)
    windows = each_start(lambda i, x: read_window(model, images, i, x, bases).T.ravel(), poses)
    return unit(windows, model.poses.support.repeat(model.channels)[None, None])
