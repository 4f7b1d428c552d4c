"""Stepwise EM: an M-step after every mini-batch, from a running average of the E-step's sums.

The sums are scaled to the whole set, which keeps the prior as weak as it is in full EM.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from compjax.inference.fit import Status, stepwise_settled, stepwise_weight
from compjax.inference.templates.corpus import Corpus
from compjax.inference.templates.em import EMState, EMStates
from compjax.inference.templates.resident import Resident
from compjax.inference.templates.settings import EMSettings
from compjax.inference.templates.step import StepInfo, e_step, m_step
from compjax.io.lazy import read_ahead
from compjax.templates.mixture import TemplateMixture

# An eigendecomposition for each mini-batch would cost more than the mini-batch.
_e_step = partial(e_step, exact=False)


def stepwise_em(
    states: EMStates, corpus: Corpus, em: EMSettings, seeds: Sequence[int]
) -> Iterator[EMStates]:
    """Yield every fit's state after each mini-batch. `seeds` has a number for each set."""

    def draw(step: int) -> Resident:
        assert em.batch_size is not None
        return corpus.sample([np.random.default_rng((seed, step)) for seed in seeds], em.batch_size)

    steps = range(max(state.steps for state in states.values()) + 1, em.max_steps + 1)
    for step, block in zip(steps, read_ahead(map(draw, steps)), strict=True):
        going = {fit: x for fit, x in states.items() if x.goes_on(em.max_steps)}
        if not going:
            return
        states = dict(states)
        proposals = {fit: state.proposal for fit, state in going.items()}
        for fit, sums in block.total(_e_step, proposals).items():
            state, weight = going[fit], stepwise_weight(step)
            running = state.sums or tuple(jax.device_get(jax.tree.leaves(sums)))
            update = _update(state.proposal, running, sums, weight, corpus.size_of(fit))
            following, info, running = jax.device_get(update)
            advanced = replace(state.advanced(following, info, em.keep_history), sums=running)
            states[fit] = _accept_or_end(state, advanced, em.tolerance)
        yield states


@jax.jit
def _update(
    model: TemplateMixture, running: tuple[Any, ...], sums: Any, weight: float, n_images: int
) -> tuple[TemplateMixture, StepInfo, tuple[Any, ...]]:
    """Move the running sums `weight` of the way to a mini-batch's, and take an M-step."""
    leaves, structure = jax.tree.flatten(sums)
    scale = weight * n_images / sums.n_images
    mixed = [(1 - weight) * old + scale * new for old, new in zip(running, leaves, strict=True)]
    following, info = m_step(model, jax.tree.unflatten(structure, mixed))
    return following, info, tuple(mixed)


def _accept_or_end(state: EMState, advanced: EMState, tolerance: float) -> EMState:
    trace = advanced.objective
    if state.steps >= 0 and not np.isfinite(trace[-1]):
        return state.ended(Status.NOT_FINITE)
    return advanced.ended(Status.CONVERGED) if stepwise_settled(trace, tolerance) else advanced
