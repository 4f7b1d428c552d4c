"""Corrections: what was rejected or missed moves the odds of whatever looks like it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.core.chunking import in_batches
from compjax.inference.voting.finding import Candidates
from compjax.inference.voting.looks import (
    BATCH,
    Look,
    Sight,
    blocks_of,
    frames_of,
    see,
    standardised,
)
from compjax.inference.voting.scene import Scene
from compjax.io.schema import check_finite, check_range, check_shapes
from compjax.io.storage import storable

_KNEE = 3.0  # Log-odds beyond this are compressed, so that one mark can overrule a sure likeness.

Looks = tuple[Float[np.ndarray, "box feature"], ...]


@storable("corrections")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Corrections:
    """A sum of Gaussian kernels, one about each marked candidate.

    Attributes:
        words: The `looks_of` those candidates, side by side.
        gains: The precision of the kernel along each feature.
        readouts: What each word adds to the `compressed` log-odds, and to each class.
    """

    words: Float[Array, "word feature"] | np.ndarray
    gains: Float[Array, " feature"] | np.ndarray
    readouts: Float[Array, "word 1+class"] | np.ndarray

    def applied(
        self, looks: Looks, candidates: Candidates, log_odds: Float[np.ndarray, " candidate"]
    ) -> tuple[Candidates, np.ndarray]:
        """Some candidates with their classes corrected, and their corrected log-odds."""
        words, gains, readouts = map(np.asarray, (self.words, self.gains, self.readouts))
        said = kernel(np.hstack(looks), words, gains) @ readouts
        moved = _KNEE * np.sinh((compressed(log_odds) + said[:, 0]) / _KNEE)
        return candidates._replace(classes=candidates.classes + said[:, 1:]), moved

    def _check_stored(self) -> None:
        check_finite(self)
        n_words, n_features = np.shape(self.words)
        check_shapes(self, gains=(n_features,), readouts=(n_words, np.shape(self.readouts)[-1]))
        check_range("gains", self.gains, 0, 1e9)


def compressed(log_odds: np.ndarray) -> np.ndarray:
    """The scale on which corrections add."""
    return _KNEE * np.arcsinh(log_odds / _KNEE)


def kernel(looks: np.ndarray, words: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """How alike each look and each word are: 1 if they are equal, and 0 if they are far apart."""
    looks, words = (np.sqrt(gains) * x.astype(float) for x in (looks, words))
    lengths = np.square(looks).sum(axis=1)[:, None] + np.square(words).sum(axis=1)
    return np.exp(2 * looks @ words.T - lengths)


def looks_of(
    look: Look, scene: Scene, boxes: Float[np.ndarray, "box 4"], zoom: float, edges: bool
) -> Looks:
    """The second look's blocks of features for some boxes; and last their plain colour."""
    sight = see(scene, frames_of(boxes), zoom)
    return tuple(in_batches(lambda x: _looks(look.mean, look.scales, x, edges), sight, BATCH))


@jax.jit
def _looks(mean: Array, scales: Array, sight: Sight, edges: float) -> list[Array]:
    blocks = blocks_of(sight, edges, None, None)
    ends = np.cumsum([x.shape[1] for x in blocks])
    # The other blocks leave brightness and colour out, and a user may well tell things by them.
    color = sight.fine[:, 2:5, 2:5, -3:].mean(axis=(1, 2))
    return [*jnp.split(standardised(blocks, mean, scales), ends[:-1], axis=1), color]
