"""The M-step for a composition whose parts' places have a joint law."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.compiling import stage
from compjax.core.matching import einsum
from compjax.inference.grammars.ascent import maximise
from compjax.inference.grammars.counts import Counts
from compjax.scenes import Composition, Grammar
from compjax.scenes.writing.symbols import LATTICE_VARIANCE, correlations_of, reaches, spreads

Matrix = Float[np.ndarray, "coordinate coordinate"]


class Gaussian(NamedTuple):
    """In cells of the composition's own frame.

    Attributes:
        shift: Of each part's mean.
        log_spread: The logarithm of its deviation.
        mixing: Its rows, scaled to length 1, have the correlations as their inner products.
    """

    shift: Float[Array, "part 2"]
    log_spread: Float[Array, "part 2"]
    mixing: Float[Array, "coordinate coordinate"]


def joint_kinds(grammar: Grammar) -> set[str]:
    """The compositions whose parts' rows and columns may be correlated in the picture."""
    wholes = ((x, grammar.kinds[x.name]) for x in grammar.symbols if x.form == "and")
    return {x.name for x, kind in wholes if x.rotation % 90 or kind.covariance is not None}  # type: ignore[union-attr]


def moving_axes(kind: Composition) -> np.ndarray:
    """Whether each part's row and column can vary."""
    return (np.minimum(reaches(kind), spreads(kind)) > 0).ravel()


def fitted_gaussian(
    grammar: Grammar,
    name: str,
    counts: Counts,
    origins: Int[Array, "edge 2"],
    places: tuple[Any, Any, Any],
    learn: Collection[str],
) -> tuple[Any, Any, Matrix]:
    """The shifts, log-spreads and correlations that best explain one kind's `Counts.layouts`.

    `places` holds the first two as they are, and their least and their greatest values.
    """
    kind: Any = grammar.kinds[name]
    tables, size, poses = grammar.tables, 2 * len(kind.parts), []
    for symbol, first in zip(grammar.symbols, tables.symbols.first_edge, strict=True):
        if symbol.name == name and symbol.form == "and":
            own = slice(first, first + len(kind.parts))
            moments = np.asarray(counts.layouts)[tables.edges.layout[first], : 1 + size, : 1 + size]
            mean = (tables.edges.mean - origins)[own].ravel()
            poses.append((np.kron(np.eye(size // 2), symbol.matrix), mean, moments))
    turns, means, moments = map(np.array, zip(*poses, strict=True))
    moments = moments / max(moments[:, 0, 0].sum(), 1)

    variances, axes = np.linalg.eigh(correlations_of(kind))
    mixing = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
    is_free = np.outer(*[moving_axes(kind)] * 2) & ("correlations" in learn)
    slack = np.where(is_free, np.inf, 0)
    start, low, high = (
        Gaussian._make([*x, mixing + y]) for x, y in zip(places, (0, -slack, slack), strict=True)
    )
    found = maximise(lambda x: _log_likelihood(x, turns, means, moments), start, low, high)
    rows = found.mixing / np.linalg.norm(found.mixing, axis=1, keepdims=True)
    return found.shift, found.log_spread, rows @ rows.T


@stage("glue")
@jax.value_and_grad
def _log_likelihood(gaussian: Gaussian, turns: Array, means: Array, moments: Array) -> Array:
    """That of some moments, summed over the poses that the kind has as a part."""
    lengths = jnp.linalg.norm(gaussian.mixing, axis=1)
    root = gaussian.mixing * (jnp.exp(gaussian.log_spread).ravel() / lengths)[:, None]
    identity = jnp.eye(len(root))

    def of_pose(turn: Array, mean: Array, moments: Array) -> Array:
        turned = einsum("ij,jk->ik", turn, root)
        covariance = einsum("ik,jk->ij", turned, turned) + LATTICE_VARIANCE * identity
        moved = mean + einsum("ij,j->i", turn, gaussian.shift.ravel())
        centring = jnp.hstack([-moved[:, None], identity])
        scatter = einsum("ij,jk,lk->il", centring, moments, centring)
        log_volume = jnp.linalg.slogdet(covariance)[1]
        return -(moments[0, 0] * log_volume + jnp.trace(jnp.linalg.solve(covariance, scatter))) / 2

    return jax.vmap(of_pose)(turns, means, moments).sum()
