"""A grammar's constraints as tables of factors r(a) / P(a | G), tied across the lattice.

Each constrained kind has a *block*: a table for each of its constraints, and one for each place
below it where another constrained kind can stand. A brick takes its kind's block, unless it lies
in the block of a brick above it. A block's factors have a mean of 1 over the kind's subtrees.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.bricks.constraint import OUTSIDE_EVENT, Constraint, cell_of, indices
from compjax.bricks.tabulation import look_up
from compjax.core.logs import IMPOSSIBLE
from compjax.scenes.chart.automata import Automata
from compjax.scenes.chart.subtrees import Tree
from compjax.scenes.constraints.attributes import (
    Descendants,
    Path,
    Read,
    Route,
    field_type,
    follow,
    kind_at,
    placed_node,
    read_tree,
    roles_of,
    route,
)
from compjax.scenes.writing.symbols import Symbol
from compjax.scenes.writing.tables import Symbols, Tables

MAX_TABLES = 256  # `log_factor` is traced table by table, so compilation grows with their number.


class Use(NamedTuple):
    """One constraint at one place in a block.

    Attributes:
        constraint: Its position among the grammar's.
        block: The position of the block's kind in the grammar.
        path: From that kind to the constrained one, and `way` is the same in steps.
        reads: What the attribute reads, each with its route from the constrained brick.
    """

    constraint: int
    block: int
    path: Path
    way: Route
    reads: tuple[tuple[Read, Route], ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Factors:
    """All the blocks of a grammar.

    Attributes:
        constraints: The user's.
        log_tables: For each of `uses`, the log-factor of each cell of its flattened target.
        log_means: For each kind, what is subtracted from its block's log-factors.
        log_bounds: For each kind, the most that its block adds.
        probes: For each constraint, some values of what it reads, to know its attribute by.
        uses: The places of the tables.
        stride: The side of a cell, in pixels.
        automata: By which the chart counts them; None if they read too much, or cannot be run.
    """

    constraints: tuple[Constraint, ...]
    log_tables: tuple[Float[Array, " cell"], ...]
    log_means: Float[Array, " kind"]
    log_bounds: Float[Array, " kind"]
    probes: tuple[tuple[Array, ...], ...]
    uses: tuple[Use, ...] = field(metadata={"static": True})
    stride: int = field(metadata={"static": True})
    automata: Automata | None = field(default=None, metadata={"static": True})

    @property
    def reads(self) -> list[tuple[Read, ...]]:
        """What each constraint reads."""
        own = {x.constraint: tuple(read for read, _ in x.reads) for x in self.uses}
        return [own[index] for index in range(len(self.constraints))]

    @property
    def reads_offsets(self) -> bool:
        """Whether the factors depend on where parts lie."""
        return any(field == "offset" for own in self.reads for _, field in own)


def split_terminals(
    kinds: Mapping[str, Any], constraints: Sequence[Constraint], reads: Sequence[Sequence[Read]]
) -> frozenset[str]:
    """The terminals whose template some constraint reads."""
    return frozenset(
        kind_at(kinds, constraint.brick, path)
        for constraint, own in zip(constraints, reads, strict=True)
        for path, field in own
        if field == "template"
    )


def uses_of(
    kinds: Mapping[str, Any],
    constraints: Sequence[Constraint],
    reads: Sequence[Sequence[Read]],
    stride: int,
) -> tuple[Use, ...]:
    """The tables that some constraints need, in the order of the constraints."""
    split, uses = split_terminals(kinds, constraints, reads), []
    for index, (constraint, own) in enumerate(zip(constraints, reads, strict=True)):
        routes = tuple((x, route(kinds, split, stride, constraint.brick, *x)) for x in own)
        for top in dict.fromkeys(x.brick for x in constraints):
            for path in _paths(kinds, top, constraint.brick):
                way = route(kinds, split, stride, top, path)
                block = list(kinds).index(top)
                uses.append(Use(constraint=index, block=block, path=path, way=way, reads=routes))
                if len(uses) > MAX_TABLES:
                    raise ValueError(f"the constraints need over {MAX_TABLES} tables of factors")
    return tuple(uses)


def _paths(kinds: Mapping[str, Any], name: str, wanted: str) -> Iterator[Path]:
    """Every path from one kind to another, depth first. A dead end is searched only once."""
    dead_ends: set[str] = set()

    def below(name: str) -> Iterator[Path]:
        found = name == wanted
        if found:
            yield ()
        for role, part in roles_of(kinds[name]).items():
            for rest in () if part.kind in dead_ends else below(part.kind):
                found = True
                yield (role, *rest)
        if not found:
            dead_ends.add(name)

    return below(name)


def read_use(
    symbols: Symbols, stride: int, tree: Tree, node: Array, use: Use
) -> tuple[Array, tuple[Array, ...]]:
    """Whether a use's brick is there below `node`, and the values of its reads."""
    symbols = jax.tree.map(jnp.asarray, symbols)
    brick = follow(symbols, tree, placed_node(symbols, tree, node), use.way.steps)
    values = (read_tree(symbols, tree, brick, way, read[1], stride) for read, way in use.reads)
    return brick.present, tuple(values)


def evaluate(
    constraint: Constraint, reads: Sequence[Read], values: Sequence[Array]
) -> tuple[Int[Array, " index"], Array]:
    """The attribute of a brick that is there, and whether it is in the constraint's state."""
    known = dict(zip(reads, values, strict=True))

    def value(read: Read) -> Array:
        if read not in known:
            raise ValueError(f"the attribute for {constraint.event} now reads something else")
        return known[read]

    in_state: Any = True
    if constraint.state and ((), "choice") in known:
        in_state = known[(), "choice"] == constraint.state - 1
    return indices(constraint, Descendants(value)), jnp.asarray(in_state)


def cell_at(tables: Tables, tree: Tree, node: Array, use: Use) -> Int[Array, ""]:
    """The cell of a use's target in which the subtree at `node` falls."""
    reads = read_use(tables.symbols, tables.factors.stride, tree, node, use)
    return cell_of_reads(tables.factors.constraints[use.constraint], use, *reads)


def cell_of_reads(
    constraint: Constraint, use: Use, present: Array, values: Sequence[Array]
) -> Int[Array, ""]:
    """The same, from the result of `read_use`."""
    value, in_state = evaluate(constraint, [read for read, _ in use.reads], values)
    return cell_of(constraint, value, present & in_state)


def block_cells(tables: Tables, tree: Tree, block: int) -> Int[Array, " use"]:
    """`cell_at` for every use, where the tree's root has the kind of `block`."""
    uses, root = tables.factors.uses, jnp.array(0)
    own = (cell_at(tables, tree, root, x) if x.block == block else OUTSIDE_EVENT for x in uses)
    return jnp.array(list(own))


def log_factor(tables: Tables, tree: Tree) -> Float[Array, ""]:
    """What the constraints add to the log-prior of a tree."""
    if (factors := tables.factors) is None:
        return jnp.zeros(())
    kind = jnp.where(tree.symbol >= 0, jnp.asarray(tables.symbols.kind)[tree.symbol], -1)
    has_block = jnp.isin(kind, jnp.array([use.block for use in factors.uses]))
    covered = jnp.zeros_like(has_block)  # Whether a node lies in the block of one above it.
    for _ in range(tables.depth):
        covered = (tree.parent >= 0) & (has_block | covered)[tree.parent]

    def of_block(node: Array) -> Array:
        total = -jnp.asarray(factors.log_means)[kind[node]]
        for use, table in zip(factors.uses, factors.log_tables, strict=True):
            own = look_up(jnp.asarray(table), cell_at(tables, tree, node, use))
            total += jnp.where(kind[node] == use.block, own, 0)
        return total

    each = jax.vmap(of_block)(jnp.arange(tables.nodes))
    return jnp.maximum(jnp.sum(each, where=has_block & ~covered), IMPOSSIBLE)


def symbol_bounds(factors: Factors, symbols: Sequence[Symbol], kind: np.ndarray) -> Any:
    """For each symbol, the most that constraints add to one of its subtrees."""
    xp: Any = jnp if isinstance(factors.log_bounds, jax.core.Tracer) else np
    own, blocks = xp.asarray(factors.log_bounds), {x.block for x in factors.uses}
    bounds: list[Any] = []
    for symbol, number in zip(symbols, kind.tolist(), strict=True):
        below = xp.asarray([0.0, *(bounds[edge.child] for edge in symbol.edges)])
        joined = below.sum() if symbol.form == "and" else below.max()
        bounds.append(own[number] if number in blocks else joined)
    return xp.asarray(bounds)


def as_floats(probes: Any) -> Any:
    """Probes as leaves that `jax.grad` accepts."""
    return jax.tree.map(lambda x: np.asarray(x, jnp.result_type(float)), probes)


def probe_cells(factors: Factors) -> tuple[Int[np.ndarray, " probe"], ...]:
    """Where each constraint's attribute puts its probes."""

    def cells(constraint: Constraint, reads: Sequence[Read], values: Any) -> np.ndarray:
        def one(*own: Array) -> Array:
            return cell_of(constraint, *evaluate(constraint, reads, own))

        typed = [jnp.asarray(x, field_type(y)) for x, (_, y) in zip(values, reads, strict=True)]
        return np.asarray(jax.vmap(one)(*typed) if values else one()[None])

    return tuple(map(cells, factors.constraints, factors.reads, factors.probes))
