"""A grammar's static structure: an AND-OR graph whose lengths are cells of the lattice.

A *symbol* is a kind at one scale and angle relative to its root. A part that may take several of
those names an OR over its kind's symbols, so the parser itself deals in shifts alone.
"""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Float

from compjax.core.poses import rotation_matrix
from compjax.scenes.writing.checks import UNIFORM_SPREAD, checked_order, children_of
from compjax.scenes.writing.conventions import USUAL, Conventions
from compjax.scenes.writing.kinds import Choice, Composition, Kind, Part, Terminal, terminals_of
from compjax.scenes.writing.viewer import viewer_of
from compjax.templates.projection import centred_bank

# Every role, tree and chart has room for the largest, so these bound the memory of a parse.
MAX_REACH = 64  # In cells.
MAX_NODES = 4096
MAX_POSED_SYMBOLS = 1024

TEMPLATES = -1  # In place of a part's index, for an OR over the templates of a terminal.
LATTICE_VARIANCE = 1 / 12  # What rounding a place to the lattice adds.


@dataclass(frozen=True)
class Edge:
    """A child of a symbol, which lies within `reach` of `middle` from its parent's cell."""

    child: int
    role: str
    middle: tuple[int, ...] = (0, 0)
    reach: tuple[int, ...] = (0, 0)
    is_optional: bool = False


@dataclass(frozen=True)
class Symbol:
    """One node of the graph.

    Attributes:
        name: Its kind.
        scale: Its size, relative to its root's.
        rotation: Its angle against its root.
        form: How it is made of its children.
        center_offset: From its cell to its centre: half a cell along a template's even side.
        extent: The size of its usual box, at scale 1 and upright.
        edges: Its children.
        poses_of: For an OR over the poses of a part: the part's composition and its index there.
            For one over the templates of a terminal: its kind, and `TEMPLATES`.
        template: For a terminal that such an OR names, the one template that it has; or -1.
        may_be_root: Whether it can be on with nothing naming it.
        is_object: Whether it stands by itself, since no kind names it.
        group: Terminals of one group have evidence of one structure, and are scored together.
        nodes: The most nodes in a subtree of it.
        terminals: The most terminals in one.
        depth: The number of generations below it.
        correlation: About how many nats the joint law of its parts can add to their own laws.
        is_joint: Whether that law is no product of laws of single rows and columns.
        is_copy: Whether it repeats an earlier symbol, for an object with other weights.
    """

    name: str
    scale: float
    rotation: float
    form: Literal["terminal", "and", "or"]
    center_offset: tuple[float, ...]
    extent: tuple[float, ...]
    edges: tuple[Edge, ...] = ()
    poses_of: tuple[str, int] | None = None
    template: int = -1
    may_be_root: bool = False
    is_object: bool = False
    group: int = -1
    nodes: int = 1
    terminals: int = 1
    depth: int = 0
    correlation: float = 0.0
    is_joint: bool = False
    is_copy: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it is its kind as that was written, upright and at scale 1."""
        form = self.scale, self.rotation, self.poses_of, self.template
        return form == (1, 0, None, -1) and not self.is_copy

    @property
    def is_root(self) -> bool:
        """Whether it stands for its kind where nothing names that."""
        return self.may_be_root and not self.is_copy

    @property
    def matrix(self) -> Float[np.ndarray, "2 2"]:
        """From its own frame to its root's."""
        return self.scale * rotation_matrix(self.rotation, 2)

    @property
    def upright_extent(self) -> Float[np.ndarray, " 2"]:
        """The sides of its box in its root's frame, with its angle rounded to a right one."""
        return self.scale * np.array(self.extent)[:: -1 if round(self.rotation / 90) % 2 else 1]


def compile_symbols(kinds: Mapping[str, Kind], split: Collection[str] = ()) -> tuple[Symbol, ...]:
    """The symbols of some kinds: terminals by group, and then children before their parents.

    A terminal among `split` is named through an OR over its templates, so a tree says which it has.
    """
    builder = _Builder(kinds, checked_order(kinds), split)
    symbols = builder.symbols
    order = sorted(range(len(symbols)), key=lambda i: (bool(symbols[i].edges), symbols[i].group))
    number = {old: new for new, old in enumerate(order)}
    return tuple(
        replace(x, edges=tuple(replace(edge, child=number[edge.child]) for edge in x.edges))
        for x in (symbols[old] for old in order)
    )


def center_offset(kind: Terminal) -> tuple[float, ...]:
    """From a terminal's cell to its centre: half a cell along a template's even side."""
    return tuple((centred_bank(kind.evidence.poses).centers[0] % 1).tolist())


def plain_symbols(symbols: Sequence[Symbol]) -> dict[str, int]:
    """For each kind's name, the number of its symbol that is upright and at scale 1."""
    return {symbol.name: number for number, symbol in enumerate(symbols) if symbol.is_plain}


def p_on(kind: Kind, is_object: bool, conventions: Conventions = USUAL) -> Any:
    """The chance that a brick is on when nothing names it."""
    usual = conventions.p_on if is_object or isinstance(kind, Terminal) else 0.0
    return usual if kind.p_on is None else kind.p_on


def layout(
    kind: Composition, matrix: np.ndarray, stride: int, xp: ModuleType = np
) -> tuple[Float[np.ndarray, "part 2"], Float[np.ndarray, "coordinate coordinate"]]:
    """The mean and covariance of the parts' offsets, in cells of the root's frame."""
    at = xp.stack([xp.broadcast_to(xp.asarray(part.at), (2,)) for part in kind.parts])
    turn = np.kron(np.eye(len(at)), matrix / stride)
    with jax.default_matmul_precision("highest"):
        mean, covariance = turn @ at.ravel(), turn @ covariance_of(kind, xp) @ turn.T
    return mean.reshape(-1, 2), covariance + LATTICE_VARIANCE * np.eye(len(turn))


def probabilities(kinds: Mapping[str, Any], symbol: Symbol, xp: ModuleType = np) -> Any:
    """For each edge: the chance of that alternative, or that that part is there."""

    def normalised(weights: Any, count: int) -> Any:
        odds = xp.ones(count) if weights is None else xp.asarray(weights)
        return odds / odds.sum()

    if symbol.poses_of == (symbol.name, TEMPLATES):
        return normalised(kinds[symbol.name].evidence.weights, len(symbol.edges))
    if symbol.poses_of:
        part = kinds[symbol.poses_of[0]].parts[symbol.poses_of[1]]
        sizes = normalised(part.scale_weights, len(part.scales))
        return xp.outer(sizes, normalised(part.rotation_weights, len(part.rotations))).ravel()
    if symbol.form == "or":
        return normalised(kinds[symbol.name].weights, len(symbol.edges))
    return xp.asarray([part.presence for part in kinds[symbol.name].parts])


def spreads(kind: Composition) -> Float[np.ndarray, "part 2"]:
    """The standard deviation of each part's row and column, in pixels."""
    return np.sqrt(np.diag(covariance_of(kind))).reshape(-1, 2)


def correlations_of(kind: Composition) -> Float[np.ndarray, "coordinate coordinate"]:
    """Those of the row and column of each part in turn."""
    sizes = spreads(kind).ravel()
    found = covariance_of(kind) / np.maximum(np.outer(sizes, sizes), np.finfo(float).tiny)
    np.fill_diagonal(found, 1)
    return found


def reaches(kind: Composition) -> Float[np.ndarray, "part 2"]:
    """How far each part may stray, in pixels."""
    pairs = zip(kind.parts, spreads(kind), strict=True)
    return np.array([3 * own if x.reach is None else np.full(2, x.reach) for x, own in pairs])


def covariance_of(kind: Composition, xp: ModuleType = np) -> Any:
    """That of the row and column of each part in turn, in pixels."""
    if kind.covariance is not None:
        return xp.asarray(kind.covariance)
    given = xp.stack([xp.broadcast_to(xp.asarray(part.spread), (2,)) for part in kind.parts])
    return xp.diag(xp.minimum(given, UNIFORM_SPREAD).ravel() ** 2)


class _Builder:
    """Makes each symbol when it is first named."""

    def __init__(self, kinds: Mapping[str, Any], order: list[str], split: Collection[str]) -> None:
        self.kinds, self.split, self.stride = kinds, split, viewer_of(terminals_of(kinds)).stride
        self.symbols: list[Symbol] = []
        self.numbers: dict[tuple[str, float, float], int] = {}
        self.by_template: dict[int, int] = {}
        self.groups: dict[Any, int] = {}
        named = {child for kind in kinds.values() for child in children_of(kind)}
        for name in order:
            try:
                number = self.symbol(name, 1.0, 0.0)
            except ValueError as error:
                raise ValueError(f"kind {name!r}: {error}") from None
            is_object = name not in named
            self.symbols[number] = replace(
                self.symbols[number],
                is_object=is_object,
                may_be_root=bool(p_on(kinds[name], is_object) > 0),
            )

    def symbol(self, name: str, scale: float, rotation: float) -> int:
        """The number of a kind's symbol at a pose. Poses that differ by rounding share one."""
        key = (name, round(scale, 9), round((rotation + 180) % 360 - 180, 9))
        if key not in self.numbers:
            kind = self.kinds[name]
            if isinstance(kind, Terminal):
                made = self._terminal(kind, *key)
            elif isinstance(kind, Choice):
                edges = [Edge(self._named(child, *key[1:]), child) for child in kind.kinds]
                made = self._or(edges, *key)
            else:
                made = self._and(kind, *key)
            self.numbers[key] = self._add(made)
        return self.numbers[key]

    def _named(self, name: str, scale: float, rotation: float) -> int:
        """What a parent names: that symbol, or for a split terminal an OR over its templates."""
        number = self.symbol(name, scale, rotation)
        if name in self.split and number not in self.by_template:
            whole = replace(self.symbols[number], is_object=False, may_be_root=False)
            each = range(len(self.kinds[name].evidence.weights))
            edges = [Edge(self._add(replace(whole, template=index)), "") for index in each]
            among = self._or(edges, name, whole.scale, whole.rotation)
            among = replace(among, poses_of=(name, TEMPLATES), center_offset=whole.center_offset)
            self.by_template[number] = self._add(among)
        return self.by_template.get(number, number)

    def _add(self, symbol: Symbol) -> int:
        if symbol.nodes > MAX_NODES:
            raise ValueError(f"one of it can have over {MAX_NODES:,} nodes")
        if len(self.symbols) >= len(self.kinds) + MAX_POSED_SYMBOLS:
            limit = f"the limit of {MAX_POSED_SYMBOLS:,}"
            raise ValueError(f"its parts' scales and rotations multiply to over {limit}")
        self.symbols.append(symbol)
        return len(self.symbols) - 1

    def _terminal(self, kind: Terminal, name: str, scale: float, rotation: float) -> Symbol:
        leaves, structure = jax.tree.flatten(kind.evidence)
        alike = (structure, tuple(map(np.shape, leaves)), (scale, rotation) == (1, 0))
        grid, group = kind.evidence.poses, self.groups.setdefault(alike, len(self.groups))
        offset = center_offset(kind)
        box = grid.shape if kind.size is None else (np.full(2, kind.size) / self.stride).tolist()
        return Symbol(
            name, scale, rotation, "terminal", center_offset=offset, extent=tuple(box), group=group
        )

    def _or(self, edges: list[Edge], name: str, scale: float, rotation: float) -> Symbol:
        children = [self.symbols[edge.child] for edge in edges]
        extent = tuple(np.min([child.extent for child in children], axis=0).tolist())
        symbol = Symbol(
            name, scale, rotation, "or", center_offset=(0.0, 0.0), extent=extent, edges=tuple(edges)
        )
        return _with_totals(symbol, children, max)

    def _and(self, kind: Composition, name: str, scale: float, rotation: float) -> Symbol:
        numbers = [self._part(x, (name, i), scale, rotation) for i, x in enumerate(kind.parts)]
        children, matrix = [self.symbols[n] for n in numbers], scale * rotation_matrix(rotation, 2)
        centers, covariance = layout(kind, matrix, self.stride)
        middles = np.floor(centers - [child.center_offset for child in children] + 0.5)
        reach = np.ceil(reaches(kind) @ np.abs(matrix).T / self.stride - 1e-9)
        if reach.max() > MAX_REACH:
            limit = MAX_REACH * self.stride
            raise ValueError(f"a part's reach is over the limit of {limit} pixels")
        edges = tuple(
            Edge(
                number,
                part.role or part.kind,
                tuple(map(int, middle)),
                tuple(map(int, own)),
                bool(part.presence < 1),
            )
            for number, part, middle, own in zip(numbers, kind.parts, middles, reach, strict=True)
        )
        extent = tuple(self._extent(kind, children).tolist())
        symbol = Symbol(
            name, scale, rotation, "and", center_offset=(0.0, 0.0), extent=extent, edges=edges
        )
        symbol = _with_totals(symbol, children)
        # The total correlation of a Gaussian: how much lower its entropy is than its marginals'.
        own = (np.log(np.diag(covariance)).sum() - np.linalg.slogdet(covariance)[1]) / 2
        is_oblique = rotation % 90 != 0 and any(np.ndim(part.spread) for part in kind.parts)
        is_joint = bool(kind.covariance is not None or is_oblique)
        return replace(
            symbol, correlation=symbol.correlation + round(float(own), 3), is_joint=is_joint
        )

    def _part(self, part: Part, whose: tuple[str, int], scale: float, rotation: float) -> int:
        """What fills a role: its kind at its one pose, or else an OR over its poses."""
        poses = itertools.product(part.scales, part.rotations)
        edges = [Edge(self._named(part.kind, scale * s, rotation + r), "") for s, r in poses]
        if len(edges) == 1:
            return edges[0].child
        offset = self.symbols[edges[0].child].center_offset
        among = self._or(edges, part.kind, scale * float(np.median(part.scales)), rotation)
        return self._add(replace(among, poses_of=whose, center_offset=offset))

    def _extent(self, kind: Composition, children: list[Symbol]) -> Float[np.ndarray, " 2"]:
        if kind.size is not None:
            return np.full(2, kind.size) / self.stride
        centers, _ = layout(kind, np.eye(2), self.stride)
        halves = np.array(
            [
                np.abs(rotation_matrix(np.median(part.rotations), 2))
                @ np.multiply(child.extent, np.median(part.scales) / 2)
                for part, child in zip(kind.parts, children, strict=True)
            ]
        )
        return (centers + halves).max(axis=0) - (centers - halves).min(axis=0)


def _with_totals(symbol: Symbol, children: list[Symbol], join: Any = sum) -> Symbol:
    """A symbol with the totals of its subtree: a sum for an AND, and a maximum for an OR."""
    return replace(
        symbol,
        nodes=1 + join(child.nodes for child in children),
        terminals=join(child.terminals for child in children),
        depth=1 + max(child.depth for child in children),
        correlation=join(child.correlation for child in children),
    )


def largest_radius(symbols: Sequence[Symbol]) -> float:
    """Half the diagonal of the largest object, in cells."""
    return max(math.hypot(*symbol.extent) / 2 for symbol in symbols if symbol.is_object)
