"""One step of EM, as a pure function."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.core.compiling import stage
from compjax.inference.templates.maximisation import log_prior, with_estimates
from compjax.templates.batches import Batch
from compjax.templates.mixture import TemplateMixture
from compjax.templates.parameters import normalise_templates
from compjax.templates.pose_search import pose_search

# Of the step, in backtracking. Each try costs a pass over the images.
HALVINGS = 4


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


def em_step(
    model: TemplateMixture, batches: Sequence[Batch], *, exact: bool = True
) -> tuple[TemplateMixture, StepInfo]:
    """Take one step of EM for a `TemplateMixture`. It cannot lower the objective beyond rounding.

    The objective is the images' log-ratios plus the log-prior, over the number of images. The
    counts are the expected number of images that each template explains. It is pure, and works
    under `jax.jit`; without that it is faster on a CPU, and compiles for no new number of images.

    Args:
        model: The current model.
        batches: The images, from `model.pack(images)`.
        exact: Use the eigenvalue M-step where it applies, and not gradient ascent.

    Returns:
        The next model, and the current one's `objective`, its `rounding` error and `counts`.
    """
    proposal, info = m_step(model, e_step(model, batches, exact=exact))
    if model.law.convex and pose_search(model.poses).is_monotone:
        return proposal, info
    return _line_search(model, proposal, info.objective, batches), info


@jax.jit
def _line_search(
    model: TemplateMixture, proposal: TemplateMixture, objective: Array, batches: Sequence[Batch]
) -> TemplateMixture:
    """The longest part of the step that does not lose."""

    def loses(halvings: Array) -> Array:
        candidate = backtracked(model, proposal, halvings)
        total = log_prior(candidate) + total_log_ratio(candidate, batches)
        count = sum((batch.indices >= 0).sum() for batch in batches)
        return (halvings < HALVINGS) & ~(total / count >= objective)

    halvings = jax.lax.while_loop(loses, lambda halvings: halvings + 1, jnp.zeros((), int))
    return backtracked(model, proposal, halvings)


def e_step(model: TemplateMixture, batches: Sequence[Batch], *, exact: bool = True) -> Any:
    """The E-step: the sufficient statistics of some images, which add up over separate batches."""
    if model.masks is not None:
        raise ValueError("EM cannot carry on from learned masks; set the model's masks to None")
    search = pose_search(model.poses)
    return search.expect(model, batches, exact and search.has_exact_step(model))


@stage("loops")
def m_step(model: TemplateMixture, sums: Any) -> tuple[TemplateMixture, StepInfo]:
    """The M-step: the next model from those statistics, and the objective of this one."""
    search, objective = (
        pose_search(model.poses),
        (sums.log_ratio + log_prior(model)) / sums.n_images,
    )
    estimates, error = search.maximise(model, sums), search.objective_error(model, sums, objective)
    return with_estimates(model, estimates), StepInfo(
        objective, error, estimates.counts.sum(axis=0)
    )


@jax.jit
def total_log_ratio(model: TemplateMixture, batches: Sequence[Batch]) -> Float[Array, ""]:
    """The images' part of the objective."""
    align = pose_search(model.poses).align_batch
    scores = [align(model, x).score.sum(where=x.indices.ravel() >= 0) for x in batches]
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
    if not pose_search(model.poses).is_monotone:
        proposal = jax.tree.map(lambda old, new: old + share * (new - old), model, proposal)
    return replace(proposal, templates=normalise_templates(mixed, model.poses))
