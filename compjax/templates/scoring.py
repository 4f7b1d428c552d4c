"""The joint log-probability of an image with each template, pose and place, against the null."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from compjax.templates.batches import Batch, map_chunks
from compjax.templates.matching import correlation_maps
from compjax.templates.nulls import NULLS
from compjax.templates.projection import Bank, banks

if TYPE_CHECKING:
    from compjax.templates.mixture import TemplateMixture

# Finite, so that a place where the template does not fit makes no NaN in a sum or a gradient.
IMPOSSIBLE = -1e30


class Scores(NamedTuple):
    """One chunk of images against one bank. `column` runs over all spatial axes but the first."""

    log_joint: Float[Array, "row pose template column image"]
    correlation: Float[Array, "row pose template column image"]
    inverse_norm: Float[Array, "row pose column image"]


def pose_templates(model: TemplateMixture) -> list[Float[Array, "pose template *frame channel"]]:
    """The model's templates in every pose, bank by bank."""
    return [bank.project(model.pixels) for bank in banks(model.poses)]


def window_log_ratio(
    model: TemplateMixture, bank: Bank, s: Float[Array, "*batch pose template window"]
) -> Float[Array, "*batch pose template window"]:
    """l(s) = log p(s) - log p0(s), for windows in the poses of `bank`."""
    lead = (1,) * (s.ndim - 3)
    law = jax.tree.map(lambda x: x.reshape(*lead, 1, -1, 1), model.law)
    n = (bank.n_pixels * model.channels).reshape(*lead, -1, 1, 1)
    return law.log_prob(s) - NULLS[model.null](s, n)


def score_chunk(model: TemplateMixture, posed: Sequence[Array], chunk: Batch) -> list[Scores]:
    """Score a chunk against each bank; `posed` is `pose_templates(model)`."""
    images = chunk.standardised()
    n_offsets = len(model.poses.offsets)
    scores = []
    for scale, (bank, templates) in enumerate(zip(banks(model.poses), posed, strict=True)):
        places = bank.places(images.shape[:-2])
        footprints = jnp.asarray(bank.footprints, images.dtype)
        s, inverse_norm = correlation_maps(images, templates, footprints, places)
        s = s.reshape(*s.shape[:3], -1)

        pose_prior = (model.weights * model.scale_weights[:, scale])[
            None
        ] * model.rotation_weights.T
        log_pose = jnp.repeat(jnp.log(pose_prior), n_offsets, axis=0)
        log_place = _log_place_prior(bank, n_offsets, places, chunk.sizes)
        log_joint = window_log_ratio(model, bank, s) + log_pose[None, :, :, None]
        log_joint += log_place.reshape(*s.shape[:2], 1, -1)

        shape = (*s.shape[:3], -1, images.shape[-1])
        inverse_norm = inverse_norm.reshape(*shape[:2], *shape[3:])
        scores.append(Scores(log_joint.reshape(shape), s.reshape(shape), inverse_norm))
    return scores


def _log_place_prior(
    bank: Bank, n_offsets: int, places: tuple[int, ...], sizes: Int[Array, "image axis"]
) -> Float[Array, "row pose *column image"]:
    """Uniform over the places and sub-pixel offsets at which a rotation fits in each image."""
    room = jnp.maximum(sizes.T[:, None] - bank.extents.T[:, :, None] + 1, 0)  # Axis, pose, image.
    counts = room.prod(axis=0).reshape(-1, n_offsets, len(sizes)).sum(axis=1)
    log_prior = -jnp.log(jnp.repeat(jnp.maximum(counts, 1), n_offsets, axis=0).astype(float))
    spatial = tuple(range(len(places)))
    corners = jnp.indices(places)[..., None, None]
    fits = (corners < jnp.expand_dims(room, [axis + 1 for axis in spatial])).all(axis=0)
    return jnp.moveaxis(jnp.where(fits, jnp.expand_dims(log_prior, spatial), IMPOSSIBLE), -2, 1)


@jax.jit
def log_joints(
    model: TemplateMixture, batch: Batch
) -> list[Float[Array, "slot pose template row column"]]:
    """The whole table of `Scores.log_joint`, bank by bank."""
    posed = pose_templates(model)

    def tables(chunk: Batch) -> list[Array]:
        return [s.log_joint.transpose(4, 1, 2, 0, 3) for s in score_chunk(model, posed, chunk)]

    return map_chunks(tables, batch)
