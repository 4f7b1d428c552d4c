"""Weighted subtrees that stand for a kind: all that its constraints can tell apart, or draws.

The listing numbers the subtrees in a mixed radix. A role that no attribute reads has one option,
and a role whose place is not read has two, so both are summed out.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from compjax.bricks.constraint import OUTSIDE_EVENT, Constraint
from compjax.bricks.population import DEFAULT_DRAWS
from compjax.core.chunking import in_batches, map_in_chunks
from compjax.core.compiling import stage
from compjax.io.validation import check_key
from compjax.scenes.chart.subtrees import Choices, Tree, bare_root, draw_tree, unfold
from compjax.scenes.constraints.attributes import Path
from compjax.scenes.constraints.factors import Use, cell_of_reads, read_use
from compjax.scenes.writing.symbols import TEMPLATES, Symbol, plain_symbols
from compjax.scenes.writing.tables import Tables

MAX_SUBTREES = 12_000_000  # Six digits and a check digit. Listing them takes about a gigabyte.
_FEW_ROWS, _MANY_ROWS = 128, 2**14  # Those of one call, if that holds them all and if not.


class Subtrees(NamedTuple):
    """A `Partial` of tables, from a row's number to its tree and log-weight; and how many rows."""

    row: Callable[[Array], tuple[Tree, Array]]
    size: int
    exact: bool

    def each(
        self, tables: Tables, uses: Sequence[Use], function: Callable[..., Any], rows: Any = None
    ) -> Any:
        """`function` of what `uses` read in some rows or all, and the rows' log-weights; in NumPy.

        The reading is compiled once for any targets and attributes, since it sees neither.
        `function` gets, for a batch of rows, the result of `read_use` for each use.
        """
        read = _read_few if self.size <= _FEW_ROWS else _read_many
        how: Any = {"uses": tuple(uses), "stride": tables.factors.stride}

        def of_batch(numbers: np.ndarray) -> tuple[Any, Array]:
            found, log_weights = read(self.row, numbers, **how)
            return function(found), log_weights

        length = _FEW_ROWS if read is _read_few else _MANY_ROWS
        return in_batches(of_batch, np.arange(self.size) if rows is None else rows, length)

    def cells(self, tables: Tables, block: int) -> tuple[Int[np.ndarray, "row use"], np.ndarray]:
        """The `block_cells` of every row, and their log-weights."""
        uses, constraints = tables.factors.uses, tables.factors.constraints
        own = [index for index, use in enumerate(uses) if use.block == block]

        def of_reads(found: list[Any]) -> np.ndarray:
            cells = np.full((len(found[0][0]), len(uses)), OUTSIDE_EVENT, np.int32)
            for index, read in zip(own, found, strict=True):
                cells[:, index] = _cells(constraints[uses[index].constraint], read, use=uses[index])
            return cells

        return self.each(tables, [uses[index] for index in own], of_reads)


def _read(row: Any, numbers: Array, uses: tuple[Use, ...], stride: int) -> Any:
    tables = row.args[0]

    def one(number: Array) -> tuple[list[Any], Array]:
        tree, log_weight = row(number)
        return [
            read_use(tables.symbols, stride, tree, jnp.array(0), use) for use in uses
        ], log_weight

    return map_in_chunks(jax.vmap(one), numbers, tables.choices + 8 * tables.nodes)


_read_few = stage("glue", ("uses", "stride"))(_read)
_read_many = stage("loops", ("uses", "stride"))(_read)


@stage("glue", static=("use",))
def _cells(constraint: Constraint, reads: Any, use: Use) -> Int[Array, " row"]:
    return jax.vmap(lambda x: cell_of_reads(constraint, use, *x))(reads)


def subtrees_of(
    kinds: Mapping[str, Any],
    symbols: Sequence[Symbol],
    tables: Tables,
    block: int,
    key: PRNGKeyArray | None,
    draws: int | None,
) -> Subtrees:
    """Enumerate the subtrees of a block's kind; or draw them, if asked or if they are too many."""
    name = list(kinds)[block]
    root = plain_symbols(symbols)[name]
    if draws is None:
        if (listed := listed_subtrees(kinds, symbols, tables, block, root)[1]) is not None:
            return listed
        if key is None:
            raise ValueError(
                f"the constraints on {name!r} tell apart over {MAX_SUBTREES:,} subtrees; "
                "pass key=jax.random.key(0) to work on draws instead"
            )
    if key is None:
        raise ValueError("draws need a key, such as key=jax.random.key(0)")
    count, own_key = DEFAULT_DRAWS if draws is None else draws, check_key(key)
    if not isinstance(count, Integral) or not 1 <= count <= MAX_SUBTREES:
        raise ValueError(f"draws must be from 1 to {MAX_SUBTREES:,}, not {draws}")
    drawn = Partial(_drawn, _of_backbone(tables), own_key, np.asarray(root), -np.log(count))
    return Subtrees(drawn, int(count), exact=False)


def _drawn(
    tables: Tables, key: PRNGKeyArray, root: Array, log_weight: Array, row: Array
) -> tuple[Tree, Array]:
    start = bare_root(tables, root, 0, jnp.zeros(2, int))
    return draw_tree(jax.random.fold_in(key, row), tables, None, start)[0], log_weight


def _of_backbone(tables: Tables) -> Tables:
    return replace(tables.without_evidence(), factors=None)


def listed_subtrees(
    kinds: Mapping[str, Any], symbols: Sequence[Symbol], tables: Tables, block: int, root: int
) -> tuple["Lister", Subtrees | None]:
    """The subtrees of one symbol of a block's kind, or None if they are too many to list."""
    needs = _needs([use for use in tables.factors.uses if use.block == block])
    lister = Lister(kinds, symbols, needs, tables.choices)
    state = lister.state(root, ())
    if (size := lister.sizes[state]) > MAX_SUBTREES:
        return lister, None
    row = Partial(_unrank, _of_backbone(tables), lister.arrays(), *np.array([root, state]))
    return lister, Subtrees(row, size, exact=True)


def _needs(uses: Sequence[Use]) -> Mapping[Path, set[str]]:
    """For each descendant that matters, which of "place", "pose", "choice" and "template" do."""
    needs: dict[Path, set[str]] = defaultdict(set)
    for use in uses:
        for below, field in [((), "present"), *(read for read, _ in use.reads)]:
            path = use.path + below
            for length in range(len(path) + 1):
                own = needs[path[:length]]
                own.add("choice" if length < len(path) else field)
                if field in ("offset", "scale", "rotation"):
                    own.add("pose")
                if field == "offset" and length > len(use.path):
                    own.add("place")
    return dict(needs)


class _Listing(NamedTuple):
    """A *state* is a symbol on some path, and a *slot* is one of its roles. State 0 has none.

    Attributes:
        first_slot: Each state's.
        radix: The number of ways to fill the earlier slots of the same state.
        counts: The number of subtrees that follow from each choice for a slot.
        following: The state that each choice leads to.
        pooled: Whether a slot's one listed way to be filled stands for all of them.
    """

    first_slot: Int[Array, " state"]
    radix: Int[Array, " slot"]
    counts: Int[Array, "slot choice"]
    following: Int[Array, "slot choice"]
    pooled: Bool[Array, " slot"]


class _Slot(NamedTuple):
    """One row of a `_Listing`. `options` gives the state that each listed choice leads to."""

    radix: int
    options: dict[int, int]
    pooled: bool


class Lister:
    """Counts the subtrees below each state, in Python's integers, which cannot overflow."""

    def __init__(self, kinds: Any, symbols: Sequence[Symbol], needs: Any, choices: int) -> None:
        self.kinds, self.symbols, self.needs, self.missing = kinds, symbols, needs, choices - 1
        self.sizes, self.first_slots = [1], [0]
        self.unread = {self.missing: 0}, False  # The options of a role that is summed out.
        self.slots = [_Slot(1, *self.unread)]
        self.known: dict[tuple[int, Path], int] = {}

    def state(self, number: int, path: Path) -> int:
        """The state of a symbol on a path. It is made, with all below it, when first met."""
        symbol = self.symbols[number]
        if path not in self.needs or not symbol.edges:
            return 0
        if (number, path) not in self.known:
            slots = self._roles(symbol, path) if symbol.form == "and" else [self._or(symbol, path)]
            self.known[number, path], size = len(self.sizes), 1
            self.first_slots.append(len(self.slots))
            for options, pooled in slots:
                self.slots.append(_Slot(size, options, pooled))
                size *= self.size_of(self.slots[-1])
            self.sizes.append(size)
        return self.known[number, path]

    def slots_of(self, state: int) -> list[_Slot]:
        """Those of a state, in the order of its roles."""
        first, after = (*self.first_slots, len(self.slots))[state : state + 2]
        return self.slots[first:after] if state else []

    def size_of(self, slot: _Slot) -> int:
        """The number of ways to fill a slot."""
        return sum(self.sizes[state] for state in slot.options.values())

    def _or(self, symbol: Symbol, path: Path) -> tuple[dict[int, int], bool]:
        need = "choice"
        if symbol.poses_of:
            need = "template" if symbol.poses_of[1] == TEMPLATES else "pose"
        edges = symbol.edges if need in self.needs[path] else symbol.edges[:1]
        states = (self.state(x.child, path if symbol.poses_of else (*path, x.role)) for x in edges)
        return dict(enumerate(states)), need not in self.needs[path]

    def _roles(self, symbol: Symbol, path: Path) -> list[tuple[dict[int, int], bool]]:
        kind, paths = self.kinds[symbol.name], [(*path, edge.role) for edge in symbol.edges]
        placed = ["place" in self.needs.get(x, ()) for x in paths]
        if kind.covariance is not None:  # A part's place then depends on those before it.
            placed = [any(placed[rank:]) for rank in range(len(placed))]
        slots = []
        for edge, part, own, is_placed in zip(symbol.edges, kind.parts, paths, placed, strict=True):
            cells = (2 * edge.reach[0] + 1) * (2 * edge.reach[1] + 1)
            places = range(cells) if is_placed else [cells // 2]
            options = dict.fromkeys(places, self.state(edge.child, own))
            options |= {self.missing: 0} if part.presence < 1 else {}
            matters = is_placed or own in self.needs
            slots.append((options, not is_placed) if matters else self.unread)
        return slots

    def arrays(self) -> _Listing:
        counts, following = np.zeros((2, len(self.slots), self.missing + 1), int)
        for slot, (_, options, _) in enumerate(self.slots):
            following[slot, list(options)] = list(options.values())
            counts[slot, list(options)] = [self.sizes[state] for state in options.values()]
        radix, _, pooled = zip(*self.slots, strict=True)
        arrays: Any = (
            np.array(self.first_slots),
            np.array(radix),
            counts,
            following,
            np.array(pooled),
        )
        return _Listing(*arrays)


def _unrank(
    tables: Tables, listing: _Listing, root: Array, state: Array, row: Array
) -> tuple[Tree, Array]:
    """The subtree whose mixed-radix number is `row`, and the log-probability of all like it."""

    def pick(carry: Any, tree: Tree, node: Array, choices: Choices) -> tuple[Any, Array]:
        (states, numbers, log_weight), log_priors = carry, choices.log_prior
        above, rank = states[tree.parent[node]], tables.edges.rank[tree.edge[node]]
        slot = jnp.where(above > 0, listing.first_slot[above] + rank, 0)
        counts = listing.counts[slot]
        number = numbers[tree.parent[node]] // listing.radix[slot] % counts.sum()
        choice = jnp.sum(jnp.cumsum(counts) <= number)
        rest = number - jnp.sum(counts, where=jnp.arange(len(counts)) < choice)
        is_there = choice < len(counts) - 1
        pooled = jax.nn.logsumexp(log_priors[:-1])
        log_p = jnp.where(listing.pooled[slot] & is_there, pooled, log_priors[choice])
        log_weight += jnp.where(counts[:-1].any(), log_p, 0)
        following = states.at[node].set(listing.following[slot, choice])
        return (following, numbers.at[node].set(rest), log_weight), choice

    zeros = jnp.zeros(tables.nodes, int)
    start = zeros.at[0].set(state), zeros.at[0].set(row), jnp.zeros(())
    tree, (*_, log_weight) = unfold(
        tables, bare_root(tables, root, 0, jnp.zeros(2, int)), start, pick
    )
    return tree, log_weight
