"""Templates that tell classes of windows from one another, and from the background.

A mixture fitted by likelihood spends itself on what the windows of a class have in common, most
of which they share with their nearest rivals. Here the objective is the probability of each
window's label under the mixture's own log-ratios, so those come out calibrated on these windows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from compjax.core.matching import einsum, unit
from compjax.templates import ExponentialLaw, FrontEnd, PoseGrid, TemplateMixture
from compjax.templates.scoring import window_log_ratio

BACKGROUND = -1
# The log-odds that a window is background, before it is seen.
_LOG_BACKGROUND = 0.0

_BATCH = 256
# The clusters are only a start, so a few steps on a sample of each class serve.
_CLUSTERING_STEPS, _CLUSTERED = 6, 1024
# Templates are free to turn until their correlations suit this law and this null.
_RATE, _NULL_SIZE = 10.0, 120.0
_LEARNING_RATE = 0.06  # At first. It falls linearly to 0.
_LOG_WEIGHT_STEP = 0.2  # As a share of that, for the log-weights.
# The weight of a window's plain correlation with its class, which keeps templates like examples.
_LIKENESS = 1.0
# A label must win by this much, or the fit would stop as soon as the examples were barely right.
_MARGIN = 6.0
_ADAM = optax.scale_by_adam()
_unit = jax.jit(unit)

Windows = Float[np.ndarray, "window row column channel"]


class _Unconstrained(NamedTuple):
    """A mixture's parameters, without constraints."""

    templates: Float[Array, "template value"]
    log_weights: Float[Array, " template"]


def cluster_classes(
    rng: np.random.Generator,
    windows: Windows,
    labels: Int[np.ndarray, " window"],
    each: int,
    front_end: FrontEnd,
) -> TemplateMixture:
    """A start for `discriminate`, by spherical k-means: `each` templates for each class in turn."""
    centers = []
    for label in range(labels.max() + 1):
        members = rng.permutation(np.flatnonzero(labels == label))[:_CLUSTERED]
        own = _in_batches(_unit, windows[members])
        means = own[np.arange(each) % len(own)]
        for _ in range(_CLUSTERING_STEPS):
            nearest = np.eye(each, dtype=own.dtype)[(own @ means.T).argmax(axis=1)]
            means = np.asarray(_unit(nearest.T @ own + own.mean(axis=0)))
        centers.append(means)
    templates = np.concatenate(centers).reshape(-1, *windows.shape[1:])
    law = ExponentialLaw(jnp.asarray(_RATE))
    model = TemplateMixture.from_templates(templates, PoseGrid(windows.shape[1:3]), law)
    sizes = jnp.full((len(templates), 1), _NULL_SIZE, float)
    return replace(model, null="natural", null_sizes=sizes, front_end=front_end)


def discriminate(
    rng: np.random.Generator,
    model: TemplateMixture,
    windows: Windows,
    labels: Int[np.ndarray, " window"],
    epochs: int,
) -> TemplateMixture:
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


def score_windows(model: TemplateMixture, windows: Windows) -> Float[np.ndarray, "window template"]:
    """The log-ratio of each window under each template, plus the template's log-weight."""
    return _in_batches(lambda batch: _log_joints(model, batch)[0], windows)


def _in_batches(function: Callable[[Any], Array], windows: Windows) -> np.ndarray:
    """`function` of the flattened windows, in batches of one shape so that it compiles once."""
    values = windows.reshape(len(windows), -1)
    batches = np.pad(values, [(0, -len(values) % _BATCH), (0, 0)])
    results = [function(batch) for batch in batches.reshape(-1, _BATCH, values.shape[1])]
    return np.concatenate(results)[: len(values)]


def _constrained(model: TemplateMixture, free: _Unconstrained) -> TemplateMixture:
    return replace(
        model,
        templates=unit(free.templates).reshape(model.templates.shape),
        weights=jax.nn.softmax(free.log_weights),
    )


@jax.jit
def _log_joints(model: TemplateMixture, values: Array) -> tuple[Array, Array]:
    assert model.null_sizes is not None
    s = einsum("tv,wv->tw", model.templates.reshape(len(model.templates), -1), unit(values))
    log_ratios = window_log_ratio(model, model.null_sizes.T, s[None])[0]
    return (log_ratios + jnp.log(model.weights)[:, None]).T, s.T


@jax.jit
def _step(
    model: TemplateMixture,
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
