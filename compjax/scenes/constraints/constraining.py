"""Giving a grammar constraints: their structure, their examples, and their place in a file.

`Grammar` calls these functions, so its type cannot be imported here, and `Any` stands for it.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from compjax.bricks import Constraint
from compjax.bricks.prior import match_attributes
from compjax.scenes.constraints.attributes import read_node, reads_of
from compjax.scenes.constraints.factors import (
    Factors,
    evaluate,
    probe_cells,
    read_use,
    split_terminals,
    uses_of,
)
from compjax.scenes.constraints.population import subtrees_of
from compjax.scenes.results.nodes import Node, Parse
from compjax.scenes.writing.symbols import compile_symbols
from compjax.scenes.writing.weights import usual_overlaps

_STORED = ("log_tables", "log_means", "log_bounds", "probes")


def constrained(
    grammar: Any, constraints: Sequence[Constraint], reads: Any = None, **arrays: Any
) -> Any:
    """A grammar with these constraints in place of its own.

    Args:
        grammar: Its kinds are kept.
        constraints: The new ones.
        reads: What each reads, if that is known.
        **arrays: Those of `Factors`. By default every factor is 1.
    """
    kinds, stride = grammar.kinds, grammar.stride
    reads = reads or [reads_of(kinds, constraint) for constraint in constraints]
    uses, zeros = uses_of(kinds, constraints, reads, stride), np.zeros(len(kinds))
    flat = tuple(np.zeros(constraints[use.constraint].target.size) for use in uses)
    arrays = arrays or {"log_tables": flat, "log_means": zeros, "log_bounds": zeros, "probes": ()}
    factors = Factors(tuple(constraints), **arrays, uses=uses, stride=stride)
    symbols = compile_symbols(kinds, split_terminals(kinds, constraints, reads))
    overlaps = usual_overlaps(kinds, symbols, stride, grammar.conventions.area_exponent)
    structure = tuple(kinds), symbols, overlaps, grammar.conventions
    return grammar.tree_unflatten(structure, (dict(kinds), factors))


def attribute_values(
    grammar: Any, constraint: Constraint, examples: Any, key: PRNGKeyArray | None, draws: int | None
) -> tuple[Int[np.ndarray, "example index"], Int[np.ndarray, "row index"]]:
    """For `Constraint.from_examples`: the attribute in some parses or nodes, and all it can be."""
    draft = constrained(grammar, [constraint])
    tables, (use,), (reads,) = draft.tables, draft.factors.uses, draft.factors.reads
    attribute = partial(evaluate, constraint, reads)
    roots: list[Node] = []
    for example in [examples] if isinstance(examples, Parse | Node) else examples:
        roots += [*example.objects, *example.clutter] if isinstance(example, Parse) else [example]
    nodes = [
        (root, x)
        for root in roots
        for _, x in root.walk()
        if x.present and x.kind == constraint.brick
    ]
    if not nodes or not reads:
        return np.zeros((0, 1), int), np.zeros((0, 1), int)
    values = [np.array([read_node(draft.kinds, *x, read) for x in nodes]) for read in reads]
    seen, in_state = jax.device_get(jax.vmap(attribute)(jax.tree.map(jnp.asarray, values)))
    subtrees = subtrees_of(draft.kinds, draft.symbols, tables, use.block, key, draws)
    (every, holds), _ = subtrees.each(
        tables, lambda tree: attribute(read_use(tables, tree, jnp.array(0), use)[1])
    )
    return seen[in_state], every[holds]


def stored_fields(factors: Factors | None) -> dict[str, Any]:
    """In place of the attribute functions, a file keeps some of their values to know them by."""
    if factors is None:
        return {}
    return {
        "constraints": tuple((x.brick, x.state, x.target) for x in factors.constraints),
        "reads": tuple(factors.reads),
        "probe_cells": probe_cells(factors),
        **{name: getattr(factors, name) for name in _STORED},
    }


def restored(plain: Any, fields: Mapping[str, Any], attributes: Any) -> Any:
    """A grammar with the constraints of its file, and the functions that `load` was given."""
    if not (saved := fields.get("constraints")):
        return plain
    functions = match_attributes(attributes, [brick for brick, _, _ in saved])
    constraints = [
        Constraint.tree_unflatten((brick, state, function), [target])
        for (brick, state, target), function in zip(saved, functions, strict=True)
    ]
    grammar = constrained(plain, constraints, fields["reads"], **{x: fields[x] for x in _STORED})
    sizes = [constraints[use.constraint].target.size for use in grammar.factors.uses]
    arrays = (*fields["log_tables"], fields["log_means"], fields["log_bounds"])
    if list(map(np.shape, arrays)) != [(n,) for n in (*sizes, *[len(plain.kinds)] * 2)]:
        raise ValueError("its tables of factors do not match its constraints")
    if attributes is not False:
        cells = zip(constraints, probe_cells(grammar.factors), fields["probe_cells"], strict=True)
        if changed := [x.event for x, now, then in cells if not np.array_equal(now, then)]:
            raise ValueError(
                f"the attribute for {changed[0]} is not the one that it was saved with"
            )
    return grammar
