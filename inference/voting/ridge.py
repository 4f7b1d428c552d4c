"""Words, and what they say: ridge regression on responses, from statistics that add.

Examples fall into folds. A fold is held out by subtracting its share of the statistics.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, ArrayLike, Float, Int

from compjax.core.chunking import spans
from compjax.core.matching import einsum

_ROWS = 512  # Examples that are added in one step.
_JITTER = 1e-2  # Keeps the Gram matrix of words that are nearly alike invertible in float32.


def unit(x: Array) -> Array:
    """Vectors of length one, or zeros for zeros."""
    return x * jax.lax.rsqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-12)


def responses(
    cells: Float[Array, "cell feature"],
    words: Float[Array, "word feature"],
    gains: Float[Array, " feature"],
) -> Float[Array, "cell word"]:
    """exp(kappa (s - 1)), for the correlation s of each cell with each word.

    Both are blocks of unit length. A feature's gain is its block's share of kappa.
    """
    weighted = words * gains[None]
    return jnp.exp(einsum("cf,wf->cw", cells, weighted) - jnp.sum(weighted * words, axis=1)[None])


def block_gains(lengths: Any, weights: Any, sharpness: float) -> Float[np.ndarray, " feature"]:
    """The `gains` for blocks of these lengths, which count in proportion to `weights`."""
    return np.repeat(sharpness * np.divide(weights, np.sum(weights)), lengths).astype(np.float32)


class Moments(NamedTuple):
    """R'WR and R'WY for each fold, with responses R, weights W and targets Y."""

    gram: Float[np.ndarray, "fold word word"]
    cross: Float[np.ndarray, "fold word output"]

    def loss(self, weights: Float[np.ndarray, "fold word output"]) -> float:
        """Each fold's squared error under its own weights, less that of predicting zero."""
        return float(np.sum(weights * (self.gram @ weights - 2 * self.cross)))


class Ridge(NamedTuple):
    """Kernel ridge regression, with the words as the Nyström basis.

    Attributes:
        whitener: Makes the words' responses to each other orthonormal. So the penalty is on the
            roughness of the function, and the statistics are well conditioned in float32.
    """

    words: Float[Array, "word feature"]
    gains: Float[Array, " feature"]
    whitener: Float[Array, "word word"]

    @classmethod
    def of(cls, words: ArrayLike, gains: ArrayLike) -> Self:
        """The regression on some words."""
        return cls(jnp.asarray(words), jnp.asarray(gains), _whitener(words, gains))

    def blank(self, n_folds: int, n_outputs: int) -> Moments:
        """The statistics of no examples."""
        count = len(self.words)
        return Moments(*(np.zeros((n_folds, count, n), np.float32) for n in (count, n_outputs)))

    def add(
        self,
        moments: Moments,
        cells: Float[np.ndarray, "cell feature"],
        targets: Float[np.ndarray, "cell output"],
        weights: Float[np.ndarray, " cell"],
        folds: Int[np.ndarray, " cell"],
    ) -> Moments:
        """Add examples to `moments`, in place, and return it."""
        for fold in np.unique(folds[weights > 0]):
            own = np.flatnonzero((folds == fold) & (weights > 0))
            for span in spans(len(own), _ROWS):
                rows = np.resize(own[span], _ROWS)
                counted = weights[rows] * (np.arange(_ROWS) < span.stop - span.start)
                found = _moments(
                    self, cells[rows], *(x.astype("f") for x in (targets[rows], counted))
                )
                moments.gram[fold] += np.asarray(found[0])
                moments.cross[fold] += np.asarray(found[1])
        return moments

    def readouts(self, weights: Float[np.ndarray, "... word output"]) -> np.ndarray:
        """What multiplies `responses`, for some weights from `solve`."""
        return np.asarray(self.whitener) @ weights


def solve(moments: Moments, penalty: float) -> Float[np.ndarray, "fold+1 word output"]:
    """The weights without each fold in turn, and last those with all. A lone fold is kept."""
    gram, cross = moments.gram.sum(axis=0), moments.cross.sum(axis=0)
    whole = _solved(gram, cross, penalty)
    if len(moments.gram) == 1:
        return np.stack([whole, whole])
    without = [_solved(gram - g, cross - c, penalty) for g, c in zip(*moments, strict=True)]
    return np.stack([*without, whole])


@jax.jit
def _whitener(words: Array, gains: Array) -> Array:
    identity = jnp.eye(len(words), dtype=words.dtype)
    among = responses(words, words, gains)
    return solve_triangular(jnp.linalg.cholesky(among + _JITTER * identity), identity, lower=True).T


@jax.jit
def _moments(ridge: Ridge, cells: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
    roots = jnp.sqrt(weights)[:, None]
    white = roots * einsum("cw,wv->cv", responses(cells, ridge.words, ridge.gains), ridge.whitener)
    across = jax.lax.optimization_barrier(white.T)  # A product over first axes is thrice as slow.
    return einsum("wc,cv->wv", across, white), einsum("wc,co->wo", across, roots * targets)


@jax.jit
def _solved(gram: Array, cross: Array, penalty: float) -> Array:
    lower = jnp.linalg.cholesky(gram + penalty * jnp.eye(len(gram), dtype=gram.dtype))
    return cho_solve((lower, True), cross)
