"""Learning how much each pixel of each template should count."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from tqdm import tqdm

from compjax.inference.fit import Fit, Status
from compjax.inference.templates.maximisation import log_prior
from compjax.templates.batches import Batch, sum_chunks
from compjax.templates.mixture import TemplateMixture
from compjax.templates.parameters import normalise_templates
from compjax.templates.scoring import evidence, pose_templates, score_chunk

# Adam's learning rates. The masks' logits have far to go, and EM has already fitted the rest.
_MASK_RATE, _OTHER_RATE = 0.4, 0.03
_FIRST_LOGIT = 2.0  # Every pixel starts nearly on, but where the sigmoid still has a slope.
# Adam's steps do not all gain, so it stops only after several in a row gain less than this share.
_TOLERANCE, _PATIENCE = 3e-4, 4
_OPTIMISER = optax.scale_by_adam(b1=0.7, b2=0.95)


def learn_masks(
    fit: Fit[TemplateMixture], batches: Sequence[Batch], max_steps: int, bar: tqdm
) -> Fit[TemplateMixture]:
    """Carry a fit on by Adam on masks, templates and laws. Only models that gain are kept."""
    start = fit.model
    # Unconstrained parameters, each of order 1: mask logits, templates, and the law's logarithm.
    free = (
        jnp.full((len(start.templates), *start.poses.shape), _FIRST_LOGIT, float),
        start.templates * np.sqrt(start.templates[0].size),
        jax.tree.map(jnp.log, start.law),
    )
    state, trace, models = _OPTIMISER.init(free), list(fit.objective), [start]
    status, idle = Status.MAX_STEPS, 0
    for _ in range(max_steps):
        model, objective, free, state = _step(start, free, state, batches)
        gain = float(objective) - trace[-1]
        if gain > 0:
            trace.append(float(objective))
            models.append(model)
        idle = 0 if gain > _TOLERANCE * abs(trace[-1]) else idle + 1
        bar.update()
        if idle == _PATIENCE:
            status = Status.CONVERGED if np.isfinite(gain) else Status.NOT_FINITE
            break
    history = (*fit.history, *models[1:]) if fit.history else ()
    return Fit(models[-1], np.array(trace), len(trace) - 1, status, history)


def _masked(start: TemplateMixture, free: tuple[Array, Array, Any]) -> TemplateMixture:
    logits, templates, log_law = free
    return replace(
        start,
        masks=jax.nn.sigmoid(logits) * start.poses.support[None],
        templates=normalise_templates(templates, start.poses),
        law=jax.tree.map(jnp.exp, log_law),
    )


@jax.jit
def _step(
    start: TemplateMixture, free: Any, state: optax.OptState, batches: Sequence[Batch]
) -> tuple[TemplateMixture, Float[Array, ""], Any, optax.OptState]:
    def log_ratio(free: Any, chunk: Batch) -> Array:
        model = _masked(start, free)
        _, scores = evidence(score_chunk(model, pose_templates(model), chunk))
        return scores.sum(where=chunk.indices >= 0)

    # A gradient for each chunk, since one through the whole loop would store every chunk's maps.
    terms = [sum_chunks(lambda x: jax.value_and_grad(log_ratio)(free, x), b) for b in batches]
    terms.append(jax.value_and_grad(lambda x: log_prior(_masked(start, x)))(free))
    count = sum((batch.indices >= 0).sum() for batch in batches)
    objective, gradient = jax.tree.map(lambda *x: sum(x) / count, *terms)
    (masks, *others), state = _OPTIMISER.update(gradient, state)
    updates = (_MASK_RATE * masks, *optax.tree.scale(_OTHER_RATE, others))
    return _masked(start, free), objective, optax.apply_updates(free, updates), state
