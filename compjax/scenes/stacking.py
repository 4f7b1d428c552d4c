"""Several grammars as one pytree with a leading axis."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from compjax.scenes.constraints.constraining import with_parts_apart
from compjax.scenes.grammar import Grammar
from compjax.scenes.writing.kinds import Choice, Composition
from compjax.scenes.writing.symbols import Symbol, covariance_of, p_on, reaches
from compjax.scenes.writing.tables import Geometry


def stack(grammars: Iterable[Grammar]) -> Grammar:
    """Stack grammars for `jax.vmap`, under which each scores and parses as it does alone.

    They may differ in any number, offsets and reaches included. Each costs as much as the widest.

    Args:
        grammars: With the same kinds, roles and constraints, and evidence of the same shapes.

    Returns:
        One grammar whose every leaf has a new first axis. It cannot be saved.

    Raises:
        ValueError: They differ in more than their numbers.

    Examples:
        >>> dot = cj.Terminal(cj.TemplateMixture.from_templates(np.eye(3)[None]))
        >>> def pair(gap):
        ...     parts = [cj.Part("dot", reach=0), cj.Part("dot", (0, gap), reach=0, role="next")]
        ...     return cj.Grammar({"dot": dot, "pair": cj.Composition(parts)})
        >>> picture = np.hstack([np.eye(3), np.zeros((3, 3)), np.eye(3)])
        >>> both = cj.scenes.stack([pair(4), pair(6)])
        >>> int(jax.vmap(lambda grammar: grammar.log_ratio([picture]))(both).argmax())
        1
    """
    listed = list(grammars)
    if not listed or not all(isinstance(x, Grammar) for x in listed):
        raise ValueError("stack takes a list of one or more Grammars")
    if any(_graph(x) != _graph(listed[0]) for x in listed):  # Overlaps may be all that differs.
        listed = list(map(with_parts_apart, listed))
    first = listed[0]
    if any(_graph(x) != _graph(first) for x in listed):
        raise ValueError("grammars must have the same kinds and roles, in one order, to be stacked")
    if first.factors and first.factors.reads_offsets and len(set(map(_windows, listed))) > 1:
        raise ValueError("constraints that read offsets need the same windows in every grammar")
    symbols = tuple(map(_widest, zip(*(x.symbols for x in listed), strict=True)))
    structure = first.structure._replace(symbols=symbols)
    objects = {x.name for x in symbols if x.is_object}
    kinds = {
        name: _alike([x.kinds[name] for x in listed], name in objects, first)
        for name in first.kinds
    }
    members = [
        Grammar.assembled(
            structure,
            {name: x[index] for name, x in kinds.items()},
            own.factors,
            Geometry.of(own.tables),
        )
        for index, own in enumerate(listed)
    ]
    for name, forms in {**kinds, "constraints": [x.factors for x in listed]}.items():
        flat = map(jax.tree.flatten, forms)
        if len({(form, *map(np.shape, leaves)) for leaves, form in flat}) > 1:
            raise ValueError(f"the grammars differ in more than the numbers of {name!r}")
    return jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *members)


def _graph(grammar: Grammar) -> Any:
    edges = [(x.name, x.form, [(y.child, y.role) for y in x.edges]) for x in grammar.symbols]
    return list(grammar.kinds), edges, grammar.conventions


def _windows(grammar: Grammar) -> Any:
    return tuple(x.edges for x in grammar.symbols)


def _widest(each: Sequence[Symbol]) -> Symbol:
    """A symbol with room for any of some."""
    edges = tuple(
        replace(
            same[0],
            reach=tuple(np.max([x.reach for x in same], axis=0).tolist()),
            is_optional=any(x.is_optional for x in same),
        )
        for same in zip(*(x.edges for x in each), strict=True)
    )
    flags: Any = {name: any(getattr(x, name) for x in each) for name in ("is_joint", "may_be_root")}
    extent = tuple(np.max([x.extent for x in each], axis=0).tolist())
    return replace(each[0], edges=edges, extent=extent, **flags)


def _alike(each: Sequence[Any], is_object: bool, first: Grammar) -> list[Any]:
    """One kind of every grammar, with its defaults written out so that all have one form."""
    each = [replace(x, p_on=p_on(x, is_object, first.conventions)) for x in each]
    if isinstance(each[0], Choice):
        return [replace(x, weights=x.weights or np.ones(len(x.kinds))) for x in each]
    if not isinstance(each[0], Composition):
        return each
    reach = np.max([reaches(x) for x in each], axis=0)
    is_joint = any(x.covariance is not None for x in each)

    def written_out(kind: Any) -> Composition:
        parts = [
            replace(
                part,
                at=np.full(2, part.at),
                spread=np.full(2, part.spread),
                reach=own,
                scale_weights=part.scale_weights or np.ones(len(part.scales)),
                rotation_weights=part.rotation_weights or np.ones(len(part.rotations)),
            )
            for part, own in zip(kind.parts, reach, strict=True)
        ]
        return replace(kind, parts=parts, covariance=covariance_of(kind) if is_joint else None)

    return list(map(written_out, each))
