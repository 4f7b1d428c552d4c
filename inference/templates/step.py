"""One step of EM, as a pure function."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.inference.templates.expectation import expect
from compjax.inference.templates.maximisation import log_prior, maximise
from compjax.templates.alignment import align_batch
from compjax.templates.batches import Batch
from compjax.templates.laws import ExponentialLaw
from compjax.templates.mixture import TemplateMixture, normalise_templates

# Past this many values in a template, the eigendecompositions cost more than they save.
MAX_EXACT_VALUES = 400

_HALVINGS = 4


class StepInfo(NamedTuple):
    """What a step learned about the model that it started from.

    Attributes:
        objective: The images' log-ratios plus the log-prior, over the number of images.
        rounding: About how much of the objective is rounding error.
        counts: The expected number of images that each template explains.
    """

    objective: Float[Array, ""]
    rounding: Float[Array, ""]
    counts: Float[Array, " template"]


def has_exact_step(model: TemplateMixture) -> bool:
    """Whether the M-step is a quadratic on the sphere, and small enough to solve outright."""
    quadratic = isinstance(model.law, ExponentialLaw) and model.null == "gaussian"
    small = model.templates[0].size <= MAX_EXACT_VALUES
    return quadratic and small and not model.poses.projects


@partial(jax.jit, static_argnames="exact")
def em_step(
    model: TemplateMixture, batches: Sequence[Batch], *, exact: bool = True
) -> tuple[TemplateMixture, StepInfo]:
    """One step of EM, which cannot lower the objective by more than rounding.

    Args:
        model: The current model.
        batches: The images, from `model.pack(images)`.
        exact: Use the eigenvalue M-step where it applies, and not gradient ascent.

    Returns:
        The next model, and the objective of the current one.
    """
    if model.masks is not None:
        raise ValueError("EM cannot carry on from learned masks; set the model's masks to None")
    sums = expect(model, batches, scatter=exact and has_exact_step(model))
    objective = (sums.log_ratio + log_prior(model)) / sums.n_images
    slope = sum(bank.slopes for bank in sums.banks) / sums.n_images
    rounding = 8 * jnp.finfo(objective.dtype).eps * (jnp.abs(objective) + slope)
    counts = jnp.stack([bank.counts for bank in sums.banks]).sum(axis=(0, 1))

    proposal = maximise(model, sums)
    if not model.law.convex:
        proposal = _backtrack(model, proposal, batches, objective * sums.n_images)
    return proposal, StepInfo(objective, rounding, counts)


def _backtrack(
    model: TemplateMixture, proposal: TemplateMixture, batches: Sequence[Batch], to_beat: Array
) -> TemplateMixture:
    """Draw the templates back until the true objective gains, as it must if they do not move."""

    def blend(halvings: Array) -> TemplateMixture:
        share = jnp.where(halvings < _HALVINGS, 0.5**halvings, 0)
        mixed = model.templates + share * (proposal.templates - model.templates)
        return replace(proposal, templates=normalise_templates(mixed, model.poses))

    def loses(halvings: Array) -> Array:
        candidate = blend(halvings)
        total = log_prior(candidate)
        for batch in batches:
            total += align_batch(candidate, batch).score.sum(where=batch.indices.ravel() >= 0)
        return (halvings < _HALVINGS) & ~(total >= to_beat)

    return blend(jax.lax.while_loop(loses, lambda halvings: halvings + 1, jnp.zeros((), int)))
