"""Giving a grammar constraints: their structure, their examples, and their place in a file.

`Grammar` calls these functions, so its type cannot be imported here, and `Any` stands for it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PRNGKeyArray, Shaped

from compjax.bricks import Constraint
from compjax.bricks.prior import match_attributes
from compjax.scenes.constraints.attributes import read_node, reads_of
from compjax.scenes.constraints.factors import (
    Factors,
    as_floats,
    evaluate,
    probe_cells,
    split_terminals,
    uses_of,
)
from compjax.scenes.constraints.population import subtrees_of
from compjax.scenes.constraints.splitting import compile_automata
from compjax.scenes.results.nodes import Node, Parse
from compjax.scenes.writing.kinds import untraced
from compjax.scenes.writing.weights import structure_of

_STORED = ("log_tables", "log_means", "log_bounds", "probes")


def constrained(
    grammar: Any,
    constraints: Sequence[Constraint],
    reads: Any = None,
    weighed_as: Mapping[str, Any] | None = None,
) -> Any:
    """A grammar with these constraints in place of its own, and every factor 1.

    Args:
        grammar: Its kinds are kept.
        constraints: The new ones.
        reads: What each reads, if that is known.
        weighed_as: As in `structure_of`.
    """
    kinds, stride = {name: untraced(name, x) for name, x in grammar.kinds.items()}, grammar.stride
    reads = reads or [reads_of(kinds, constraint) for constraint in constraints]
    uses = uses_of(kinds, constraints, reads, stride)
    zeros: Any = np.zeros(len(kinds))
    flat: Any = tuple(np.zeros(constraints[use.constraint].target.size) for use in uses)
    factors = Factors(tuple(constraints), flat, zeros, zeros, (), uses, stride)
    split = split_terminals(kinds, constraints, reads)
    structure = structure_of(kinds, grammar.conventions, split, weighed_as)
    return grammar.assembled(structure, grammar.kinds, factors)


def with_automata(grammar: Any, listed: Mapping[int, np.ndarray] | None = None) -> Any:
    """A result of `constrained` whose chart counts its constraints. See `compile_automata`."""
    automata = compile_automata(grammar.kinds, grammar.symbols, grammar.tables, listed or {})
    return grammar.with_factors(replace(grammar.factors, automata=automata))


def with_parts_apart(grammar: Any) -> Any:
    """The same prior, with a copy of each part for each object that has it."""
    factors, kinds = grammar.factors, grammar.kinds
    split = split_terminals(kinds, factors.constraints, factors.reads) if factors else ()
    structure = structure_of(kinds, grammar.conventions, split, apart=True)
    apart = grammar.assembled(structure, kinds, factors and replace(factors, automata=None))
    return with_automata(apart) if factors and factors.automata else apart


def possible_values(
    grammar: Any, constraint: Constraint, key: PRNGKeyArray | None, draws: int | None
) -> Shaped[np.ndarray, "row index"]:
    """A constraint's attribute on every subtree of its kind, or on draws."""
    draft = constrained(grammar, [constraint])
    tables, (use,), (reads,) = draft.tables, draft.factors.uses, draft.factors.reads
    attribute = jax.jit(jax.vmap(lambda found: evaluate(constraint, reads, found[0][1])))
    subtrees = subtrees_of(draft.kinds, draft.symbols, tables, use.block, key, draws)
    (every, holds), _ = subtrees.each(tables, [use], attribute)
    return every[holds]


def observed_values(
    grammar: Any, constraint: Constraint, examples: Any
) -> Int[np.ndarray, "example index"]:
    """A constraint's attribute in some parses or nodes."""
    reads = reads_of(grammar.kinds, constraint)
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
        return np.zeros((0, 1), int)
    values = [
        jnp.asarray(np.array([read_node(grammar.kinds, *x, y) for x in nodes])) for y in reads
    ]
    seen, in_state = jax.device_get(jax.vmap(partial(evaluate, constraint, reads))(values))
    return seen[in_state]


def stored_fields(factors: Factors | None) -> dict[str, Any]:
    """In place of the attribute functions, a file keeps some of their values to know them by."""
    if factors is None:
        return {}
    return {
        "constraints": tuple(x.stored() for x in factors.constraints),
        "reads": tuple(factors.reads),
        "probe_cells": probe_cells(factors),
        **{name: getattr(factors, name) for name in _STORED},
    }


def restored(plain: Any, fields: Mapping[str, Any], attributes: Any) -> Any:
    """A grammar with the constraints of its file, and the functions that `load` was given."""
    if not (saved := fields.get("constraints")):
        return plain
    functions = match_attributes(attributes, [brick for brick, *_ in saved])
    constraints = list(map(Constraint.restored, saved, functions))
    grammar = constrained(plain, constraints, fields["reads"])
    stored = {name: fields[name] for name in _STORED} | {"probes": as_floats(fields["probes"])}
    grammar = grammar.with_factors(replace(grammar.factors, **stored))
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
    return grammar if attributes is False else with_automata(grammar)
