"""The M-step for a grammar: better kinds from the expected counts, with no look at the pictures.

Each choice and each optional part has a Dirichlet prior: a pseudocount of 1, spread evenly over its
outcomes. Templates have the prior that they have in `fit_templates`.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from compjax.core.compiling import stage
from compjax.core.pytrees import take
from compjax.inference.grammars.expectation import Counts, TemplateSums
from compjax.inference.grammars.placement import placed_compositions
from compjax.inference.templates import maximisation as mixtures
from compjax.scenes import Choice, Grammar, Terminal
from compjax.scenes.writing.kinds import Kind
from compjax.scenes.writing.tables import Tables
from compjax.templates.mixture import TemplateMixture
from compjax.templates.parameters import normalise_templates

LEARNABLE = ("offsets", "spreads", "presences", "weights", "templates")


def has_m_step(kind: Kind) -> bool:
    """Whether a kind is a terminal whose templates EM can learn."""
    return isinstance(kind, Terminal) and kind.evidence.mixture is not None


def log_prior(kinds: Mapping[str, Any], learn: Collection[str]) -> float:
    """The prior's part of the objective."""
    total = 0.0
    laws: list[Any] = []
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
    step_size: float,
) -> dict[str, Kind]:
    """The next kinds. Probabilities are maximised exactly; places and templates take a step.

    Args:
        start: Where the fit began. It says which parts have a reach of their own.
        grammar: The grammar under which the counts were taken, and `tables` are its.
        counts: The result of the E-step.
        learn: Which of `LEARNABLE` may change.
        step_size: The share of their step that places and templates take, from 0 to 1.

    Returns:
        The kinds, in their order.
    """
    kinds: dict[str, Any] = dict(grammar.kinds)
    if step_size and {"offsets", "spreads"} & set(learn):
        kinds |= placed_compositions(start, grammar, tables, counts, learn, step_size)
    for (name, index), (taken, skipped) in _edge_counts(grammar, counts).items():
        kinds[name] = _with_probabilities(kinds[name], index, taken, skipped, learn)
    for name, sums in _sums_by_kind(grammar, counts).items():
        model = kinds[name].templates
        moved = jax.device_get(_maximise_mixture(replace(model, front_end=None), sums, step_size))
        kinds[name] = replace(kinds[name], templates=replace(moved, front_end=model.front_end))
    return kinds


def _edge_counts(grammar: Grammar, counts: Counts) -> dict[tuple[str, int | None], Any]:
    """How often each edge of each kind, or of each part's poses, is taken and skipped."""
    found: dict[Any, Any] = defaultdict(float)
    both = np.array([counts.present, counts.absent], float)
    for symbol, first in zip(grammar.symbols, grammar.tables.symbols.first_edge, strict=True):
        if symbol.edges:
            own = slice(first, first + len(symbol.edges))
            found[symbol.poses_of or (symbol.name, None)] += both[:, own]
    return found


def _with_probabilities(
    kind: Any, index: int | None, taken: np.ndarray, skipped: np.ndarray, learn: Collection[str]
) -> Kind:
    """A kind with new weights or presences; or with `index`, those of that part's poses."""

    def smoothed(counts: np.ndarray) -> Any:
        return (counts + 1 / len(counts)) / (counts.sum() + 1)

    if isinstance(kind, Choice):
        return replace(kind, weights=smoothed(taken)) if "weights" in learn else kind
    parts = list(kind.parts)
    if index is None and "presences" in learn:
        for rank, uses in enumerate(np.column_stack([taken, skipped])):
            if parts[rank].presence < 1:
                parts[rank] = replace(parts[rank], presence=smoothed(uses)[0])
    elif index is not None and "weights" in learn:
        by_pose = taken.reshape(len(parts[index].scales), -1)
        sizes, angles = smoothed(by_pose.sum(axis=1)), smoothed(by_pose.sum(axis=0))
        parts[index] = replace(parts[index], scale_weights=sizes, rotation_weights=angles)
    return replace(kind, parts=parts)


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
