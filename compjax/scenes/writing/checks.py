"""Checking a grammar's kinds."""

import graphlib
from collections.abc import Mapping, Sequence

import numpy as np

from compjax.scenes.writing.kinds import Choice, Composition, Kind, Part, Terminal, terminals_of
from compjax.scenes.writing.viewer import check_one_viewer

# These two bound the recursion over kinds, and the side of a joint covariance.
MAX_DEPTH = 64
MAX_PARTS = 128

# An infinite spread is taken as this many pixels, over which any window is flat.
UNIFORM_SPREAD = 1e5


def checked_order(kinds: Mapping[str, Kind]) -> list[str]:
    """The names with children before their parents, or an error that names the faulty kind."""
    children = {name: _children(name, kind, kinds) for name, kind in kinds.items()}
    try:
        order = list(graphlib.TopologicalSorter(children).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"kinds must not form a cycle: {' <- '.join(error.args[1])}") from None
    if not order:
        raise ValueError("a grammar needs at least one kind")
    depths: dict[str, int] = {}
    for name in order:
        depths[name] = 1 + max((depths[child] for child in children[name]), default=-1)
        try:
            if depths[name] > MAX_DEPTH:
                raise ValueError(f"it is more than {MAX_DEPTH} kinds deep")
            _check(kinds[name])
        except ValueError as error:
            raise ValueError(f"kind {name!r}: {error}") from None
    check_one_viewer(terminals_of({name: kinds[name] for name in order}))
    return order


def children_of(kind: Kind) -> list[str]:
    """The kinds that a kind names."""
    if isinstance(kind, Composition):
        return [part.kind for part in kind.parts]
    return list(kind.kinds) if isinstance(kind, Choice) else []


def _children(name: str, kind: Kind, kinds: Mapping[str, Kind]) -> list[str]:
    if not isinstance(name, str) or not isinstance(kind, Kind):
        raise TypeError(f"kind {name!r} must be a Terminal, Composition or Choice, named by text")
    if isinstance(kind, Composition) and not all(isinstance(x, Part) for x in kind.parts):
        raise TypeError(f"kind {name!r}: a Composition takes a list of Parts")
    names = children_of(kind)
    if not names and not isinstance(kind, Terminal):
        raise ValueError(f"kind {name!r} names no other kind")
    for child in names:
        if child not in kinds:
            raise ValueError(f"kind {name!r} names an unknown kind, {child!r}")
    return names


def _check(kind: Kind) -> None:
    if kind.p_on is not None and not 0 <= kind.p_on < 1:
        raise ValueError(f"p_on must be at least 0 and under 1, not {kind.p_on}")
    if (spread := getattr(kind, "scale_spread", None)) is not None and not 0 < spread < np.inf:
        raise ValueError(f"scale_spread must be a finite number above 0, not {spread}")
    if isinstance(kind, Terminal):
        _check_terminal(kind)
    elif isinstance(kind, Choice):
        _check_odds("weights", kind.weights, len(kind.kinds), "alternative")
        if len(set(kind.kinds)) < len(kind.kinds):
            raise ValueError("an alternative is listed twice")
    else:
        _check_composition(kind)


def _check_terminal(kind: Terminal) -> None:
    evidence = kind.evidence
    if evidence.poses.ndim != 2:
        raise ValueError(f"a Terminal takes 2-D templates, not those of {kind.templates!r}")
    if kind.texts is not None and len(kind.texts) != len(evidence.weights):
        raise ValueError(f"{len(kind.texts)} texts do not match {len(evidence.weights)} templates")
    if kind.size is not None:
        _check_pair("size", kind.size, least=1e-3)


def _check_composition(kind: Composition) -> None:
    parts = kind.parts
    if len(parts) > MAX_PARTS:
        raise ValueError(f"{len(parts)} parts are over the limit of {MAX_PARTS}")
    if len({part.role or part.kind for part in parts}) < len(parts):
        raise ValueError("two parts have one name; give each a role of its own")
    for part in parts:
        _check_part(part)
    if kind.size is not None:
        _check_pair("size", kind.size)
    if kind.covariance is not None:
        covariance, side = np.asarray(kind.covariance, np.float64), 2 * len(parts)
        if covariance.shape != (side, side) or not np.isfinite(covariance).all():
            raise ValueError(f"the covariance must be a finite {side}x{side} matrix")
        tolerance = 1e-5 * np.abs(covariance).max()
        asymmetric = np.abs(covariance - covariance.T).max() > tolerance
        if asymmetric or np.linalg.eigvalsh(covariance).min() < -tolerance:
            raise ValueError("the covariance must be symmetric, with no negative variance")


def _check_part(part: Part) -> None:
    if not 0 < part.presence <= 1:
        raise ValueError("a part's presence must be above 0 and at most 1")
    _check_pair("at", part.at, least=-np.inf)
    _check_pair("spread", np.minimum(part.spread, UNIFORM_SPREAD))
    if part.reach is not None:
        _check_pair("reach", part.reach)
    for name, values in (("scales", part.scales), ("rotations", part.rotations)):
        if not values or not np.isfinite(values).all() or len(set(values)) < len(values):
            raise ValueError(f"a part's {name} must be one or more numbers, with no repeats")
    if min(part.scales) <= 0:
        raise ValueError(f"a part's scales must be above 0, not {min(part.scales):g}")
    _check_odds("scale_weights", part.scale_weights, len(part.scales), "scale")
    _check_odds("rotation_weights", part.rotation_weights, len(part.rotations), "rotation")


def _check_odds(name: str, weights: Sequence[float] | None, count: int, what: str) -> None:
    odds = np.ones(count) if weights is None else np.array(weights)
    if odds.shape != (count,) or not (np.isfinite(odds) & (odds > 0)).all():
        raise ValueError(f"{name} must hold a number above 0 for each {what}")


def _check_pair(name: str, value: object, least: float = 0.0) -> None:
    pair = np.asarray(value, float)
    if pair.shape not in ((), (2,)) or not (np.isfinite(pair) & (pair >= least)).all():
        raise ValueError(f"{name} cannot be {value}; it is a number of pixels, or (rows, columns)")
