"""Bringing the start of a large fit close to its end, by EM on mini-batches that grow.

Full EM spends most of its steps on a slow drift, whose direction a few hundred images already show.
So the first steps take that few, with momentum, and the later ones take more to settle the noise.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from compjax.core.compiling import stage
from compjax.inference.templates.corpus import Corpus
from compjax.inference.templates.resident import Models, Resident
from compjax.inference.templates.step import e_step, m_step
from compjax.io.lazy import read_ahead
from compjax.io.progress import progress_bar
from compjax.templates.mixture import TemplateMixture
from compjax.templates.parameters import normalise_templates
from compjax.templates.pose_search import pose_search

# A mini-batch is one or more draws, which have one size and so share a compiled program.
_LEAST_DRAW, _DRAW_PER_TEMPLATE = 512, 32
# Each phase's steps, the draws in a step, and the momentum.
_PHASES = ((160, 1, 0.85), (40, 4, 0.85), (16, 16, 0.7), (8, 64, 0.5), (4, 256, 0.3))
_LEAST_DRAWS = 16  # A set that holds fewer gains too little over full EM.

_e_step = functools.partial(e_step, exact=False)


def warmed(models: Models, corpus: Corpus, seeds: Sequence[int], progress: bool) -> Models:
    """The models, with those of large sets moved on. `seeds` has a number for each set."""
    size = max(_LEAST_DRAW, _DRAW_PER_TEMPLATE * len(corpus.like.templates))
    large = {fit: x for fit, x in models.items() if corpus.size_of(fit) >= _LEAST_DRAWS * size}
    if not (large and pose_search(corpus.like.poses).is_monotone):  # Registration does not drift.
        return models
    rngs = [np.random.default_rng((seed, 0, 0, 0)) for seed in seeds]
    pools = corpus.pools(rngs)
    held = {fit: len(pools[corpus.owners[fit]]) // size for fit in large}
    phases = [phase for phase in _PHASES if phase[1] <= max(*held.values(), 1)]

    def draws() -> Iterator[Resident]:
        for _ in range(sum(steps * count for steps, count, _ in phases)):
            sets = [_drawn(rng, pool, size) for rng, pool in zip(rngs, pools, strict=True)]
            yield Resident.of(corpus.like, sets, corpus.owners, corpus.mesh)

    coming, ahead = read_ahead(draws()), dict(large)
    schedule = [(count, momentum) for steps, count, momentum in phases for _ in range(steps)]
    for count, momentum in progress_bar(schedule, "mini-batches", show=progress):
        going, sums = {fit: ahead[fit] for fit in large if count <= max(held[fit], 1)}, None
        for _ in range(count):
            sums = next(coming).total(_e_step, going, sums)
        for fit, own in (sums or {}).items():
            step = _momentum_step(large[fit], ahead[fit], own, corpus.size_of(fit), momentum)
            large[fit], ahead[fit] = jax.device_get(step)
    return models | large


def _drawn(rng: np.random.Generator, pool: Any, size: int) -> Any:
    picks = rng.choice(len(pool), min(size, len(pool)), replace=False)
    return [pool[index] for index in picks] if isinstance(pool, list) else pool[picks]


def _momentum_step(
    model: TemplateMixture, ahead: TemplateMixture, sums: Any, n_images: int, momentum: float
) -> tuple[TemplateMixture, TemplateMixture]:
    """Nesterov's step: the M-step from `ahead`, and a model further on the same way."""
    sums = jax.device_get(sums)
    # Scaled to the whole set, the sums leave the prior as weak as it is in full EM.
    following, _ = m_step(ahead, jax.tree.map(lambda x: x * (n_images / sums.n_images), sums))
    return following, _extrapolated(model, following, momentum)


@stage("glue")
def _extrapolated(old: TemplateMixture, new: TemplateMixture, share: float) -> TemplateMixture:
    further = new.templates + share * (new.templates - old.templates)
    return replace(new, templates=normalise_templates(further, new.poses))
