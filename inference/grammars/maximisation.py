"""The M-step for a grammar: better kinds from the expected counts, with no look at the pictures.

Templates have the prior that they have in `fit_templates`.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from compjax.core.compiling import stage
from compjax.core.pytrees import take
from compjax.inference.grammars.counts import Counts, expected_counts
from compjax.inference.grammars.leaves import TemplateSums
from compjax.inference.grammars.placement import placed_compositions
from compjax.inference.grammars.probabilities import (
    Laws,
    best_laws,
    log_constraints,
    with_probabilities,
)
from compjax.inference.templates import maximisation as mixtures
from compjax.scenes import Choice, Grammar, Terminal
from compjax.scenes.constraints.limits import Blocks
from compjax.scenes.writing.kinds import Kind
from compjax.scenes.writing.tables import Tables
from compjax.templates.mixture import TemplateMixture
from compjax.templates.parameters import normalise_templates

USUALLY_LEARNED = ("offsets", "spreads", "presences", "weights", "templates")
LEARNABLE = (*USUALLY_LEARNED, "correlations", "targets", "p_on")


def has_m_step(kind: Kind) -> bool:
    """Whether a kind is a terminal whose templates EM can learn."""
    return isinstance(kind, Terminal) and kind.evidence.mixture is not None


def log_prior(
    kinds: Mapping[str, Any], learn: Collection[str], targets: Sequence[Any] = ()
) -> float:
    """The prior's part of the objective."""
    total = 0.0
    laws: list[Any] = [x[x > 0] for x in targets if "targets" in learn]
    for kind in kinds.values():
        if has_m_step(kind) and "templates" in learn:
            total += float(_mixture_prior(replace(kind.templates, front_end=None)))
        for part in getattr(kind, "parts", ()):
            if "presences" in learn and part.presence < 1:
                laws.append((part.presence, 1 - part.presence))
            if "weights" in learn:
                laws.append(part.scale_weights or [1] * len(part.scales))
                laws.append(part.rotation_weights or [1] * len(part.rotations))
        if isinstance(kind, Choice) and "weights" in learn:
            laws.append(kind.weights or [1] * len(kind.kinds))
    return total + sum(np.log(np.divide(odds, np.sum(odds))).mean() for odds in laws)


def m_step(
    start: Grammar,
    grammar: Grammar,
    tables: Tables,
    counts: Counts,
    learn: Collection[str],
) -> Callable[[float, float], tuple[dict[str, Kind], tuple[Any, ...]]]:
    """The next kinds and targets, as a function of the share of their step that they take.

    Args:
        start: Where the fit began. It says which parts have a reach of their own.
        grammar: The grammar under which the counts were taken, and `tables` are its.
        counts: The result of the E-step.
        learn: Which of `LEARNABLE` may change.

    Returns:
        A function of the shares for places and templates, and for probabilities, from 0 to 1.
    """
    now = Laws(grammar.tables.edges.probability, tuple(x.target for x in grammar.constraints))
    best, of_places = best_laws(grammar, tables, counts, learn), counts
    moves = bool({"offsets", "spreads", "correlations"} & set(learn))
    if moves and tables.factors and tables.factors.reads_offsets:
        blocks = Blocks.of(list(grammar.kinds), grammar.symbols, grammar.tables)
        origins = start.tables.edges.middle
        of_places = counts.plus(_through_factors(tables, origins, counts.factors, blocks=blocks), 1)

    def taken(step_size: float, law_step_size: float) -> tuple[dict[str, Kind], tuple[Any, ...]]:
        kinds: dict[str, Any] = dict(grammar.kinds)
        if step_size and moves:
            kinds |= placed_compositions(start, grammar, tables, of_places, learn, step_size)
        for name, sums in _sums_by_kind(grammar, counts).items():
            model = kinds[name].templates
            moved = jax.device_get(
                _maximise_mixture(replace(model, front_end=None), sums, step_size)
            )
            kinds[name] = replace(kinds[name], templates=replace(moved, front_end=model.front_end))
        laws = jax.tree.map(lambda old, new: old + law_step_size * (new - old), now, best)
        return with_probabilities(kinds, grammar, laws.edges, learn), laws.targets

    return taken


@stage("glue", static=("blocks",))
def _through_factors(tables: Tables, origins: Any, slopes: Any, blocks: Blocks) -> Counts:
    """Where parts move, the factors move against them. This is the slope of that, as counts."""
    return expected_counts(
        tables, origins, lambda own, _: log_constraints(own, tables, slopes, blocks)
    )


def _sums_by_kind(grammar: Grammar, counts: Counts) -> dict[str, TemplateSums]:
    """A terminal has a symbol for each of its poses as a part, and learns from them all."""
    members = (take(x, index) for x in counts.templates for index in range(len(x.counts)))
    found = defaultdict(list)
    learners = (x for x in grammar.symbols if has_m_step(grammar.kinds[x.name]))
    for symbol, sums in zip(learners, members, strict=False):
        found[symbol.name].append(sums)
    return {name: jax.tree.map(lambda *x: sum(x), *own) for name, own in found.items()}


_mixture_prior = stage("glue")(mixtures.log_prior)


@stage("glue")
def _maximise_mixture(
    model: TemplateMixture, sums: TemplateSums, step_size: float
) -> TemplateMixture:
    """Each template turns to its tangent, as in `fit_templates`; and one with no window stays."""
    old = model.templates
    pull = jax.grad(lambda x: mixtures.log_prior(replace(model, templates=x)))(old)
    inertia = 1 + 2 * mixtures.roughness_cost(model)
    step = normalise_templates(sums.tangents + pull + inertia * old, model.poses) - old
    moved = replace(model, templates=normalise_templates(old + step_size * step, model.poses))
    return mixtures.with_weights_and_law(moved, sums.counts, sums.statistics)
