"""The structure of a backbone, compiled on the host to flat index arrays."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from compjax.io.schema import check_shapes
from compjax.io.storage import storable


class Wiring(NamedTuple):
    """A graph as compiled code takes it: as arguments, so that no code is made for any brick.

    The edges come in blocks of one width, parents' generations in order and never two in a block.
    A block is padded with edges of state -1. `states_after` counts, for each on-state, the later
    ones of its brick.
    """

    first_state: Int[np.ndarray, " brick"]
    n_states: Int[np.ndarray, " brick"]
    states_after: Int[np.ndarray, " state"]
    parent: Int[np.ndarray, "block edge"]
    state: Int[np.ndarray, "block edge"]
    child: Int[np.ndarray, "block edge"]


@storable("brick_graph")
@dataclass(frozen=True, eq=False)
class Graph:
    """Which states name which bricks, and which choices have any probability.

    Bricks are numbered in the order given, and so are the on-states of all bricks, end to end.

    Attributes:
        names: The name of each brick.
        n_states: Its number of on-states.
        edges: Rows of (parent, its state, child), in that order of precedence.
        may_be_off: Whether a brick that nothing names can be off.
        may_be_root: Whether it can be on.
        may_be_chosen: Whether a brick that is on can take each on-state.
    """

    names: tuple[str, ...]
    n_states: Int[np.ndarray, " brick"]
    edges: Int[np.ndarray, "edge 3"]
    may_be_off: Bool[np.ndarray, " brick"]
    may_be_root: Bool[np.ndarray, " brick"]
    may_be_chosen: Bool[np.ndarray, " state"]

    def __post_init__(self) -> None:
        for field in fields(self)[1:]:
            object.__setattr__(self, field.name, np.asarray(getattr(self, field.name)))

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._digest == other._digest

    def _check_stored(self) -> None:
        n_states, edges = np.asarray(self.n_states), np.asarray(self.edges)
        bricks = (len(self.names),)
        check_shapes(self, n_states=bricks, may_be_off=bricks, may_be_root=bricks)
        check_shapes(self, edges=(len(edges), 3), may_be_chosen=(int(n_states.sum()),))
        parent, state, child = edges.T
        known = (edges >= 0).all() and (np.maximum(parent, child) < len(n_states)).all()
        if not known or (state > n_states[parent]).any():
            raise ValueError("edges name a brick or a state that does not exist")

    def __repr__(self) -> str:
        return f"Graph({len(self.names):,} bricks, {len(self.edges):,} edges)"

    @cached_property
    def _digest(self) -> bytes:
        digest = hashlib.sha256(repr(self.names).encode())
        for field in fields(self)[1:]:
            digest.update(getattr(self, field.name).tobytes())
        return digest.digest()

    @cached_property
    def columns(self) -> Mapping[str, int]:
        """The number of each brick, by name."""
        return {name: column for column, name in enumerate(self.names)}

    @cached_property
    def first_state(self) -> Int[np.ndarray, " brick"]:
        """Where each brick's state 1 lies among all on-states."""
        return np.cumsum(self.n_states, dtype=np.int32) - self.n_states

    @cached_property
    def owner(self) -> Int[np.ndarray, " state"]:
        """The brick of each on-state."""
        return np.repeat(np.arange(len(self.names), dtype=np.int32), self.n_states)

    def states_of(self, brick: int) -> slice:
        """Where the on-states of `brick` lie among all on-states."""
        return slice(self.first_state[brick], self.first_state[brick] + self.n_states[brick])

    def edges_of(self, brick: int) -> Int[np.ndarray, "edge 3"]:
        """The edges that leave `brick`."""
        return self.edges[self._first_edge[brick] : self._first_edge[brick + 1]]

    @cached_property
    def _first_edge(self) -> Int[np.ndarray, " brick+1"]:
        return np.searchsorted(self.edges[:, 0], np.arange(len(self.names) + 1))

    @cached_property
    def children(self) -> list[list[int]]:
        """For each brick, the bricks that any of its states names."""
        return _neighbours(len(self.names), self.edges[:, 0], self.edges[:, 2])

    @cached_property
    def parents(self) -> list[list[int]]:
        """For each brick, the bricks that can name it."""
        return _neighbours(len(self.names), self.edges[:, 2], self.edges[:, 0])

    def below(self, bricks: Iterable[int]) -> set[int]:
        """`bricks` and all their descendants."""
        return _reach(bricks, self.children)

    def above(self, bricks: Iterable[int]) -> set[int]:
        """`bricks` and all their ancestors."""
        return _reach(bricks, self.parents)

    @cached_property
    def generation(self) -> Int[np.ndarray, " brick"]:
        """The length of the longest path down to each brick. Raises if there is a cycle."""
        # Kahn's topological sort: a brick is ready once all its parents are.
        waiting = [len(parents) for parents in self.parents]
        generation = [0] * len(self.names)
        ready = [brick for brick, count in enumerate(waiting) if not count]
        for brick in ready:
            for child in self.children[brick]:
                generation[child] = generation[brick] + 1
                waiting[child] -= 1
                if not waiting[child]:
                    ready.append(child)
        if len(ready) < len(self.names):
            raise ValueError(f"bricks must not form a cycle, as these do: {self._cycle(waiting)}")
        return np.array(generation)

    def _cycle(self, waiting: Sequence[int]) -> str:
        """One cycle, in words. Each waiting brick has a waiting parent, so going up finds one."""
        brick = next(brick for brick, count in enumerate(waiting) if count)
        visited: dict[int, int] = {}
        while brick not in visited:
            visited[brick] = len(visited)
            brick = next(parent for parent in self.parents[brick] if waiting[parent])
        names = [repr(self.names[b]) for b in [*list(visited)[visited[brick] :], brick][::-1]]
        return " -> ".join(names if len(names) < 10 else [*names[:8], "...", names[-1]])

    @cached_property
    def wiring(self) -> Wiring:
        """The arrays that the kernels take."""
        generation = self.generation[self.edges[:, 0]]
        order = np.argsort(generation, kind="stable")
        sizes = np.bincount(generation, minlength=1)
        # At the mean size of a generation, padding at most doubles the edges and the blocks.
        width = max(-(-len(order) // len(sizes)), 1)
        padding = -sizes % width
        places = np.arange(len(order)) + (np.cumsum(padding) - padding)[generation[order]]
        blocks = np.tile(np.array([0, -1, 0], np.int32), (len(order) + padding.sum(), 1))
        blocks[places] = self.edges[order]
        last_state = (self.first_state + self.n_states - 1)[self.owner]
        states_after = last_state - np.arange(len(last_state), dtype=np.int32)
        parent, state, child = np.ascontiguousarray(blocks.T).reshape(3, -1, width)
        return Wiring(self.first_state, self.n_states, states_after, parent, state, child)


def read_edges(
    children: Mapping[str, Sequence[Sequence[str]]], n_states: Iterable[int]
) -> Int[np.ndarray, "edge 3"]:
    """Check each brick's children sets, and list them as `Graph.edges`."""
    columns = {name: column for column, name in enumerate(children)}
    edges = []
    for (name, sets), count in zip(children.items(), n_states, strict=True):
        if isinstance(sets, str) or any(isinstance(names, str) for names in sets):
            raise ValueError(
                f"brick {name!r}: children must hold a list of names for each on-state, "
                "such as [['left', 'right']]"
            )
        if len(sets) not in (0, count):
            raise ValueError(f"brick {name!r} has {count} on-states but {len(sets)} children sets")
        seen: dict[frozenset[str], int] = {}
        for state, names in enumerate(sets, start=1):
            members = frozenset(names)
            if len(members) < len(names):
                raise ValueError(f"brick {name!r}: state {state} names a child twice")
            if (earlier := seen.setdefault(members, state)) != state:
                raise ValueError(
                    f"brick {name!r}: states {earlier} and {state} repeat one children set"
                )
            for child in names:
                if child not in columns:
                    raise ValueError(f"brick {name!r} names an unknown child, {child!r}")
                edges.append((columns[name], state, columns[child]))
    return np.array(edges, np.int32).reshape(-1, 3)


def _neighbours(count: int, sources: np.ndarray, targets: np.ndarray) -> list[list[int]]:
    neighbours: list[list[int]] = [[] for _ in range(count)]
    for source, target in dict.fromkeys(zip(sources.tolist(), targets.tolist(), strict=True)):
        neighbours[source].append(target)
    return neighbours


def _reach(start: Iterable[int], neighbours: Sequence[Sequence[int]]) -> set[int]:
    reached = set(start)
    frontier = list(reached)
    while frontier:
        fresh = set(neighbours[frontier.pop()]) - reached
        reached |= fresh
        frontier += fresh
    return reached
