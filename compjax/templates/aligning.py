"""Aligning a batch: by a sum over the grid of poses, or by registration from its best few."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from compjax.core.compiling import stage
from compjax.core.matching import einsum, unit
from compjax.templates.alignment import Alignment
from compjax.templates.batches import Batch, in_blocks, visit_chunks
from compjax.templates.bending import pixel_axes
from compjax.templates.nulls import NULLS
from compjax.templates.parameters import MixtureParameters
from compjax.templates.poses import PoseGrid, has_any_angle
from compjax.templates.projection import banks
from compjax.templates.registration.coarse import coarse_filters, coarse_starts
from compjax.templates.registration.mesh import Smoothed, mesh_of, n_values, smoothed_images
from compjax.templates.registration.refining import Pose, read_window, register
from compjax.templates.registration.targets import Targets, targets
from compjax.templates.scoring import Scores, evidence, pose_templates, score_chunk

# How many of an image's starts are refined. A rigid start says less of how a bent one will end.
_REFINED = {"rigid": 3, "bending": 10}
# Responsibilities are nearly one-hot, so only this many of the results count toward the M-step.
_COUNTED = 2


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


def align_batch(model: MixtureParameters, batch: Batch) -> Alignment:
    """The alignment of each slot of a batch."""
    return in_blocks(_register if model.poses.registers else _enumerate, model, batch)[0]


def window_sums(model: MixtureParameters, batch: Batch) -> WindowSums:
    """The E-step of a model that registers. It is the same program as `align_batch`."""
    return in_blocks(_register, model, batch)[1]


@jax.jit
def _enumerate(model: MixtureParameters, batch: Batch) -> tuple[Alignment, tuple]:
    """Score by the sum over the whole grid. Only the best pose is refined, and only if asked."""
    grid, posed = model.poses, pose_templates(model)
    prepared = targets(model) if grid.continuous else None

    def align_chunk(chunk: Batch) -> tuple[tuple[Pose, Array], tuple]:
        scores = score_chunk(model, posed, chunk)
        by_template, score = evidence(scores)

        size = chunk.pixels.shape[1:-1]
        bests = [_best(grid, scale, bank, size) for scale, bank in enumerate(scores)]
        peaks, *found = jax.tree.map(lambda *x: jnp.stack(x), *bests)
        pose, s = jax.tree.map(lambda x: x[peaks.argmax(axis=0), jnp.arange(len(score))], found)
        if prepared is not None:
            starts = jax.tree.map(lambda x: x[:, None], pose)
            refined = _register_each(model, prepared, smoothed_images(model, chunk), starts)[0]
            pose = jax.tree.map(lambda x: jax.lax.stop_gradient(x[:, 0]), refined)
        # JAX 0.10 cannot differentiate a scan with an unused real output, so they go as one.
        return (pose, jnp.column_stack([s, score, by_template])), ()

    return _alignment(grid, *visit_chunks(align_chunk, batch)[0]), ()


def _best(
    grid: PoseGrid, scale: int, scores: Scores, size: tuple[int, ...]
) -> tuple[Float[Array, " image"], Pose, Float[Array, " image"]]:
    """The peak of one bank's scores in each image, and the pose and correlation there."""
    bank = banks(grid)[scale]
    *_, n_templates, n_columns, n_images = scores.log_joint.shape
    image = jnp.arange(n_images)
    # The place comes first, since a plain maximum is much faster than an argmax over everything.
    by_place = scores.log_joint.max(axis=(1, 2)).reshape(-1, n_images)
    place = by_place.argmax(axis=0)
    row, column = jnp.divmod(place, n_columns)
    there = scores.log_joint[row, :, :, column, image].reshape(n_images, -1)
    index, template = jnp.divmod(there.argmax(axis=-1), n_templates)
    corner = jnp.stack(jnp.unravel_index(place, bank.places(size)), axis=-1)
    pose = Pose(
        template=template,
        center=corner + jnp.asarray(bank.centers)[index],
        scale=jnp.full(n_images, grid.scales[scale], float),
        rotation=jnp.asarray(bank.rotations)[index],
        mirrored=jnp.asarray(bank.mirrored)[index],
    )
    return by_place.max(axis=0), pose, scores.correlation[row, index, template, column, image]


@stage("loops")
def _register(model: MixtureParameters, batch: Batch) -> tuple[Alignment, WindowSums]:
    of_chunk = partial(_register_chunk, model, targets(model), coarse_filters(model))
    each, sums = visit_chunks(of_chunk, batch)
    return _alignment(model.poses, *each), sums


def _register_chunk(
    model: MixtureParameters, prepared: Targets, filters: Array, chunk: Batch
) -> tuple[tuple[Pose, Array], WindowSums]:
    """Coarse-to-fine registration of a chunk: each image's best pose, and the E-step's sums."""
    # Refine the best few starts of the coarse search.
    smoothed, n_templates = smoothed_images(model, chunk), len(model.templates)
    starts, coarse_s, states = coarse_starts(model.poses, filters, smoothed.pixels, chunk.sizes)
    count = _REFINED["bending" if model.bending else "rigid"]
    starts, states = _top(coarse_s, count, (starts, states))
    poses, s, lengths = _register_each(model, prepared, smoothed, starts)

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
    pose = jax.tree.map(lambda x: jax.lax.stop_gradient(x[:, 0]), poses)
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


def _register_each(
    model: MixtureParameters, prepared: Targets, smoothed: Smoothed, starts: Pose
) -> tuple[Pose, Array, Array]:
    """`register` for each start of each image."""
    images = jnp.moveaxis(smoothed.pixels, -1, 0)
    return _each_start(
        lambda i, x: register(model, prepared, images, smoothed.noise[i], i, x), starts
    )


def _each_start(function: Callable[[Array, Pose], Any], poses: Pose) -> Any:
    """`function(image's index, pose)` over both leading axes, which go as one for XLA's sake."""
    shape = poses.template.shape
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (jnp.indices(shape)[0], poses))
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), jax.vmap(function)(*flat))


def _top(scores: Float[Array, "image start"], count: int, values: Any) -> Any:
    """`values` at the `count` highest-scoring starts of each image, best first."""
    order = jax.lax.top_k(scores, min(count, scores.shape[1]))[1]
    return jax.tree.map(lambda x: x[jnp.arange(len(order))[:, None], order], values)


def _log_ratio(model: MixtureParameters, template: Int[Array, "*batch"], s: Array) -> Array:
    """l(s), which is held level below 0, since a negative is no match."""
    s, law = jnp.clip(s, 0, 1), jax.tree.map(lambda x: x[template], model.law)
    n = n_values(model) if model.null_sizes is None else model.null_sizes.mean(axis=1)[template]
    return law.log_prob(s) - NULLS[model.null](s, n)


def _log_pose_prior(
    model: MixtureParameters, template: Array, state: Array, sizes: Int[Array, "image axis"]
) -> Float[Array, "image start"]:
    """The log-prior of the grid's pose `state`, and of a place drawn evenly from the room."""
    grid = model.poses
    scale, rotation = jnp.divmod(state // (1 + grid.mirror), len(grid.rotations))
    prior = model.weights[template] / (1 + grid.mirror)
    prior *= model.scale_weights[template, scale] * model.rotation_weights[template, rotation]
    room = sizes - np.median(grid.scales) * np.array([grid.shape]) + 1
    return jnp.log(prior) - jnp.log(jnp.maximum(room, 1)).sum(axis=1, keepdims=True)


def _unit_windows(
    model: MixtureParameters, chunk: Batch, poses: Pose
) -> Float[Array, "image start value"]:
    """The images themselves, not smoothed, on every pixel of each posed template."""
    bases = mesh_of(model).spline.bases(pixel_axes(model.poses.shape))
    images = jnp.moveaxis(chunk.standardised()[0], -1, 0)
    windows = _each_start(lambda i, x: read_window(model, images, i, x, bases).T.ravel(), poses)
    return unit(windows, model.poses.support.repeat(model.channels)[None, None])


def _alignment(grid: PoseGrid, pose: Pose, reals: Float[Array, "image column"]) -> Alignment:
    """`reals` holds the correlation, the score, and then each template's evidence."""
    rotation = pose.rotation % 360 if has_any_angle(grid) else pose.rotation
    return Alignment(
        template=pose.template,
        center=pose.center - grid.margins[None],
        scale=pose.scale,
        rotation=rotation,
        correlation=reals[:, 0],
        score=reals[:, 1],
        evidence=reals[:, 2:],
        mirrored=pose.mirrored,
        bend=pose.bend,
    )
