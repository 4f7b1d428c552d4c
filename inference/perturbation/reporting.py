"""The record of a perturbation, and what it warns of."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from compjax.bricks import Constraint, Tabulation
from compjax.bricks.prior import LEAST_EFFICIENCY
from compjax.bricks.tabulation import unpack
from compjax.inference.fit import Fit, FitWarning, Status
from compjax.inference.perturbation.loop import Perturbation

Check = Literal["constructed", "given", "limit", "none"]

_LEAST_EFFECTIVE = 100  # With so many draws, an even chance has a standard error of 0.05.
_MANY_SWEEPS = 200  # Constraints that leave each other room are met in a few dozen.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PerturbationFit(Fit[Any]):
    """A perturbed prior or grammar, and how well it obeys. A step is one sweep of the constraints.

    Attributes:
        check: The witness that `objective` is measured from, and that every step was held to.
            "constructed" is that of `witness`, "given" the caller's, and "limit" the limit of a
            first run. With "none" that run did not converge, and its last law stands in.
        residuals: For each constraint, the largest difference between P(a | G) and its target,
            on the interpretations or draws that were fitted.
        fresh_residuals: The same on new draws, or None if the backbone was enumerated.
        effective_sample_size: What the new draws are worth under the prior, or None.
        laws_before: P(a | G) for each constraint, under the backbone.
        laws_after: The same under the prior; on the new draws, if there are any.
        drift: How much more probable it has become that each brick is on. A grammar has none.
        blamed: The bricks that a status other than convergence is about.
    """

    check: Check
    residuals: Float[np.ndarray, " constraint"]
    fresh_residuals: Float[np.ndarray, " constraint"] | None
    effective_sample_size: float | None
    laws_before: tuple[Float[np.ndarray, "..."], ...]
    laws_after: tuple[Float[np.ndarray, "..."], ...]
    drift: Mapping[str, float]
    blamed: tuple[str, ...]


def report(
    model: Any,
    constraints: Sequence[Constraint],
    result: Perturbation,
    table: Tabulation,
    log_laws: jax.Array,
    check: Check,
) -> PerturbationFit:
    """The record of a run, with the model measured on `table`, and no drift."""
    log_weights = jax.nn.log_softmax(table.perturbed(result.log_factors))
    laws = jnp.exp(table.log_laws(log_weights))
    effective_size = 1 / jnp.exp(2 * log_weights).sum()
    blamed = (constraints[index].brick for index in np.flatnonzero(result.blamed).tolist())
    return PerturbationFit(
        model,
        np.asarray(result.objective)[: int(result.steps) + 1],
        int(result.steps),
        Status(int(result.status)),
        check=check,
        residuals=np.asarray(result.residuals),
        fresh_residuals=None if table.exact else np.abs(laws - table.targets).max(axis=1),
        effective_sample_size=None if table.exact else float(effective_size),
        laws_before=unpack(jnp.exp(log_laws), constraints),
        laws_after=unpack(laws, constraints),
        drift={},
        blamed=tuple(dict.fromkeys(blamed)),
    )


def warn_of_trouble(fit: PerturbationFit, feasible: bool) -> None:
    """Say why a fit did not converge, or that its draws are too few."""
    bricks = ", ".join(map(repr, fit.blamed[:10])) + (", ..." if len(fit.blamed) > 10 else "")
    residual = fit.residuals.max(initial=0)
    if feasible:
        conflict = "the constraints can all be met, but so nearly conflict that each undoes another"
    else:
        conflict = "the constraints contradict each other, or nearly do"
        conflict += "" if fit.fresh_residuals is None else ", at least on these draws"
    slowness = f": {conflict}" if fit.steps >= _MANY_SWEEPS else ""
    if residual < 1000 * np.finfo(fit.residuals.dtype).eps:
        stall = f"that is as far as {fit.residuals.dtype} goes, so raise the tolerance"
    else:
        stall = conflict
    troubles = {
        Status.MAX_STEPS: (
            f"the residual at {bricks} is still {residual:.2g}{slowness}; raise max_steps"
        ),
        Status.STALLED: f"the residual at {bricks} has stalled at {residual:.2g}: {stall}",
        Status.VANISHED: f"the constrained event at {bricks} vanishes: {conflict}",
        Status.NOT_FINITE: f"the step at {bricks} is not finite",
    }
    if not fit.converged:
        message = f"perturbation stopped after {fit.steps} sweeps: {troubles[fit.status]}"
        warnings.warn(message, FitWarning, stacklevel=3)
    elif not getattr(fit.model, "efficiency", 1) >= LEAST_EFFICIENCY or (
        fit.effective_sample_size is not None and fit.effective_sample_size < _LEAST_EFFECTIVE
    ):
        warnings.warn(
            f"the draws are worth only {fit.effective_sample_size:.3g} under the perturbed prior, "
            "so its factors and samples are rough; raise `draws`, or soften the targets",
            FitWarning,
            stacklevel=3,
        )
