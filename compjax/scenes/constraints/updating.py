"""A grammar with other numbers, which obeys its constraints again.

`Grammar` calls these functions, so its type cannot be imported here, and `Any` stands for it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax

from compjax.bricks.tabulation import check_support
from compjax.core.pytrees import is_traced
from compjax.scenes.constraints.constraining import constrained, with_automata
from compjax.scenes.constraints.limits import USUAL_SWEEPS, Blocks, limit, weighed_subtrees
from compjax.scenes.writing.weights import structure_of


def redrafted(
    grammar: Any,
    kinds: Mapping[str, Any],
    targets: Sequence[Any] | None = None,
    weighed_as: Mapping[str, Any] | None = None,
) -> Any:
    """A grammar with other kinds and targets, whose factors have yet to follow them."""
    old = grammar.constraints
    if targets is not None and len(targets) != len(old):
        raise ValueError(f"the grammar has {len(old)} constraints, not {len(targets)}")
    structure = structure_of(kinds, grammar.conventions, weighed_as=weighed_as)
    plain = grammar.assembled(structure, kinds)
    if not old:
        return plain
    new = old if targets is None else [x.with_target(y) for x, y in zip(old, targets, strict=True)]
    if _outline(plain, False)[0] != _outline(grammar, False)[0]:
        raise ValueError("these kinds have other names or parts than the grammar's own")
    draft = constrained(plain, new, grammar.factors.reads, weighed_as)
    factors = replace(grammar.factors, constraints=tuple(new), uses=draft.factors.uses)
    draft = draft.with_factors(factors)
    if _outline(draft, factors.reads_offsets) == _outline(grammar, factors.reads_offsets):
        return draft
    if is_traced(draft):
        raise ValueError(
            "traced kinds must keep what the constraints read: which parts may be missing, and "
            "for offsets their windows; perturb a grammar that has those"
        )
    return with_automata(draft)


def obeying(draft: Any, sweeps: int = USUAL_SWEEPS) -> Any:
    """A draft with the factors that meet its targets."""
    if draft.factors is None:
        return draft
    tables = draft.tables
    blocks = Blocks.of(list(draft.kinds), draft.symbols, tables, sweeps)
    factors = limit(tables, tables, blocks=blocks)
    if is_traced(factors):
        return draft.with_factors(factors)
    table = weighed_subtrees(tables, tables, blocks=blocks)
    constraints = [draft.constraints[use.constraint] for use in factors.uses]
    check_support(constraints, table.log_laws(table.log_weights), table.exact)
    return draft.with_factors(replace(jax.device_get(factors), constraints=draft.constraints))


def _outline(grammar: Any, with_windows: bool) -> tuple[Any, ...]:
    """The roles of each kind, and then all else that automata depend on."""
    plain = {x.name: [edge.role for edge in x.edges] for x in grammar.symbols if x.is_plain}
    edges = [
        x.edges if with_windows else [(y.child, y.is_optional) for y in x.edges]
        for x in grammar.symbols
    ]
    return [(x, plain[x]) for x in grammar.kinds], edges, grammar.factors and grammar.factors.uses
