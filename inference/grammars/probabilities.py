"""The M-step for presences, weights and targets.

Each of those laws has a Dirichlet prior: a pseudocount of 1, spread evenly over its outcomes.
Without constraints the maximum is the counts' own law. With them it is that of the expected log of
P0 times the factors, which follow P0 and the targets through the limit of Theorem 4.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from compjax.core.compiling import stage
from compjax.core.logs import possible, safe_log
from compjax.inference.grammars.ascent import maximise
from compjax.inference.grammars.counts import Counts
from compjax.scenes import Choice, Grammar
from compjax.scenes.constraints.limits import Blocks, limit
from compjax.scenes.writing.symbols import TEMPLATES
from compjax.scenes.writing.tables import Tables

_MOST_TILT = 8.0  # In nats, for one step.


class Laws(NamedTuple):
    """The probability of each edge, and each constraint's target."""

    edges: Any
    targets: tuple[Any, ...]


class _Ties(NamedTuple):
    """A kind has edges at each of its poses, which share their probabilities with the first.

    Attributes:
        first: The edge that stands for each.
        margins: For a part's poses, the edges that stand for its scale and for its rotation.
        is_learned: Whether its probability may change.
        pseudocount: That of each outcome, on the edges that stand for others.
    """

    first: Int[np.ndarray, " edge"]
    margins: Int[np.ndarray, "2 edge"]
    is_learned: Bool[np.ndarray, " edge"]
    pseudocount: Float[np.ndarray, " edge"]


def best_laws(grammar: Grammar, tables: Tables, counts: Counts, learn: Collection[str]) -> Laws:
    """Those that best explain the counts. `tables` are the grammar's, as the E-step had them."""
    now = Laws(grammar.tables.edges.probability, tuple(x.target for x in grammar.constraints))
    if not tables.depth:
        return now
    ties, edges = _ties(grammar, learn), grammar.tables.edges
    if grammar.constraints:
        return _ascended(grammar, tables, counts, ties, "targets" in learn)
    # What the picture's edge takes from a count can be more than it has.
    taken, skipped = (
        (np.bincount(ties.first, x, len(x)).clip(0) + ties.pseudocount)[ties.first]
        for x in (counts.present, counts.absent)
    )
    among = np.where(
        edges.alternatives, np.bincount(edges.parent, taken)[edges.parent], taken + skipped
    )
    return Laws(np.divide(taken, among, out=now.edges * 1.0, where=ties.is_learned), ())


def with_probabilities(
    kinds: dict[str, Any], grammar: Grammar, chances: np.ndarray, learn: Collection[str]
) -> dict[str, Any]:
    """Some kinds with the probabilities of a grammar's edges, wherever those are learned."""
    kinds = dict(kinds)
    for symbol, first in zip(grammar.symbols, grammar.tables.symbols.first_edge, strict=True):
        name, index = symbol.poses_of or (symbol.name, None)
        kind, own = kinds[name], chances[first : first + len(symbol.edges)]
        if not symbol.edges or _learned_as(symbol) not in learn:
            continue
        if index == TEMPLATES:
            if kind.evidence.mixture is not None:
                kinds[name] = replace(kind, templates=replace(kind.templates, weights=own))
        elif isinstance(kind, Choice):
            kinds[name] = replace(kind, weights=own.tolist())
        elif index is None:
            parts = [replace(x, presence=y) for x, y in zip(kind.parts, own, strict=True)]
            kinds[name] = replace(kind, parts=parts)
        else:
            parts, by_pose = list(kind.parts), own.reshape(len(kind.parts[index].scales), -1)
            odds = {"scale_weights": by_pose.sum(axis=1), "rotation_weights": by_pose.sum(axis=0)}
            parts[index] = replace(parts[index], **odds)
            kinds[name] = replace(kind, parts=parts)
    return kinds


def log_constraints(tables: Tables, proposal: Tables, slopes: Any, blocks: Blocks) -> Array:
    """The expected log of the factors that meet the targets, given `Counts.factors`."""
    factors = limit(tables, proposal, blocks=blocks)
    pairs = zip(slopes, (*factors.log_tables, factors.log_means), strict=True)
    return jnp.array([jnp.sum(n * jnp.where(possible(logs), logs, 0)) for n, logs in pairs]).sum()


def _learned_as(symbol: Any) -> str:
    if symbol.form == "and":
        return "presences"
    return "templates" if symbol.poses_of == (symbol.name, TEMPLATES) else "weights"


def _ties(grammar: Grammar, learn: Collection[str]) -> _Ties:
    firsts: dict[Any, int] = {}
    rows = []
    kinds: Any = grammar.kinds
    for symbol, start in zip(grammar.symbols, grammar.tables.symbols.first_edge, strict=True):
        name, index = symbol.poses_of or (symbol.name, None)
        if not symbol.edges:
            continue
        first, is_and = firsts.setdefault((name, index), start), symbol.form == "and"
        turns = 1 if index in (None, TEMPLATES) else len(kinds[name].parts[index].rotations)
        is_fixed = index == TEMPLATES and kinds[name].evidence.mixture is None
        for rank, edge in enumerate(symbol.edges):
            is_learned = _learned_as(symbol) in learn and not is_fixed
            is_learned &= edge.is_optional or not is_and
            share = is_learned * (first == start) / (2 if is_and else len(symbol.edges))
            margins = first + rank // turns * turns, first + rank % turns if turns > 1 else -1
            rows.append((first + rank, margins, is_learned, share))
    first_edges, both, *rest = map(np.array, zip(*rows, strict=True))
    return _Ties(first_edges, both.T, *rest)


def _ascended(
    grammar: Grammar, tables: Tables, counts: Counts, ties: _Ties, learns_targets: bool
) -> Laws:
    """The targets start at their attributes' expected frequencies, which alone is the maximum."""
    targets, uses = [np.asarray(x.target) for x in grammar.constraints], tables.factors.uses
    priors = [(x > 0) / np.count_nonzero(x) * learns_targets for x in targets]
    logits = []
    for index, (target, prior) in enumerate(zip(targets, priors, strict=True)):
        own = (x for x, use in zip(counts.factors, uses, strict=False) if use.constraint == index)
        odds = np.reshape(sum(own), target.shape).clip(0) + prior if learns_targets else target
        logits.append(np.log(np.where(target > 0, odds, 1)))

    start = np.zeros(ties.margins.shape), logits
    slack = start[0] + _MOST_TILT, [0 * x + _MOST_TILT * learns_targets for x in logits]
    low, high = (jax.tree.map(x, start, slack) for x in (np.subtract, np.add))
    blocks = Blocks.of(list(grammar.kinds), grammar.symbols, grammar.tables)
    given = tables, counts._replace(templates=()), ties, priors
    found = maximise(lambda x: _expected_log_prior(x, *given, blocks=blocks), start, low, high)
    edges, laws = jax.tree.map(lambda x: np.asarray(x, float), _tilted(found, tables, ties))
    edges = np.where(ties.is_learned, edges, grammar.tables.edges.probability)
    return Laws(edges, laws if learns_targets else tuple(targets))


@stage("glue")
def _tilted(free: Any, tables: Tables, ties: _Ties) -> Laws:
    """The laws, given what is added to the edges' log-odds, and the targets' logarithms."""
    (tilts, logits), edges = free, tables.edges
    own = jnp.take_along_axis(tilts, ties.margins, axis=1)
    tilt = jnp.sum(own, axis=0, where=(ties.margins >= 0) & ties.is_learned[None])
    taken = edges.probability * jnp.exp(tilt)
    siblings = jax.ops.segment_sum(taken, edges.parent, len(tables.symbols.weight))[edges.parent]
    among = jnp.where(edges.alternatives > 0, siblings, taken + (1 - edges.probability))
    pairs = zip(logits, tables.factors.constraints, strict=True)
    return Laws(taken / among, tuple(jax.nn.softmax(x, None, y.target > 0) for x, y in pairs))


@stage("glue", static=("blocks",))
def _expected_log_prior(
    free: Any, tables: Tables, counts: Counts, ties: _Ties, priors: Any, blocks: Blocks
) -> tuple[Array, Any]:
    """For each example; and its gradient."""

    def of(free: Any) -> Array:
        chances, targets = _tilted(free, tables, ties)
        is_optional = ties.is_learned & (tables.edges.alternatives == 0)
        total = jnp.sum(
            (counts.present + ties.pseudocount) * safe_log(chances), where=ties.is_learned
        )
        total += jnp.sum(
            (counts.absent + ties.pseudocount) * safe_log(1 - chances), where=is_optional
        )
        total += sum(jnp.sum(x * safe_log(y)) for x, y in zip(priors, targets, strict=True))
        pairs = zip(tables.factors.constraints, targets, strict=True)
        factors = replace(tables.factors, constraints=tuple(x.with_target(y) for x, y in pairs))
        own = replace(tables, edges=tables.edges._replace(probability=chances), factors=factors)
        return (total + log_constraints(own, tables, counts.factors, blocks)) / counts.n_examples

    return jax.value_and_grad(of)(free)
