"""A backbone and its constraints reduced to the arrays that perturbation works on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from compjax.bricks.backbone import Backbone
from compjax.bricks.constraint import (
    OUT_OF_RANGE,
    OUTSIDE_EVENT,
    Constraint,
    attribute_value,
    cells,
)
from compjax.bricks.markov import safe_log
from compjax.bricks.population import populate
from compjax.core.pytrees import is_traced

# Rows are dealt in turn to partial sums of about this length. One long running sum would drift in
# float32, and make each addition wait for the last.
_LANE_LENGTH = 64
_MAX_PARTIAL_SUMS = 2**22  # It bounds their memory when a target has many cells.


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Tabulation:
    """Weighted interpretations, and the cell of each constraint's target that they fall in.

    Attributes:
        states: Every interpretation, or draws.
        log_weights: Their log-probabilities under the backbone, which sum to 1.
        cells: The index of the attribute in the flattened target, or -1 outside the event.
        targets: The targets, flattened, and padded with zeros to one length.
        exact: Whether `states` is every interpretation.
    """

    states: Int[Array, "row brick"]
    log_weights: Float[Array, " row"]
    cells: Int[Array, "constraint row"]
    targets: Float[Array, "constraint cell"]
    exact: bool = field(metadata={"static": True})

    def with_targets(self, targets: Sequence[ArrayLike]) -> Self:
        """Replace the targets, without evaluating the attributes again.

        Args:
            targets: r(a) for each constraint, in the shape of its old target. They may be traced.

        Returns:
            A tabulation of the same rows, with these targets.
        """
        if len(targets) != len(self.targets):
            raise ValueError(f"there are {len(self.targets)} constraints, not {len(targets)}")
        return replace(self, targets=pack(targets, self.targets.shape[1]))

    @jax.jit
    def perturbed(self, log_factors: Float[Array, "constraint cell"]) -> Float[Array, " row"]:
        """The log-weights with every constraint's factors applied, not normalised."""

        def apply(total: Array, each: tuple[Array, Array]) -> tuple[Array, None]:
            return total + look_up(*each), None

        return jax.lax.scan(apply, self.log_weights, (log_factors, self.cells))[0]

    @jax.jit
    def log_laws(self, log_weights: Float[Array, " row"]) -> Float[Array, "constraint cell"]:
        """log P(a | G) for each constraint, where P is in proportion to the weights."""
        size = self.targets.shape[1]
        return jax.lax.map(lambda row: given_event(log_masses(log_weights, row, size)), self.cells)

    def __repr__(self) -> str:
        rows = f"{np.shape(self.log_weights)[-1]:,} {'interpretations' if self.exact else 'draws'}"
        return f"Tabulation({rows}, {np.shape(self.targets)[-2]} constraints)"


def tabulate(
    backbone: Backbone,
    constraints: Iterable[Constraint],
    *,
    key: PRNGKeyArray | None = None,
    draws: int | None = None,
) -> Tabulation:
    """Evaluate every attribute on every interpretation, or on weighted draws.

    Args:
        backbone: P0, the law to perturb.
        constraints: The constraints that it must come to meet.
        key: A JAX random key. It allows draws, if the backbone is past the enumeration limit.
        draws: Use this many draws, whatever the backbone's size. By default 200,000, if needed.

    Returns:
        The weighted interpretations, and the cell of each target that each one falls in.

    Raises:
        ValueError: There are too many interpretations and no key, or an attribute reads an
            unrelated brick or leaves its range. Under `jit` the last makes the weights NaN.
    """
    if not isinstance(backbone, Backbone):
        raise TypeError(f"backbone must be a Backbone, not a {type(backbone).__name__}")
    constraints = as_constraints(constraints, backbone, key, draws)
    watched = [constraint.brick for constraint in constraints]
    states, log_weights, exact = populate(backbone, watched, key, draws)
    found = cells(backbone.graph, constraints, states)
    out_of_range = found.min(axis=1) == OUT_OF_RANGE
    if is_traced(out_of_range):
        log_weights = jnp.where(out_of_range.any(), jnp.nan, log_weights)
    elif out_of_range.any():
        index = out_of_range.argmax()
        constraint, row = constraints[index], states[found[index].argmin()]
        value = attribute_value(backbone.graph, constraint, row).squeeze().tolist()
        raise ValueError(
            f"constraint on {constraint.event}: the attribute takes the value {value}, "
            f"which is no index into a target of shape {constraint.target.shape}"
        )
    targets = [constraint.target for constraint in constraints]
    size = max((target.size for target in targets), default=1)
    return Tabulation(states, log_weights, found, pack(targets, size), exact)


def as_constraints(
    constraints: Iterable[Constraint],
    prior: Any,
    key: PRNGKeyArray | None = None,
    draws: int | None = None,
) -> tuple[Constraint, ...]:
    """A user's constraints on a backbone or a grammar as a tuple, with tables as targets."""
    listed = (constraints,) if isinstance(constraints, Constraint) else tuple(constraints)
    if not all(isinstance(constraint, Constraint) for constraint in listed):
        raise TypeError("constraints must be a list of Constraints")
    return tuple(constraint.binned(prior, key, draws) for constraint in listed)


def check_support(
    constraints: Sequence[Constraint], log_laws: Float[Array, "constraint cell"], exact: bool
) -> None:
    """Refuse a target that has mass where the law to be perturbed has none."""
    if is_traced(constraints, log_laws):
        return
    for constraint, log_law in zip(constraints, unpack(log_laws, constraints), strict=True):
        unreachable = np.argwhere((np.asarray(constraint.target) > 0) & np.isneginf(log_law))
        if not len(unreachable):
            continue
        problem = f"the target has mass on the value {unreachable[0].squeeze()}, which never occurs"
        if np.isneginf(log_law).all():
            problem = "that event never occurs"
        among = "under the prior" if exact else "in the draws; if it can, raise `draws`"
        raise ValueError(f"constraint on {constraint.event}: {problem} {among}")


def pack(tables: Sequence[ArrayLike], size: int) -> Float[Array, "constraint cell"]:
    """Tables of any shapes as rows of one length, padded with zeros."""
    xp = jnp if is_traced(tables) else np
    rows = [xp.asarray(table, float).ravel() for table in tables]
    padded = xp.asarray([xp.pad(row, (0, size - len(row))) for row in rows])
    return jnp.asarray(padded.reshape(len(rows), size), float)


def unpack(rows: Float[Array, "constraint cell"], constraints: Sequence[Constraint]) -> tuple:
    """Each row in the shape of its constraint's target."""
    shapes = [constraint.target for constraint in constraints]
    listed = rows if is_traced(rows) else np.asarray(rows)
    return tuple(row[: s.size].reshape(s.shape) for row, s in zip(listed, shapes, strict=True))


def look_up(log_factors: Float[Array, " cell"], cell: Int[Array, "*row"]) -> Float[Array, "*row"]:
    """Each row's log-factor: 0 outside the event, and -inf where the target has no cell."""
    beyond = jnp.where(cell == OUTSIDE_EVENT, 0, -jnp.inf)
    return jnp.where(cell < 0, beyond, log_factors.at[cell.astype(jnp.int32)].get(mode="clip"))


def log_masses(
    log_weights: Float[Array, " row"], cell: Int[Array, " row"], size: int
) -> Float[Array, " cell+1"]:
    """The log-sum-exp of the weights in each cell, and last of those outside the event."""
    lanes = 2 ** (min(len(cell) // _LANE_LENGTH, _MAX_PARTIAL_SUMS // size) // 2).bit_length()
    fixed = jax.lax.stop_gradient(log_weights)
    top = jnp.nan_to_num(fixed.max(), neginf=0)
    scaled = jnp.exp(log_weights - top)

    def slots(cell: Array) -> Array:
        return jnp.where(cell < 0, size, cell.astype(jnp.int32))

    def log_sums(weights: Array, cell: Array) -> Array:
        lane = jnp.arange(len(cell), dtype=jnp.int32) & (lanes - 1)
        sums = jnp.zeros(lanes * (size + 1), weights.dtype)
        sums = sums.at[lane * (size + 1) + slots(cell)].add(weights)
        return safe_log(sums.reshape(lanes, -1).sum(axis=0))

    def with_one_shift(cell: Array) -> Array:
        return top + log_sums(scaled, cell)

    def with_a_shift_per_cell(cell: Array) -> Array:
        peak = jnp.full(size + 1, -jnp.inf, fixed.dtype).at[slots(cell)].max(fixed)
        peak = jnp.nan_to_num(peak, neginf=0)
        return peak + log_sums(jnp.exp(log_weights - peak[slots(cell)]), cell)

    # One shift for all the cells is much faster, and as good unless a weight underflows.
    underflows = jnp.isfinite(fixed) & (scaled < jnp.finfo(fixed.dtype).tiny)
    return jax.lax.cond(underflows.any(), with_a_shift_per_cell, with_one_shift, cell)


def given_event(masses: Float[Array, " cell+1"]) -> Float[Array, " cell"]:
    """log P(a | G) from `log_masses`: all -inf if the event has no mass."""
    log_event = jax.nn.logsumexp(masses[:-1])
    return masses[:-1] - jnp.where(jnp.isneginf(log_event), 0, log_event)
