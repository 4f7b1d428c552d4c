"""From the listed subtrees of each constrained symbol to the least automata that tell its classes.

The listing numbers subtrees in a mixed radix, a digit for each role, so the classes of all of them
form a table with an axis for each role. Equal slices of it are merged, as in a decision diagram.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from compjax.scenes.chart.automata import ABSENT, EITHER, NONE, PRESENT, Automata, Layer, Split
from compjax.scenes.constraints.attributes import Path
from compjax.scenes.constraints.population import Lister, listed_subtrees
from compjax.scenes.writing.symbols import Symbol
from compjax.scenes.writing.tables import Tables

MAX_TRANSITIONS = 2**17  # Each costs an exponential at every cell of every picture.
_MOST_ENTRIES = 2**25  # Of the tables from which the first states of one split are made.

Moves = list[tuple[int, int]]  # Each is a choice and the map of its child.


class _TooLarge(Exception):
    pass


def compile_automata(
    kinds: Mapping[str, Any],
    symbols: Sequence[Symbol],
    tables: Tables,
    listed: Mapping[int, Int[np.ndarray, "subtree use"]],
) -> Automata | None:
    """Those of a grammar's constraints; or None if what they read is too much to list.

    `listed` has, for some symbols, the `block_cells` of every subtree, which are slow to find.
    """
    uses, names, splitter = tables.factors.uses, list(kinds), _Splitter(symbols)
    for number, symbol in enumerate(symbols):
        block = names.index(symbol.name)
        if symbol.poses_of or all(use.block != block for use in uses):
            continue
        lister, subtrees = listed_subtrees(kinds, symbols, tables, block, number)
        if subtrees is None:
            return None
        if (every := listed.get(number)) is None:
            every, _ = subtrees.cells(tables, block)
        cells, labels = _distinct(every)
        try:
            splitter.split(lister, number, (), labels, cells)
        except _TooLarge:
            return None
    first_edge = np.cumsum([0, *(len(symbol.edges) for symbol in symbols)])
    return Automata(tuple(splitter.splits), tuple(first_edge.tolist()))


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, Int[np.ndarray, " row"]]:
    """The different rows of an array, and which of them each row is."""
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    as_bytes = flat.view(f"V{flat[0].nbytes}").ravel()
    _, first, which = np.unique(as_bytes, return_index=True, return_inverse=True)
    return rows[first], which.astype(np.int32)


class _Splitter:
    """Makes the splits of one block after another, and numbers their first states."""

    def __init__(self, symbols: Sequence[Symbol]) -> None:
        self.symbols, self.n_maps, self.n_transitions = symbols, len(symbols), 0
        self.splits: list[Split] = []

    def split(
        self, lister: Lister, number: int, path: Path, labels: np.ndarray, cells: Any = None
    ) -> dict[int, int]:
        """The map of the subtrees that have each of some `labels`, one for each listed subtree.

        With `cells` it is a block's root, whose one map weighs each class by its factor.
        """
        if not (slots := lister.slots_of(lister.state(number, path))):
            return {int(labels[0]): number}
        table = labels.reshape([lister.size_of(slot) for slot in slots[::-1]]).T
        moves = []
        for rank in range(len(slots)):
            distinct, classes = _distinct(np.moveaxis(table, rank, 0))
            table = np.moveaxis(distinct, 0, rank)
            moves.append(self._moves(lister, number, path, rank, classes))
        wanted, starts = [0], table[None]
        if cells is None:
            wanted = np.unique(table).tolist()
            if len(wanted) * table.size > _MOST_ENTRIES:
                raise _TooLarge
            starts = np.stack(
                [np.where(table == label, 0, NONE).astype(np.int8) for label in wanted]
            )
        is_or = self.symbols[number].form == "or"
        self.splits.append(Split(number, is_or, self._layers(starts, moves), cells))
        self.n_maps += len(wanted)
        return dict(zip(wanted, range(self.n_maps - len(wanted), self.n_maps), strict=True))

    def _moves(
        self, lister: Lister, number: int, path: Path, rank: int, classes: np.ndarray
    ) -> list[Moves]:
        """The moves that put one role in each of its `classes`, given for each listed filling."""
        symbol = self.symbols[number]
        _, options, pooled = lister.slots_of(lister.state(number, path))[rank]
        ends = np.cumsum([lister.sizes[state] for state in options.values()])
        by_choice = dict(zip(options, np.split(classes, ends[:-1]), strict=True))
        moves: list[Moves] = [[] for _ in range(classes.max() + 1)]
        if symbol.form == "or":
            if pooled:  # The first alternative was listed for them all.
                by_choice = dict.fromkeys(range(len(symbol.edges)), classes)
            edges = {choice: symbol.edges[choice] for choice in by_choice}
        else:
            absent = by_choice.pop(lister.missing, None)
            if not by_choice:  # Nothing reads this role.
                return [[(EITHER, symbol.edges[rank].child)]]
            if absent is not None:
                moves[absent[0]].append((ABSENT, symbol.edges[rank].child))
            first, *others = by_choice.values()
            if all(np.array_equal(first, other) for other in others):
                by_choice = {PRESENT: first}
            edges = dict.fromkeys(by_choice, symbol.edges[rank])
        made: dict[tuple[int, bytes], dict[int, int]] = {}
        for choice, own in by_choice.items():
            edge, (present, labels) = edges[choice], np.unique(own, return_inverse=True)
            if (key := (edge.child, labels.tobytes())) not in made:
                below = path if symbol.poses_of else (*path, edge.role)
                made[key] = self.split(lister, edge.child, below, labels.astype(np.int32))
            for label, child in made[key].items():
                moves[present[label]].append((choice, child))
        return moves

    def _layers(self, tables: np.ndarray, moves: list[list[Moves]]) -> tuple[Layer, ...]:
        """A state is a table of the class that each way to fill the remaining roles would give."""
        layers = []
        for rank, by_class in enumerate(moves):
            rests = tables.reshape(-1, *tables.shape[2:])
            is_alive = (rests != NONE).reshape(len(rests), -1).any(axis=1)
            following, n_states = np.full(len(rests), NONE), len(tables)
            if rank + 1 < len(moves):
                tables, following[is_alive] = _distinct(rests[is_alive])
            else:
                following = rests
            owner = np.repeat(range(len(by_class)), list(map(len, by_class)))
            following = following.reshape(n_states, -1)[:, owner].astype(int)
            fan = int((following != NONE).sum(axis=1).max())
            self.n_transitions += n_states * fan
            if self.n_transitions > MAX_TRANSITIONS:
                raise _TooLarge
            move = np.argsort(following == NONE, axis=1, kind="stable")[:, :fan]
            following = np.take_along_axis(following, move, axis=1)
            choice, child = np.array([x for own in by_class for x in own]).T
            move = np.where(following == NONE, NONE, move)
            layers.append(Layer(child, choice, move, np.maximum(following, 0)))
        return tuple(layers)
