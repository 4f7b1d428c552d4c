"""Listing the interpretations of a graph, without ever building one that is not."""

import numpy as np
from jaxtyping import Int

from compjax.bricks.graph import Graph

# Rows, and rows times bricks. They bound the memory of the list and of the tables made from it.
MAX_INTERPRETATIONS = 4_000_000
MAX_ENTRIES = 200_000_000

_NAMED = -1  # In place of the state of a brick that is named, until its own turn comes.


class TooManyInterpretations(ValueError):
    """A backbone is past the enumeration limit."""


def row_limit(graph: Graph) -> int:
    """The most interpretations of this graph that are ever held at once."""
    return min(MAX_INTERPRETATIONS, MAX_ENTRIES // len(graph.names))


def enumerate_states(graph: Graph) -> Int[np.ndarray, "interpretation brick"]:
    """Every interpretation that has any probability, in the narrowest integer type.

    Bricks are settled parents first. A row takes its first option in place and is copied for each
    other one. No row is ever dropped, so the work is the size of the answer, and the count can be
    refused as soon as it passes the limit.
    """
    limit = row_limit(graph)
    rows = np.zeros((1, len(graph.names)), np.min_scalar_type(-graph.n_states.max() - 1))
    count = 1
    for brick in np.argsort(graph.generation, kind="stable"):
        if_named = 1 + np.flatnonzero(graph.may_be_chosen[graph.states_of(brick)])
        if_free = if_named if graph.may_be_root[brick] else if_named[:0]
        if graph.may_be_off[brick]:
            if_free = np.append([0], if_free)
        is_named = rows[:count, brick] == _NAMED
        groups = [(np.flatnonzero(is_named), if_named), (np.flatnonzero(~is_named), if_free)]
        total = sum(len(members) * len(options) for members, options in groups)
        if total > limit:
            raise TooManyInterpretations(
                f"this backbone has more than {limit:,} interpretations, the most that are listed "
                f"for {len(graph.names):,} bricks; work on draws instead, with backbone.sample or "
                "by passing key=jax.random.key(0) to perturb and its kin"
            )
        if total > len(rows):
            grown = np.empty((min(2 * total, limit), rows.shape[1]), rows.dtype)
            grown[:count], rows = rows[:count], grown
        for members, options in groups:
            end = count + len(members) * (len(options) - 1)
            rows[members, brick] = options[0]
            rows[count:end] = rows[np.tile(members, len(options) - 1)]
            rows[count:end, brick] = np.repeat(options[1:], len(members))
            count = end
        _name_children(graph, brick, rows[:count])
    return rows[:count]


def _name_children(graph: Graph, brick: int, rows: Int[np.ndarray, "row brick"]) -> None:
    """Mark in place the children that the state of `brick` names in each row."""
    _, states, children = graph.edges_of(brick).T
    if not len(states):
        return
    first_edge = np.searchsorted(states, np.arange(graph.n_states[brick] + 2))
    edge, end = first_edge[rows[:, brick]], first_edge[1:][rows[:, brick]]
    members = np.flatnonzero(edge < end)
    while len(members):
        rows[members, children[edge[members]]] = _NAMED
        edge[members] += 1
        members = members[edge[members] < end[members]]
