"""Stepwise EM: an M-step after every mini-batch, from a running average of the E-step's sums.

Step k gives its mini-batch the weight (k + 1) ** -0.6, so the first replaces the average and the
noise of later ones dies away. The sums are scaled to the whole set, which keeps the prior as weak
as it is in full EM.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from compjax.inference.fit import Status
from compjax.inference.templates.climbing import Climb, Climbs
from compjax.inference.templates.corpus import Corpus
from compjax.inference.templates.expectation import Sums
from compjax.inference.templates.resident import Resident
from compjax.inference.templates.step import StepInfo, conclude, gather
from compjax.io.lazy import read_ahead
from compjax.templates.mixture import TemplateMixture

_DECAY = 0.6
_WINDOW = 20

# An eigendecomposition for each mini-batch would cost more than the mini-batch.
_gather = partial(gather, exact=False)


def stepwise_em(
    climbs: Climbs,
    corpus: Corpus,
    seeds: Sequence[int],
    batch_size: int,
    max_steps: int,
    tolerance: float,
    keep_history: bool,
) -> Iterator[Climbs]:
    """Yield every fit's state after each mini-batch. `seeds` has a number for each set."""

    def draw(step: int) -> Resident:
        return corpus.sample([np.random.default_rng((seed, step)) for seed in seeds], batch_size)

    steps = range(max(climb.steps for climb in climbs.values()) + 1, max_steps + 1)
    for step, block in zip(steps, read_ahead(map(draw, steps)), strict=True):
        going = {fit: x for fit, x in climbs.items() if x.goes_on(max_steps)}
        if not going:
            return
        climbs = dict(climbs)
        for fit, sums in block.total(
            _gather, {fit: x.proposal for fit, x in going.items()}
        ).items():
            climb, weight = going[fit], (step + 1) ** -_DECAY
            running = climb.sums or tuple(jax.device_get(jax.tree.leaves(sums)))
            update = _update(climb.proposal, running, sums, weight, corpus.size_of(fit))
            following, info, running = jax.device_get(update)
            advanced = replace(climb.advanced(following, info, keep_history), sums=running)
            climbs[fit] = _judged(climb, advanced, tolerance)
        yield climbs


@jax.jit
def _update(
    model: TemplateMixture, running: tuple[Any, ...], sums: Sums, weight: float, n_images: int
) -> tuple[TemplateMixture, StepInfo, tuple[Any, ...]]:
    leaves, structure = jax.tree.flatten(sums)
    scale = weight * n_images / sums.n_images
    mixed = [(1 - weight) * old + scale * new for old, new in zip(running, leaves, strict=True)]
    following, info = conclude(model, jax.tree.unflatten(structure, mixed))
    return following, info, tuple(mixed)


def _judged(climb: Climb, advanced: Climb, tolerance: float) -> Climb:
    """One step is too noisy to judge by, so the last few are set against the few before."""
    trace = advanced.objective
    if climb.steps >= 0 and not np.isfinite(trace[-1]):
        return climb.ended(Status.NOT_FINITE)
    if tolerance == 0 or len(trace) < 2 * _WINDOW:
        return advanced
    before, after = trace[-2 * _WINDOW :].reshape(2, -1).mean(axis=1)
    settled = after - before <= _WINDOW * tolerance * abs(before)
    return advanced.ended(Status.CONVERGED) if settled else advanced
