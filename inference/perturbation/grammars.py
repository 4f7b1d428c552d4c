"""A grammar's constraints as one tabulation, and its fitted factors as a grammar again.

The subtrees of all the constrained kinds stand side by side as rows. A table's event holds only
in the rows of its own block, so one run of the loop fits every block.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from compjax.bricks import Constraint, Tabulation
from compjax.bricks.constraint import OUT_OF_RANGE
from compjax.bricks.prior import PROBES
from compjax.bricks.tabulation import pack
from compjax.scenes import Grammar
from compjax.scenes.constraints.constraining import constrained, with_automata
from compjax.scenes.constraints.factors import as_floats
from compjax.scenes.constraints.limits import with_tables
from compjax.scenes.constraints.population import Subtrees, subtrees_of
from compjax.scenes.writing.symbols import plain_symbols


class GrammarRows(NamedTuple):
    """The rows for a grammar whose factors are still 1.

    Attributes:
        draft: The grammar with its constraints, and no factors yet.
        table: The subtrees of all the constrained kinds. Its one column of `states` is each row's
            *block*, which is the number of the kind at its root.
        constraints: The constraint behind each row of `table.targets`.
        subtrees: Those of each block.
    """

    draft: Any
    table: Tabulation
    constraints: tuple[Constraint, ...]
    subtrees: dict[int, Subtrees]

    def perturbed(self, log_factors: Float[Array, "table cell"]) -> Grammar:
        """The grammar with these factors, scaled so that no kind becomes commoner or rarer."""
        factors = jax.device_get(with_tables(self.draft.factors, self.table, log_factors))
        own = replace(factors, constraints=self.draft.constraints, probes=self._probes())
        cells, blocks = np.asarray(self.table.cells).T, np.asarray(self.table.states)[:, 0]
        roots, names = plain_symbols(self.draft.symbols), list(self.draft.kinds)
        exact = [block for block, subtrees in self.subtrees.items() if subtrees.exact]
        listed = {roots[names[block]]: cells[blocks == block] for block in exact}
        return with_automata(self.draft.with_factors(own), listed)

    def _probes(self) -> tuple[tuple[np.ndarray, ...], ...]:
        """Some of what each attribute reads, by which `load` can tell if it is the same one."""
        tables = self.draft.tables
        found: dict[int, Any] = {}
        for block, subtrees in self.subtrees.items():
            uses = [x for x in tables.factors.uses if x.block == block and not x.path]
            rows = np.random.default_rng(0).integers(subtrees.size, size=PROBES)
            values, _ = subtrees.each(tables, uses, lambda reads: [own for _, own in reads], rows)
            found |= {use.constraint: own for use, own in zip(uses, values, strict=True)}
        return as_floats(tuple(found[index] for index in sorted(found)))


def tabulate_grammar(
    grammar: Grammar, constraints: Sequence[Constraint], key: PRNGKeyArray | None, draws: int | None
) -> GrammarRows:
    """Evaluate every attribute on the subtrees of its kind, and of each constrained kind above."""
    draft = constrained(grammar, constraints)
    tables, uses = draft.tables, draft.tables.factors.uses
    subtrees, cells, log_weights = {}, [], []
    for block in dict.fromkeys(use.block for use in uses):
        subtrees[block] = subtrees_of(draft.kinds, draft.symbols, tables, block, key, draws)
        own_cells, own_weights = subtrees[block].cells(tables, block)
        cells.append(own_cells)
        log_weights.append(own_weights)
    found, own = np.concatenate(cells).T, tuple(constraints[use.constraint] for use in uses)
    if (out_of_range := found.min(axis=1) == OUT_OF_RANGE).any():
        constraint = own[out_of_range.argmax()]
        raise ValueError(
            f"constraint on {constraint.event}: the attribute takes a value that is no index into "
            f"a target of shape {constraint.target.shape}; "
            "a missing part's choice and template are -1"
        )
    blocks = np.repeat(list(subtrees), [len(x) for x in log_weights])[:, None]
    targets = pack([x.target for x in own], max(x.target.size for x in own))
    weights = jax.nn.log_softmax(jnp.asarray(np.concatenate(log_weights)))
    exact = all(x.exact for x in subtrees.values())
    table = Tabulation(jnp.asarray(blocks), weights, jnp.asarray(found), targets, exact)
    return GrammarRows(draft, table, own, subtrees)
