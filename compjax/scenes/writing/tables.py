"""A grammar as stacked arrays, so that compiled code depends on its sizes and on nothing else."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from compjax.core.logs import safe_log
from compjax.core.pytrees import is_traced, take
from compjax.evidence.interface import BaseEvidence
from compjax.front_ends.base import AbstractFrontEnd
from compjax.scenes.writing.conventions import USUAL, Conventions
from compjax.scenes.writing.kinds import terminals_of
from compjax.scenes.writing.symbols import Edge, Symbol, layout, p_on, probabilities
from compjax.scenes.writing.viewer import viewer_of
from compjax.scenes.writing.weights import Structure, UsualOverlap


def _static() -> Any:
    return field(metadata={"static": True})


class Symbols(NamedTuple):
    """The fields of `Symbol`, by number.

    Attributes:
        roles: The number of children in a subtree: all the parts of an AND, and one of an OR.
        is_point: Whether it is a terminal, or an OR of such, and so has one box at its own cell.
        weight: What a terminal's log-ratio is multiplied by.
        allowance: The share of a terminal's box that its siblings may cover at no cost.
        scale_spread: That of its kind, or 0 for none.
        kind: The position of its kind in the grammar, or -1 for an OR that users do not see.
        log_bound: The most that constraints add to one of its subtrees.
    """

    p_on: Float[Array, " symbol"]
    is_object: Bool[Array, " symbol"]
    is_point: Bool[Array, " symbol"]
    scale: Float[Array, " symbol"]
    rotation: Float[Array, " symbol"]
    center_offset: Float[Array, "symbol 2"]
    extent: Float[Array, "symbol 2"]
    upright_extent: Float[Array, "symbol 2"]
    first_edge: Int[Array, " symbol"]
    roles: Int[Array, " symbol"]
    weight: Float[Array, " symbol"]
    allowance: Float[Array, " symbol"]
    correlation: Float[Array, " symbol"]
    scale_spread: Float[Array, " symbol"]
    kind: Int[Array, " symbol"]
    template: Int[Array, " symbol"]
    log_bound: Float[Array, " symbol"]


class Edges(NamedTuple):
    """The fields of `Edge`, with those of one parent together and in order.

    Attributes:
        rank: Its position among its parent's.
        alternatives: The number of edges of its parent if that is an OR, or else 0.
        probability: That of the alternative, or that the part is there.
        mean: The usual offset of the child's cell from its parent's.
        variance: That offset's variance along each axis.
        layout: Which of the joint covariances is its parent's.
        probes: For an E-step, terms of 0 whose slopes are expected counts.
    """

    parent: Int[Array, " edge"]
    child: Int[Array, " edge"]
    rank: Int[Array, " edge"]
    alternatives: Int[Array, " edge"]
    middle: Int[Array, "edge 2"]
    reach: Int[Array, "edge 2"]
    probability: Float[Array, " edge"]
    mean: Float[Array, "edge 2"]
    variance: Float[Array, "edge 2"]
    layout: Int[Array, " edge"]
    probes: Any = None


class Probes(NamedTuple):
    """What an edge adds to a tree's log-prior, where a *step* leads from its window's middle.

    Attributes:
        present: If it is taken.
        absent: If its role is left empty.
        moments: For each power of its child's step along each axis.
    """

    present: Float[Array, " edge"]
    absent: Float[Array, " edge"]
    moments: Float[Array, "edge power axis"]

    def of_steps(self, steps: Int[Array, " step"], axis: int) -> Float[Array, " step"]:
        """What one edge adds for some steps along an axis."""
        return self.moments[0, axis] * steps + self.moments[1, axis] * steps**2


class Geometry(NamedTuple):
    """What a grammar's structure fixes in its tables, as leaves. All are floats, for `jax.grad`."""

    middle: Float[Array, "edge 2"]
    reach: Float[Array, "edge 2"]
    extent: Float[Array, "symbol 2"]
    upright_extent: Float[Array, "symbol 2"]
    weight: Float[Array, " symbol"]
    allowance: Float[Array, " symbol"]
    correlation: Float[Array, " symbol"]

    @classmethod
    def of(cls, tables: "Tables") -> "Geometry":
        """That of some tables."""
        fields = tables.symbols._asdict() | tables.edges._asdict()
        return cls._make(fields[name] * 1.0 for name in cls._fields)

    def imposed(self, tables: "Tables") -> "Tables":
        """Tables with this in place of their own."""
        own = jax.lax.stop_gradient(self)._asdict()
        windows = {name: jnp.asarray(own.pop(name)).astype(int) for name in ("middle", "reach")}
        edges, symbols = tables.edges._replace(**windows), tables.symbols._replace(**own)
        return replace(tables, edges=edges, symbols=symbols, crowds=tables.terminals > 1)


class Room(NamedTuple):
    """How much of some padded tables is in use. Spare roots are -1, and spare symbols no objects.

    Attributes:
        group_edges: The first symbol of each group, and then the number of terminals.
        rows: For each symbol that is a terminal, its place among all the groups' members; or -1.
    """

    n_edges: Int[np.ndarray, ""]
    n_roots: Int[np.ndarray, ""]
    group_edges: Int[np.ndarray, " group_edge"] | None
    rows: Int[np.ndarray, " symbol"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Group:
    """Terminals whose evidence has one structure.

    Attributes:
        evidence: Theirs, with every leaf stacked along a new first axis.
        matrices: Each one's scale and rotation against its root.
        zoom: The largest of those scales, or None if all are upright and at scale 1.
    """

    evidence: Any
    matrices: Float[Array, "member 2 2"]
    zoom: float | None = _static()

    @property
    def n_templates(self) -> int:
        """The number of templates that each has."""
        return np.shape(self.evidence.weights)[-1]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Tables:
    """All that the engine knows of a grammar. Terminals are the first symbols.

    Attributes:
        roots: The symbols that can be on with nothing naming them.
        covariances: The joint law of each AND's offsets, or None if all are independent.
        reach: The largest reach along each axis.
        choices: The most places or alternatives for one role, and one more for being missing.
        nodes: The most nodes in a tree.
        terminals: The most terminals in one.
        depth: The most generations below a root.
        crowds: Whether some terminal can lose evidence to a sibling.
        upright: Whether no part turns against its root.
        factors: The `Factors` of the grammar's constraints, if it has any.
        room: What `with_room` has padded, or None.
    """

    front_end: AbstractFrontEnd | None
    groups: tuple[Group, ...]
    symbols: Symbols
    edges: Edges
    roots: Int[Array, " root"]
    covariances: Float[Array, "layout coordinate coordinate"] | None
    reach: tuple[int, ...] = _static()
    choices: int = _static()
    nodes: int = _static()
    terminals: int = _static()
    depth: int = _static()
    crowds: bool = _static()
    upright: bool = _static()
    conventions: Conventions = _static()  # noqa: RUF009
    factors: Any = None  # `factors.py` builds on this module, so its type is not imported.
    room: Room | None = None

    @property
    def n_terminal_maps(self) -> int:
        """The number of symbols that are terminals; or with `room`, of those that might be."""
        return len(self.room.rows) if self.room else self.group_spans[-1][1]

    @property
    def group_spans(self) -> list[tuple[Any, Any]]:
        """The number of the first symbol in each group, and of the one after its last."""
        counts = itertools.accumulate(len(group.matrices) for group in self.groups)
        edges: Any = self.room.group_edges if self.room else [0, *counts]
        return [(edges[index], edges[index + 1]) for index in range(len(self.groups))]

    @property
    def n_roots(self) -> Any:
        """How many of `roots` are in use."""
        return self.room.n_roots if self.room else len(self.roots)

    def is_terminal(self, symbol: Any) -> Any:
        """Whether each of some symbols, which may be missing, is a terminal."""
        return (symbol >= 0) & (take(self.symbols.roles, symbol) == 0)

    def without_evidence(self) -> "Tables":
        """All that lies above the terminals' maps, so that other evidence shares its programs."""
        room = self.room and self.room._replace(group_edges=None)
        return replace(self, front_end=None, groups=(), room=room)

    def log_priors(self, turns: ArrayLike) -> tuple[Float[Array, " symbol"], Array]:
        """What a brick adds to log P0(x) / P0(off) as a root, and what it adds when it is named.

        They are log p / (1 - p) and -log(1 - p), where `turns` orientations share its `p_on`.
        """
        p = self.symbols.p_on / turns
        return safe_log(p) - jnp.log1p(-p), -jnp.log1p(-p)


def log_scale_share(spread: ArrayLike, scale: ArrayLike, conventions: Conventions = USUAL) -> Array:
    """The logarithm of what `p_on` is multiplied by at a scale; 0 if `spread` is.

    It has the shape of Student's law with 4 degrees of freedom, over the logarithm of the scale.
    """
    given = jnp.asarray(spread) > 0
    student = -2.5 * jnp.log1p(jnp.square(jnp.log(scale) / jnp.where(given, spread, 1)) / 4)
    return jnp.where(given, jnp.maximum(student, np.log(conventions.least_scale_share)), 0)


def tabulate(kinds: Mapping[str, Any], structure: Structure) -> Tables:
    """Stack a grammar's numbers. Unless some are traced, NumPy does it, and nothing compiles."""
    _, symbols, usual, conventions = structure
    xp, viewer = jnp if is_traced(*kinds.values()) else np, viewer_of(terminals_of(kinds))
    edges, covariances = _edges(kinds, symbols, viewer.stride, xp)
    correlated = any(
        x.form == "and" and (kinds[x.name].covariance is not None or x.rotation) for x in symbols
    )
    if xp is np and not (valid := is_probability(edges.probability)).all():
        raise ValueError(
            f"kind {symbols[edges.parent[valid.argmin()]].name!r} has a probability of "
            f"{edges.probability[valid.argmin()]:g}; step on `grammar.unconstrained()` instead"
        )
    stacked = _symbols(kinds, symbols, usual, conventions, xp)
    roots = [number for number, symbol in enumerate(symbols) if symbol.is_root]
    terminals = max(symbol.terminals for symbol in symbols)
    return Tables(
        front_end=viewer.front_end,
        groups=_groups(kinds, symbols, xp),
        symbols=stacked,
        edges=edges,
        roots=np.array(roots or [0]),  # type: ignore[arg-type]
        covariances=_padded(covariances, xp) if correlated else None,
        reach=tuple(edges.reach.max(axis=0).tolist()),
        choices=1 + int(max((2 * edges.reach + 1).prod(axis=1).max(), edges.alternatives.max())),
        nodes=max(symbol.nodes for symbol in symbols),
        terminals=terminals,
        depth=max(symbol.depth for symbol in symbols),
        crowds=terminals > 1 and bool((stacked.allowance[stacked.is_point] < 1).any()),
        upright=not stacked.rotation.any(),
        conventions=conventions,
    )


def is_probability(values: Any) -> Any:
    """Whether each is from 0 to 1."""
    return (values >= 0) & (values <= 1)


def _groups(kinds: Mapping[str, Any], symbols: Sequence[Symbol], xp: ModuleType) -> Any:
    groups = []
    for _, found in itertools.groupby((x for x in symbols if not x.edges), lambda x: x.group):
        members = list(found)
        each = [_member(kinds[x.name].evidence, x.template) for x in members]
        posed = (members[0].scale, members[0].rotation) != (1, 0)
        groups.append(
            Group(
                evidence=jax.tree.map(lambda *leaves: xp.stack(leaves), *each),
                matrices=xp.stack([x.matrix for x in members]),
                zoom=max(x.scale for x in members) if posed else None,
            )
        )
    return tuple(groups)


def _member(whole: BaseEvidence, template: int) -> BaseEvidence:
    """Without its front end; and with all the weight on one template, if it has only that."""
    bare, count = whole.replaced(front_end=None), len(whole.weights)
    if template < 0 or count == 1:
        return bare
    return bare.replaced(weights=np.eye(count, dtype=whole.weights.dtype)[template])


def _symbols(
    kinds: Mapping[str, Any],
    symbols: Sequence[Symbol],
    usual: Sequence[UsualOverlap],
    conventions: Conventions,
    xp: ModuleType,
) -> Any:
    is_point: list[bool] = []
    allowance: list[float] = []
    for symbol, own in zip(symbols, usual, strict=True):
        children = [edge.child for edge in symbol.edges]
        is_point.append(symbol.form != "and" and all(is_point[child] for child in children))
        allowance.append(max((allowance[x] for x in children), default=own.cover))
    copied = ("is_object", "scale", "rotation", "center_offset", "upright_extent", "correlation")
    fields: Any = {name: np.array([getattr(x, name) for x in symbols]) for name in copied}
    numbers = {name: number for number, name in enumerate(kinds)}
    fields |= {
        "kind": np.array([-1 if x.poses_of else numbers[x.name] for x in symbols]),
        "log_bound": np.zeros(len(symbols)),
        "template": np.array([x.template for x in symbols]),
        "extent": np.array([x.extent for x in symbols], float),
        "is_point": np.array(is_point),
        "first_edge": np.cumsum([0, *(len(x.edges) for x in symbols[:-1])]),
        "roles": np.array([1 if x.form == "or" else len(x.edges) for x in symbols]),
        "weight": np.array([own.weight for own in usual]),
        "allowance": conventions.overlap_allowance * np.array(allowance),
    }
    chances = [
        p_on(kinds[x.name], x.is_object, conventions) if x.may_be_root else 0.0 for x in symbols
    ]
    spreads = [getattr(kinds[x.name], "scale_spread", None) for x in symbols]
    spreads = [0.0 if spread is None else spread for spread in spreads]
    return Symbols(p_on=xp.asarray(chances), scale_spread=xp.asarray(spreads), **fields)


def _edges(
    kinds: Mapping[str, Any], symbols: Sequence[Symbol], stride: int, xp: ModuleType
) -> tuple[Any, list[Any]]:
    """All the edges, and the joint covariance of each AND."""
    if not symbols[-1].edges:  # One edge that nothing follows keeps the arrays from being empty.
        symbols = [replace(symbols[0], form="or", edges=(Edge(0, ""),))]
        kinds = {}
    blocks: list[Any] = []
    covariances: list[Any] = []
    for number, symbol in enumerate(symbols):
        if not (count := len(symbol.edges)):
            continue
        mean, variance = np.zeros((count, 2)), np.ones((count, 2))
        if symbol.form == "and":
            centers, covariance = layout(kinds[symbol.name], symbol.matrix, stride, xp)
            mean = centers - np.array([symbols[x.child].center_offset for x in symbol.edges])
            variance = xp.diag(covariance).reshape(-1, 2)
            covariances.append(covariance)
        block: Any = {
            "parent": np.full(count, number),
            "rank": np.arange(count),
            "alternatives": np.full(count, count * (symbol.form == "or")),
            "layout": np.full(count, max(len(covariances) - 1, 0)),
            "probability": probabilities(kinds, symbol, xp) if kinds else np.ones(1),
        }
        for name in ("child", "middle", "reach"):
            block[name] = np.array([getattr(edge, name) for edge in symbol.edges])
        blocks.append(Edges(mean=mean, variance=variance, **block))  # type: ignore[arg-type]

    def joined(*pieces: Any) -> Any:
        """Integers stay in NumPy under a trace, since static sizes are read from them."""
        return (np if pieces[0].dtype.kind == "i" else xp).concatenate(pieces)

    return jax.tree.map(joined, *blocks), covariances


def _padded(covariances: list[Any], xp: ModuleType) -> Any:
    side = max(map(len, covariances))
    return xp.stack([xp.pad(x, (0, side - len(x))) for x in covariances])
