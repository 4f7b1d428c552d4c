"""An AND-OR graph, as a Boolean function and as a generative model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from compjax.andor import parsing
from compjax.andor.bits import NOISE_FLOOR, add_noise, check_bits, check_noise, check_weights
from compjax.andor.rules import (
    TERMINAL_MARK,
    Branch,
    Circuit,
    Rules,
    evaluate,
    read_rules,
    terminals_of,
)
from compjax.bricks import Backbone, Brick
from compjax.bricks.backbone import as_shape
from compjax.core.pytrees import register_unchecked
from compjax.io.schema import (
    check_finite,
    check_laws,
    check_length,
    check_range,
    check_shape,
    check_shapes,
)
from compjax.io.storage import storable
from compjax.io.validation import check_key, size_text, whole_number


@storable("and_or_graph")
@register_unchecked("names", "branches", "shape")
@dataclass(frozen=True, eq=False)
class AndOrGraph:
    """Nodes that are each an OR of branches, where a branch is an AND of nodes and terminals.

    To generate an example the root picks a branch, then each node that is named picks one, once,
    however many parents name it. The terminals that are named are 1, and the rest 0. Last, noise
    turns a 1 off with probability p and a 0 on with probability q.

    `from_rules` builds one, and `inference.fit_graph` learns one. Every method takes any batch
    axes before those of an example, and works under `jit`.

    Attributes:
        weights: For each node, the probability of each branch.
        foreground_noise: p.
        background_noise: q.
        names: The nodes, with the root first and parents before children.
        branches: For each node, the children of each branch.
        shape: The shape of an example. A terminal is an index into it, once it is flattened.
    """

    weights: tuple[Float[Array, " branch"], ...]
    foreground_noise: Float[Array, ""]
    background_noise: Float[Array, ""]
    names: tuple[str, ...]
    branches: tuple[tuple[Branch, ...], ...]
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        check_laws(self, "weights")
        for name in ("foreground_noise", "background_noise"):
            check_range(name, getattr(self, name), 0, 1)

    @classmethod
    def from_rules(
        cls,
        rules: Rules,
        shape: int | Sequence[int],
        weights: Mapping[str, Any] | None = None,
        *,
        foreground_noise: float = 0.0,
        background_noise: float = 0.0,
    ) -> Self:
        """Build a graph from each node's list of branches.

        Args:
            rules: Each node's branches, by name. A branch lists names of nodes and indices of
                terminals, or is a boolean array of `shape`.
            shape: The shape of an example. A terminal is an index into it, once it is flattened.
            weights: Each node's branch probabilities, by name. A node left out has even ones.
            foreground_noise: p, the probability that a 1 turns off, in 0..0.5.
            background_noise: q, the probability that a 0 turns on, in 0..0.5.

        Returns:
            The graph. Its root is the one node that nothing names.
        """
        sides = tuple(whole_number("each side of shape", side) for side in np.ravel(shape))
        nodes, weights = read_rules(rules, sides), weights or {}
        if unknown := set(weights) - set(nodes):
            raise ValueError(f"there are weights for {sorted(unknown)}, but no such nodes")
        laws = tuple(
            check_weights(f"the weights of {name!r}", weights.get(name), len(branches))
            for name, branches in nodes.items()
        )
        noises = (
            np.float64(check_noise("foreground_noise", foreground_noise)),
            np.float64(check_noise("background_noise", background_noise)),
        )
        arrays, (p, q) = jax.device_put((laws, noises))
        return cls(arrays, p, q, tuple(nodes), tuple(nodes.values()), sides)

    @property
    def rules(self) -> dict[str, tuple[Branch, ...]]:
        """Each node's branches, by name."""
        return dict(zip(self.names, self.branches, strict=True))

    @cached_property
    def terminals(self) -> Int[np.ndarray, " terminal"]:
        """The terminals that some branch names, in rising order."""
        return np.array(terminals_of(*(x for node in self.branches for x in node)), np.int32)

    def accepts(self, bits: ArrayLike) -> Bool[Array, "*batch"]:
        """Evaluate the graph as a Boolean function.

        Args:
            bits: Examples of 0s and 1s, with any batch axes before the graph's `shape`.

        Returns:
            For each example, whether all the children of some branch of the root are true.
        """
        return evaluate(self._circuit, check_bits(bits, self.shape))

    def backbone(self) -> Backbone:
        """Express the noise-free model as a `Backbone`.

        The root is always on, and every other brick only when it is named.

        Returns:
            A backbone whose bricks are the nodes in order, and then `terminals`. Terminal i is
            named "#i".
        """
        bricks = {
            name: Brick(
                children=[[_brick_name(child) for child in branch] for branch in branches],
                p_on=float(name == self.names[0]),
                given_on=weights,
            )
            for name, branches, weights in zip(self.names, self.branches, self.weights, strict=True)
        }
        return Backbone(bricks | {_brick_name(x): Brick(p_on=0.0) for x in self.terminals})

    def render(self, states: Int[ArrayLike, "*batch brick"]) -> Bool[Array, "..."]:
        """Turn interpretations of the backbone into noise-free examples.

        Args:
            states: Interpretations of `backbone()`, with the bricks along the last axis.

        Returns:
            Bits with the leading axes of `states`, and then the graph's `shape`.
        """
        states = jnp.asarray(states)
        bricks = len(self.names) + len(self.terminals)
        if states.shape[-1:] != (bricks,):
            raise ValueError(f"states need a column for each of {bricks} bricks: {states.shape}")
        blank = jnp.zeros((*states.shape[:-1], math.prod(self.shape)), bool)
        bits = blank.at[..., self.terminals].set(states[..., len(self.names) :] > 0)
        return bits.reshape(*states.shape[:-1], *self.shape)

    def sample(
        self, key: PRNGKeyArray, shape: tuple[int, ...] = (), *, noisy: bool = True
    ) -> Bool[Array, "..."]:
        """Draw examples. One key gives the same ones with noise and without.

        Args:
            key: A JAX random key.
            shape: The shape of the array of draws; by default, one draw.
            noisy: Whether to add the noise.

        Returns:
            Bits with the axes of `shape`, and then those of an example.
        """
        return _sample(self, check_key(key), as_shape(shape), noisy)

    def log_likelihoods(self, bits: ArrayLike) -> Float[Array, "*batch brick state"]:
        """Tabulate the evidence for each state of each brick of the backbone.

        Only state 1 of a terminal adds anything. A terminal with two parents counts once.

        Args:
            bits: Examples of 0s and 1s, with any batch axes before the graph's `shape`.

        Returns:
            What each state adds to log P(bits | interpretation) - log P(bits | empty).
        """
        return _log_likelihoods(self, check_bits(bits, self.shape))

    def parse(self, bits: ArrayLike) -> parsing.GraphParse:
        """Compute the exact posterior, by listing the interpretations of the backbone.

        Args:
            bits: Examples of 0s and 1s, with any batch axes before the graph's `shape`.

        Returns:
            Each example's most probable interpretation, its nodes' marginals and its score.

        Raises:
            ValueError: The graph has too many interpretations to list.
        """
        return _parse(self, self.log_likelihoods(bits))

    def log_prob(self, bits: ArrayLike) -> Float[Array, "*batch"]:
        """The log-probability of noisy examples.

        Args:
            bits: Examples of 0s and 1s, with any batch axes before the graph's `shape`.

        Returns:
            log P(bits) for each example, summed over the interpretations.
        """
        ones = check_bits(bits, self.shape).sum(axis=-1)
        q = jnp.maximum(self.background_noise, NOISE_FLOOR)
        if_empty = ones * jnp.log(q) + (math.prod(self.shape) - ones) * jnp.log1p(-q)
        return self.parse(bits).score + if_empty

    @cached_property
    def _circuit(self) -> Circuit:
        return Circuit.of(self.rules, math.prod(self.shape))

    def _check_stored(self) -> None:
        check_finite(self)
        check_length("weights", self.weights, len(self.names))
        check_length("branches", self.branches, len(self.names))
        for weights, branches in zip(self.weights, self.branches, strict=True):
            check_shape("a node's weights", weights, (len(branches),))
        check_shapes(self, foreground_noise=(), background_noise=())
        children = jax.tree.leaves(self.branches)
        if any(not isinstance(x, str) and x >= math.prod(self.shape) for x in children):
            raise ValueError(f"a branch names a terminal outside shape {self.shape}")

    def __repr__(self) -> str:
        return (
            f"AndOrGraph({self.names[0]!r}, {len(self.names)} nodes, depth {self._circuit.depth}, "
            f"{len(self.terminals)} of {size_text(self.shape)} terminals)"
        )


def _brick_name(child: str | int) -> str:
    return child if isinstance(child, str) else f"{TERMINAL_MARK}{child}"


@partial(jax.jit, static_argnames=("shape", "noisy"))
def _sample(graph: AndOrGraph, key: PRNGKeyArray, shape: tuple[int, ...], noisy: bool) -> Array:
    state_key, noise_key = jax.random.split(key)
    clean = graph.render(graph.backbone().sample(state_key, shape))
    if not noisy:
        return clean
    noises = graph.foreground_noise, graph.background_noise
    return add_noise(noise_key, clean.reshape(-1, *graph.shape), *noises).reshape(clean.shape)


@jax.jit
def _log_likelihoods(graph: AndOrGraph, bits: Bool[Array, "*batch bit"]) -> Array:
    p, q = (jnp.maximum(x, NOISE_FLOOR) for x in (graph.foreground_noise, graph.background_noise))
    if_seen, if_unseen = jnp.log1p(-p) - jnp.log(q), jnp.log(p) - jnp.log1p(-q)
    ratios = jnp.where(bits[..., graph.terminals], if_seen, if_unseen)
    nodes, states = len(graph.names), 1 + max(map(len, graph.branches))
    table = jnp.zeros((*bits.shape[:-1], nodes + len(graph.terminals), states), ratios.dtype)
    return table.at[..., nodes:, 1].set(ratios)


@jax.jit
def _parse(graph: AndOrGraph, table: Float[Array, "*batch brick state"]) -> parsing.GraphParse:
    n_branches = dict(zip(graph.names, map(len, graph.branches), strict=True))
    return parsing.parse(graph.backbone(), n_branches, graph.render, table)
