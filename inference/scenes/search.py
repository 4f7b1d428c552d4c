"""The search for the best parse of one picture's evidence: propose trees, and choose among them."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from compjax.core.compiling import stage
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.inference.fit import FitWarning
from compjax.inference.scenes.proposals import (
    Peaks,
    Proposals,
    find_peaks,
    search_few_peaks,
    search_peaks,
)
from compjax.inference.scenes.selection import ANY_NUMBER, select
from compjax.io.validation import whole_number
from compjax.scenes import Grammar, Parse
from compjax.scenes.chart.inside import Chart
from compjax.scenes.chart.lattice import Lattice, count_turns
from compjax.scenes.chart.terminals import TerminalMaps
from compjax.scenes.posterior.interpretation import interpret
from compjax.scenes.results.poses import PosedTree, likeliest_poses
from compjax.scenes.survey import check_defined
from compjax.scenes.writing.tables import Tables

MAX_OBJECTS = 2048

# Arrays have a fixed room. More of it costs time and memory, and too little costs a second search.
FIRST_CAPACITY = 32  # Objects. It grows fourfold, since each size is compiled anew.
_CLUTTER_PER_OBJECT = 4
_PEAKS_PER_OBJECT, _LEAST_PEAKS = 64, 2048
_FEW_CHOICES = 128
_TREES_PER_PEAK = 2  # The second gives the selection another layout, if the best overlaps another.


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Roots:
    """The trees of one interpretation, each with what it adds to those before it."""

    posed: PosedTree
    on: Bool[Array, " root"]
    gain: Float[Array, " root"]


def search_evidence(
    tables: Tables,
    lattice: Lattice,
    evidence: TerminalMaps,
    threshold: Any,
    n_objects: Any,
    max_objects: int,
) -> tuple[Roots, Array]:
    """The best roots for one picture's evidence, and whether all had room."""
    chart, peaks = chart_and_peaks(tables, lattice, evidence, threshold, n_objects, max_objects)
    is_small = tables.room and tables.choices <= _FEW_CHOICES and max_objects <= FIRST_CAPACITY
    proposals = (search_few_peaks if is_small else search_peaks)(chart, peaks, keep=_TREES_PER_PEAK)
    is_object = tables.symbols.is_object
    limits = threshold, n_objects, max_objects
    trees, on, gains, complete = _choose(is_object, evidence.log_ratio, proposals, *limits)
    posed = likeliest_poses(chart._replace(tables=tables), evidence.state, trees, on)
    return Roots(posed, on, gains), complete


def chart_and_peaks(
    tables: Tables,
    lattice: Lattice,
    evidence: TerminalMaps,
    threshold: Any,
    n_objects: Any,
    max_objects: int,
) -> tuple[Chart, Peaks]:
    """`find_peaks`, with room for the peaks of so many objects."""
    capacity = max(_PEAKS_PER_OBJECT * max_objects, _LEAST_PEAKS)
    above = tables.without_evidence(), lattice.without_evidence()
    return find_peaks(*above, evidence.log_ratio, threshold, n_objects, capacity=capacity)


@stage("glue", static=("max_objects",))
def _choose(
    objects: Bool[Array, " symbol"],
    log_ratio: Array,
    proposals: Proposals,
    threshold: Array,
    n_objects: Array,
    max_objects: int,
) -> tuple[Any, ...]:
    """The best objects and then the best clutter, which are on, their gains, and if all fit."""
    trees, candidates, complete = proposals
    is_object = objects[trees.symbol[:, 0]]
    on = select(candidates, is_object, threshold, n_objects, trees.level)

    def best(wanted: Array, capacity: int) -> Any:
        return jax.lax.top_k(jnp.where(on & wanted, candidates.score, -jnp.inf), capacity)

    ranked = best(is_object, max_objects), best(~is_object, _CLUTTER_PER_OBJECT * max_objects)
    scores, order = map(jnp.concatenate, zip(*ranked, strict=True))
    kept = scores > -jnp.inf
    _, gains = interpret(take(candidates, order), kept)
    gains = jnp.where(jnp.isnan(log_ratio).any(), jnp.nan, gains)  # It must not pass for nothing.
    return take(trees, order), kept, gains, complete & (kept.sum() == on.sum())


def search_limits(threshold: Any, n_objects: Any, count: int) -> tuple[Any, Any]:
    """The threshold and the number of objects for each of `count` pictures."""

    def each(value: Any, dtype: type) -> Any:
        xp: Any = jnp if isinstance(value, jax.Array) else np
        return xp.broadcast_to(xp.asarray(value, jnp.result_type(dtype)), (count,))

    return each(threshold, float), each(ANY_NUMBER if n_objects is None else n_objects, int)


def with_enough_capacity(
    search: Any, *, threshold: float = 0, n_objects: int | None = None, **options: Any
) -> Any:
    """Call a search with more and more room, until its result is complete."""
    if not np.isfinite(threshold):
        raise ValueError(f"threshold must be a finite number, not {threshold}")
    if n_objects is not None and whole_number("n_objects", n_objects, 0) > MAX_OBJECTS:
        raise ValueError(f"{n_objects:,} objects are over the limit of {MAX_OBJECTS:,}")
    capacity = FIRST_CAPACITY
    while True:
        if capacity >= (n_objects or 0):
            found = search(
                max_objects=capacity, threshold=threshold, n_objects=n_objects, **options
            )
            if np.all(found.complete) or capacity >= MAX_OBJECTS:
                break
        capacity *= 4
    if not np.all(found.complete):
        message = f"the search ran out of room at {MAX_OBJECTS:,} objects, and kept the best"
        warnings.warn(
            f"{message}; crop the picture, or raise the threshold", FitWarning, stacklevel=4
        )
    if (fewest := int(np.min(found.n_objects))) < (n_objects or 0):
        raise ValueError(f"the picture has room for only {fewest} of the {n_objects} objects")
    return found


def as_parse(
    grammar: Grammar, roots: Any, poses: tuple[Pose, ...], shape: tuple[int, ...]
) -> Parse:
    """Roots on the host, as nodes."""
    check_defined(roots.gain)
    found: dict[bool, list] = {True: [], False: []}
    for index in np.flatnonzero(roots.on).tolist():
        posed = take(roots.posed, index)
        node = grammar.translator.node(posed, poses[posed.tree.level])
        node = replace(node, score=float(roots.gain[index]))
        found[grammar.symbols[posed.tree.symbol[0]].is_object].append(node)
    objects, clutter = (
        tuple(sorted(found[x], key=lambda node: -node.score)) for x in (True, False)
    )
    total = sum(node.score for node in (*objects, *clutter))
    return Parse(objects, clutter, shape, float(total), count_turns(poses))
