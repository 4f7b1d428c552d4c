"""Constraints as automata over the roles of a tree, so that the chart can count them exactly.

A constraint's factor depends only on the *class* of a subtree: the cells of the targets in which it
falls. So a symbol is split by what a parent must know of it, and its roles are read from first to
last by a deterministic automaton. A *state* stands for all the ways to fill the remaining roles,
and has a map as a symbol does. A check digit needs ten states a role, however long its code is.

Maps are numbered with the symbols first, then the first states of each `Split`, then the others.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

# In place of a cell of a part's window: the part is at any of them, is missing, or may be either.
PRESENT, ABSENT, EITHER = -1, -2, -3
NONE = -1  # In place of a move, a state or a class.


class Layer(NamedTuple):
    """One role of an automaton. A *move* is a way to fill the role.

    Attributes:
        child: The map of what fills the role under each move.
        choice: Its alternative, its cell in the part's window, or one of `PRESENT` and its kin.
        move: The moves that each state allows, padded with `NONE`.
        following: The state of the next layer that each leads to; after the last, a class.
    """

    child: Int[np.ndarray, " move"]
    choice: Int[np.ndarray, " move"]
    move: Int[np.ndarray, "state fan"]
    following: Int[np.ndarray, "state fan"]


class Split(NamedTuple):
    """One symbol, with a first state for each class of its subtrees that its parent tells apart.

    Attributes:
        symbol: Which it is.
        is_or: Whether its one role takes an alternative.
        layers: One for each role.
        cells: For the root of a block, which has one first state, the cell of each of the grammar's
            tables of factors for each class. Otherwise None.
    """

    symbol: int
    is_or: bool
    layers: tuple[Layer, ...]
    cells: Int[np.ndarray, "class use"] | None = None


class Guide(NamedTuple):
    """Every state's transitions, by which a tree is grown. A last row stands for no state.

    Attributes:
        choice: As in `Layer`.
        child: The map of what fills the role, or `NONE` for padding.
        following: The map of the next role's state, or `NONE` after the last.
        final: After a block's last role, its class among those of all the blocks; or `NONE`.
        entry: For each symbol, the map of the first state of its own block, or `NONE`.
    """

    choice: Int[np.ndarray, "state fan"]
    child: Int[np.ndarray, "state fan"]
    following: Int[np.ndarray, "state fan"]
    final: Int[np.ndarray, "state fan"]
    entry: Int[np.ndarray, " symbol"]


@dataclass(frozen=True, eq=False)
class Automata:
    """All of a grammar's splits, children first. It is static, and equal to another by content.

    Attributes:
        splits: Those of one block stand together, and its root's is the last of them.
        first_edge: Where each symbol's edges begin, and then their number.
    """

    splits: tuple[Split, ...]
    first_edge: tuple[int, ...]

    @property
    def n_states(self) -> int:
        """The number of maps besides those of the symbols."""
        return sum(len(layer.move) for split in self.splits for layer in split.layers)

    @property
    def fan(self) -> int:
        """The most transitions of one state."""
        return max(layer.move.shape[1] for split in self.splits for layer in split.layers)

    @property
    def roots(self) -> list[Split]:
        """The split at the root of each block."""
        return [split for split in self.splits if split.cells is not None]

    @cached_property
    def guide(self) -> Guide:
        """The transitions as one table."""
        n_symbols = len(self.first_edge) - 1
        choice, child, following, final = np.full((4, self.n_states + 1, self.fan), NONE)
        choice[-1, 0], entry = EITHER, np.full(n_symbols, NONE)
        head, tail, n_classes = 0, sum(len(x.layers[0].move) for x in self.splits), 0
        for split in self.splits:
            sizes = [len(layer.move) for layer in split.layers]
            starts = [head, *(tail + np.cumsum([0, *sizes[1:]])).tolist()]
            for rank, layer in enumerate(split.layers):
                own = np.s_[starts[rank] : starts[rank] + sizes[rank], : layer.move.shape[1]]
                choice[own] = layer.choice[layer.move]
                child[own] = np.where(layer.move == NONE, NONE, layer.child[layer.move])
                if rank + 1 < len(sizes):
                    following[own] = n_symbols + starts[rank + 1] + layer.following
                elif split.cells is not None:
                    final[own] = n_classes + layer.following
            if split.cells is not None:
                entry[split.symbol], n_classes = n_symbols + head, n_classes + len(split.cells)
            head, tail = head + sizes[0], starts[-1]
        return Guide(choice, child, following, final, entry)

    @cached_property
    def _digest(self) -> bytes:
        plain = [
            (x[:2], x.cells is None, [[y.tolist() for y in z] for z in x.layers])
            for x in self.splits
        ]
        cells = b"".join(x.cells.tobytes() for x in self.splits if x.cells is not None)
        return hashlib.sha256(repr((plain, self.first_edge)).encode() + cells).digest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Automata) and self._digest == other._digest
