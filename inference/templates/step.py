"""One step of EM, as a pure function."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.core.compiling import stage
from compjax.inference.templates.expectation import Sums, expect
from compjax.inference.templates.maximisation import log_prior, maximise, maximise_registered
from compjax.templates.aligning import WindowSums, align_batch, window_sums
from compjax.templates.batches import Batch
from compjax.templates.laws import ExponentialLaw
from compjax.templates.mixture import TemplateMixture, normalise_templates
from compjax.templates.registration.mesh import n_values

# Past this many values in a template, the eigendecompositions cost more than they save.
MAX_EXACT_VALUES = 400

# Of the step, in backtracking. Each try costs a pass over the images.
HALVINGS = 4

# Registration ends near an optimum and not on it, so its objective is only this exact.
_REGISTRATION_ERROR = 0.01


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
    small = math.prod(model.templates.shape[1:]) <= MAX_EXACT_VALUES
    grid = model.poses
    return quadratic and small and not (grid.projects or grid.mirror or grid.registers)


@partial(jax.jit, static_argnames="exact")
def em_step(
    model: TemplateMixture, batches: Sequence[Batch], *, exact: bool = True
) -> tuple[TemplateMixture, StepInfo]:
    """Take one step of EM for a `TemplateMixture`. It cannot lower the objective beyond rounding.

    The objective is the images' log-ratios plus the log-prior, over the number of images. The
    counts are the expected number of images that each template explains.

    Args:
        model: The current model.
        batches: The images, from `model.pack(images)`.
        exact: Use the eigenvalue M-step where it applies, and not gradient ascent.

    Returns:
        The next model, and the current one's `objective`, its `rounding` error and `counts`.
    """
    proposal, info = m_step(model, e_step(model, batches, exact=exact))
    if model.law.convex and not model.poses.registers:
        return proposal, info

    def loses(halvings: Array) -> Array:
        candidate = backtracked(model, proposal, halvings)
        total = log_prior(candidate) + total_log_ratio(candidate, batches)
        count = sum((batch.indices >= 0).sum() for batch in batches)
        return (halvings < HALVINGS) & ~(total / count >= info.objective)

    halvings = jax.lax.while_loop(loses, lambda halvings: halvings + 1, jnp.zeros((), int))
    return backtracked(model, proposal, halvings), info


def e_step(
    model: TemplateMixture, batches: Sequence[Batch], *, exact: bool = True
) -> Sums | WindowSums:
    """The E-step: the sufficient statistics of some images, which add up over separate batches."""
    if model.masks is not None:
        raise ValueError("EM cannot carry on from learned masks; set the model's masks to None")
    if model.poses.registers:
        return jax.tree.map(lambda *x: sum(x), *[window_sums(model, batch) for batch in batches])
    return expect(model, batches, scatter=exact and has_exact_step(model))


@stage("loops")
def m_step(model: TemplateMixture, sums: Sums | WindowSums) -> tuple[TemplateMixture, StepInfo]:
    """The M-step: the next model from those statistics, and the objective of this one."""
    objective = (sums.log_ratio + log_prior(model)) / sums.n_images
    if isinstance(sums, WindowSums):
        error = _REGISTRATION_ERROR * (jnp.abs(objective) + n_values(model) ** 0.5)
        return maximise_registered(model, sums), StepInfo(objective, error, sums.counts.sum(axis=0))
    # The objective's own rounding, and that of s carried through l'(s).
    slope = sum(bank.slopes for bank in sums.banks) / sums.n_images
    rounding = 8 * jnp.finfo(objective.dtype).eps * (jnp.abs(objective) + slope)
    counts = jnp.stack([bank.counts for bank in sums.banks]).sum(axis=(0, 1))
    return maximise(model, sums), StepInfo(objective, rounding, counts)


@jax.jit
def total_log_ratio(model: TemplateMixture, batches: Sequence[Batch]) -> Float[Array, ""]:
    """The images' part of the objective."""
    scores = [align_batch(model, x).score.sum(where=x.indices.ravel() >= 0) for x in batches]
    return jnp.stack(scores).sum()


@jax.jit
def backtracked(
    model: TemplateMixture, proposal: TemplateMixture, halvings: Array | int
) -> TemplateMixture:
    """One try of a backtracking line search: 2^-halvings of the step, or at `HALVINGS` none of it.

    Under a law that is not convex only the templates' move can lower the objective, so only that is
    shortened. Under registration any change can, since the poses are found afresh, so all are.
    """
    share = jnp.where(halvings < HALVINGS, 0.5**halvings, 0)
    mixed = model.templates + share * (proposal.templates - model.templates)
    if model.poses.registers:
        proposal = jax.tree.map(lambda old, new: old + share * (new - old), model, proposal)
    return replace(proposal, templates=normalise_templates(mixed, model.poses))
