"""Templates that tell classes of windows from one another, and from the background.

A mixture fitted by likelihood spends itself on what the windows of a class have in common, most
of which they share with their nearest rivals. Here the objective is the probability of each
window's label under the templates' own log-ratios, so those come out calibrated on these windows.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from compjax.core.chunking import in_chunks
from compjax.core.clustering import spherical_k_means, unit_rows
from compjax.core.matching import einsum, unit
from compjax.evidence import Margins
from compjax.templates import FrontEnd

BACKGROUND = -1
# The log-odds that a window is background, before it is seen.
_LOG_BACKGROUND = 0.0

_BATCH = 256
# The clusters are only a start, so a few steps on a sample of each class serve.
_CLUSTERING_STEPS, _CLUSTERED = 6, 1024
# The curve of `Margins` is fixed, and templates turn until their correlations suit it. It is even
# at s = 0.31, and its floor keeps one unreadable character from ruling out a string.
_GAIN, _BIAS, _CURVATURE = 9.5, -9.1, 58.0
_LEARNING_RATE = 0.06  # At first. It falls linearly to 0.
_LOG_WEIGHT_STEP = 0.2  # As a share of that, for the log-weights.
# The weight of a window's plain correlation with its class, which keeps templates like examples.
_LIKENESS = 1.0
# A label must win by this much, or the fit would stop as soon as the examples were barely right.
_MARGIN = 6.0
_ADAM = optax.scale_by_adam()

Windows = Float[np.ndarray, "window row column channel"]


class _Unconstrained(NamedTuple):
    """The parameters that are learned, without constraints."""

    templates: Float[Array, "template value"]
    log_weights: Float[Array, " template"]


def cluster_classes(
    rng: np.random.Generator,
    windows: Windows,
    labels: Int[np.ndarray, " window"],
    each: int,
    front_end: FrontEnd,
) -> Margins:
    """A start for `discriminate`, by spherical k-means: `each` templates for each class in turn."""
    centers = []
    for label in range(labels.max() + 1):
        members = rng.permutation(np.flatnonzero(labels == label))[:_CLUSTERED]
        own = unit_rows(windows[members])
        start = (own @ own[np.arange(each) % len(own)].T).argmax(axis=1)
        centers.append(spherical_k_means(own, start, each, _CLUSTERING_STEPS)[0])
    templates = jnp.asarray(np.concatenate(centers).reshape(-1, *windows.shape[1:]), float)
    ones = jnp.ones(len(templates))
    return Margins(templates, ones / len(ones), _GAIN * ones, _BIAS * ones, front_end, _CURVATURE)


def discriminate(
    rng: np.random.Generator,
    model: Margins,
    windows: Windows,
    labels: Int[np.ndarray, " window"],
    epochs: int,
) -> Margins:
    """Minimise the cross-entropy with a margin, by Adam. A label is a class, or `BACKGROUND`."""
    free = _Unconstrained(model.templates.reshape(len(model.templates), -1), jnp.log(model.weights))
    owners = np.arange(len(model.templates)) // (len(model.templates) // (labels.max() + 1))
    state, values = _ADAM.init(free), windows.reshape(len(windows), -1)
    steps = epochs * len(labels) // _BATCH
    for step in range(steps):
        batch = rng.integers(len(values), size=_BATCH)
        is_own = labels[batch, None] == owners
        learning_rate = _LEARNING_RATE * (1 - step / steps)
        free, state = _step(model, free, state, values[batch], is_own, learning_rate)
        jax.block_until_ready(free)  # Batches would otherwise pile up in the queue.
    return _constrained(model, free)


def score_windows(evidence: Any, windows: Windows) -> Float[np.ndarray, "window template"]:
    """The log-ratio of each window under each template, plus the template's log-weight."""
    values = windows.reshape(len(windows), -1)
    return in_chunks(lambda chunk: _log_joints(evidence, chunk)[0], values, 2 * values.shape[1])


def _constrained(model: Margins, free: _Unconstrained) -> Margins:
    return replace(
        model,
        templates=unit(free.templates).reshape(model.templates.shape),
        weights=jax.nn.softmax(free.log_weights),
    )


@jax.jit
def _log_joints(evidence: Any, values: Array) -> tuple[Array, Array]:
    """The log-joints and the correlations, for `CorrelationEvidence` that has one fine pose."""
    filters, _, sizes = evidence.posed()
    s = einsum("tv,wv->tw", filters.reshape(len(evidence.weights), -1), unit(values))
    return evidence.log_joints(s[None], sizes[..., None])[0].T, s.T


@jax.jit
def _step(
    model: Margins,
    free: _Unconstrained,
    state: Any,
    values: Array,
    own: Array,
    learning_rate: float,
) -> tuple[_Unconstrained, Any]:
    def loss(free: _Unconstrained) -> Array:
        joints, s = _log_joints(_constrained(model, free), values)
        labelled = own.any(axis=1)
        joints -= jnp.where(labelled[:, None], _MARGIN * own, -_MARGIN)
        total = jnp.logaddexp(jax.nn.logsumexp(joints, axis=1), _LOG_BACKGROUND)
        right = jax.nn.logsumexp(jnp.where(own, joints, -1e9), axis=1)
        right += _LIKENESS * jnp.where(own, s, -1).max(axis=1)
        return jnp.mean(total - jnp.where(labelled, right, _LOG_BACKGROUND))

    moves, state = _ADAM.update(jax.grad(loss)(free), state)
    # Adam moves each entry by about 1, and those of a unit template are about 1 / sqrt(n).
    sizes = _Unconstrained(*jnp.array([values.shape[1] ** -0.5, _LOG_WEIGHT_STEP]))
    free = jax.tree.map(lambda x, move, size: x - learning_rate * size * move, free, moves, sizes)
    return free, state
