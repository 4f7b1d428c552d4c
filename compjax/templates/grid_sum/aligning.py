"""Aligning a batch by the sum over the whole grid. Only the best pose is refined, if any is."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.core.compiling import stage
from compjax.core.pytrees import take
from compjax.templates.alignment import Alignment, Hypothesis, alignment_of
from compjax.templates.batches import Batch, in_blocks, visit_chunks
from compjax.templates.parameters import MixtureParameters
from compjax.templates.projection import Bank, banks
from compjax.templates.registration.mesh import smoothed_images
from compjax.templates.registration.refining import register_each
from compjax.templates.registration.targets import targets
from compjax.templates.scoring import Scores, evidence, pose_templates, score_chunk


def align(model: MixtureParameters, batch: Batch) -> Alignment:
    """The alignment of each slot of a batch."""
    return in_blocks(_enumerate, model, batch)[0]


@stage("loops")
def _enumerate(model: MixtureParameters, batch: Batch) -> tuple[Alignment, tuple]:
    grid, posed = model.poses, pose_templates(model)
    prepared = targets(model) if grid.continuous else None

    def align_chunk(chunk: Batch) -> tuple[tuple[Hypothesis, Array], tuple]:
        scores = score_chunk(model, posed, chunk)
        by_template, score = evidence(scores)

        size = chunk.pixels.shape[1:-1]
        bests = [_best(bank, own, size) for bank, own in zip(banks(grid), scores, strict=True)]
        peaks, *found = jax.tree.map(lambda *x: jnp.stack(x), *bests)
        best, s = take(found, (peaks.argmax(axis=0), jnp.arange(len(score))))
        if prepared is not None:
            starts = take(best, jnp.s_[:, None])
            refined = register_each(model, prepared, smoothed_images(model, chunk), starts)[0]
            best = jax.lax.stop_gradient(take(refined, jnp.s_[:, 0]))
        # JAX 0.10 cannot differentiate a scan with an unused real output, so they go as one.
        return (best, jnp.column_stack([s, score, by_template])), ()

    return alignment_of(grid, *visit_chunks(align_chunk, batch)[0]), ()


def _best(
    bank: Bank, scores: Scores, size: tuple[int, ...]
) -> tuple[Float[Array, " image"], Hypothesis, Float[Array, " image"]]:
    """The peak of one bank's scores in each image, and the pose and correlation there."""
    *_, n_templates, n_columns, n_images = scores.log_joint.shape
    image = jnp.arange(n_images)
    # The place comes first, since a plain maximum is much faster than an argmax over everything.
    by_place = scores.log_joint.max(axis=(1, 2)).reshape(-1, n_images)
    place = by_place.argmax(axis=0)
    row, column = jnp.divmod(place, n_columns)
    there = scores.log_joint[row, :, :, column, image].reshape(n_images, -1)
    index, template = jnp.divmod(there.argmax(axis=-1), n_templates)
    corner = jnp.stack(jnp.unravel_index(place, bank.places(size)), axis=-1)
    pose, center = take(jax.device_put((bank.poses, bank.centers)), index)
    best = Hypothesis(template, corner + center, pose)
    return by_place.max(axis=0), best, scores.correlation[row, index, template, column, image]
