"""Perturbing a backbone until it obeys its constraints: the host's side."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray

from compjax.bricks import Backbone, Constraint, PerturbedPrior, Tabulation, tabulate
from compjax.bricks.brick import as_law, is_traced
from compjax.bricks.forms import Rule, as_step
from compjax.bricks.prior import LEAST_EFFICIENCY, normalised
from compjax.bricks.tabulation import as_constraints, check_support, unpack
from compjax.inference.fit import Fit, FitWarning, Status
from compjax.inference.perturbation.existence import NoWitness, construct, is_provably_feasible
from compjax.inference.perturbation.loop import Perturbation, default_tolerance, perturbation_loop

Order = Literal["given", "top-down", "bottom-up"] | Sequence[int]
Check = Literal["constructed", "given", "limit", "none"]

_LEAST_EFFECTIVE = 100
_MANY_SWEEPS = 200  # Constraints that leave each other room are met in a few dozen.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PerturbationFit(Fit[PerturbedPrior]):
    """A perturbed prior, and how well it obeys. A step is one sweep through the constraints.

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
        drift: How much more probable it has become that each brick is on.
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


def perturb(
    backbone: Backbone,
    constraints: Iterable[Constraint],
    rule: Rule = "scaling",
    *,
    order: Order = "given",
    witness: Float[ArrayLike, " interpretation"] | None = None,
    key: PRNGKeyArray | None = None,
    draws: int | None = None,
    tolerance: float | None = None,
    max_steps: int = 1000,
) -> PerturbationFit:
    """Cycle through the constraints, meeting each in turn, until all hold at once.

    Every step is held to Theorem 4 of Zhang's thesis: KL(witness, P) must not rise.

    Args:
        backbone: The law to start from.
        constraints: What it must come to obey.
        rule: "scaling" is the thesis's step, whose limit depends on the order. "projection" ends
            at the obedient law nearest the backbone in KL. A function from log P(a | G) and r(a),
            both flat and padded, to log-factors is a rule of your own.
        order: Of the constraints in a sweep: "given", "top-down", "bottom-up", or their indices.
        witness: A law that meets the constraints, over the rows of `tabulate`, which unless there
            are draws are `backbone.interpretations()`. By default it is built by `witness`, or
            failing that is the limit of a first run.
        key: Allows weighted draws, if the backbone is past the enumeration limit.
        draws: Use this many draws, whatever the backbone's size. By default 200,000, if needed.
        tolerance: The largest residual that counts as met: 4e-6 in float32, 1e-10 in float64.
        max_steps: The most sweeps.

    Returns:
        The fit, whose `objective` is that KL at the start and after each sweep. If it has not
        converged, a `FitWarning` says why and names the bricks.

    Raises:
        ValueError: A setting or a constraint is unusable. The message names it.
        AssertionError: KL rose, so the witness is false or the rule is wrong.
    """
    constraints = as_constraints(constraints)
    tolerance = default_tolerance() if tolerance is None else tolerance
    as_step(rule)
    if is_traced(backbone, constraints):
        raise TypeError("perturb cannot be traced; use perturbation_loop under jit or vmap")
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more, not {tolerance}")
    if not isinstance(max_steps, Integral) or max_steps < 0:
        raise ValueError(f"max_steps must be a whole number of 0 or more, not {max_steps}")
    table = tabulate(backbone, constraints, key=key, draws=draws)
    log_laws = table.log_laws(table.log_weights)
    check_support(constraints, log_laws, table.exact)

    run = partial(
        perturbation_loop,
        table,
        rule=rule,
        order=_schedule(order, backbone, constraints),
        tolerance=float(tolerance),
        max_steps=int(max_steps),
    )
    check, witness = _choose_witness(witness, backbone, constraints, table)
    result = run(jnp.asarray(witness, float), witness_error=float(tolerance))
    if check == "limit":
        check = "limit" if result.status == Status.CONVERGED else "none"
        error = float(result.residuals.max(initial=tolerance))
        result = run(jnp.exp(result.log_weights), witness_error=error)
    if result.status == Status.NOT_MONOTONE:
        raise AssertionError(_rise(result, constraints, table, check, witness))

    feasible = check != "none" or (
        table.exact and is_provably_feasible(backbone, constraints, table)
    )
    if feasible and result.status == Status.STALLED and result.steps == max_steps:
        result = result._replace(status=jnp.array(Status.MAX_STEPS))  # It was on a plateau.
    if not table.exact and key is not None:
        fresh_key = jax.random.fold_in(key, 1)
        table = tabulate(backbone, constraints, key=fresh_key, draws=len(table.states))
    model = normalised(backbone, constraints, result.log_factors, table)
    fit = _report(model, result, table, log_laws, check)
    _warn_of_trouble(fit, feasible)
    return fit


def _schedule(
    order: Order, backbone: Backbone, constraints: Sequence[Constraint]
) -> Int[np.ndarray, " constraint"]:
    depth = backbone.graph.generation[[backbone.index(c.brick) for c in constraints]]
    keys = {"given": 0 * depth, "top-down": depth, "bottom-up": -depth}
    if isinstance(order, str) and order in keys:
        return np.argsort(keys[order], kind="stable")
    if isinstance(order, str) or not np.array_equal(np.sort(order), np.arange(len(depth))):
        raise ValueError(
            'order must be "given", "top-down", "bottom-up", or the index of each of the '
            f"{len(depth)} constraints once; not {order!r}"
        )
    return np.asarray(order, int)


def _choose_witness(
    given: ArrayLike | None,
    backbone: Backbone,
    constraints: Sequence[Constraint],
    table: Tabulation,
) -> tuple[Check, ArrayLike]:
    """The best witness at hand, or zeros, which assert nothing, if a first run has to find one."""
    rows = len(table.states)
    if given is not None:
        if np.shape(given) != (rows,):
            raise ValueError(f"witness must have shape ({rows},), not {np.shape(given)}")
        return "given", as_law(given, "witness")
    if table.exact:
        with suppress(NoWitness):
            return "constructed", construct(backbone, constraints, table)
    return "limit", np.zeros(rows)


def _rise(
    result: Perturbation,
    constraints: Sequence[Constraint],
    table: Tabulation,
    check: Check,
    witness: ArrayLike,
) -> str:
    index = int(result.blamed.argmax())
    cause = "the step is wrong"
    if check == "given":
        law = jnp.exp(table.log_laws(jnp.log(jnp.asarray(witness, float)))[index])
        miss = jnp.abs(law - table.targets[index]).max()
        cause = f"the witness, which misses that target by {miss:.2g}, is false, or {cause}"
    return (
        f"KL(witness, P) rose in sweep {result.steps}, at the constraint on "
        f"{constraints[index].event}. Theorem 4 forbids that, so {cause}"
    )


def _report(
    model: PerturbedPrior,
    result: Perturbation,
    table: Tabulation,
    log_laws: jax.Array,
    check: Check,
) -> PerturbationFit:
    """The record of a run, with the prior measured on `table`."""
    log_weights = table.perturbed(result.log_factors) - model.log_normaliser
    laws = jnp.exp(table.log_laws(log_weights))
    gained = np.asarray(jnp.exp(log_weights) - jnp.exp(table.log_weights), np.float64)
    drift = np.einsum("r,rb->b", gained, np.asarray(table.states) > 0)
    blamed = (model.constraints[index].brick for index in np.flatnonzero(result.blamed))
    return PerturbationFit(
        model,
        np.asarray(result.objective)[: int(result.steps) + 1],
        int(result.steps),
        Status(int(result.status)),
        check=check,
        residuals=np.asarray(result.residuals),
        fresh_residuals=None if table.exact else np.abs(laws - table.targets).max(axis=1),
        effective_sample_size=None if table.exact else float(model.efficiency) * len(gained),
        laws_before=unpack(jnp.exp(log_laws), model.constraints),
        laws_after=unpack(laws, model.constraints),
        drift=dict(zip(model.names, drift.tolist(), strict=True)),
        blamed=tuple(dict.fromkeys(blamed)),
    )


def _warn_of_trouble(fit: PerturbationFit, feasible: bool) -> None:
    bricks = ", ".join(map(repr, fit.blamed[:10])) + (", ..." if len(fit.blamed) > 10 else "")
    residual = fit.residuals.max(initial=0)
    if feasible:
        conflict = "the constraints can all be met, but so nearly conflict that each undoes another"
    else:
        conflict = "the constraints contradict each other, or nearly do"
        conflict += "" if fit.model.exact else ", at least on these draws"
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
    elif not fit.model.efficiency >= LEAST_EFFICIENCY or (
        fit.effective_sample_size is not None and fit.effective_sample_size < _LEAST_EFFECTIVE
    ):
        warnings.warn(
            f"the draws are worth only {fit.effective_sample_size:.3g} under the perturbed prior, "
            "so its factors and samples are rough; raise `draws`, or soften the targets",
            FitWarning,
            stacklevel=3,
        )
