"""A constraint: the law that an attribute of a brick and its descendants must have."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from compjax.bricks.backbone import Backbone, observed
from compjax.bricks.binning import Bins, is_distribution
from compjax.bricks.brick import as_law
from compjax.bricks.graph import Graph
from compjax.bricks.markov import map_rows
from compjax.bricks.population import populate

Attribute = Callable[[Any], Any]

# Where an interpretation falls if it is in no cell of a constraint's target.
OUTSIDE_EVENT = -1
OUT_OF_RANGE = -2

MAX_CELLS = 10_000_000  # So that one wild value of an attribute cannot ask for a huge table.
_UNBINNED = Bins((), ())  # Under these an attribute keeps its real values, to choose bins by.


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, init=False)
class Constraint:
    """Given an event G at one brick, an attribute a(x) must follow the law `target`.

    Args:
        brick: The brick's name; or in a grammar, that of a `Composition` or a `Choice`.
        state: The on-state that the brick has in the event G. By default G is that it is on.
        attribute: A JAX function of one interpretation, which it reads as `x[name]`, for the brick
            and its descendants only. It returns an index into `target`: an integer or a Boolean, or
            a tuple or vector of them. In a grammar, `x["role"]` or `x["role/role"]` has `.present`,
            `.choice`, `.template`, `.offset`, `.scale` and `.rotation`.
        target: r(a), with an axis for each index. It sums to 1, and may be traced. Or a NumPyro
            distribution, for an attribute that returns up to three real numbers. The perturbed
            model's constraint then has `bins`, and as its target their masses.
    """

    brick: str
    state: int | None
    attribute: Attribute
    target: Any
    bins: Bins | None

    def __init__(
        self, brick: str, state: int | None = None, *, attribute: Attribute, target: Any
    ) -> None:
        if state is not None and not (isinstance(state, Integral) and state >= 1):
            raise ValueError(
                f"constraint on {brick!r}: state must be an on-state, 1 or more, "
                f"or None for any of them; not {state!r}"
            )
        vars(self).update(brick=brick, state=state and int(state), attribute=attribute)
        if not callable(attribute):
            raise TypeError(f"constraint on {self.event}: attribute must be a function")
        if not is_distribution(target):
            target = as_law(target, f"constraint on {self.event}: target")
        vars(self).update(target=target, bins=None)
        if not (is_distribution(target) or target.ndim):
            raise ValueError(f"constraint on {self.event}: target must list probabilities")

    @classmethod
    def from_examples(
        cls,
        backbone: Any,
        brick: str,
        state: int | None = None,
        *,
        attribute: Attribute,
        examples: Any,
        pseudocount: float = 1.0,
        key: PRNGKeyArray | None = None,
        draws: int | None = None,
    ) -> Self:
        """Build a constraint whose target is the attribute's law in some observed interpretations.

        Args:
            backbone: A `Backbone`, or a `Grammar`.
            brick: The brick's name; or in a grammar, that of a `Composition` or a `Choice`.
            state: The on-state that the brick has in the event G. By default G is that it is on.
            attribute: a(x), as in `Constraint`.
            examples: Interpretations, with the bricks along the last axis; or for a grammar, parses
                or nodes.
            pseudocount: Added to the count of every value that the backbone allows.
            key: As in `tabulate`. It serves to find the values that the backbone allows.
            draws: As in `tabulate`.

        Returns:
            The constraint. Its target r(a) reaches up to the largest value that is allowed or seen.
        """
        draft = cls(brick, state, attribute=attribute, target=[1.0])
        if not 0 <= pseudocount < np.inf:
            raise ValueError(f"pseudocount must be 0 or more, not {pseudocount}")
        if isinstance(backbone, Backbone):
            seen = _values_in_event(backbone.graph, draft, observed(backbone, examples))
        else:
            seen = backbone._observed_values(draft, examples)
        if not len(seen):
            raise ValueError(f"constraint on {draft.event}: no example shows that event")
        allowed = np.vstack([seen, _possible_values(backbone, draft, key, draws)])
        shape = allowed.max(axis=0) + 1
        if allowed.min() < 0 or shape.prod(dtype=float) > MAX_CELLS:
            raise ValueError(
                f"constraint on {draft.event}: the attribute runs from {allowed.min()} to "
                f"{allowed.max()}, which indexes no table of up to {MAX_CELLS:,} cells"
            )
        counts = np.zeros(shape)
        counts[tuple(allowed.T)] = pseudocount
        np.add.at(counts, tuple(seen.T), 1)
        return cls(brick, state, attribute=attribute, target=counts / counts.sum())

    def with_target(self, target: Any) -> Self:
        """The same constraint with another target.

        Args:
            target: A table in the shape of the old one; or if it has `bins`, a distribution. It may
                be traced.

        Returns:
            The new constraint.
        """
        where = f"constraint on {self.event}"
        if self.bins and is_distribution(target):
            target = self.bins.masses(target, where)
        law = as_law(target, f"{where}: target")
        if not is_distribution(self.target) and law.shape != self.target.shape:
            raise ValueError(
                f"{where}: target must have shape {self.target.shape}, not {law.shape}"
            )
        return self.tree_unflatten(self.tree_flatten()[1], [law])

    def binned(self, prior: Any, key: PRNGKeyArray | None = None, draws: int | None = None) -> Self:
        """The same with a table as its target, in bins for all that `prior` allows."""
        if not is_distribution(self.target):
            return self
        static = self.brick, self.state, self.attribute
        unbinned = self.tree_unflatten((*static, _UNBINNED), [np.ones(1)])
        with jax.ensure_compile_time_eval():
            values = _possible_values(prior, unbinned, key, draws)
        try:
            bins = Bins.of(values, self.target)
        except ValueError as error:
            raise ValueError(f"constraint on {self.event}: {error}") from None
        return self.tree_unflatten((*static, bins), [self.target]).with_target(self.target)

    def stored(self) -> tuple[Any, ...]:
        """All of it that a file can keep, which is all but the attribute."""
        return (self.brick, self.state, self.target, *(self.bins or ()))

    @classmethod
    def restored(cls, stored: Sequence[Any], attribute: Attribute) -> Self:
        """The inverse of `stored`."""
        brick, state, target, *bins = stored
        return cls.tree_unflatten(
            (brick, state, attribute, Bins(*bins) if bins else None), [target]
        )

    def tree_flatten(self) -> tuple[tuple[Any], tuple[Any, ...]]:
        """The pytree protocol: the target is the one leaf."""
        return (self.target,), (self.brick, self.state, self.attribute, self.bins)

    @classmethod
    def tree_unflatten(cls, static: Sequence[Any], leaves: Sequence[Any]) -> Self:
        """The pytree protocol."""
        constraint = object.__new__(cls)
        names = ("brick", "state", "attribute", "bins", "target")
        vars(constraint).update(zip(names, (*static, *leaves), strict=True))
        return constraint

    @property
    def event(self) -> str:
        """G, in words."""
        return repr(self.brick) + ("" if self.state is None else f" in state {self.state}")

    def __repr__(self) -> str:
        if is_distribution(self.target):
            return f"Constraint(on {self.event}, target {type(self.target).__name__})"
        return f"Constraint(on {self.event}, target of shape {np.shape(self.target)})"


@partial(jax.jit, static_argnames="graph")
def cells(
    graph: Graph, constraints: tuple[Constraint, ...], x: Int[Array, "*batch brick"]
) -> Int[Array, "constraint *batch"]:
    """The index of each attribute in its flattened target, or `OUTSIDE_EVENT` or `OUT_OF_RANGE`."""
    size = max((constraint.target.size for constraint in constraints), default=1)
    dtype = np.min_scalar_type(-size - 1)

    def of_row(row: Array) -> Array:
        return jnp.array([_cell(graph, constraint, row) for constraint in constraints], dtype)

    width = max(len(graph.names), len(constraints))
    return jnp.moveaxis(map_rows(jax.vmap(of_row), x, width), -1, 0)


def attribute_value(graph: Graph, constraint: Constraint, row: Int[Array, " brick"]) -> Array:
    """a(x) as a vector of indices."""
    where = f"constraint on {constraint.event}"
    if constraint.brick not in graph.columns:
        raise ValueError(f"{where}: the backbone has no such brick")
    n_states = graph.n_states[graph.columns[constraint.brick]]
    if (constraint.state or 0) > n_states:
        raise ValueError(f"{where}: the brick's last state is {n_states}")
    return indices(constraint, _Family(graph, constraint, row))


def indices(constraint: Constraint, x: Any) -> Int[Array, " index"]:
    """The attribute's result for what it reads, as a vector."""
    where = f"constraint on {constraint.event}"
    try:
        value = jnp.asarray(constraint.attribute(x))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"{where}: the attribute must be a JAX function; "
            "use jnp.where in place of `if`, and index jnp arrays in place of lists"
        ) from error
    if constraint.bins is not None:
        reals = jnp.ravel(value).astype(float)
        return reals if constraint.bins == _UNBINNED else constraint.bins.bin_of(reals)
    if jnp.issubdtype(value.dtype, jnp.inexact) or value.ndim > 1:
        raise ValueError(
            f"{where}: the attribute must give an integer or a vector of them, not "
            f"{value.dtype} of shape {value.shape}; "
            "for a continuous quantity, give a NumPyro distribution as the target"
        )
    return jnp.atleast_1d(value).astype(int)


@partial(jax.jit, static_argnames="graph")
def _attribute_values(
    graph: Graph, constraint: Constraint, x: Int[Array, "row brick"]
) -> Int[Array, "row index"]:
    return jax.vmap(partial(attribute_value, graph, constraint))(x)


def _possible_values(
    prior: Any, constraint: Constraint, key: PRNGKeyArray | None, draws: int | None
) -> np.ndarray:
    if not isinstance(prior, Backbone):
        return prior._possible_values(constraint, key, draws)
    states = populate(prior, [constraint.brick], key, draws).states
    return _values_in_event(prior.graph, constraint, states)


def _values_in_event(graph: Graph, constraint: Constraint, x: Any) -> Int[np.ndarray, "row index"]:
    every = np.asarray(_attribute_values(graph, constraint, x))
    return every[in_event(graph, constraint, np.asarray(x))]


def in_event(graph: Graph, constraint: Constraint, x: Any) -> Any:
    """Whether each interpretation is in G."""
    state = x[..., graph.columns[constraint.brick]]
    return state > 0 if constraint.state is None else state == constraint.state


def _cell(graph: Graph, constraint: Constraint, row: Int[Array, " brick"]) -> Int[Array, ""]:
    value = attribute_value(graph, constraint, row)
    return cell_of(constraint, value, in_event(graph, constraint, row))


def cell_of(constraint: Constraint, value: Int[Array, " index"], holds: Array) -> Int[Array, ""]:
    """As `cells`, for one value of the attribute and whether the event holds."""
    shape = constraint.target.shape
    if len(value) != len(shape):
        raise ValueError(
            f"constraint on {constraint.event}: the attribute gives {len(value)} "
            f"indices, but the target has shape {shape}"
        )
    in_range = ((value >= 0) & (value < np.array(shape))).all()
    cell = jnp.where(in_range, jnp.ravel_multi_index(tuple(value), shape, "clip"), OUT_OF_RANGE)
    return jnp.where(holds, cell, OUTSIDE_EVENT)


class _Family(Mapping[str, Array]):
    """The states that an attribute may read: those of its brick and the brick's descendants."""

    def __init__(self, graph: Graph, constraint: Constraint, row: Int[Array, " brick"]) -> None:
        self._graph, self._constraint, self._row = graph, constraint, row

    @cached_property
    def _members(self) -> set[int]:
        return self._graph.below([self._graph.columns[self._constraint.brick]])

    def __contains__(self, name: Any) -> bool:
        return self._graph.columns.get(name) in self._members

    def __getitem__(self, name: str) -> Array:
        if name not in self:
            raise ValueError(
                f"constraint on {self._constraint.event}: the attribute reads {name!r}, "
                "which is neither that brick nor one of its descendants"
            )
        return self._row[self._graph.columns[name]].astype(int)

    def __iter__(self) -> Iterator[str]:
        return (self._graph.names[brick] for brick in sorted(self._members))

    def __len__(self) -> int:
        return len(self._members)
