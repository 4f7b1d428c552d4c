"""The Markov backbone: a context-free law on the interpretations of a hierarchy of bricks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from compjax.bricks import markov
from compjax.bricks.batches import sample_each, score_each
from compjax.bricks.brick import Brick, split
from compjax.bricks.enumeration import enumerate_states
from compjax.bricks.graph import Graph, read_edges
from compjax.core.pytrees import is_traced
from compjax.io.schema import check_shapes
from compjax.io.storage import storable
from compjax.io.validation import check_key

States = Int[ArrayLike, "*batch brick"] | Sequence[Any]


@storable("backbone")
@jax.tree_util.register_pytree_with_keys_class
@dataclass(frozen=True, eq=False, init=False)
class Backbone:
    """The Markov backbone P0: bricks in a directed acyclic graph, each choosing its own state.

    An interpretation x gives a state to every brick, a column each in the order given, such that
    the children named by every on brick are on. A named brick draws from its on-states, however
    many parents name it, and any other from all its states:

        P0(x) = prod_b probs_b[x_b] / prod_{b named in x} (1 - probs_b[0])

    Args:
        bricks: Each `Brick`, by name. There may be many roots, and children may be shared.

    Attributes:
        graph: The structure, which is static.
        log_on: log P(on) for a brick that nothing names.
        log_given_on: log P(state | on), for the on-states of all bricks end to end.

    Raises:
        ValueError: There is a cycle, an unknown child, a repeated children set, or probabilities
            that do not sum to 1. The message names the brick.
    """

    graph: Graph
    log_on: Float[Array, "*batch brick"]
    log_given_on: Float[Array, "*batch state"]

    def __init__(self, bricks: Mapping[str, Brick]) -> None:
        if not isinstance(bricks, Mapping) or not all(isinstance(name, str) for name in bricks):
            raise TypeError("bricks must be a mapping from names, which are strings, to Bricks")
        if not bricks:
            raise ValueError("a backbone needs at least one brick")
        off, on, weights = zip(*(split(*item) for item in bricks.items()), strict=True)
        n_states = np.array([row.shape[-1] for row in weights], np.int32)
        edges = read_edges({name: brick.children for name, brick in bricks.items()}, n_states)
        xp: Any = jnp if is_traced(on, weights) else np
        # A traced probability counts as possible; a plain 0 beside it is still known to be 0.
        may_be_off, may_be_root = (np.array([_possible(p).any() for p in row]) for row in (off, on))
        chosen = [_possible(row).reshape(-1, row.shape[-1]).any(axis=0) for row in weights]
        for child in np.unique(edges[:, 2]):
            if not chosen[child].any():
                raise ValueError(
                    f"brick {list(bricks)[child]!r} is a child, but its probs leave it no state "
                    "to take when named; use p_on=0 and given_on for a brick that is only named"
                )
        # The on-states of a root that is never on are never used, but must still make a law.
        weights = tuple(w + (w.sum(axis=-1, keepdims=True) == 0) for w in weights)
        may_be_chosen = np.concatenate([c if c.any() else ~c for c in chosen])
        graph = Graph(tuple(bricks), n_states, edges, may_be_off, may_be_root, may_be_chosen)
        graph.generation  # noqa: B018  Refuses a cycle now, and not at first use.
        batch = _batch_shape(on, weights)
        given_on = [row / row.sum(axis=-1, keepdims=True) for row in weights]
        if batch:
            off, on = ([xp.broadcast_to(p, batch) for p in row] for row in (off, on))  # type: ignore[assignment]
            given_on = [xp.broadcast_to(row, (*batch, row.shape[-1])) for row in given_on]
        by_brick = (xp.moveaxis(xp.asarray(row), 0, -1) for row in (off, on))
        self._fill(graph, *_logs(*by_brick, xp.concatenate(given_on, axis=-1)))  # type: ignore[call-arg]

    def _fill(self, graph: Graph, log_on: Any, log_given_on: Any) -> Self:
        vars(self).update(graph=graph, log_on=log_on, log_given_on=log_given_on)
        return self

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Array]], Graph]:
        """The pytree protocol: the probabilities are leaves, and the graph is static."""
        names = ("log_on", "log_given_on")
        return [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in names], self.graph

    @classmethod
    def tree_unflatten(cls, graph: Graph, leaves: Sequence[Any]) -> Self:
        """The pytree protocol: a backbone from its graph, `log_on` and `log_given_on`."""
        return object.__new__(cls)._fill(graph, *leaves)

    def _to_fields(self) -> dict[str, Any]:
        return dict(vars(unbatched(self)))

    @classmethod
    def _from_fields(cls, fields: Mapping[str, Any], supplied: object) -> Self:
        return object.__new__(cls)._fill(**fields)

    @property
    def names(self) -> tuple[str, ...]:
        """The bricks, in the order of an interpretation's columns."""
        return self.graph.names

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of the probabilities. A batch can be scored and sampled, and no more."""
        return jnp.shape(self.log_on)[:-1]

    def index(self, name: str) -> int:
        """Find a brick's column in an interpretation.

        Args:
            name: The brick's name.

        Returns:
            Its position in `names`.
        """
        if name not in self.graph.columns:
            raise ValueError(f"the backbone has no brick {name!r}")
        return self.graph.columns[name]

    def probs(self, name: str) -> Float[Array, " state"]:
        """The probabilities epsilon_b of a brick's states, when no parent names it.

        Args:
            name: The name of the brick b.

        Returns:
            A probability for each state, off first, after any axes of `batch_shape`.
        """
        brick = self.index(name)
        log_on = self.log_on[..., brick, None]
        given_on = jnp.exp(log_on + self.log_given_on[..., self.graph.states_of(brick)])
        return jnp.append(jnp.abs(jnp.expm1(log_on)), given_on, axis=-1)

    def log_prob(self, x: States) -> Float[Array, "*batch"]:
        """The log-probability of interpretations under the backbone.

        Args:
            x: Interpretations, with a state for each brick along the last axis.

        Returns:
            log P0(x), which is -inf where x is no interpretation. The leading axes of `x` broadcast
            with `batch_shape`.
        """
        if self.batch_shape:
            return score_each(Backbone.log_prob, self, self.batch_shape, self._check(x))
        return markov.log_prob(self.graph.wiring, self.log_on, self.log_given_on, self._check(x))

    def is_valid(self, x: States) -> Bool[Array, "*batch"]:
        """Whether x is an interpretation: every state exists, and every named brick is on.

        Args:
            x: Interpretations, with a state for each brick along the last axis.

        Returns:
            A boolean for each x, in the shape of the leading axes of `x`.
        """
        return markov.is_valid(self.graph.wiring, self._check(x))

    def named(self, x: States) -> Bool[Array, "*batch brick"]:
        """Find B(x), the bricks that the state of some parent names.

        Args:
            x: Interpretations, with a state for each brick along the last axis.

        Returns:
            Booleans in the shape of `x`. A brick that is on and not named is a root.
        """
        return markov.named(self.graph.wiring, self._check(x))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Int[Array, "*shape brick"]:
        """Draw interpretations from P0.

        Args:
            key: A JAX random key.
            shape: The shape of the array of draws; by default, one draw.

        Returns:
            States of shape `(*shape, *batch_shape, bricks)`.
        """
        check_key(key)
        shape = as_shape(shape)
        if self.batch_shape:
            return sample_each(Backbone.sample, key, self, self.batch_shape, shape)
        halvings = int(self.graph.n_states.max() - 1).bit_length()
        draws = markov.sample(
            key, self.graph.wiring, self.log_on, self.log_given_on, math.prod(shape), halvings
        )
        return draws.reshape(*shape, len(self.names))

    def interpretations(self) -> Int[np.ndarray, "interpretation brick"]:
        """List every interpretation that has any probability.

        Returns:
            A row of states for each, in the same order at every call.

        Raises:
            ValueError: There are over 4,000,000, or over 200,000,000 states in all.
        """
        return enumerate_states(self.graph).astype(np.int32)

    def estimate(self, x: States, pseudocount: float = 0.0) -> Self:
        """Estimate the probabilities by maximum likelihood from observed interpretations.

        A probability on which x is silent, such as P(on) for a brick that is always named, keeps
        its value.

        Args:
            x: The observed interpretations, with the bricks along the last axis.
            pseudocount: Added to the count of each choice that is possible now.

        Returns:
            A backbone of the same bricks, with the estimated probabilities.
        """
        if not 0 <= pseudocount < math.inf:
            raise ValueError(f"pseudocount must be 0 or more, not {pseudocount}")
        graph, rows = self.graph, observed(self, x)
        free, is_on = ~np.asarray(self.named(rows)), rows > 0
        off = (~is_on).sum(axis=0) + pseudocount * graph.may_be_off
        on = (free & is_on).sum(axis=0) + pseudocount * graph.may_be_root
        counts = np.bincount((graph.first_state + rows - 1)[is_on], minlength=len(graph.owner))
        counts = counts + pseudocount * graph.may_be_chosen
        totals = np.add.reduceat(counts, graph.first_state)[graph.owner]
        with np.errstate(invalid="ignore"):
            log_on, log_given_on = _logs(off / (off + on), on / (off + on), counts / totals)
        graph = replace(
            graph,
            may_be_off=np.where(off + on > 0, off > 0, graph.may_be_off),
            may_be_root=np.where(off + on > 0, on > 0, graph.may_be_root),
            may_be_chosen=np.where(totals > 0, counts > 0, graph.may_be_chosen),
        )
        log_on = jnp.where(off + on > 0, log_on, self.log_on)
        log_given_on = jnp.where(totals > 0, log_given_on, self.log_given_on)
        return self.tree_unflatten(graph, (log_on, log_given_on))

    def _check(self, x: States) -> Array:
        x = jnp.asarray(x)
        if x.shape[-1:] != (len(self.names),):
            raise ValueError(
                f"an interpretation has a column for each of the {len(self.names)} bricks, "
                f"but the shape is {x.shape}"
            )
        return x

    def _check_stored(self) -> None:
        graph = self.graph
        check_shapes(self, log_on=graph.n_states.shape, log_given_on=graph.may_be_chosen.shape)

    def __repr__(self) -> str:
        batch = f", batch {self.batch_shape}" if self.batch_shape else ""
        return (
            f"Backbone({len(self.names):,} bricks, {len(self.graph.owner):,} on-states, "
            f"depth {self.graph.generation.max() + 1:,}{batch})"
        )


def observed(backbone: Backbone, x: States) -> Int[np.ndarray, "example brick"]:
    """Examples as rows, once each is known to be an interpretation."""
    valid = np.ravel(unbatched(backbone).is_valid(x))
    if not valid.size:
        raise ValueError("there are no examples")
    if not valid.all():
        raise ValueError(
            f"example {valid.argmin()} is no interpretation: "
            "a state does not exist, or a named brick is off"
        )
    return np.asarray(x, np.int32).reshape(len(valid), -1)


def unbatched(backbone: Backbone) -> Backbone:
    """The backbone, if it is only one."""
    if backbone.batch_shape:
        raise ValueError(
            f"this takes one backbone, not a batch of shape {backbone.batch_shape}; use jax.vmap"
        )
    return backbone


def _batch_shape(on: Sequence[Any], weights: Sequence[Any]) -> tuple[int, ...]:
    shapes = {np.shape(p) for p in on} | {row.shape[:-1] for row in weights}
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(shape) for shape in sorted(shapes) if shape)
        raise ValueError(f"the bricks' batches of {listed} do not broadcast") from None


def as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    """The shape of an array of draws."""
    sides = np.ravel(shape)
    if sides.size and (sides.dtype.kind not in "iu" or sides.min() < 0):
        raise ValueError(f"shape must hold whole numbers of 0 or more, not {shape}")
    return tuple(sides.tolist())


def _possible(p: Any) -> Bool[np.ndarray, "..."]:
    return np.ones(p.shape, bool) if isinstance(p, jax.core.Tracer) else p > 0


def _logs(off: Any, on: Any, given_on: Any) -> tuple[Array, Array]:
    """log P(on) and log P(state | on), in float64 on the host unless they are traced."""
    if is_traced(on, given_on):
        from_off = jnp.log1p(-jnp.minimum(off, 0.5))
        return jnp.where(off < 0.5, from_off, markov.safe_log(on)), markov.safe_log(given_on)
    with np.errstate(divide="ignore"):
        log_on = np.where(off < 0.5, np.log1p(-off), np.log(on))
        return jnp.asarray(log_on, float), jnp.asarray(np.log(given_on), float)
