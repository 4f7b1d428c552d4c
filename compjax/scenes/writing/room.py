"""Padding a small grammar's tables to one size, so that an edit to it compiles nothing anew."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from compjax.core.chunking import padded_length
from compjax.core.pytrees import is_traced
from compjax.scenes.writing.tables import Group, Room, Tables

# A small grammar has no more than these.
_SYMBOLS, _EDGES, _NODES, _TERMINALS, _DEPTH = 16, 16, 16, 8, 4
_LAYOUTS, _COORDINATES = 4, 16
_PIXEL_REACH, _CELL_REACH = 9, 5
# A group has room for at least so many templates in all their poses. On plain pixels more of them
# add little to the cost of reading the windows.
_PIXEL_STATES, _CELL_STATES, _MEMBERS = 16, 8, 8
_MOST_FAN = 4  # Each of an automaton's transitions is tried at each place of a window.


def with_room(tables: Tables) -> Tables:
    """Tables that give the same results; if the grammar is small, in the shapes of any other."""
    if is_traced(tables):  # It is compiled into its caller's program, which no other shares.
        return tables
    n_symbols, n_edges = len(tables.symbols.weight), len(tables.edges.child)
    sizes = n_symbols, n_edges, tables.nodes, tables.terminals, tables.depth
    if np.greater(sizes, (_SYMBOLS, _EDGES, _NODES, _TERMINALS, _DEPTH)).any():
        return tables
    if (factors := tables.factors) is not None:  # Automata fix all but the windows.
        is_narrow = factors.automata and factors.automata.fan <= _MOST_FAN
        return _with_wide_windows(tables) if is_narrow else tables

    on_pixels = tables.front_end is None
    counts = np.array([len(group.matrices) for group in tables.groups])
    members = [_n_members(group, on_pixels) for group in tables.groups]
    rows = np.repeat(_firsts(members) - _firsts(counts), counts) + np.arange(counts.sum())
    room = Room(
        n_edges=np.asarray(n_edges),
        n_roots=np.asarray(len(tables.roots)),
        group_edges=np.append(_firsts(counts), counts.sum()),
        rows=np.pad(rows, (0, _SYMBOLS - len(rows)), constant_values=-1),
    )
    symbols = _extended(tables.symbols, _SYMBOLS)
    roots: Any = np.pad(tables.roots, (0, _SYMBOLS - len(tables.roots)), constant_values=-1)
    padded = replace(
        tables,
        groups=tuple(map(_extended, tables.groups, members)),
        symbols=symbols._replace(
            is_object=np.pad(tables.symbols.is_object, (0, _SYMBOLS - n_symbols))
        ),
        edges=_extended(tables.edges, _EDGES),
        roots=roots,
        room=room,
    )
    return _with_tall_trees(_with_wide_windows(padded)) if tables.depth else padded


def usual_reach(tables: Tables) -> int:
    """The reach, in cells, for which a small grammar has room."""
    return _PIXEL_REACH if tables.front_end is None else _CELL_REACH


def _with_wide_windows(tables: Tables) -> Tables:
    reach = usual_reach(tables)
    if max(tables.reach) > reach:
        return tables
    choices = max(tables.choices, 1 + (2 * reach + 1) ** 2)
    return replace(tables, reach=(reach, reach), choices=choices, crowds=tables.terminals > 1)


def _with_tall_trees(tables: Tables) -> Tables:
    covariances: Any = tables.covariances
    if covariances is not None:
        spare = np.subtract((_LAYOUTS, _COORDINATES, _COORDINATES), covariances.shape).clip(0)
        covariances = np.pad(covariances, [(0, n) for n in spare.tolist()])
    sizes: Any = {"nodes": _NODES, "terminals": _TERMINALS, "depth": _DEPTH}
    return replace(tables, covariances=covariances, **sizes)


def _n_members(group: Group, on_pixels: bool) -> int:
    grid = group.evidence.poses
    states = group.n_templates * len(grid.scales) * len(grid.rotations) * grid.n_variants
    least = min((_PIXEL_STATES if on_pixels else _CELL_STATES) // states, _MEMBERS)
    return padded_length(len(group.matrices), least) if least > 1 else len(group.matrices)


def _firsts(counts: Any) -> np.ndarray:
    return np.cumsum(counts) - counts


def _extended(rows: Any, length: int) -> Any:
    """A pytree with its last row repeated, which unlike zeros is valid input."""
    return jax.tree.map(lambda x: np.asarray(x)[np.arange(length).clip(max=len(x) - 1)], rows)
