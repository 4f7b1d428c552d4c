"""Two-round EM for mixtures of Bernoulli templates, as pure functions."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from compjax.andor.bits import NOISE_FLOOR
from compjax.andor.mixture import BernoulliMixture, l1_distances, log_joints
from compjax.io.validation import check_key

# The numbers of examples and of bits that are real, in an array padded with zeros.
Extent = tuple[Int[ArrayLike, ""], Int[ArrayLike, ""]]

# One pruning often keeps an outlier or a noisy centre, and eight cost less than the first round.
# Each drops the clusters under this share of a seed's weight, and starts from its own centre.
_CUTOFFS = (0.25, 0.25, 0.25, 0.5, 0.5, 1.0, 1.0, 2.0)


class _Data(NamedTuple):
    """Padded examples, the weight of each (0 for padding), and the number of real bits."""

    bits: Float[Array, "example bit"]
    shares: Float[Array, " example"]
    size: Int[ArrayLike, ""]


@partial(jax.jit, static_argnames=("n_templates", "n_seeds"))
def two_rounds(
    key: PRNGKeyArray,
    bits: Bool[ArrayLike, "example bit"],
    n_templates: int,
    n_seeds: int,
    extent: Extent | None = None,
) -> BernoulliMixture:
    """Seed many clusters, take an EM step, prune to `n_templates`, and take another.

    This is the kernel of `two_round_em`. It checks nothing, and works under `jit` and `vmap`.

    Args:
        key: The source of randomness.
        bits: Zeros and ones, with a flat row for each example.
        n_templates: k, the number of templates to keep. Static.
        n_seeds: l, the number of clusters to seed at random examples. Static.
        extent: If `bits` is padded with zeros, its shape before that.

    Returns:
        The mixture after the second round, for the likeliest of eight prunings.
    """
    data = _data(bits, extent)
    seeds, weights = _seed(check_key(key), data, n_seeds)
    noise = _noise_between(seeds, weights > 0, data.size)
    centers, masses = _em_round(data, seeds, weights, noise)

    def second_round(attempt: Array, cutoff: Array) -> tuple[BernoulliMixture, Array]:
        heavy = masses >= cutoff * weights.max()
        first = jnp.argmax(jnp.cumsum(heavy) > attempt)  # The seeds are in random order.
        kept = _farthest_first(centers, heavy, masses > 0, first, n_templates)
        even = jnp.ones(n_templates) / n_templates
        model = _with_noise(data, *_em_round(data, kept, even, noise))
        return model, _e_step(data, model)[1]

    models, objectives = jax.vmap(second_round)(jnp.arange(len(_CUTOFFS)), jnp.array(_CUTOFFS))
    return jax.tree.map(lambda x: x[objectives.argmax()], models)


@jax.jit
def bernoulli_em_step(
    model: BernoulliMixture, bits: Bool[ArrayLike, "example bit"], extent: Extent | None = None
) -> tuple[BernoulliMixture, Float[Array, ""]]:
    """Take one step of EM for a `BernoulliMixture`, as a pure function.

    Args:
        model: The current mixture, with flat templates.
        bits: Zeros and ones, with a flat row for each example.
        extent: If `bits` is padded with zeros, its shape before that.

    Returns:
        The next model, and the mean log-likelihood of the current one. The next one's is no lower.
    """
    data = _data(bits, extent)
    flips, objective = _e_step(data, model)
    templates, weights = _m_step(data, flips, model.templates, model.weights, model.noise)
    return _with_noise(data, templates, weights), objective


def _data(bits: ArrayLike, extent: Extent | None) -> _Data:
    values = jnp.asarray(bits, float)
    count, size = values.shape if extent is None else extent
    return _Data(values, (jnp.arange(len(values)) < count) / count, size)


def _seed(key: PRNGKeyArray, data: _Data, n_seeds: int) -> tuple[Array, Array]:
    """Distinct examples at random, with equal weights. Padding comes last, with none."""
    real = data.shares > 0
    chosen = jnp.argsort(jax.random.uniform(key, real.shape) + ~real)[:n_seeds]
    return data.bits[chosen], real[chosen] / real[chosen].sum()


def _noise_between(seeds: Array, real: Array, size: ArrayLike) -> Float[Array, ""]:
    """The nearest two seeds copy one template, and so differ in 2 q (1 - q) of their bits."""
    pairs = jnp.triu(real[:, None] & real[None], 1)
    variance = jnp.min(l1_distances(seeds, seeds), where=pairs, initial=jnp.inf) / (2 * size)
    noise = (1 - jnp.sqrt(jnp.maximum(1 - 4 * variance, 0))) / 2
    return jnp.clip(noise, NOISE_FLOOR, 0.45)  # At 0.5 every cluster would get every example.


def _em_round(data: _Data, centers: Array, weights: Array, noise: Array) -> tuple[Array, Array]:
    """One round at a fixed noise, with distances to the centres as they are, and not rounded."""
    return _m_step(data, l1_distances(data.bits, centers), centers, weights, noise)


def _e_step(data: _Data, model: BernoulliMixture) -> tuple[Array, Float[Array, ""]]:
    """Each example's distance from each pattern, and the mean log-likelihood."""
    flips = l1_distances(data.bits, model.patterns.astype(float))
    log_probs = jax.nn.logsumexp(log_joints(flips, model.weights, model.noise, data.size), axis=1)
    return flips, jnp.sum(data.shares * log_probs)


def _m_step(
    data: _Data, flips: Array, centers: Array, weights: Array, noise: Array
) -> tuple[Float[Array, "cluster bit"], Float[Array, " cluster"]]:
    """Each cluster's mean and weight. One that gets no example stays where it was."""
    extra_flips = flips - flips.min(axis=1, keepdims=True)
    shares = jax.nn.softmax(log_joints(extra_flips, weights, noise, 0)) * data.shares[:, None]
    masses = shares.sum(axis=0)[:, None]
    sums = jnp.matmul(shares.T, data.bits, precision="highest")
    alive = masses > jnp.finfo(float).eps ** 2
    means = jnp.where(alive, sums / jnp.where(alive, masses, 1), centers)
    return jnp.minimum(means, 1), masses[:, 0]


def _with_noise(data: _Data, templates: Array, weights: Array) -> BernoulliMixture:
    """A bit whose mean is t disagrees with its rounding in min(t, 1 - t) of the examples."""
    flips = jnp.sum(weights[:, None] * jnp.minimum(templates, 1 - templates))
    return BernoulliMixture(templates, weights, jnp.maximum(flips / data.size, NOISE_FLOOR))


def _farthest_first(centers: Array, heavy: Array, used: Array, first: Array, count: int) -> Array:
    """Farthest-first traversal: `count` centres from `first`. Light ones are a last resort."""

    def take(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        gaps, index = state
        gaps = jnp.minimum(gaps, jnp.abs(centers - centers[index][None]).sum(axis=1))
        fresh = used & (gaps > 0.5)
        eligible = jnp.where((fresh & heavy).any(), fresh & heavy, fresh)
        farthest = jnp.argmax(jnp.where(eligible, gaps, -1))
        return (gaps, farthest), farthest

    start = jnp.full_like(centers[:, 0], jnp.inf), first
    return centers[jnp.append(first, jax.lax.scan(take, start, length=count - 1)[1])]
