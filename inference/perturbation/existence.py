"""Theorem 3 made constructive: a law that meets the constraints, built without iterating.

It is computed on the host in float64, and shares no arithmetic with the loop that it checks.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import logsumexp, softmax

from compjax.bricks import Backbone, Constraint, Tabulation, tabulate
from compjax.bricks.tabulation import as_constraints, check_support

_TOLERANCE = 1e-9  # Where the construction applies it is exact, up to float64's rounding.


class NoWitness(ValueError):
    """The construction does not apply, though the constraints may still be compatible."""


def witness(
    backbone: Backbone, constraints: Iterable[Constraint]
) -> Float[np.ndarray, " interpretation"]:
    """Construct a law W that meets every constraint, as Theorem 3 of Zhang's thesis promises.

    Starting from the backbone, it visits the constraints parents first. Each is met by adding
    weight to interpretations in which only its brick and that brick's descendants are on, which
    can disturb none of the constraints before it.

    That succeeds if a brick's constraints have disjoint events, each target has the support that
    the backbone gives its attribute, and every brick can be off and can be on unnamed.

    Args:
        backbone: P0, the law to start from. It must be small enough to enumerate.
        constraints: What W must obey.

    Returns:
        The probability under W of each row of `backbone.interpretations()`.

    Raises:
        ValueError: The construction fails. The message names the brick.
    """
    constraints = as_constraints(constraints, backbone)
    table = tabulate(backbone, constraints)
    check_support(constraints, table.log_laws(table.log_weights), exact=True)
    return construct(backbone, constraints, table)


def is_provably_feasible(
    backbone: Backbone, constraints: Sequence[Constraint], table: Tabulation
) -> bool:
    """Whether a witness can be built, once the rows that the targets rule out are dropped."""
    log_weights = np.where(_ruled_out(table), -np.inf, table.log_weights)
    try:
        construct(backbone, constraints, replace(table, log_weights=log_weights))  # type: ignore[arg-type]
    except NoWitness:
        return False
    return True


def construct(
    backbone: Backbone, constraints: Sequence[Constraint], table: Tabulation
) -> Float[np.ndarray, " row"]:
    """`witness`, for an enumeration that is tabulated already."""
    graph, cells = backbone.graph, np.asarray(table.cells)
    log_p0 = np.asarray(table.log_weights, np.float64)
    is_on = np.ascontiguousarray((np.asarray(table.states) > 0).T)
    n_on = is_on.sum(axis=0, dtype=np.int32)
    targets = [np.asarray(constraint.target, np.float64).ravel() for constraint in constraints]
    targets = [target / target.sum() for target in targets]
    bricks = [backbone.index(constraint.brick) for constraint in constraints]

    log_weights = log_p0.copy()
    for index in np.argsort(graph.generation[bricks], kind="stable"):
        # Top up each cell to the target, with rows in which only this brick's family is on.
        cell, target = cells[index], targets[index]
        family_on = is_on[list(graph.below([bricks[index]]))].sum(axis=0, dtype=np.int32)
        alone = np.flatnonzero((cell >= 0) & (family_on == n_on) & np.isfinite(log_p0))
        shortfall = _log_shortfall(_log_masses(log_weights, cell, len(target)), target)
        available = _log_masses(log_p0[alone], cell[alone], len(target))
        with np.errstate(invalid="ignore"):  # Where a cell has no such row; the test below sees it.
            added = log_p0[alone] + (shortfall - available)[cell[alone]]
            log_weights[alone] = np.logaddexp(log_weights[alone], added)

    # Any weight at all, on a row to which the loop will give none, makes the KL infinite.
    stray = _ruled_out(table) & np.isfinite(log_weights)
    for constraint, cell, target in zip(constraints, cells, targets, strict=True):
        masses = _log_masses(log_weights, cell, len(target))
        with np.errstate(invalid="ignore"):
            residual = np.abs(np.exp(masses - logsumexp(masses)) - target).max()
        if not residual <= _TOLERANCE or stray[cell >= 0].any():
            raise NoWitness(
                f"the witness cannot be built at {constraint.event}: it needs disjoint events at "
                "each brick, targets with no zero where the backbone has mass, and bricks that "
                "can be off and can be on unnamed"
            )
    return softmax(log_weights)


def _ruled_out(table: Tabulation) -> Bool[np.ndarray, " row"]:
    """The rows in some cell whose target is 0, or too small for the loop's floats."""
    cells, targets = np.asarray(table.cells), np.asarray(table.targets)
    is_zero = targets < np.finfo(targets.dtype).tiny
    return (np.take_along_axis(is_zero, cells, axis=1) & (cells >= 0)).any(axis=0)


def _log_shortfall(
    log_masses: Float[np.ndarray, " cell"], target: Float[np.ndarray, " cell"]
) -> Float[np.ndarray, " cell"]:
    """The log-mass to add to each cell, so that the masses m are in proportion to the target r.

    That is log(M r - m), for the least total M at which no cell needs mass taken away.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        log_target = np.log(target)
        ratios = log_masses - np.where(target > 0, log_target, np.inf)
        return log_target + ratios.max() + np.log(-np.expm1(ratios - ratios.max()))


def _log_masses(
    log_weights: Float[np.ndarray, " row"], cell: Int[np.ndarray, " row"], size: int
) -> Float[np.ndarray, " cell"]:
    """The log-sum of the weights in each cell. It checks the loop's own, so may not share it."""
    inside = np.flatnonzero(cell >= 0)
    log_weights, cell = log_weights[inside], cell[inside].astype(np.intp)
    peak = np.full(size, np.finfo(np.float64).min)
    np.maximum.at(peak, cell, log_weights)
    with np.errstate(divide="ignore"):
        return peak + np.log(np.bincount(cell, np.exp(log_weights - peak[cell]), size))
