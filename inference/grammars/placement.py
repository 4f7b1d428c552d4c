"""The M-step for where parts lie: the offset and spread of each part of each composition."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from compjax.core.compiling import stage
from compjax.core.pytrees import take
from compjax.inference.grammars.correlations import fitted_gaussian, joint_kinds
from compjax.inference.grammars.counts import Counts
from compjax.scenes import Composition, Grammar
from compjax.scenes.chart.rules import axis_law
from compjax.scenes.writing.symbols import (
    LATTICE_VARIANCE,
    MAX_REACH,
    correlations_of,
    reaches,
    spreads,
)
from compjax.scenes.writing.tables import Tables

_LEAST_SPREAD = 0.05  # Cells. Below this, the lattice's own rounding is all that there is.
_SMOOTH_SPREAD = 0.6  # Cells. A wider law hardly changes with where its mean lies in a cell.
_ASCENT_STEPS, _LEARNING_RATE = 300, 0.2  # Of Adam. Its rate decays to 0, so it ends at rest.
_LEAST_GAIN = 1e-4  # Nats. A part that was never seen stays as it is.


class Places(NamedTuple):
    """For every part of every composition, in cells of the composition's own frame."""

    shift: Float[Array, "part 2"]
    log_spread: Float[Array, "part 2"]


def placed_compositions(
    start: Grammar,
    grammar: Grammar,
    tables: Tables,
    counts: Counts,
    learn: Collection[str],
    step_size: float,
) -> dict[str, Composition]:
    """The compositions with new offsets, spreads and correlations. See `m_step`."""
    wholes = {name: x for name, x in grammar.kinds.items() if isinstance(x, Composition)}
    if not wholes:
        return {}
    # The arrays below are in cells, with a row for each part of each composition in turn.
    ends = np.cumsum([len(x.parts) for x in wholes.values()])
    rows = {
        name: slice(end - len(wholes[name].parts), end)
        for name, end in zip(wholes, ends, strict=True)
    }
    reach = np.concatenate([reaches(x) for x in wholes.values()]) / grammar.stride
    spread = np.concatenate([spreads(x) for x in wholes.values()]) / grammar.stride
    originals: Any = start.kinds
    is_free = np.array([[x.reach is None] for name in wholes for x in originals[name].parts])

    now = Places(np.zeros_like(reach), np.log(np.maximum(spread, _LEAST_SPREAD)))
    low, high = _bounds(now, reach, is_free, learn)
    edges = [(x, rank) for x in grammar.symbols for rank in range(len(x.edges))]
    part = np.array([rows[x.name].start + rank if x.form == "and" else -1 for x, rank in edges])
    matrices, origins = np.array([x.matrix for x, _ in edges]), start.tables.edges.middle
    joint = joint_kinds(grammar)
    found: Any = jax.tree.map(np.array, now)
    if len(joint) < len(wholes):
        plain = replace(tables, factors=None), Counts(*counts[:5])
        found = _maximise_places(*plain, origins, part, matrices, now, low, high)
        found = jax.tree.map(lambda x: np.array(x, float), found)
    correlations = {name: correlations_of(kind) for name, kind in wholes.items()}
    for name in joint:
        own, old = rows[name], correlations[name]
        places = take((now, low, high), own)
        *best, new = fitted_gaussian(grammar, name, counts, origins, places, learn)
        found.shift[own], found.log_spread[own] = best
        correlations[name] = old + step_size * (new - old) * ("correlations" in learn)

    shifts = step_size * (found.shift - now.shift)
    growths = step_size * (found.log_spread - now.log_spread)
    learns_spread = (reach > 0) & ("spreads" in learn)
    new_spread = np.where(learns_spread, np.exp(now.log_spread + growths), spread)
    # A window never shrinks, since the trees that it lost would lower the likelihood.
    new_reach = np.where(is_free, np.maximum(reach, 3 * new_spread), reach)
    if step_size == 1 and "offsets" in learn:
        # Keep the mean of an object's parts where it began, along axes on which that costs nothing.
        is_smooth = np.minimum(new_spread, new_reach) >= _SMOOTH_SPREAD
        for name in _unanchored(grammar):
            own = rows[name]
            moved = _mean_offset(grammar.kinds[name]) - _mean_offset(start.kinds[name])
            drift = moved / grammar.stride + shifts[own].mean(axis=0)
            shifts[own] -= drift * is_smooth[own].all(axis=0)
    in_pixels = np.stack([shifts, new_spread, new_reach], axis=1) * grammar.stride
    return {
        name: _moved(x, in_pixels[rows[name]], correlations[name]) for name, x in wholes.items()
    }


def _bounds(
    now: Places, reach: np.ndarray, is_free: np.ndarray, learn: Collection[str]
) -> tuple[Places, Places]:
    """The box within which one step stays. `is_free` marks the parts with no reach of their own."""
    moves = np.ceil(reach) * ("offsets" in learn)
    low, high = Places(-moves, now.log_spread), Places(moves, now.log_spread)
    if "spreads" not in learn:
        return low, high
    # A window that follows its spread grows by at most half; one that is fixed may become flat.
    if_free = np.minimum(np.maximum(reach, 1) / 2, MAX_REACH / 3 - 1e-3)
    widest = np.log(np.maximum(np.where(is_free, if_free, 2 * reach), _LEAST_SPREAD))
    narrowest = np.log(_LEAST_SPREAD) + 0 * reach
    return low._replace(log_spread=narrowest), high._replace(log_spread=widest)


def _mean_offset(kind: Any) -> Float[np.ndarray, " 2"]:
    return np.mean([np.full(2, part.at) for part in kind.parts], axis=0)


def _unanchored(grammar: Grammar) -> list[str]:
    """The objects whose centres no picture shows: moving all their parts alike changes nothing."""
    return [x.name for x in grammar.symbols if x.is_object and x.form == "and"]


def _moved(
    kind: Composition, rows: Float[np.ndarray, "part field 2"], correlations: np.ndarray
) -> Composition:
    """With each part's shift, spread and reach."""
    parts = [
        replace(part, at=part.at + shift, spread=spread, reach=reach.round(6))
        for part, (shift, spread, reach) in zip(kind.parts, rows, strict=True)
    ]
    if kind.covariance is None:
        return replace(kind, parts=parts)
    covariance = correlations * np.outer(rows[:, 1], rows[:, 1])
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
    edges, n = tables.edges, jnp.maximum(counts.present, 0)[:, None]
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

    optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _ASCENT_STEPS))

    def ascend(_: int, state: Any) -> Any:
        places, momentum = state
        slopes = jax.grad(lambda x: -log_likelihoods(x).sum())(places)
        updates, momentum = optimiser.update(slopes, momentum)
        places = optax.apply_updates(places, updates)
        return optax.projections.projection_box(places, low, high), momentum

    first = optax.projections.projection_box(now, low, high)
    found, _ = jax.lax.fori_loop(0, _ASCENT_STEPS, ascend, (first, optimiser.init(first)))
    gains = log_likelihoods(found) > log_likelihoods(now) + _LEAST_GAIN
    return jax.tree.map(lambda x, y: jnp.where(gains[:, None], x, y), found, now)
