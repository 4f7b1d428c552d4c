"""A grammar on a tiny lattice, written out as an explicit backbone with constraints."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from jaxtyping import Array
from scipy import special

from compjax.bricks import Backbone, Brick, Constraint
from compjax.core.chunking import in_chunks
from compjax.scenes.chart.subtrees import log_layouts
from compjax.scenes.writing.kinds import Kind
from compjax.scenes.writing.symbols import Edge, Symbol, probabilities
from compjax.scenes.writing.tables import Tables

# Unrolling is for tiny lattices. These refuse a real picture before it fills the memory.
MAX_BRICKS = 10_000
MAX_LAYOUTS = 1_000_000


def unroll(
    kinds: Mapping[str, Kind], symbols: Sequence[Symbol], tables: Tables, size: tuple[int, int]
) -> tuple[Backbone, list[Constraint]]:
    """Bricks that can be roots in the lattice, and all that they can name, even outside it."""
    if math.prod(size) > MAX_BRICKS:
        raise ValueError(f"a lattice of {math.prod(size):,} cells is too large to unroll")
    inside = set(np.ndindex(size))
    places = [set(inside) if symbol.may_be_root else set() for symbol in symbols]
    bricks: dict[str, Brick] = {}
    constraints = []
    for number, symbol in reversed(list(enumerate(symbols))):
        is_and = symbol.form == "and"
        chances = probabilities(kinds, symbol).tolist() if symbol.edges else [1.0]
        target = _target(tables, number, symbol, chances) if is_and and places[number] else None
        for place in sorted(places[number]):
            name, roles = _brick_name(symbol, place), []
            for index, edge in enumerate(symbol.edges):
                window = place + _window(edge)
                places[edge.child].update(map(tuple, window.tolist()))
                roles.append(f"{name}.{edge.role or index}")
                presence = chances[index] if is_and else 1.0
                bricks[roles[-1]] = _role(symbols[edge.child], window, presence)
            chance = float(tables.symbols.p_on[number])
            bricks[name] = Brick(
                p_on=chance * (place in inside),
                given_on=[1.0] if is_and else chances,
                children=[roles] if is_and else [[role] for role in roles],
            )
            if target is not None:
                attribute = partial(_choices, roles)
                constraints.append(Constraint(name, attribute=attribute, target=target))
            if len(bricks) > MAX_BRICKS:
                raise ValueError(f"unrolled, this grammar has over {MAX_BRICKS:,} bricks")
    return Backbone(bricks), constraints


def _brick_name(symbol: Symbol, place: Sequence[int] | np.ndarray) -> str:
    posed = (symbol.scale, symbol.rotation) != (1, 0)
    label = f" x{symbol.scale:g} turned {symbol.rotation:g}" * posed
    label += " in {}[{}]".format(*symbol.poses_of) if symbol.poses_of else ""
    return f"{symbol.name}{label}@{place[0]},{place[1]}"


def _window(edge: Edge) -> np.ndarray:
    reach = np.array(edge.reach)
    return np.indices(2 * reach + 1).reshape(2, -1).T - reach + edge.middle


def _role(symbol: Symbol, window: np.ndarray, presence: float) -> Brick:
    """The brick of a role, with a state for each cell of its window, and perhaps one for none."""
    children = [[_brick_name(symbol, place)] for place in window]
    weights = [presence / len(window)] * len(window)
    if presence < 1:
        children, weights = [*children, []], [*weights, 1 - presence]
    return Brick(p_on=0, given_on=weights, children=children)


def _choices(roles: Sequence[str], x: Mapping[str, Array]) -> tuple[Array, ...]:
    return tuple(x[role] - 1 for role in roles)


def _target(tables: Tables, number: int, symbol: Symbol, presence: list[float]) -> np.ndarray:
    """The target law r of an AND's constraint, with an axis for the state of each role."""
    sizes = np.array([len(_window(edge)) for edge in symbol.edges])
    shape = (sizes + np.less(presence, 1)).tolist()
    if math.prod(shape) > MAX_LAYOUTS:
        raise ValueError(f"kind {symbol.name!r} has over {MAX_LAYOUTS:,} layouts, too many to list")
    choices = np.indices(shape).reshape(len(shape), -1).T
    choices = np.where(choices < sizes, choices, tables.choices - 1)
    log_probs = in_chunks(partial(log_layouts, tables, number), choices, tables.choices).astype(
        float
    )
    return special.softmax(log_probs).reshape(shape)
