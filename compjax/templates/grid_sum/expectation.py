"""The E-step over a grid of poses: sufficient statistics, which are all that the M-step sees."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.core.compiling import stage
from compjax.core.hardware import chunk_values, first_reaching, on_cpu
from compjax.core.matching import einsum
from compjax.templates.batches import Batch, in_blocks, sum_chunks
from compjax.templates.laws import ExponentialLaw
from compjax.templates.parameters import MixtureParameters
from compjax.templates.projection import Bank, banks
from compjax.templates.scoring import (
    Posed,
    Scores,
    pose_templates,
    score_chunk,
    window_log_ratio,
    with_flat,
)

# A block holds about as many windows as a chunk has with any responsibility. A longer one would be
# mostly padding, and a shorter one would take more turns of the loop.
_WINDOWS_PER_IMAGE = 4
_ACCELERATOR_BLOCKS = 8  # There a turn costs more than padding, so it takes so many blocks.
# Outer products are dear, so their blocks are short: they stay in the cache, and pad little.
_SCATTER_BLOCK = 128


class BankSums(NamedTuple):
    """Sums over the windows of one bank, each weighted by its responsibility.

    A window w is divided by its norm but not centred, since whatever meets it is.

    Attributes:
        counts: Of 1.
        statistics: Of the law's statistics of the correlation s.
        slopes: Of |l'(s)|, which tells how much rounding in s moves the objective.
        windows: Of w, times the sign with which the template was used.
        tangents: Of l'(s) * w.
        scatter: Of the outer product of w with itself, for the exact M-step alone.
    """

    counts: Float[Array, "pose template"]
    statistics: Float[Array, "pose template statistic"]
    slopes: Float[Array, ""]
    windows: Float[Array, "pose template value"]
    tangents: Float[Array, "pose template value"]
    scatter: Float[Array, "template value value"] | None


class Sums(NamedTuple):
    """The sufficient statistics of a set of images. Those of separate sets simply add."""

    n_images: Float[Array, ""]
    log_ratio: Float[Array, ""]
    banks: list[BankSums]
    flat: Float[Array, " statistic"] | None


def expect(model: MixtureParameters, batches: Sequence[Batch], scatter: bool) -> Sums:
    """Add up the sums of every chunk of every batch."""
    of_block, both = partial(_block_sums, scatter=scatter), (model, _posed(model))
    return jax.tree.map(lambda *x: sum(x), *[in_blocks(of_block, both, x)[1] for x in batches])


_posed = stage("loops")(pose_templates)


@stage("loops", static=("scatter",))
def _block_sums(
    model: tuple[MixtureParameters, list[Posed]], batch: Batch, scatter: bool
) -> tuple[tuple, Sums]:
    return (), sum_chunks(partial(_chunk_sums, *model, scatter), batch)


def sum_shapes(model: MixtureParameters) -> list[tuple[int, ...]]:
    """The shapes of the arrays of `Sums` with no scatter, in order."""
    shapes: list[tuple[int, ...]] = [(), ()]
    for bank in banks(model.poses):
        counts = (len(bank.extents), len(model.templates))
        windows = (*counts, model.channels * math.prod(bank.frame))
        shapes += [counts, (*counts, len(jax.tree.leaves(model.law))), (), windows, windows]
    return shapes if model.flat is None else [*shapes, model.flat.statistics(jnp.ones(())).shape]


def objective_error(model: MixtureParameters, sums: Sums, objective: Array) -> Array:
    """The objective's own rounding, and that of s carried through l'(s)."""
    slope = sum(bank.slopes for bank in sums.banks) / sums.n_images
    return 8 * jnp.finfo(objective.dtype).eps * (jnp.abs(objective) + slope)


def _chunk_sums(model: MixtureParameters, posed: list[Posed], scatter: bool, chunk: Batch) -> Sums:
    scores = score_chunk(model, posed, chunk)
    by_place = [jax.nn.logsumexp(bank.log_joint, axis=(1, 2)) for bank in scores]
    every_place = jnp.concatenate([x.reshape(-1, x.shape[-1]) for x in by_place])
    log_ratio = with_flat(jax.nn.logsumexp(every_place, axis=0), scores)

    # Responsibilities are nearly one-hot. All the places skipped in an image together hold less
    # of it than the rounding of its log-ratio, and that is the most that the objective can lose.
    present = chunk.indices >= 0
    rounding = jnp.finfo(log_ratio.dtype).eps * jnp.maximum(jnp.abs(log_ratio), 1)
    negligible = jnp.where(present, log_ratio + jnp.log(rounding / len(every_place)), jnp.inf)
    images = jnp.moveaxis(chunk.standardised()[0], -1, 0)
    wanted = [place > negligible[None, None] for place in by_place]
    sums = [
        _bank_sums(model, bank, own.sizes, images, table, log_ratio, places, scatter)
        for bank, own, table, places in zip(banks(model.poses), posed, scores, wanted, strict=True)
    ]
    flat, variance, log_flat = None, scores[0].variance, scores[0].log_flat
    if model.flat is not None and variance is not None and log_flat is not None:
        normaliser = jnp.where(present, log_ratio, jnp.inf)
        responsibility = jnp.exp(log_flat - normaliser[None, None, None])
        flat = einsum("rpci,rpcik->k", responsibility, model.flat.statistics(variance))
    return Sums(
        n_images=present.sum(dtype=float),
        log_ratio=log_ratio.sum(where=present),
        banks=sums,
        flat=flat,
    )


def _bank_sums(
    model: MixtureParameters,
    bank: Bank,
    sizes: Float[Array, "pose #template"],
    images: Float[Array, "image *size channel"],
    scores: Scores,
    log_ratio: Float[Array, " image"],
    wanted: Array,
    scatter: bool,
) -> BankSums:
    """Visit the wanted places a block at a time, so that the cost follows their number."""
    places = bank.places(images.shape[1:-1])
    spare = np.add(places, bank.frame) - 1 - images.shape[1:-1]
    images = jnp.pad(images, [(0, 0), *((0, max(n, 0)) for n in spare.tolist()), (0, 0)])
    block = min(max(_WINDOWS_PER_IMAGE * len(images), 16), wanted.size)
    if on_cpu():
        block = min(block, _SCATTER_BLOCK) if scatter else block
    elif not scatter:
        room = chunk_values(0) // (math.prod(bank.frame) * images.shape[-1])
        block = min(max(min(_ACCELERATOR_BLOCKS * block, room), block), wanted.size)
    ranks = jnp.cumsum(wanted.ravel())

    def window(image: Array, place: Array) -> Array:
        corner = jnp.stack([image, *jnp.unravel_index(place, places), 0])
        return jax.lax.dynamic_slice(
            images, list(corner), (1, *bank.frame, images.shape[-1])
        ).ravel()

    @jax.jit  # So that it is traced once, for its shapes and for the loop.
    def some_sums(start: Array | int) -> BankSums:
        # The wanted places of these ranks. Ranks past the last get no responsibility.
        rank = start + 1 + jnp.arange(block)
        row, column, image = jnp.unravel_index(first_reaching(ranks, rank), wanted.shape)
        log_joint = scores.log_joint[row, :, :, column, image].transpose(1, 2, 0)
        s = scores.correlation[row, :, :, column, image].transpose(1, 2, 0)
        inverse_norm = scores.inverse_norm[row, :, column, image].T[:, None]
        normaliser = jnp.where(rank <= ranks[-1], log_ratio[image], jnp.inf)
        responsibility = jnp.exp(log_joint - normaliser[None, None])
        _, slope = jax.jvp(partial(window_log_ratio, model, sizes), (s,), (jnp.ones_like(s),))

        windows = jax.vmap(window)(image, row * math.prod(places[1:]) + column)
        weight = responsibility * inverse_norm
        law = jax.tree.map(lambda x: x[None, :, None], model.law)
        signed = weight * law.sign(s) if isinstance(law, ExponentialLaw) else weight
        return BankSums(
            counts=responsibility.sum(axis=-1),
            statistics=(responsibility[..., None] * model.law.statistics(s)).sum(axis=2),
            slopes=(responsibility * jnp.abs(slope)).sum(),
            windows=einsum("ptw,wv->ptv", signed, windows),
            tangents=einsum("ptw,wv->ptv", weight * slope, windows),
            scatter=_scatter(bank, (weight * inverse_norm)[0], windows) if scatter else None,
        )

    def add(index: Array, so_far: BankSums) -> BankSums:
        return jax.tree.map(jnp.add, so_far, some_sums(index * block))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(some_sums, 0))
    return jax.lax.fori_loop(0, -(-ranks[-1] // block), add, zeros)


def _scatter(
    bank: Bank, weights: Float[Array, "template window"], windows: Float[Array, "window value"]
) -> Float[Array, "template value value"]:
    centred = bank.centred(windows[None])[0]
    return einsum("tvw,wu->tvu", weights[:, None] * centred.T[None], centred)
