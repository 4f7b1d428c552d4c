"""How a sum over trees deals with parts whose places are not independent."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from compjax.core.logs import IMPOSSIBLE
from compjax.scenes.chart.splits import Layouts
from compjax.scenes.chart.subtrees import log_layouts
from compjax.scenes.writing.symbols import Symbol
from compjax.scenes.writing.tables import Tables

MAX_LAYOUTS = 20_000  # Three parts that each have 25 places, and may be missing.
_MOST_TERMS = 2**19  # Layouts times transitions: the exponentials at each cell.
USUAL_DRAWS = 256


class Summation(NamedTuple):
    """A static plan for summing over trees.

    Attributes:
        joint: For an exact sum, each symbol whose layouts are listed: its number, its first edge,
            and each edge's child, reach and whether it is optional.
        draws: The number of trees from which to estimate the sum, or 0 if it is exact.
    """

    joint: tuple[Any, ...] = ()
    draws: int = 0

    @classmethod
    def of(cls, symbols: Sequence[Symbol], tables: Tables) -> "Summation":
        """The exact one, if all that constraints and correlations read can be listed."""
        automata = tables.factors and tables.factors.automata
        counts = [math.prod(_n_choices(symbol)) * symbol.is_joint for symbol in symbols]
        splits = automata.splits if automata else ()
        terms = sum(counts[x.symbol] * layer.move.size for x in splits for layer in x.layers)
        if (tables.factors and not automata) or max(counts) > MAX_LAYOUTS or terms > _MOST_TERMS:
            return cls(draws=USUAL_DRAWS)
        firsts = np.cumsum([0, *(len(x.edges) for x in symbols)]).tolist()
        joint = (
            (number, firsts[number], tuple((x.child, x.reach, x.is_optional) for x in own.edges))
            for number, own in enumerate(symbols)
            if own.is_joint
        )
        return cls(tuple(joint))

    def layouts(self, tables: Tables) -> dict[int, Any]:
        """For each of `joint`: its first edge, its children and its `Layouts`."""
        found = {}
        for number, first, edges in self.joint:
            children, reaches, optional = zip(*edges, strict=True)
            sides = 2 * np.array(reaches) + 1
            choices = np.indices(sides.prod(axis=1) + optional).reshape(len(sides), -1).T
            is_there = choices < sides.prod(axis=1)
            # In a stack of grammars, one's windows may be smaller than those that are listed.
            steps = np.stack(np.divmod(choices, sides[:, 1]), axis=-1) - reaches
            reach = jnp.asarray(tables.edges.reach)[None, first : first + len(sides)]
            row, column = jnp.moveaxis(reach + steps, -1, 0)
            own = jnp.where(is_there, row * (2 * reach[..., 1] + 1) + column, tables.choices - 1)
            fits = ((abs(steps) <= reach).all(axis=-1) | ~is_there).all(axis=1)
            log_probs = log_layouts(tables, number, own * fits[:, None])
            table = jnp.where(fits, log_probs, IMPOSSIBLE).reshape(*(sides.prod(axis=1) + optional))
            found[number] = first, list(children), Layouts(reaches, table)
        return found


def _n_choices(symbol: Symbol) -> list[int]:
    return [math.prod(2 * x + 1 for x in edge.reach) + edge.is_optional for edge in symbol.edges]
