"""The joint log-probability of an image with each template, pose and place, against the null."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from compjax.core.logs import IMPOSSIBLE
from compjax.core.matching import MAX_WINDOW_WIDTH, correlation_maps, weighted_unit
from compjax.templates.batches import Batch, visit_chunks
from compjax.templates.flat import QUANTISATION
from compjax.templates.nulls import NULLS, log_ratio_to_null
from compjax.templates.parameters import MixtureParameters
from compjax.templates.poses import PoseGrid
from compjax.templates.projection import Bank, banks


class Posed(NamedTuple):
    """Templates in the poses of one bank. With learned masks each has a footprint of its own.

    Attributes:
        filters: What a window is multiplied by to give its correlation times its norm.
        footprints: The weight of each pixel in that norm.
        sizes: n, the number of independent values that the null takes a window to have.
    """

    filters: Float[Array, "pose template *frame channel"]
    footprints: Float[Array, "pose #template *frame"]
    sizes: Float[Array, "pose #template"]


class Scores(NamedTuple):
    """One chunk of images against one bank. `column` runs over all spatial axes but the first.

    Attributes:
        log_joint: l(s), plus the log-prior of the template, the pose and the place.
        correlation: s.
        inverse_norm: 1 / the norm of each centred window, or 0 if it is flat.
        variance: Each window's variance u, if the model has a flat component.
        log_flat: That component's log-joint.
    """

    log_joint: Float[Array, "row pose template column image"]
    correlation: Float[Array, "row pose template column image"]
    inverse_norm: Float[Array, "row footprint column image"]
    variance: Float[Array, "row pose column image"] | None = None
    log_flat: Float[Array, "row pose column image"] | None = None


def pose_templates(model: MixtureParameters) -> list[Posed]:
    """The model's templates in every pose, bank by bank."""
    count = len(model.poses.rotations) * model.poses.n_variants
    return [
        pose(model, bank, slice(index * count, (index + 1) * count))
        for index, bank in enumerate(banks(model.poses))
    ]


def pose(model: MixtureParameters, bank: Bank, which: slice) -> Posed:
    """The model's templates in the poses of `bank`, which are `which` among all the grid's."""
    filters = bank.project(model.pixels)
    footprints = jnp.asarray(bank.footprints, filters.dtype)[:, None]
    if model.masks is not None:
        # A weighted correlation: the template's mean and norm are taken under its mask.
        weights = bank.blend(model.masks[..., None])
        filters = weights * weighted_unit(filters, weights, tuple(range(2, filters.ndim)))
        footprints = weights[..., 0]
    # The effective number of values, (sum w)^2 / sum w^2, which without a mask is their count.
    values = footprints.reshape(*footprints.shape[:2], -1)
    sizes = model.channels * values.sum(axis=-1) ** 2 / jnp.square(values).sum(axis=-1)
    if model.null_sizes is not None:
        sizes = model.null_sizes.T[which]
    return Posed(filters, footprints, sizes)


def correlate(
    posed: Posed, images: Float[Array, "row *column channel image"], places: tuple[int, ...]
) -> tuple[Float[Array, "row pose template *column image"], Array]:
    """`correlation_maps` for posed templates, whether or not they share their footprints."""
    footprints = posed.footprints.reshape(-1, *posed.footprints.shape[2:])
    filters = posed.filters.reshape(len(footprints), -1, *posed.filters.shape[2:])
    s, inverse_norm = correlation_maps(images, filters, footprints, places)
    return s.reshape(len(s), *posed.filters.shape[:2], *s.shape[3:]), inverse_norm


def window_log_ratio(
    model: MixtureParameters,
    sizes: Float[Array, "pose #template"],
    s: Float[Array, "*batch pose template window"],
) -> Float[Array, "*batch pose template window"]:
    """l(s), under each template's law and the model's null for windows of these `sizes`."""
    lead = (1,) * (s.ndim - 3)
    law = jax.tree.map(lambda x: x.reshape(*lead, 1, -1, 1), model.law)
    return log_ratio_to_null(law, NULLS[model.null], s, sizes.reshape(*lead, *sizes.shape, 1))


def log_pose_prior(model: MixtureParameters, scale: int) -> Float[Array, "pose template"]:
    """log P(template, scale, rotation), repeated for each mirror image and sub-pixel offset."""
    weights = model.weights if model.flat is None else model.weights * (1 - model.flat.weight)
    prior = (weights * model.scale_weights[:, scale])[None] * model.rotation_weights.T
    return jnp.repeat(jnp.log(prior), model.poses.n_variants, axis=0)


def score_chunk(model: MixtureParameters, posed: Sequence[Posed], chunk: Batch) -> list[Scores]:
    """Score a chunk against each bank; `posed` is `pose_templates(model)`."""
    images, gains = chunk.standardised()
    scores = []
    for scale, (bank, templates) in enumerate(zip(banks(model.poses), posed, strict=True)):
        places = bank.places(images.shape[:-2])
        s, inverse_norm = correlate(templates, images, places)
        s = s.reshape(*s.shape[:3], -1)

        log_place = _log_place_prior(bank, model.poses.n_variants, places, chunk.sizes)
        log_joint = window_log_ratio(model, templates.sizes, s)
        log_joint += log_pose_prior(model, scale)[None, :, :, None]
        log_joint += log_place.reshape(*s.shape[:2], 1, -1)

        shape = (*s.shape[:3], -1, len(gains))
        inverse_norm = inverse_norm.reshape(*inverse_norm.shape[:2], *shape[3:])
        table = Scores(log_joint.reshape(shape), s.reshape(shape), inverse_norm)
        if model.flat is not None:
            n, varies = float(bank.n_pixels[0]), inverse_norm > 0
            norm = gains[None, None, None] * varies / jnp.where(varies, inverse_norm, 1)
            variance = norm**2 / n + QUANTISATION
            log_flat = model.flat.log_ratio(variance, n) + jnp.log(model.flat.weight)
            table = table._replace(
                variance=variance, log_flat=log_flat + log_place.reshape(variance.shape)
            )
        scores.append(table)
    return scores


def evidence(
    scores: Sequence[Scores],
) -> tuple[Float[Array, "image template"], Float[Array, " image"]]:
    """The log-joint of each image with each template, and its whole log-ratio."""
    by_scale = [jax.nn.logsumexp(bank.log_joint, axis=(0, 1, 3)) for bank in scores]
    by_template = jax.nn.logsumexp(jnp.stack(by_scale), axis=0).T
    return by_template, with_flat(jax.nn.logsumexp(by_template, axis=-1), scores)


def with_flat(log_ratio: Float[Array, " image"], scores: Sequence[Scores]) -> Array:
    """The templates' part of each image's log-ratio, joined by the flat component's."""
    if scores[0].log_flat is None:
        return log_ratio
    return jnp.logaddexp(log_ratio, jax.nn.logsumexp(scores[0].log_flat, axis=(0, 1, 2)))


def _log_place_prior(
    bank: Bank, n_variants: int, places: tuple[int, ...], sizes: Int[Array, "image axis"]
) -> Float[Array, "row pose *column image"]:
    """Uniform over the places, mirror images and offsets at which a rotation fits in an image."""
    fitting = jnp.maximum(sizes.T[:, None] - bank.extents.T[..., None] + 1, 0)  # Axis, pose, image.
    counts = fitting.prod(axis=0).reshape(-1, n_variants, len(sizes)).sum(axis=1)
    log_prior = -jnp.log(jnp.repeat(jnp.maximum(counts, 1), n_variants, axis=0).astype(float))
    spatial = tuple(range(len(places)))
    corners = jnp.indices(places)[..., None, None]
    fits = (corners < jnp.expand_dims(fitting, [axis + 1 for axis in spatial])).all(axis=0)
    return jnp.moveaxis(jnp.where(fits, jnp.expand_dims(log_prior, spatial), IMPOSSIBLE), -2, 1)


@jax.jit
def log_joints(
    model: MixtureParameters, batch: Batch
) -> list[Float[Array, "slot pose template row column"]]:
    """The whole table of `Scores.log_joint`, bank by bank."""
    posed = pose_templates(model)

    def tables(chunk: Batch) -> list[Array]:
        return [s.log_joint.transpose(4, 1, 2, 0, 3) for s in score_chunk(model, posed, chunk)]

    return visit_chunks(lambda chunk: (tables(chunk), ()), batch)[0]


def workspace(size: tuple[int, ...], channels: int, grid: PoseGrid, n_templates: int) -> int:
    """About how many numbers scoring one image holds at once: its scores and its windows."""
    total = 0
    for bank in banks(grid):
        scores = len(bank.extents) * (n_templates + 2)
        width = math.prod(bank.frame[1:])
        if width > MAX_WINDOW_WIDTH:
            total += math.prod(size) * scores * (channels + 2)
        else:
            windows = 2 * (channels + 2) * width
            total += size[0] * math.prod(bank.places(size)[1:]) * (scores + windows)
    return total
