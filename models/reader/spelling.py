"""Constraints on what a text may say, such as a check digit.

The grammar of a line has no room for them: its strings are nested, and shared among formats. So
they are fitted on a grammar of spellings alone, whose factors reweigh a plate's likeliest readings.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.bricks.constraint import cell_of
from compjax.bricks.tabulation import look_up
from compjax.models.reader.strings import SLOTS
from compjax.scenes import Choice, Composition, Grammar, Part, Terminal
from compjax.scenes.constraints.factors import Factors, evaluate
from compjax.templates import TemplateMixture

_READINGS = 4096  # Enough to change any one character of a long text, and most pairs of them.


def spelling_grammar(alphabet: str, formats: Sequence[str]) -> Grammar:
    """Each format as a composition of its characters "1", "2" and so on. It sees no pictures."""
    blank = Terminal(TemplateMixture.from_templates(np.eye(2)[None]), p_on=0)
    kinds: dict[str, Any] = {f"character {x}": blank for x in alphabet}
    for slot in set("".join(formats)):
        kinds[f"slot {slot}"] = Choice([f"character {x}" for x in alphabet if SLOTS[slot](x)])
    for pattern in formats:
        places = enumerate(pattern, start=1)
        parts = [Part(f"slot {x}", (0, 2 * i), reach=0, role=str(i)) for i, x in places]
        kinds[pattern] = Composition(parts)
    return Grammar(dict(sorted(kinds.items())))


def likeliest_readings(
    spelling: Grammar, alphabet: str, pattern: str, log_probs: Float[np.ndarray, "place character"]
) -> tuple[Int[np.ndarray, "reading place"], Float[np.ndarray, " reading"]]:
    """Beam search for the likeliest texts, and each one's log-probability plus its log-factor."""
    readings, scores = np.zeros((1, 0), int), np.zeros(1)
    for row in log_probs:
        longer = (scores[:, None] + row).ravel()
        kept = np.argsort(-longer, kind="stable")[: min(_READINGS, np.isfinite(longer).sum())]
        source, character = np.divmod(kept, len(row))
        readings, scores = np.column_stack([readings[source], character]), longer[kept]
    ranks = np.cumsum([[SLOTS[slot](x) for x in alphabet] for slot in pattern], axis=1) - 1
    choices = np.resize(ranks[np.arange(len(pattern)), readings], (_READINGS, len(pattern)))
    log_factors = _log_factors(spelling.factors, list(spelling.kinds).index(pattern), choices)
    return readings, scores + np.asarray(log_factors)[: len(scores)]


@partial(jax.jit, static_argnames="block")
def _log_factors(factors: Factors, block: int, choices: Int[Array, "reading place"]) -> Array:
    def of_reading(own: Array) -> Array:
        total = -factors.log_means[block]
        for use, table in zip(factors.uses, factors.log_tables, strict=True):
            if use.block == block:
                constraint, reads = factors.constraints[use.constraint], [x for x, _ in use.reads]
                values = [own[int(path[0]) - 1] for path, _ in reads]
                total += look_up(table, cell_of(constraint, *evaluate(constraint, reads, values)))
        return jnp.asarray(total)

    return jax.vmap(of_reading)(choices)
