"""A grammar's numbers as free real parameters, for an optimiser.

`Grammar` calls this, so its type cannot be imported here, and `Any` stands for it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from compjax.core.free import Free, chance, fields, law, positive, within
from compjax.core.matching import einsum
from compjax.core.pytrees import is_traced
from compjax.scenes.constraints.updating import obeying, redrafted
from compjax.scenes.writing.checks import UNIFORM_SPREAD
from compjax.scenes.writing.kinds import Choice, Composition, Part, Terminal
from compjax.scenes.writing.symbols import reaches
from compjax.scenes.writing.tables import Geometry


def unconstrained(grammar: Any) -> tuple[Any, Callable[[Any], Any]]:
    """See `Grammar.unconstrained`."""
    moves = not (grammar.factors and grammar.factors.reads_offsets)
    kinds = {name: _kind(kind, moves) for name, kind in grammar.kinds.items()}
    targets = [law(constraint.target) for constraint in grammar.constraints]

    def rebuild(free: Any) -> Any:
        own = {name: x.rebuild(free["kinds"][name]) for name, x in kinds.items()}
        laws = [x.rebuild(y) for x, y in zip(targets, free["targets"], strict=True)]
        if not is_traced(own):
            return obeying(redrafted(grammar, own, laws))
        # Under a trace the structure is the start's, but each window still follows its part.
        pairs = zip(grammar.constraints, laws, strict=True)
        constraints = tuple(x.with_target(target) for x, target in pairs)
        factors = grammar.factors and replace(grammar.factors, constraints=constraints)
        tables = grammar.assembled(grammar.structure, own).tables
        geometry = Geometry.of(tables)._replace(middle=jnp.floor(tables.edges.mean + 0.5))
        return obeying(grammar.assembled(grammar.structure, own, factors, geometry))

    start = {name: x.start for name, x in kinds.items()}
    return {"kinds": start, "targets": [x.start for x in targets]}, rebuild


def _kind(kind: Any, moves: bool) -> Free:
    if isinstance(kind, Terminal):
        return fields(kind, templates=kind.evidence.freed())
    spread = None if kind.scale_spread is None else positive(kind.scale_spread)
    if isinstance(kind, Choice):
        return fields(
            kind, weights=law(kind.weights or np.ones(len(kind.kinds))), scale_spread=spread
        )
    parts = [_part(kind, *pair, moves) for pair in zip(kind.parts, reaches(kind), strict=True)]
    every = Free(
        [x.start for x in parts],
        lambda free: [x.rebuild(y) for x, y in zip(parts, free, strict=True)],
    )
    covariance = None if kind.covariance is None else _covariance(kind.covariance)
    return fields(kind, parts=every, covariance=covariance, scale_spread=spread)


def _part(whole: Composition, part: Part, reach: np.ndarray, moves: bool) -> Free:
    def odds(weights: Any, count: int) -> Free | None:
        return law(weights or np.ones(count)) if count > 1 else None

    has_spread = whole.covariance is None and np.max(part.spread) < UNIFORM_SPREAD
    return fields(
        replace(part, reach=tuple(reach)),
        at=within(np.full(2, part.at), reach) if moves and reach.any() else None,
        spread=positive(part.spread) if has_spread and reach.any() else None,
        presence=chance(part.presence) if part.presence < 1 else None,
        scale_weights=odds(part.scale_weights, len(part.scales)),
        rotation_weights=odds(part.rotation_weights, len(part.rotations)),
    )


def _covariance(covariance: Any) -> Free:
    """By a square root, which unlike Cholesky's factor serves a singular one too."""
    variances, axes = np.linalg.eigh(np.asarray(covariance, float))
    root = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
    # Past this, float32 would lose a part's variance given its siblings.
    most = max(np.abs(root).max() * 4, 30.0)

    def rebuild(free: Any) -> Any:
        bounded = jnp.clip(free, -most, most)
        return einsum("ik,jk->ij", bounded, bounded)

    return Free(jnp.asarray(root, float), rebuild)
