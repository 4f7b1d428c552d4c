"""A grammar cut down to the trees that agree with one object's labels.

A text or a point restricts subtrees, so a symbol is copied for each piece of the labels that it may
have to explain. The copies form an AND-OR graph whose edges borrow the laws of the grammar's own.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Int

from compjax.scenes import Grammar

MAX_RULES = 4096  # The ways to share a text among optional parts grow exponentially.

FREE = -1  # In place of one of the grammar's edges, for a rule that costs nothing.
UNMARKED = -1  # In place of a point. It indexes the row of NaN that ends `Example.points`.

# Each marked point below a symbol: the roles that lead to it, and its position among the labels.
Marks = frozenset[tuple[tuple[str, ...], int]]


class Query(NamedTuple):
    """The graph as arrays. Its leaves are its first nodes, and its last node is a spare.

    Attributes:
        terminal: The grammar's symbol at each leaf.
        templates: Which of its templates the leaf may use.
        edge: The grammar's edge behind each rule, or `FREE`.
        may_fill: Whether the rule may name its child.
        may_skip: Whether it may leave its role empty.
        mark: The point at which its child must lie, or `UNMARKED`.
        is_object: Whether each node is a whole object.
    """

    terminal: Int[Array, " leaf"]
    templates: Bool[Array, "leaf template"]
    edge: Int[Array, " rule"]
    parent: Int[Array, " rule"]
    child: Int[Array, " rule"]
    rank: Int[Array, " rule"]
    is_or: Bool[Array, " rule"]
    may_fill: Bool[Array, " rule"]
    may_skip: Bool[Array, " rule"]
    mark: Int[Array, " rule"]
    is_object: Bool[Array, " node"]


@dataclass(frozen=True, eq=False)
class _Leaf:
    symbol: int
    templates: tuple[bool, ...]


class _Rule(NamedTuple):
    """An edge of the cut-down graph. The fields are those of `Query`."""

    edge: int
    child: "_Leaf | _Branch | None"
    may_skip: bool = False
    mark: int = UNMARKED


@dataclass(frozen=True, eq=False)
class _Branch:
    is_or: bool
    rules: tuple[_Rule, ...]


Objects = list[_Leaf | _Branch]


class Specialiser:
    """Intersects a grammar with labels, by memoised recursion from its objects down.

    A copy is a symbol with the text and the marks that it must explain. It is None if it cannot.
    """

    def __init__(self, grammar: Grammar) -> None:
        self.kinds: Any = grammar.kinds
        self.symbols, self.first_edge = grammar.symbols, grammar.tables.symbols.first_edge
        self.copy = functools.cache(self._copy)

    def objects(self, text: str | None, marks: Marks) -> Objects:
        """The copy of each kind of object that can read as `text` and has all the `marks`."""
        roots = (number for number, symbol in enumerate(self.symbols) if symbol.is_object)
        return list(filter(None, (self.copy(number, text, marks) for number in roots)))

    def _copy(self, number: int, text: str | None, marks: Marks) -> _Leaf | _Branch | None:
        symbol = self.symbols[number]
        if symbol.form == "terminal":
            kind = self.kinds[symbol.name]
            texts = kind.texts or [""] * len(kind.evidence.weights)
            allowed = tuple(text in (None, own) for own in texts)
            return _Leaf(number, allowed) if any(allowed) and not marks else None
        if symbol.form == "or":
            return _any_of(
                [self._alternative(number, x, text, marks) for x in range(len(symbol.edges))]
            )
        if {path[0] for path, _ in marks} - {edge.role for edge in symbol.edges}:
            return None
        ways = [_Branch(False, rules) for rules in self._divisions(number, text, marks)]
        return ways[0] if len(ways) == 1 else _any_of([_Rule(FREE, way) for way in ways])

    def _alternative(self, number: int, rank: int, text: str | None, marks: Marks) -> _Rule | None:
        """The rule for one edge of an OR, which must explain all the labels."""
        symbol = self.symbols[number]
        edge = symbol.edges[rank]
        if symbol.poses_of or self.kinds[symbol.name].views:  # It has no role in a parse.
            child = self.copy(edge.child, text, marks)
            return _Rule(int(self.first_edge[number]) + rank, child) if child else None
        if any(path[0] != edge.role for path, _ in marks):
            return None
        return self._rule(number, rank, text, marks)

    def _divisions(self, number: int, text: str | None, marks: Marks) -> list[tuple[_Rule, ...]]:
        """Every way to share out a text among the parts of a composition, in their order."""
        count = len(self.symbols[number].edges)

        @functools.cache
        def from_part(rank: int, rest: str | None) -> list[tuple[_Rule, ...]]:
            if rank == count:
                return [] if rest else [()]
            cuts: Any = [(None, None)]
            if rest is not None:
                cuts = [(rest[:end], rest[end:]) for end in range(len(rest) + 1)]
            ways = []
            for own, after in cuts:
                if rule := self._rule(number, rank, own, marks):
                    ways += [(rule, *others) for others in from_part(rank + 1, after)]
            _check_size(len(ways))
            return ways

        return from_part(0, text)

    def _rule(self, number: int, rank: int, text: str | None, marks: Marks) -> _Rule | None:
        """The rule for one role, whose child explains `text` and the marks below that role."""
        symbol = self.symbols[number]
        edge = symbol.edges[rank]
        own = [(path[1:], index) for path, index in marks if path[0] == edge.role]
        child = self.copy(edge.child, text, frozenset(x for x in own if x[0]))
        optional = symbol.form == "and" and self.kinds[symbol.name].parts[rank].presence < 1
        may_skip = optional and not text and not own
        mark = next((index for path, index in own if not path), UNMARKED)
        rule = _Rule(int(self.first_edge[number]) + rank, child, may_skip, mark)
        return rule if child or may_skip else None


def as_queries(graphs: Sequence[Objects], n_templates: int) -> list[Query]:
    """Graphs as arrays of one size, so that one compiled program serves them all."""
    ordered = [_post_order(objects) for objects in graphs]
    n_leaves = max(len(leaves) for leaves, _ in ordered)
    n_branches = max(len(branches) for _, branches in ordered)
    n_rules = max(sum(len(x.rules) for x in branches) for _, branches in ordered)
    _check_size(n_rules)
    spare, queries = n_leaves + n_branches, []
    for objects, (leaves, branches) in zip(graphs, ordered, strict=True):
        node: dict[Any, int] = {None: 0} | {x: i for i, x in enumerate(leaves)}
        node |= {x: i for i, x in enumerate(branches, n_leaves)}
        rules = [  # The columns of `Query`, from `edge` to `mark`.
            (x.edge, node[y], node[x.child], rank, y.is_or, bool(x.child), x.may_skip, x.mark)
            for y in branches
            for rank, x in enumerate(y.rules)
        ]
        rules += [(FREE, spare, 0, 0, False, True, False, UNMARKED)] * (n_rules + 1 - len(rules))
        leaves = list(itertools.islice(itertools.cycle(leaves), n_leaves))
        templates = [x.templates + (False,) * (n_templates - len(x.templates)) for x in leaves]
        is_object = np.isin(np.arange(spare + 1), [node[x] for x in objects])
        columns = [[x.symbol for x in leaves], templates, *zip(*rules, strict=True), is_object]
        queries.append(Query(*map(np.array, columns)))  # type: ignore[arg-type]
    return queries


def _post_order(objects: Objects) -> tuple[list[_Leaf], list[_Branch]]:
    """All the nodes below some objects, children first."""
    seen: dict[Any, None] = {}

    def visit(node: Any) -> None:
        if node is not None and node not in seen:
            for rule in getattr(node, "rules", ()):
                visit(rule.child)
            seen[node] = None

    for root in objects:
        visit(root)
    leaves = [x for x in seen if isinstance(x, _Leaf)]
    return leaves or [_Leaf(0, (True,))], [x for x in seen if isinstance(x, _Branch)]


def _any_of(rules: Sequence[_Rule | None]) -> _Branch | None:
    possible = tuple(filter(None, rules))
    return _Branch(True, possible) if possible else None


def _check_size(count: int) -> None:
    if count > MAX_RULES:
        raise ValueError(f"reading a text in all its ways is over the limit of {MAX_RULES:,} rules")
