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

from compjax.templates import ExponentialLaw, FrontEnd, PoseGrid, TemplateMixture
from compjax.templates.matching import einsum, unit
from compjax.templates.scoring import window_log_ratio

BACKGROUND = -1
# The log-odds that a window is background, before it is seen.
_LOG_BACKGROUND = 0.0

_BATCH = 256
_CLUSTERING_STEPS = 6
_CLUSTERED = 1024
# Templates are free to turn until their correlations suit this law and this null.
_RATE, _NULL_SIZE = 10.0, 120.0
_STEP = 0.06
# The weight of a window's plain correlation with its class, which keeps templates like examples.
_LIKENESS = 1.0
# A label must win by this much, or the fit would stop as soon as the examples were barely right.
_MARGIN = 6.0
_ADAM = optax.scale_by_adam()
_unit = jax.jit(unit)

Windows = Float[np.ndarray, "window row column channel"]


class _Free(NamedTuple):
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
    """A start for `discriminate`: `each` templates for class 0, then for class 1, and so on."""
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
    """Raise the probability of the labels, by Adam. A label is a class, or `BACKGROUND`."""
    free = _Free(model.templates.reshape(len(model.templates), -1), jnp.log(model.weights))
    owners = np.arange(len(model.templates)) // (len(model.templates) // (labels.max() + 1))
    state, values = _ADAM.init(free), windows.reshape(len(windows), -1)
    steps = epochs * len(labels) // _BATCH
    for step in range(steps):
        batch, pace = rng.integers(len(values), size=_BATCH), _STEP * (1 - step / steps)
        free, state = _step(model, free, state, values[batch], labels[batch, None] == owners, pace)
        jax.block_until_ready(free)  # Batches would otherwise pile up in the queue.
    return _bound(model, free)


def score_windows(model: TemplateMixture, windows: Windows) -> Float[np.ndarray, "window template"]:
    """The log-ratio of each window under each template, plus the template's log-weight."""
    return _in_batches(lambda batch: _log_joints(model, batch)[0], windows)


def _in_batches(function: Callable[[Any], Array], windows: Windows) -> np.ndarray:
    """`function` of the flattened windows, in batches of one shape so that it compiles once."""
    values = windows.reshape(len(windows), -1)
    batches = np.pad(values, [(0, -len(values) % _BATCH), (0, 0)])
    results = [function(batch) for batch in batches.reshape(-1, _BATCH, values.shape[1])]
    return np.concatenate(results)[: len(values)]


def _bound(model: TemplateMixture, free: _Free) -> TemplateMixture:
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
    model: TemplateMixture, free: _Free, state: Any, values: Array, own: Array, pace: float
) -> tuple[_Free, Any]:
    def loss(free: _Free) -> Array:
        joints, s = _log_joints(_bound(model, free), values)
        labelled = own.any(axis=1)
        joints -= jnp.where(labelled[:, None], _MARGIN * own, -_MARGIN)
        total = jnp.logaddexp(jax.nn.logsumexp(joints, axis=1), _LOG_BACKGROUND)
        right = jax.nn.logsumexp(jnp.where(own, joints, -1e9), axis=1)
        right += _LIKENESS * jnp.where(own, s, -1).max(axis=1)
        return jnp.mean(total - jnp.where(labelled, right, _LOG_BACKGROUND))

    moves, state = _ADAM.update(jax.grad(loss)(free), state)
    sizes = _Free(*jnp.array([values.shape[1] ** -0.5, 0.2]))
    return jax.tree.map(lambda x, move, size: x - pace * size * move, free, moves, sizes), state
