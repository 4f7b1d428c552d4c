"""Iterative proportional perturbation as one compiled loop, which checks Theorem 4 as it runs.

For any law W that meets the constraints, no step can raise KL(W, P). The loop measures that
divergence on the weights themselves after every step, so it owes nothing to the step's algebra.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from compjax.bricks.constraint import OUTSIDE_EVENT
from compjax.bricks.forms import Rule, Step, as_step
from compjax.bricks.tabulation import Tabulation, given_event, log_masses, look_up
from compjax.inference.fit import Status

_RUNNING = -1  # In place of a `Status`.
_ROW_MULTIPLE = 192  # It divides evenly among the usual numbers of threads: see `_padded`.
# The rounding of a logarithm of size 1 that was summed over many rows, in units of epsilon.
_ROUNDING = 16
# A stall is this many sweeps in which the residual fell by less than the share _PROGRESS, and a
# last one in which no interpretation grew by more than that share of the residual.
_PATIENCE = 10
_PROGRESS = 1e-3


class Perturbation(NamedTuple):
    """What `perturbation_loop` returns.

    Attributes:
        log_factors: The table of each constraint, flattened and padded like its target.
        log_weights: The perturbed law of the rows, normalised.
        log_laws: log P(a | G) under it.
        residuals: For each constraint, the largest difference between that law and its target.
        objective: KL(witness, P) at the start and after each sweep, then NaN.
        steps: The number of sweeps.
        status: The value of a `Status`.
        blamed: The constraints that a status other than convergence is about.
    """

    log_factors: Float[Array, "constraint cell"]
    log_weights: Float[Array, " row"]
    log_laws: Float[Array, "constraint cell"]
    residuals: Float[Array, " constraint"]
    objective: Float[Array, " sweep"]
    steps: Int[Array, ""]
    status: Int[Array, ""]
    blamed: Bool[Array, " constraint"]


class _Iterate(NamedTuple):
    """What a step changes: the current law P, and KL(witness, P) as `divergence`."""

    log_factors: Float[Array, "constraint cell"]
    log_weights: Float[Array, " row"]
    divergence: Float[Array, ""]
    status: Int[Array, ""]
    blamed: Bool[Array, " constraint"]


class _Progress(NamedTuple):
    """What the stopping rule keeps from sweep to sweep.

    Attributes:
        log_events: log P(G) for each constraint, at its last visit.
        idle_sweeps: How many have passed since `best_residual` last fell.
    """

    steps: Int[Array, ""]
    objective: Float[Array, " sweep"]
    log_events: Float[Array, " constraint"]
    best_residual: Float[Array, ""]
    idle_sweeps: Int[Array, ""]


def default_tolerance() -> float:
    """A residual that the floating-point type in use can reach."""
    return 1e-10 if jnp.result_type(float) == jnp.float64 else 4e-6


@partial(jax.jit, static_argnames=("rule", "max_steps"))
def perturbation_loop(
    table: Tabulation,
    witness: Float[ArrayLike, " row"] | None = None,
    *,
    rule: Rule = "scaling",
    order: Int[ArrayLike, " constraint"] | None = None,
    tolerance: float | None = None,
    witness_error: float | None = None,
    max_steps: int = 1000,
) -> Perturbation:
    """The pure kernel of `perturb`. It never raises, and works under `jit` and `vmap`.

    After the first sweep, a constraint that is met is passed over. Convergence is a sweep that
    passes over all of them, so it speaks of one law, and that sweep is not counted.

    The result holds each constraint's table of `log_factors`, the perturbed `log_weights` of the
    rows, log P(a | G) under those as `log_laws`, and the `residuals`. Its `objective` is
    KL(witness, P) at the start and after each sweep, then NaN. `steps` counts the sweeps, `status`
    is the value of a `Status`, and `blamed` marks the constraints that a failure is about.

    Args:
        table: From `compjax.bricks.tabulate`; `with_targets` swaps its targets.
        witness: The probability of each row under a law that meets the constraints. Without one
            nothing is asserted, and the objective is 0.
        rule: "scaling", "projection", or a function from log P(a | G) and r(a) to log-factors.
        order: The constraints' indices, in the order of a sweep.
        tolerance: The largest residual that counts as met.
        witness_error: The largest residual of the witness itself; by default, `tolerance`.
        max_steps: The most sweeps.

    Returns:
        A named tuple of those arrays. Each constraint's tables are flat and padded.
    """
    count, dtype = len(table.targets), table.log_weights.dtype
    order = jnp.arange(count) if order is None else jnp.asarray(order, int)
    tolerance = default_tolerance() if tolerance is None else tolerance
    witness = jnp.zeros_like(table.log_weights) if witness is None else jnp.asarray(witness, dtype)
    rows = len(witness)
    table, witness = _padded(table, witness)
    witness_error = tolerance if witness_error is None else witness_error
    check = _MonotoneCheck(witness, entr(witness).sum(), witness_error)

    def rebuilt(law: _Iterate) -> _Iterate:
        """Weights from the tables alone, so that rounding cannot part the two."""
        log_weights = jax.nn.log_softmax(table.perturbed(law.log_factors))
        return law._replace(log_weights=log_weights, divergence=check.divergence(log_weights))

    def sweep(carry: tuple[_Iterate, _Progress]) -> tuple[_Iterate, _Progress]:
        before, progress = carry
        met_within = jnp.where(progress.steps == 0, -1.0, tolerance)
        visit = partial(_constraint_step, table, as_step(rule), check, met_within)
        after, seen = jax.lax.scan(visit, before, order)
        residuals, log_events = (jnp.zeros(count, dtype).at[order].set(each) for each in seen)
        moved = residuals.max() > met_within
        after = rebuilt(after)
        steps = progress.steps + moved
        improved = residuals.max() < (1 - _PROGRESS) * progress.best_residual
        this_sweep = _Progress(
            steps=steps,
            objective=progress.objective.at[steps].set(after.divergence),
            log_events=log_events,
            best_residual=jnp.where(improved, residuals.max(), progress.best_residual),
            idle_sweeps=jnp.where(improved, 0, progress.idle_sweeps + 1),
        )
        status, blamed = _stopping_rule(
            before, after, progress, this_sweep, residuals, steps >= max_steps
        )
        status = jnp.where(moved, status, Status.CONVERGED)
        failed = after.status != _RUNNING
        status = jnp.where(failed, after.status, status)
        blamed = jnp.where(failed, after.blamed, blamed)
        return after._replace(status=status, blamed=blamed), this_sweep

    law = rebuilt(
        _Iterate(
            log_factors=jnp.zeros_like(table.targets),
            log_weights=table.log_weights,
            divergence=jnp.zeros((), dtype),
            status=jnp.array(_RUNNING if count and max_steps else Status.MAX_STEPS, int),
            blamed=jnp.zeros(count, bool),
        )
    )
    progress = _Progress(
        steps=jnp.zeros((), int),
        objective=jnp.full(max_steps + 1, jnp.nan, dtype).at[0].set(law.divergence),
        log_events=jnp.zeros(count, dtype),
        best_residual=jnp.full((), jnp.inf, dtype),
        idle_sweeps=jnp.zeros((), int),
    )
    if count:
        law, progress = jax.lax.while_loop(
            lambda carry: carry[0].status == _RUNNING, sweep, (law, progress)
        )

    log_laws = table.log_laws(law.log_weights)
    residuals = jnp.abs(jnp.exp(log_laws) - table.targets).max(axis=1)
    unmet = ~(residuals <= tolerance)
    out_of_steps = law.status == Status.MAX_STEPS
    status = jnp.where(out_of_steps & ~unmet.any(), Status.CONVERGED, law.status)
    blamed = jnp.where(out_of_steps, unmet, law.blamed) & (status != Status.CONVERGED)
    return Perturbation(
        log_factors=law.log_factors,
        log_weights=law.log_weights[:rows],
        log_laws=log_laws,
        residuals=residuals,
        objective=progress.objective,
        steps=progress.steps,
        status=status,
        blamed=blamed,
    )


def _padded(table: Tabulation, witness: Float[Array, " row"]) -> tuple[Tabulation, Array]:
    """Add weightless rows: XLA does not vectorise a loop that its threads split unevenly."""
    padding = (0, -len(witness) % _ROW_MULTIPLE)
    log_weights = jnp.pad(table.log_weights, padding, constant_values=-jnp.inf)
    cells = jnp.pad(table.cells, [(0, 0), padding], constant_values=OUTSIDE_EVENT)
    return replace(table, log_weights=log_weights, cells=cells), jnp.pad(witness, padding)


class _MonotoneCheck(NamedTuple):
    """The assertion of Theorem 4."""

    witness: Float[Array, " row"]
    entropy: Float[Array, ""]
    witness_error: Float[ArrayLike, ""]

    def divergence(self, log_weights: Float[Array, " row"]) -> Float[Array, ""]:
        """KL(W, P)."""
        return -jnp.where(self.witness > 0, self.witness * log_weights, 0).sum() - self.entropy

    def slack(self, law: _Iterate, step: Float[Array, " cell"]) -> Float[Array, ""]:
        """The rise that rounding and the witness's own residual can account for."""
        cross_entropy, sizes = law.divergence + self.entropy, _finite_size(step)
        return _rounding(1 + cross_entropy + sizes.max()) + self.witness_error * sizes.sum()


def _constraint_step(
    table: Tabulation,
    rule: Step,
    check: _MonotoneCheck,
    met_within: Array,
    law: _Iterate,
    index: Array,
) -> tuple[_Iterate, tuple[Array, Array]]:
    """One step, if it is needed and sound. Also gives the residual and log P(G) that it found."""
    cell, target = table.cells[index], table.targets[index]
    masses = log_masses(law.log_weights, cell, len(target))
    log_law = given_event(masses)
    residual = jnp.abs(jnp.exp(log_law) - target).max()

    def take_step(law: _Iterate) -> _Iterate:
        step = rule(log_law, target)
        log_total = jax.nn.logsumexp(masses + jnp.append(step, 0))
        log_weights = law.log_weights + look_up(step, cell) - log_total
        divergence = check.divergence(log_weights)
        faults = {
            Status.VANISHED: ((target > 0) & jnp.isneginf(log_law)).any(),
            Status.NOT_FINITE: ~jnp.isfinite(log_total),
            Status.NOT_MONOTONE: ~(divergence - law.divergence <= check.slack(law, step)),
        }
        status = jnp.select(list(faults.values()), [int(fault) for fault in faults], _RUNNING)
        sound = status == _RUNNING
        # A faulty step need only be kept out of the tables, from which the weights are rebuilt.
        log_factors = law.log_factors.at[index].add(jnp.where(sound, step, 0))
        return _Iterate(
            log_factors, log_weights, divergence, status, law.blamed.at[index].set(~sound)
        )

    due = (law.status == _RUNNING) & ~(residual <= met_within)
    law = jax.lax.cond(due, take_step, lambda law: law, law)
    return law, (residual, jax.nn.logsumexp(masses[:-1]))


def _stopping_rule(
    before: _Iterate,
    after: _Iterate,
    last_sweep: _Progress,
    this_sweep: _Progress,
    residuals: Array,
    out_of_steps: Array,
) -> tuple[Int[Array, ""], Bool[Array, " constraint"]]:
    """Whether to stop after a sweep that left some constraint unmet, and which are to blame.

    A flat residual is not enough: it is also flat while a rare interpretation that the answer needs
    is still growing. Contradictions go round a cycle, in which nothing grows.
    """
    alive = jnp.isfinite(after.log_weights)
    growth = jnp.where(alive, after.log_weights - before.log_weights, 0).max()
    size = _finite_size(after.log_factors).max() + _finite_size(after.log_weights).max()
    negligible = _PROGRESS * residuals.max() + _rounding(1 + size) / 4
    stuck = (this_sweep.idle_sweeps >= _PATIENCE) & ((growth <= negligible) | out_of_steps)
    vanishing = last_sweep.log_events - this_sweep.log_events > 10 * negligible
    status = jnp.select(
        [stuck & vanishing.any(), stuck, out_of_steps],
        [int(Status.VANISHED), int(Status.STALLED), int(Status.MAX_STEPS)],
        _RUNNING,
    )
    blamed = jnp.where(vanishing.any(), vanishing, residuals >= residuals.max() / 10)
    return status, blamed & stuck


def _rounding(size: Float[Array, ""]) -> Float[Array, ""]:
    return _ROUNDING * jnp.finfo(size.dtype).eps * size


def _finite_size(logs: Float[Array, "..."]) -> Float[Array, "..."]:
    return jnp.where(jnp.isfinite(logs), jnp.abs(logs), 0)
