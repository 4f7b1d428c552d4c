"""The limit of Theorem 4 as a function of a grammar's numbers, with a gradient.

Its rows are the classes of subtrees that the automata tell apart, or else some draws.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.bricks import Tabulation
from compjax.bricks.forms import scaling, swept
from compjax.bricks.markov import safe_log
from compjax.bricks.tabulation import pack
from compjax.core.chunking import map_in_chunks
from compjax.core.compiling import stage
from compjax.scenes.chart.inside import inside_pass
from compjax.scenes.chart.lattice import Unbounded
from compjax.scenes.chart.layouts import Summation
from compjax.scenes.chart.subtrees import bare_root, draw_tree, log_prior_of
from compjax.scenes.constraints.factors import Factors, block_cells
from compjax.scenes.writing.symbols import Symbol, plain_symbols
from compjax.scenes.writing.tables import Tables

USUAL_SWEEPS = 100
_DRAWS = 2**14  # For each block. A cell of probability 0.01 is then known to 8%.


class Blocks(NamedTuple):
    """A static plan for weighing the subtrees of each constrained kind.

    Attributes:
        roots: Each one's position in the grammar, and its symbol.
        summation: Whether they are listed or drawn.
        sweeps: The number of sweeps. One meets all the targets, unless a block has several.
    """

    roots: tuple[tuple[int, int], ...]
    summation: Summation
    sweeps: int

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        symbols: Sequence[Symbol],
        tables: Tables,
        sweeps: int = USUAL_SWEEPS,
    ) -> "Blocks":
        """That of a grammar with constraints."""
        factors, numbers = tables.factors, plain_symbols(symbols)
        roots = {use.block: numbers[names[use.block]] for use in factors.uses}
        summation = Summation.of(symbols, tables)
        if factors.automata and not factors.reads_offsets:  # Places are summed out.
            summation = Summation()
        return cls(tuple(roots.items()), summation, sweeps if len(roots) < len(factors.uses) else 1)


@stage("glue", static=("blocks",))
def weighed_subtrees(tables: Tables, proposal: Tables, blocks: Blocks) -> Tabulation:
    """The subtrees of every block under P0. If they are drawn, it is from `proposal`."""
    exact = not blocks.summation.draws
    each = _classes(tables, blocks) if exact else _drawn(tables, proposal, blocks)
    cells, log_weights = zip(*each, strict=True)
    owner = np.repeat([block for block, _ in blocks.roots], list(map(len, cells)))
    log_weights = jnp.concatenate(list(map(jax.nn.log_softmax, log_weights))) - np.log(len(cells))
    factors = tables.factors
    targets = [factors.constraints[use.constraint].target for use in factors.uses]
    packed = pack(targets, max(x.size for x in targets))
    return Tabulation(
        jnp.asarray(owner)[:, None], log_weights, jnp.concatenate(cells).T, packed, exact
    )


@stage("glue", static=("blocks",))
def limit(tables: Tables, proposal: Tables, blocks: Blocks) -> Factors:
    """The factors that meet the targets, by the rule "scaling"."""
    table = weighed_subtrees(tables, proposal, blocks)
    return with_tables(tables.factors, table, swept(table, scaling, blocks.sweeps))


def with_tables(
    factors: Factors, table: Tabulation, log_factors: Float[Array, "use cell"]
) -> Factors:
    """Factors with these tables, scaled so that no kind becomes commoner or rarer."""
    blocks = np.unique([use.block for use in factors.uses])
    log_means, log_bounds = _scales(table, log_factors, blocks, np.zeros(len(factors.log_means)))
    sizes = [factors.constraints[use.constraint].target.size for use in factors.uses]
    log_tables = tuple(row[:size] for row, size in zip(log_factors, sizes, strict=True))
    return replace(factors, log_tables=log_tables, log_means=log_means, log_bounds=log_bounds)


@stage("glue")
def _scales(table: Tabulation, log_factors: Array, blocks: Array, zeros: Array) -> list[Array]:
    """For each kind, the log of the mean of its block's factors, and of their most over that."""
    before, after = table.log_weights, table.perturbed(log_factors)
    gains = jnp.where(jnp.isfinite(after), jax.lax.stop_gradient(after - before), -jnp.inf)

    def of_block(block: Array) -> tuple[Array, Array]:
        rows = table.states[:, 0] == block
        sums = [jax.nn.logsumexp(jnp.where(rows, x, -jnp.inf)) for x in (after, before)]
        log_mean = sums[0] - sums[1]
        return log_mean, jnp.max(gains, where=rows, initial=-jnp.inf) - log_mean

    return [zeros.at[blocks].set(x) for x in jax.lax.map(of_block, blocks)]


def _classes(tables: Tables, blocks: Blocks) -> list[tuple[Array, Array]]:
    """The mass of each class is the slope of its block's total in that class's factor."""
    splits = {split.symbol: split for split in tables.factors.automata.roots}
    roots, layouts = [x for _, x in blocks.roots], blocks.summation.layouts(tables)

    def total(log_classes: dict[int, Array]) -> Array:
        blank = Unbounded.blank(), jnp.zeros((tables.n_terminal_maps, 1, 1, 1))
        chart = inside_pass(
            tables, *blank, best=False, p_on=False, layouts=layouts, log_classes=log_classes
        )
        return chart.inside[np.array(roots)].sum()

    masses = jax.grad(total)({number: jnp.zeros(len(x.cells)) for number, x in splits.items()})
    return [(jnp.asarray(splits[number].cells), safe_log(masses[number])) for number in roots]


def _drawn(tables: Tables, proposal: Tables, blocks: Blocks) -> list[tuple[Array, Array]]:
    fixed, found = jax.lax.stop_gradient(proposal), []
    for block, symbol in blocks.roots:

        def row(key: Array, block: int = block, symbol: int = symbol) -> tuple[Array, Array]:
            root = bare_root(fixed, symbol, 0, jnp.zeros(2, int))
            tree, log_proposal = draw_tree(key, fixed, None, root)
            return block_cells(fixed, tree, block), log_prior_of(tables, tree) - log_proposal

        keys = jax.random.split(jax.random.key(block), _DRAWS)
        found.append(map_in_chunks(jax.vmap(row), keys, tables.choices + 8 * tables.nodes))
    return found
