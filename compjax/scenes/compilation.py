"""Checking a grammar's kinds, and measuring them in cells of the lattice."""

import graphlib
from collections.abc import Mapping
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float

from compjax.scenes.kinds import Choice, Composition, Kind, Part, Terminal
from compjax.scenes.layout import Belief, Layout
from compjax.templates import TemplateMixture
from compjax.templates.projection import centred_bank

DEFAULT_P_ON = 1e-6
MAX_DEPTH = 64
MAX_PARTS = 128
MAX_REACH = 64

_LATTICE_VARIANCE = 1 / 12  # What rounding a place to the lattice adds.
_UNIFORM_SPREAD = 1e5


@dataclass(frozen=True, eq=False)
class CompiledKind:
    """A kind, as the parser takes it. Lengths are in cells.

    Attributes:
        name: Its name.
        source: What the user wrote.
        rules: Its ways of naming other bricks; none for a terminal.
        p_on: The chance that one is on when nothing names it.
        is_object: Whether it stands by itself, since no kind names it.
        lean: From its place to its centre: half a cell along a template's even side.
        extent: The size of its usual box.
        depth: The number of generations below it.
    """

    name: str
    source: Kind
    rules: tuple[Layout, ...]
    p_on: float
    is_object: bool
    lean: Float[np.ndarray, " 2"]
    extent: Float[np.ndarray, " 2"]
    depth: int


def compile_kinds(kinds: Mapping[str, Kind]) -> tuple[CompiledKind, ...]:
    """The kinds with children before their parents, or an error that names the faulty one."""
    children = {name: _children(name, kind, kinds) for name, kind in kinds.items()}
    try:
        order = list(graphlib.TopologicalSorter(children).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"kinds must not form a cycle: {' <- '.join(error.args[1])}") from None
    if not order:
        raise ValueError("a grammar needs at least one kind")
    named = {child for names in children.values() for child in names}
    number = {name: index for index, name in enumerate(order)}
    compiled: list[CompiledKind] = []
    for name in order:
        try:
            compiled.append(_compile(name, kinds[name], name not in named, compiled, number))
        except ValueError as error:
            raise ValueError(f"kind {name!r}: {error}") from None
    return tuple(compiled)


def first_templates(compiled: list[CompiledKind] | tuple[CompiledKind, ...]) -> TemplateMixture:
    """One terminal's templates, whose view of a picture all the others share."""
    assert isinstance(compiled[0].source, Terminal)
    return compiled[0].source.templates


def _children(name: str, kind: Kind, kinds: Mapping[str, Kind]) -> list[str]:
    if not isinstance(name, str) or not isinstance(kind, Kind):
        raise TypeError(f"kind {name!r} must be a Terminal, Composition or Choice, named by text")
    if isinstance(kind, Terminal):
        return []
    if isinstance(kind, Composition) and not all(isinstance(x, Part) for x in kind.parts):
        raise TypeError(f"kind {name!r}: a Composition takes a list of Parts")
    names = list(kind.kinds) if isinstance(kind, Choice) else [part.kind for part in kind.parts]
    if not names:
        raise ValueError(f"kind {name!r} names no other kind")
    for child in names:
        if child not in kinds:
            raise ValueError(f"kind {name!r} names an unknown kind, {child!r}")
    return names


def _compile(
    name: str, kind: Kind, is_object: bool, done: list[CompiledKind], number: Mapping[str, int]
) -> CompiledKind:
    usual = DEFAULT_P_ON if is_object or isinstance(kind, Terminal) else 0.0
    p_on = usual if kind.p_on is None else float(kind.p_on)
    if not 0 <= p_on < 1:
        raise ValueError(f"p_on must be at least 0 and under 1, not {p_on}")
    if isinstance(kind, Terminal):
        _check_terminal(kind, done)
        grid = kind.templates.poses
        lean = centred_bank(grid).centers[0] % 1
        return CompiledKind(name, kind, (), p_on, is_object, lean, np.array(grid.shape, float), 0)

    if isinstance(kind, Choice):
        weights = np.ones(len(kind.kinds)) if kind.weights is None else np.array(kind.weights)
        if weights.shape != (len(kind.kinds),) or not (np.isfinite(weights) & (weights > 0)).all():
            raise ValueError("weights must hold a number above 0 for each alternative")
        if len(set(kind.kinds)) < len(kind.kinds):
            raise ValueError("an alternative is listed twice")
        alone = [Composition([Part(child, reach=0)]) for child in kind.kinds]
        odds = zip(alone, np.log(weights / weights.sum()), strict=True)
        rules = tuple(_layout(rule, log_weight, done, number) for rule, log_weight in odds)
    else:
        rules = (_layout(kind, 0.0, done, number),)
    depth = 1 + max(done[child].depth for rule in rules for child in rule.kinds)
    if depth > MAX_DEPTH:
        raise ValueError(f"it is more than {MAX_DEPTH} kinds deep")
    extent = np.min([_extent(rule, done) for rule in rules], axis=0)
    if isinstance(kind, Composition) and kind.size is not None:
        extent = _pair("size", kind.size) / first_templates(done).stride
    return CompiledKind(name, kind, rules, p_on, is_object, np.zeros(2), extent, depth)


def _check_terminal(kind: Terminal, done: list[CompiledKind]) -> None:
    model = kind.templates
    if not isinstance(model, TemplateMixture) or model.poses.ndim != 2:
        raise ValueError("a Terminal takes a TemplateMixture of 2-D templates, such as fit.model")
    if kind.texts is not None and len(kind.texts) != len(model.templates):
        raise ValueError(f"{len(kind.texts)} texts do not match {len(model.templates)} templates")
    first = first_templates(done) if done else model
    (own, own_tree), (other, tree) = (jax.tree.flatten(x.front_end) for x in (model, first))
    alike = own_tree == tree and all(map(np.array_equal, own, other))  # type: ignore[operator]
    if not alike or model.channels != first.channels:
        raise ValueError(f"its front end or channels differ from those of {done[0].name!r}")


def _layout(
    kind: Composition, log_weight: float, done: list[CompiledKind], number: Mapping[str, int]
) -> Layout:
    parts, stride = kind.parts, first_templates(done).stride
    roles = tuple(part.role or part.kind for part in parts)
    if len(parts) > MAX_PARTS:
        raise ValueError(f"{len(parts)} parts are over the limit of {MAX_PARTS}")
    if len(set(roles)) < len(roles):
        raise ValueError("two parts have one name; give each a role of its own")
    presence = np.array([part.presence for part in parts], float)
    if not ((presence > 0) & (presence <= 1)).all():
        raise ValueError("a part's presence must be above 0 and at most 1")
    kinds = tuple(number[part.kind] for part in parts)
    at = np.array([_pair("at", part.at, least=-np.inf) for part in parts])
    mean = at / stride - [done[child].lean for child in kinds]

    covariance = _covariance(kind)
    spreads = np.sqrt(np.diag(covariance)).reshape(-1, 2)
    reaches = [
        3 * spread if part.reach is None else _pair("reach", part.reach)
        for part, spread in zip(parts, spreads, strict=True)
    ]
    reach = np.ceil(np.array(reaches) / stride - 1e-9)
    if reach.max() > MAX_REACH:
        raise ValueError(f"a part's reach is over the limit of {MAX_REACH * stride} pixels")
    prior = Belief(mean.ravel(), covariance / stride**2 + _LATTICE_VARIANCE * np.eye(mean.size))
    return Layout(kinds, roles, float(log_weight), presence, reach.astype(int), prior)


def _covariance(kind: Composition) -> np.ndarray:
    if kind.covariance is None:
        spreads = [_pair("spread", np.minimum(part.spread, _UNIFORM_SPREAD)) for part in kind.parts]
        return np.diag(np.ravel(spreads) ** 2)
    covariance, side = np.asarray(kind.covariance, np.float64), 2 * len(kind.parts)
    if covariance.shape != (side, side) or not np.isfinite(covariance).all():
        raise ValueError(f"the covariance must be a finite {side}x{side} matrix")
    slack = 1e-5 * np.abs(covariance).max()
    lopsided = np.abs(covariance - covariance.T).max() > slack
    if lopsided or np.linalg.eigvalsh(covariance).min() < -slack:
        raise ValueError("the covariance must be symmetric, with no negative variance")
    return covariance


def _pair(name: str, value: object, least: float = 0.0) -> Float[np.ndarray, " 2"]:
    pair = np.asarray(value, float)
    if pair.shape not in ((), (2,)) or not (np.isfinite(pair) & (pair >= least)).all():
        raise ValueError(f"{name} cannot be {value}; it is a number of pixels, or (rows, columns)")
    return np.broadcast_to(pair, 2)


def _extent(rule: Layout, done: list[CompiledKind]) -> Float[np.ndarray, " 2"]:
    centers = rule.prior.mean.reshape(-1, 2) + [done[child].lean for child in rule.kinds]
    halves = np.array([done[child].extent for child in rule.kinds]) / 2
    return (centers + halves).max(axis=0) - (centers - halves).min(axis=0)
