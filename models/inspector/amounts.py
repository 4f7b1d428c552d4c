"""How much of each word a picture holds, wherever it lies."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.cluster.vq import kmeans2

from compjax.core.matching import einsum
from compjax.models.inspector.parts import Parts
from compjax.models.inspector.settings import Settings

_CHANNELS, _STEPS, _SAMPLES = 32, 12, 8192


def learn_words(
    rng: np.random.Generator, layouts: Parts, settings: Settings
) -> Float[Array, "word channel"]:
    """Clusters of the good cells, each begun from cells that lie far apart."""
    cells = np.asarray(layouts.cells, float)[..., :_CHANNELS]
    rows = rng.permutation(cells.reshape(-1, cells.shape[-1]))[:_SAMPLES]
    rows += rng.normal(0, 1e-3, rows.shape)  # A drawing may have fewer kinds of cell than words.
    with warnings.catch_warnings(action="ignore"):  # A word that ends empty does no harm.
        found = [kmeans2(rows, x, _STEPS, minit="++", seed=rng)[0] for x in settings.clusterings]
    return jnp.asarray(np.vstack(found), "float32")


def memberships(cells: Array, words: Array, settings: Settings) -> Float[Array, "... word"]:
    """The share of each cell that each word of a clustering takes."""
    rows = cells[..., : words.shape[1]].reshape(-1, words.shape[1])
    nearness = 2 * einsum("pc,wc->pw", rows, words) - jnp.sum(words**2, axis=1)[None]
    logits = nearness / (settings.softness * words.var(axis=0).sum())
    groups = jnp.split(logits, np.cumsum(settings.clusterings)[:-1], axis=1)
    return jnp.hstack([jax.nn.softmax(x) for x in groups]).reshape(*cells.shape[:-1], -1)


@jax.jit
def surpluses(
    parts: Parts, layouts: Parts, words: Array, settings: Settings
) -> Float[Array, "layout word"]:
    """How much more of each word a picture has than each layout, in the cells that both saw.

    The unit is the root of the two amounts, since a word varies by the cells along its edges.
    """
    own, good = (memberships(x, words, settings) for x in (parts.cells[None], layouts.cells))
    both = (parts.seen[None] * layouts.seen)[..., None]
    found, expected = (jnp.sum(both * x, axis=(1, 2)) for x in (own, good))
    return (found - expected) * jax.lax.rsqrt(found + expected + 4)
