"""A grammar on a tiny lattice, written out as an explicit backbone with constraints."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from jaxtyping import Array

from compjax.bricks import Backbone, Brick, Constraint
from compjax.scenes.compilation import CompiledKind
from compjax.scenes.kinds import Choice

MAX_BRICKS = 10_000
MAX_LAYOUTS = 1_000_000


def brick_name(kind: str, place: Sequence[int] | np.ndarray) -> str:
    """What the brick of a kind at a cell is called."""
    return f"{kind}@{place[0]},{place[1]}"


def unroll(
    kinds: Sequence[CompiledKind], size: tuple[int, int]
) -> tuple[Backbone, list[Constraint]]:
    """Bricks that can be roots in the lattice, and all that they can name, even outside it."""
    if math.prod(size) > MAX_BRICKS:
        raise ValueError(f"a lattice of {math.prod(size):,} cells is too large to unroll")
    inside = set(np.ndindex(size))
    places = [set(inside) if kind.p_on else set() for kind in kinds]
    bricks: dict[str, Brick] = {}
    constraints = []
    for number, kind in reversed(list(enumerate(kinds))):
        for place in sorted(places[number]):
            name, p_on = brick_name(kind.name, place), kind.p_on * (place in inside)
            children = []
            for rule in kind.rules:
                children.append([f"{name}.{role}" for role in rule.roles])
                for part, role in enumerate(children[-1]):
                    child, window = rule.kinds[part], place + rule.windows[part]
                    places[child].update(map(tuple, window.tolist()))
                    bricks[role] = _role(kinds[child].name, window, rule.presence[part])
            weights = [math.exp(rule.log_weight) for rule in kind.rules] or [1.0]
            bricks[name] = Brick(p_on=p_on, given_on=weights, children=children)
            if kind.rules and not isinstance(kind.source, Choice):
                attribute = partial(_choices, children[0])
                constraints.append(Constraint(name, attribute=attribute, target=_target(kind)))
            if len(bricks) > MAX_BRICKS:
                raise ValueError(f"unrolled, this grammar has over {MAX_BRICKS:,} bricks")
    return Backbone(bricks), constraints


def _role(kind: str, window: np.ndarray, presence: float) -> Brick:
    children = [[brick_name(kind, place)] for place in window]
    weights = [presence / len(window)] * len(window)
    if presence < 1:
        children, weights = [*children, []], [*weights, 1 - presence]
    return Brick(p_on=0, given_on=weights, children=children)


def _choices(roles: Sequence[str], x: Mapping[str, Array]) -> tuple[Array, ...]:
    return tuple(x[role] - 1 for role in roles)


def _target(kind: CompiledKind) -> np.ndarray:
    (rule,) = kind.rules
    shape = [len(x) + int(p < 1) for x, p in zip(rule.windows, rule.presence, strict=True)]
    if math.prod(shape) > MAX_LAYOUTS:
        raise ValueError(f"kind {kind.name!r} has over {MAX_LAYOUTS:,} layouts, too many to list")
    return np.exp(rule.log_prob(np.indices(shape).reshape(len(shape), -1).T)).reshape(shape)
