"""The structure of an AND-OR graph: checking it, and evaluating it as a Boolean function."""

import graphlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from compjax.andor.bits import padded_size

Branch = tuple[str | int, ...]
Rules = Mapping[str, Iterable[Any]]

TERMINAL_MARK = "#"


def read_rules(
    rules: Rules, shape: tuple[int, ...], library: Rules | None = None
) -> dict[str, tuple[Branch, ...]]:
    """Check each node's branches, and return them as tuples, with parents before children.

    The nodes of `library` join them if they are named.
    """
    if not isinstance(rules, Mapping) or not rules:
        raise ValueError("rules must map the names of one or more nodes to their branches")
    every, waiting, nodes = {**(library or {}), **rules}, list(rules), {}
    for name in waiting:
        if name in nodes:
            continue
        if not isinstance(name, str) or name.startswith(TERMINAL_MARK):
            raise ValueError(f"node {name!r}: a name is a string, with no {TERMINAL_MARK} in front")
        nodes[name] = tuple(_read_branch(name, branch, every, shape) for branch in every[name])
        if not nodes[name] or len(set(map(frozenset, nodes[name]))) < len(nodes[name]):
            raise ValueError(f"node {name!r} needs one or more branches, and no two alike")
        waiting += parts_of(*nodes[name])

    parents: dict[str, list[str]] = {name: [] for name in nodes}
    for name, branches in nodes.items():
        for child in parts_of(*branches):
            parents[child].append(name)
    try:
        order = list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"nodes must not form a cycle, as these do: {error.args[1]}") from None
    roots = [name for name in nodes if not parents[name]]
    if len(roots) > 1:
        raise ValueError(f"a graph has one root, but nothing names any of {roots}")
    return {name: nodes[name] for name in order}


def parts_of(*branches: Branch) -> list[str]:
    """The nodes that any of these branches names."""
    return list(dict.fromkeys(x for branch in branches for x in branch if isinstance(x, str)))


def terminals_of(*branches: Branch) -> list[int]:
    """The terminals that any of these branches names, in rising order."""
    return sorted({x for branch in branches for x in branch if isinstance(x, int)})


def _read_branch(name: str, branch: Any, rules: Rules, shape: tuple[int, ...]) -> Branch:
    if isinstance(branch, str) or not np.iterable(branch):
        raise ValueError(f"node {name!r}: each branch is a list of children, as in [['a', 'b']]")
    if isinstance(branch, np.ndarray | Array):
        if branch.dtype == bool and branch.shape != shape:
            raise ValueError(f"node {name!r}: a mask has shape {branch.shape}, not {shape}")
        branch = (np.flatnonzero(branch) if branch.dtype == bool else branch).tolist()
    children: dict[str | int, None] = {}
    size = np.prod(shape)
    for child in branch:
        if isinstance(child, str) and child in rules:
            children[str(child)] = None
        elif isinstance(child, int | np.integer) and type(child) is not bool and 0 <= child < size:
            children[int(child)] = None
        else:
            raise ValueError(
                f"node {name!r}: {child!r} is neither a node nor a terminal in 0..{size - 1}"
            )
    return tuple(children)


class Circuit(NamedTuple):
    """Rules as flat arrays, padded so that graphs of a like size share their compiled code.

    Values stand in a column: the terminals, then the nodes. Padding points past every end.
    """

    edge_child: Int[np.ndarray, " edge"]
    edge_branch: Int[np.ndarray, " edge"]
    branch_node: Int[np.ndarray, " branch"]
    depth: int

    @classmethod
    def of(cls, rules: Mapping[str, tuple[Branch, ...]], n_terminals: int) -> "Circuit":
        """Compile rules that have parents before children."""
        rows: dict[str | int, int] = {name: n_terminals + row for row, name in enumerate(rules)}
        branches = [(node, branch) for node, name in enumerate(rules) for branch in rules[name]]
        heights: dict[str, int] = {}
        for name in reversed(list(rules)):
            heights[name] = 1 + max((heights[x] for x in parts_of(*rules[name])), default=0)
        return cls(
            _padded([rows.get(child, child) for _, branch in branches for child in branch]),
            _padded([index for index, (_, branch) in enumerate(branches) for _ in branch]),
            _padded([node for node, _ in branches]),
            max(heights.values()),
        )


@jax.jit
def evaluate(circuit: Circuit, bits: Bool[Array, "*batch terminal"]) -> Bool[Array, "*batch"]:
    """The value of the root. Each pass over the edges settles one more level."""
    terminals = bits.reshape(-1, bits.shape[-1]).T
    blank = jnp.zeros((len(circuit.branch_node), terminals.shape[1]), bool)

    def settle(_: int, nodes: Array) -> Array:
        children = jnp.concatenate([terminals, nodes]).at[circuit.edge_child].get(mode="clip")
        ands = (~blank).at[circuit.edge_branch].min(children, mode="drop")
        return blank.at[circuit.branch_node].max(ands, mode="drop")

    return jax.lax.fori_loop(0, circuit.depth, settle, blank)[0].reshape(bits.shape[:-1])


def _padded(indices: list[Any]) -> Int[np.ndarray, " index"]:
    padding = [np.iinfo(np.int32).max] * (padded_size(max(len(indices), 1)) - len(indices))
    return np.array(indices + padding, np.int32)
