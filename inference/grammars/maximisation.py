"""The M-step for a grammar: better kinds from the expected counts, with no look at the pictures.

The prior is one imaginary use of each choice and each optional part, spread evenly over its
outcomes. Templates have the prior that they have in `fit_templates`.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from compjax.inference.grammars.expectation import Counts, TemplateSums
from compjax.inference.templates import maximisation as mixtures
from compjax.scenes import Choice, Composition, Grammar, Terminal
from compjax.scenes.chart import axis_law
from compjax.scenes.kinds import Kind
from compjax.scenes.overlap import take
from compjax.scenes.symbols import LATTICE_VARIANCE, MAX_REACH, reaches, spreads
from compjax.scenes.tables import Tables
from compjax.templates.compiling import stage
from compjax.templates.mixture import TemplateMixture, normalise_templates

LEARNABLE = ("offsets", "spreads", "presences", "weights", "templates")

_LEAST_SPREAD = 0.05  # Cells. Below this, the lattice's own rounding is all that there is.
_SMOOTH_SPREAD = 0.6  # Cells. A wider law hardly changes with where its mean lies in a cell.
_ASCENT_STEPS, _PACE = 300, 0.2
_LEAST_GAIN = 1e-4  # Nats. A part that was never seen stays as it is.


class Places(NamedTuple):
    """For every part of every composition, in cells of the composition's own frame."""

    shift: Float[Array, "part 2"]
    log_spread: Float[Array, "part 2"]


def log_prior(kinds: Mapping[str, Kind], learn: Collection[str]) -> float:
    """The prior's part of the objective."""
    total = 0.0
    laws: list[Any] = []
    for kind in kinds.values():
        if isinstance(kind, Terminal) and "templates" in learn:
            total += float(_mixture_prior(replace(kind.templates, front_end=None)))
        for part in getattr(kind, "parts", ()):
            laws += [(part.presence, 1 - part.presence)] * (
                "presences" in learn and part.presence < 1
            )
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
    share: float,
) -> dict[str, Kind]:
    """The next kinds.

    Args:
        start: Where the fit began. It says which parts have a reach of their own.
        grammar: The grammar under which the counts were taken, and `tables` are its.
        counts: The result of the E-step.
        learn: Which of `LEARNABLE` may change.
        share: How much of their move places and templates make. Theirs alone can lose.

    Returns:
        The kinds, in their order.
    """
    kinds: dict[str, Any] = dict(grammar.kinds)
    if share and {"offsets", "spreads"} & set(learn):
        kinds |= _placed(start, grammar, tables, counts, learn, share)
    for (name, index), (taken, skipped) in _uses(grammar, counts).items():
        kinds[name] = _with_probabilities(kinds[name], index, taken, skipped, learn)
    for name, sums in _sums_by_kind(grammar, counts).items():
        model = kinds[name].templates
        moved = jax.device_get(_maximise_mixture(replace(model, front_end=None), sums, share))
        kinds[name] = replace(kinds[name], templates=replace(moved, front_end=model.front_end))
    return kinds


def _uses(grammar: Grammar, counts: Counts) -> dict[tuple[str, int | None], Any]:
    """How often each edge of each kind, or of each part's poses, is taken and skipped."""
    found: dict[Any, Any] = defaultdict(float)
    both = np.array([counts.present, counts.absent], float)
    for symbol, first in zip(grammar.symbols, grammar.tables.symbols.first_edge, strict=True):
        if symbol.edges:
            found[symbol.poses_of or (symbol.name, None)] += both[
                :, first : first + len(symbol.edges)
            ]
    return found


def _with_probabilities(
    kind: Any, index: int | None, taken: np.ndarray, skipped: np.ndarray, learn: Collection[str]
) -> Kind:
    def shares(counts: np.ndarray) -> Any:
        return (counts + 1 / len(counts)) / (counts.sum() + 1)

    if isinstance(kind, Choice):
        return replace(kind, weights=shares(taken)) if "weights" in learn else kind
    parts = list(kind.parts)
    if index is None and "presences" in learn:
        for rank, uses in enumerate(np.column_stack([taken, skipped])):
            if parts[rank].presence < 1:
                parts[rank] = replace(parts[rank], presence=shares(uses)[0])
    elif index is not None and "weights" in learn:
        by_pose = taken.reshape(len(parts[index].scales), -1)
        sizes, angles = shares(by_pose.sum(axis=1)), shares(by_pose.sum(axis=0))
        parts[index] = replace(parts[index], scale_weights=sizes, rotation_weights=angles)
    return replace(kind, parts=parts)


def _sums_by_kind(grammar: Grammar, counts: Counts) -> dict[str, TemplateSums]:
    """A terminal has a symbol for each of its poses as a part, and learns from them all."""
    members = (take(x, index) for x in counts.templates for index in range(len(x.counts)))
    found = defaultdict(list)
    for symbol, sums in zip(grammar.symbols, members, strict=False):
        found[symbol.name].append(sums)
    return {name: jax.tree.map(lambda *x: sum(x), *own) for name, own in found.items()}


_mixture_prior = stage("glue")(mixtures.log_prior)


@stage("glue")
def _maximise_mixture(model: TemplateMixture, sums: TemplateSums, share: float) -> TemplateMixture:
    """Each template turns to its tangent, as in `fit_templates`; and one with no window stays."""
    old = model.templates
    pull = jax.grad(lambda x: mixtures.log_prior(replace(model, templates=x)))(old)
    inertia = 1 + 2 * mixtures.roughness_cost(model)
    new = normalise_templates(sums.tangents + pull + inertia * old, model.poses)
    moved = replace(model, templates=normalise_templates(old + share * (new - old), model.poses))
    return mixtures.with_weights_and_law(moved, sums.counts, sums.statistics)


def _placed(
    start: Grammar,
    grammar: Grammar,
    tables: Tables,
    counts: Counts,
    learn: Collection[str],
    share: float,
) -> dict[str, Composition]:
    """The compositions with new offsets and spreads."""
    wholes = {name: x for name, x in grammar.kinds.items() if isinstance(x, Composition)}
    if not wholes:
        return {}
    firsts = dict(
        zip(wholes, np.cumsum([0, *(len(x.parts) for x in wholes.values())]), strict=False)
    )
    stride, originals = grammar.stride, [x for name in wholes for x in start.kinds[name].parts]  # type: ignore[union-attr]
    reach, spread = (
        np.concatenate([f(x) for x in wholes.values()]) / stride for f in (reaches, spreads)
    )
    is_free = np.array([[x.reach is None] for x in originals])
    # A window that follows its spread grows by at most half; one that is fixed may become flat.
    widest = np.where(
        is_free, np.minimum(np.maximum(reach, 1) / 2, MAX_REACH / 3 - 1e-3), 2 * reach
    )
    widest, least = np.log(np.maximum(widest, _LEAST_SPREAD)), np.log(_LEAST_SPREAD)
    now = Places(np.zeros_like(reach), np.log(np.maximum(spread, _LEAST_SPREAD)))
    moves = np.ceil(reach) * ("offsets" in learn)
    low, high = Places(-moves, now.log_spread), Places(moves, now.log_spread)
    if "spreads" in learn:
        low, high = low._replace(log_spread=least + 0 * reach), high._replace(log_spread=widest)

    edges = [(x, rank) for x in grammar.symbols for rank in range(len(x.edges))]
    part = np.array([firsts[x.name] + rank if x.form == "and" else -1 for x, rank in edges])
    matrices, origins = np.array([x.matrix for x, _ in edges]), start.tables.edges.middle
    found = _maximise_places(
        tables, counts._replace(templates=()), origins, part, matrices, now, low, high
    )
    shifts, growths = (share * (np.asarray(x, float) - y) for x, y in zip(found, now, strict=True))
    new_spread = np.where(
        (reach > 0) & ("spreads" in learn), np.exp(now.log_spread + growths), spread
    )
    # A window never shrinks, since the trees that it lost would lower the likelihood.
    new_reach = np.where(is_free, np.maximum(reach, 3 * new_spread), reach)
    for name in _floating(grammar) if share == 1 and "offsets" in learn else ():
        own = slice(firsts[name], firsts[name] + len(wholes[name].parts))
        begun, usual = (_mean_offset(x.kinds[name]) for x in (start, grammar))
        drift = (usual - begun) / stride + shifts[own].mean(axis=0)
        shifts[own] -= drift * (np.minimum(new_spread, new_reach)[own] >= _SMOOTH_SPREAD).all(
            axis=0
        )
    rows = np.stack([shifts, new_spread, new_reach], axis=1) * stride
    return {name: _moved(x, rows[firsts[name] :][: len(x.parts)]) for name, x in wholes.items()}


def _mean_offset(kind: Any) -> Float[np.ndarray, " 2"]:
    return np.mean([np.full(2, part.at) for part in kind.parts], axis=0)


def _floating(grammar: Grammar) -> list[str]:
    """The objects whose centres no picture shows: moving all their parts alike changes nothing."""
    return [x.name for x in grammar.symbols if x.is_object and x.form == "and"]


def _moved(kind: Composition, rows: Float[np.ndarray, "part field 2"]) -> Composition:
    """With each part's shift, spread and reach. A covariance keeps its correlations."""
    parts = [
        replace(part, at=part.at + shift, spread=spread, reach=reach.round(6))
        for part, (shift, spread, reach) in zip(kind.parts, rows, strict=True)
    ]
    if kind.covariance is None:
        return replace(kind, parts=parts)
    before, after = spreads(kind).ravel(), rows[:, 1].ravel()
    growth = after / np.where(before > 0, before, 1)
    covariance = np.asarray(kind.covariance) * np.outer(growth, growth)
    np.fill_diagonal(covariance, after**2)
    return replace(kind, parts=parts, covariance=covariance.astype(jnp.result_type(float)))


@stage("glue")
def _maximise_places(
    tables: Tables,
    counts: Counts,
    origins: Int[Array, "edge 2"],
    part: Int[Array, " edge"],
    matrices: Float[Array, "edge 2 2"],
    now: Places,
    low: Places,
    high: Places,
) -> Places:
    """Projected gradient ascent: a Gaussian that is cut to a window of cells has no closed form."""
    edges, n = tables.edges, counts.present[:, None]
    centers = counts.moments[:, 0] / jnp.maximum(n, 1e-12)
    scatter = counts.moments[:, 1] - n * centers**2

    def log_likelihoods(places: Places) -> Float[Array, " part"]:
        own = take(places, part)
        mean = edges.mean + (matrices * own.shift[:, None]).sum(axis=-1)
        variance = (matrices**2 * jnp.exp(2 * own.log_spread)[:, None]).sum(-1) + LATTICE_VARIANCE
        moved = edges._replace(mean=mean, variance=variance)
        # The law's value at the middle of the window gives its normaliser.
        at_middle = [
            jax.vmap(lambda x, axis=axis, most=most: axis_law(x, axis, most)[most])(moved)
            for axis, most in enumerate(tables.reach)
        ]
        squares = scatter + n * ((origins + centers - mean) ** 2 - (edges.middle - mean) ** 2)
        each = n * jnp.stack(at_middle, axis=1) - squares / (2 * variance)
        return jax.ops.segment_sum(each.sum(axis=1), part, len(now.shift))  # An OR's -1 is dropped.

    optimiser = optax.adam(optax.cosine_decay_schedule(_PACE, _ASCENT_STEPS))

    def ascend(_: int, state: Any) -> Any:
        places, momentum = state
        slopes = jax.grad(lambda x: -log_likelihoods(x).sum())(places)
        updates, momentum = optimiser.update(slopes, momentum)
        return optax.projections.projection_box(
            optax.apply_updates(places, updates), low, high
        ), momentum

    first = optax.projections.projection_box(now, low, high)
    found, _ = jax.lax.fori_loop(0, _ASCENT_STEPS, ascend, (first, optimiser.init(first)))
    gains = log_likelihoods(found) > log_likelihoods(now) + _LEAST_GAIN
    return jax.tree.map(lambda x, y: jnp.where(gains[:, None], x, y), found, now)
