"""A backbone times one table of factors for each constraint."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from compjax.bricks.backbone import Backbone, States, as_shape
from compjax.bricks.batches import sample_each, score_each
from compjax.bricks.constraint import Attribute, Constraint, cells
from compjax.bricks.enumeration import enumerate_states, row_limit
from compjax.bricks.markov import map_rows
from compjax.bricks.population import pick, weighted_draws
from compjax.bricks.tabulation import Tabulation, look_up, unpack
from compjax.io.schema import check_length, check_shape, check_shapes
from compjax.io.storage import Supplied, storable
from compjax.io.validation import check_key

# Resampling takes n draws from a pool that is worth this many times max(n, _LEAST_DRAWS).
_POOL_RATIO = 10
_LEAST_DRAWS = 100
LEAST_EFFICIENCY = 1e-3  # It caps the pool's size. Below it, a fit warns that its draws are few.
PROBES = 128  # Inputs on which a saved attribute is checked. More catch subtler changes to it.


@storable("perturbed_prior")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PerturbedPrior:
    """A backbone multiplied by a table of factors for each constraint.

        P(x) = P0(x) * prod_c factors_c[a_c(x)] / Z

    The product is over the constraints c whose event holds in x. `inference.perturb` fits one;
    `one_step`, `one_pass` and `product_form` build one directly.

    Attributes:
        backbone: P0.
        constraints: The events and attributes, with the targets that they were given.
        log_factors: For each constraint, a table in the shape of its target.
        log_normaliser: log Z.
        log_normaliser_error: Its standard error, which is 0 if it is exact.
        efficiency: The effective share of the draws that it was estimated from, or 1.
        exact: Whether the backbone was enumerated. If so the normaliser and the samples are exact.
    """

    backbone: Backbone
    constraints: tuple[Constraint, ...]
    log_factors: tuple[Float[Array, "..."], ...]
    log_normaliser: Float[Array, ""]
    log_normaliser_error: Float[Array, ""]
    efficiency: Float[Array, ""]
    exact: bool = field(metadata={"static": True})

    @property
    def names(self) -> tuple[str, ...]:
        """The bricks, in the order of an interpretation's columns."""
        return self.backbone.names

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes that `jax.vmap` gave it, if any."""
        return self.backbone.batch_shape

    @property
    def factors(self) -> tuple[Float[Array, "..."], ...]:
        """For each constraint, what each value of its attribute multiplies the backbone by."""
        return tuple(jnp.exp(table) for table in self.log_factors)

    def is_valid(self, x: States) -> Bool[Array, "*batch"]:
        """Whether x is an interpretation of the backbone.

        Args:
            x: Interpretations, with a state for each brick along the last axis.

        Returns:
            A boolean for each x, in the shape of the leading axes of `x`.
        """
        return self.backbone.is_valid(x)

    def log_factor(self, x: States) -> Float[Array, "*batch"]:
        """Sum the log-factors of the constraints whose event holds in x.

        Args:
            x: Interpretations, with a state for each brick along the last axis.

        Returns:
            log P(x) - log P0(x) + log Z. The leading axes of `x` broadcast with `batch_shape`.
        """
        if self.batch_shape:
            return score_each(_log_factor, self, self.batch_shape, self.backbone._check(x))
        return _log_factor(self, self.backbone._check(x))

    def log_prob(self, x: States) -> Float[Array, "*batch"]:
        """The log-probability of interpretations under the perturbed prior.

        Args:
            x: Interpretations, with a state for each brick along the last axis.

        Returns:
            log P(x), which is -inf where x is no interpretation. The leading axes of `x` broadcast
            with `batch_shape`.
        """
        if self.batch_shape:
            return score_each(
                PerturbedPrior.log_prob, self, self.batch_shape, self.backbone._check(x)
            )
        return self.backbone.log_prob(x) + self.log_factor(x) - self.log_normaliser

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Int[Array, "*shape brick"]:
        """Draw interpretations from P: exactly if `exact`, or else by importance resampling.

        Args:
            key: A JAX random key.
            shape: The shape of the array of draws; by default, one draw.

        Returns:
            States of shape `(*shape, *batch_shape, bricks)`.
        """
        check_key(key)
        shape = as_shape(shape)
        if self.batch_shape:
            return sample_each(PerturbedPrior.sample, key, self, self.batch_shape, shape)
        if self.exact:
            states = enumerate_states(self.backbone.graph)
            draws = _sample_listed(key, self, states, math.prod(shape))
        else:
            draws = _resample(key, self, math.prod(shape))
        return draws.reshape(*shape, len(self.names))

    def _draws(self, key: PRNGKeyArray, count: int) -> tuple[Array, Array]:
        watched = [constraint.brick for constraint in self.constraints]
        return weighted_draws(key, self.backbone, watched, count)

    def _to_fields(self) -> dict[str, Any]:
        """Functions cannot be stored. Some of their values are, so that `load` can check them."""
        graph = self.backbone.graph
        probes, _ = self._draws(jax.random.key(0), min(PROBES, row_limit(graph)))
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "constraints": tuple(constraint.stored() for constraint in self.constraints),
            "probes": probes.astype(np.min_scalar_type(graph.n_states.max())),
            "probe_cells": cells(graph, self.constraints, probes),
        }

    @classmethod
    def _from_fields(cls, saved: dict[str, Any], supplied: Supplied) -> Self:
        attributes = supplied.attributes
        probes, expected = saved.pop("probes"), saved.pop("probe_cells")
        functions = match_attributes(attributes, [brick for brick, *_ in saved["constraints"]])
        constraints = tuple(map(Constraint.restored, saved["constraints"], functions))
        saved["constraints"] = constraints
        prior = cls(**saved)
        check_shape("probes", probes, (len(probes), len(prior.names)))
        check_shape("probe_cells", expected, (len(constraints), len(probes)))
        if attributes is not False:
            differs = (cells(prior.backbone.graph, constraints, probes) != expected).any(axis=1)
            if differs.any():
                event = constraints[differs.argmax()].event
                raise ValueError(f"the attribute for {event} is not the one that it was saved with")
        return prior

    def _check_stored(self) -> None:
        check_length("log_factors", self.log_factors, len(self.constraints))
        for table, constraint in zip(self.log_factors, self.constraints, strict=True):
            check_shape("a table of log_factors", table, np.shape(constraint.target))
        check_shapes(self, log_normaliser=(), log_normaliser_error=(), efficiency=())

    def __repr__(self) -> str:
        route = "" if self.exact else ", from draws"
        return f"PerturbedPrior({self.backbone!r}, {len(self.constraints)} constraints{route})"


def normalised(
    backbone: Backbone,
    constraints: tuple[Constraint, ...],
    log_factors: Float[Array, "constraint cell"],
    table: Tabulation,
) -> PerturbedPrior:
    """The prior with these factors, and with the normaliser that `table` gives it."""
    tables = tuple(map(jnp.asarray, unpack(log_factors, constraints)))
    log_weights = table.perturbed(log_factors)
    log_normaliser = jax.nn.logsumexp(log_weights)
    error, efficiency = jnp.zeros_like(log_normaliser), jnp.ones_like(log_normaliser)
    prior = PerturbedPrior(
        backbone, constraints, tables, log_normaliser, error, efficiency, exact=True
    )
    if table.exact:
        return prior
    weights = jnp.exp(log_weights - log_normaliser)
    # Z is a ratio of two sums over the same draws, and this is its error by the delta method.
    error = jnp.linalg.norm(weights - jnp.exp(table.log_weights))
    efficiency = 1 / (len(weights) * jnp.sum(weights**2))
    return replace(prior, log_normaliser_error=error, efficiency=efficiency, exact=False)


@jax.jit
def _log_factor(prior: PerturbedPrior, x: Int[Array, "*batch brick"]) -> Float[Array, "*batch"]:
    def of_rows(rows: Array) -> Array:
        found = cells(prior.backbone.graph, prior.constraints, rows)
        terms = (look_up(t.ravel(), c) for t, c in zip(prior.log_factors, found, strict=True))
        return sum(terms, jnp.zeros(len(rows)))

    return map_rows(of_rows, x, max(len(prior.names), len(prior.constraints)))


@partial(jax.jit, static_argnames="count")
def _sample_listed(
    key: PRNGKeyArray, prior: PerturbedPrior, states: Int[Array, "row brick"], count: int
) -> Int[Array, "draw brick"]:
    return states[pick(key, prior.log_prob(states), count)].astype(jnp.int32)


@partial(jax.jit, static_argnames="count")
def _resample(key: PRNGKeyArray, prior: PerturbedPrior, count: int) -> Int[Array, "draw brick"]:
    """Sampling-importance-resampling, as a weighted reservoir so that the pool is never held whole.

    Each batch of the pool replaces a draw with its share of the weight so far.
    """
    size = max(count, _LEAST_DRAWS)

    def add_batch(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        draws, log_total = carry
        pool_key, pick_key, swap_key = jax.random.split(jax.random.fold_in(key, index), 3)
        pool, log_weights = prior._draws(pool_key, size)
        log_weights += prior.log_factor(pool)
        log_batch = jax.nn.logsumexp(log_weights)
        log_total = jnp.logaddexp(log_total, log_batch)
        swap = jax.random.uniform(swap_key, (count, 1)) < jnp.exp(log_batch - log_total)
        return jnp.where(swap, pool[pick(pick_key, log_weights, count)], draws), log_total

    batches = jnp.ceil(_POOL_RATIO / jnp.fmax(prior.efficiency, LEAST_EFFICIENCY)).astype(int)
    nothing = jnp.full((count, len(prior.names)), -1, jnp.int32), jnp.array(-jnp.inf, float)
    return jax.lax.fori_loop(0, batches, add_batch, nothing)[0]


def match_attributes(attributes: Any, bricks: Sequence[str]) -> Sequence[Attribute]:
    """The function that `load` was given for each constraint."""
    if attributes is False:
        return [_withheld] * len(bricks)
    if isinstance(attributes, Mapping):
        attributes = [attributes.get(brick) for brick in bricks]
    functions = attributes if isinstance(attributes, Sequence) else [attributes] * len(bricks)
    if len(functions) != len(bricks) or not all(map(callable, functions)):
        raise ValueError(
            "attribute functions are never stored; pass attributes=[...] to load, with one for "
            f"each constraint. They are on {', '.join(map(repr, bricks))}"
        )
    return functions


def _withheld(x: object) -> None:
    raise ValueError("this prior was loaded with attributes=False, so it can only be inspected")
