"""Finding good templates to start from, by moves that EM itself cannot make.

A round proposes many templates, scores every image against each in all its poses, keeps the set
that explains the images best, and settles it with a few EM steps. That one move merges, splits,
recentres and reseeds.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from compjax.inference.templates.candidates import averages, exemplars
from compjax.inference.templates.resident import Models, Resident
from compjax.templates.alignment import Alignment
from compjax.templates.mixture import TemplateMixture

MAX_ROUNDS = 8

_SAMPLE = 1024
_SAMPLE_PER_TEMPLATE = 8
_EXEMPLARS = 32
_EXEMPLARS_PER_TEMPLATE = 4
_SETTLING_STEPS = 3
_WORTHWHILE_GAIN = 1e-3
_LEAST_IMAGES = 3


def sample_size(n_templates: int) -> int:
    """The most images of a set on which candidates are tried."""
    return max(_SAMPLE, _SAMPLE_PER_TEMPLATE * n_templates)


@dataclass(frozen=True, eq=False)
class Search:
    """The searches of several fits, which keep in step so that they share each compiled call.

    Attributes:
        sample: The images on which candidates are tried.
        rngs: The source of randomness of each fit.
    """

    sample: Resident
    rngs: Mapping[int, np.random.Generator]

    def start(self, likes: Models, on_round: Callable[[], object]) -> Models:
        """Begin with windows of single images, and go on while rounds are worth their time."""
        pools = {
            fit: self._exemplars(fit, max(_EXEMPLARS, _EXEMPLARS_PER_TEMPLATE * len(like.weights)))
            for fit, like in likes.items()
        }
        models = self._choose(likes, pools)
        alignments, gaining = self.sample.align(models), set(models)
        for _ in range(MAX_ROUNDS):
            on_round()
            rivals = self._improve({fit: models[fit] for fit in gaining}, alignments)
            for fit, rivals_alignment in self.sample.align(rivals).items():
                starved, score = _merit(alignments[fit])
                rivals_starved, rivals_score = _merit(rivals_alignment)
                if (-rivals_starved, rivals_score) > (-starved, score):
                    models[fit], alignments[fit] = rivals[fit], rivals_alignment
                worthwhile = rivals_score - score >= _WORTHWHILE_GAIN * abs(score)
                if rivals_starved >= starved and not worthwhile:
                    gaining.remove(fit)
            if not gaining:
                break
        return models

    def improve(self, models: Models) -> Models:
        """One round from each model. The caller judges whether the result is better."""
        return self._improve(models, self.sample.align(models))

    def _improve(self, models: Models, alignments: Mapping[int, Alignment]) -> Models:
        pools = {}
        for fit, model in models.items():
            images, alignment = self.sample.images_of(fit), alignments[fit]
            pool = averages(self.rngs[fit], images, model.poses, alignment, _least(alignment))
            missing = len(model.templates) - len(pool)
            if missing > 0:
                pool += list(self._exemplars(fit, missing))
            pools[fit] = np.stack(pool)
        return self._choose(models, pools)

    def _exemplars(self, fit: int, count: int) -> np.ndarray:
        return exemplars(self.rngs[fit], self.sample.images_of(fit), self.sample.like.poses, count)

    def _choose(self, likes: Models, pools: Mapping[int, np.ndarray]) -> Models:
        n_templates = len(self.sample.like.templates)

        def mixture(fit: int, members: np.ndarray) -> TemplateMixture:
            return _even_mixture(likes[fit], pools[fit][members % len(pools[fit])])

        # Scoring as many at a time as the model has templates reuses one compiled function.
        columns: dict[int, list] = {fit: [] for fit in pools}
        for first in range(0, max(map(len, pools.values())), n_templates):
            group = first + np.arange(n_templates)
            trials = {fit: mixture(fit, group) for fit in pools if first < len(pools[fit])}
            for fit, alignment in self.sample.align(trials).items():
                columns[fit].append(alignment.evidence)
        models = {
            fit: mixture(fit, best_columns(np.hstack(columns[fit])[:, : len(pool)], n_templates))
            for fit, pool in pools.items()
        }
        for _ in range(_SETTLING_STEPS):
            models = {fit: x for fit, (x, _) in self.sample.step(models, exact=False).items()}
        return models


@jax.jit
def _even_mixture(like: TemplateMixture, templates: ArrayLike) -> TemplateMixture:
    """A model of these templates, with even weights and the middle one of `like`'s laws."""
    law = jax.tree.map(jnp.median, like.law)
    shaped = jnp.reshape(templates, like.templates.shape)
    return TemplateMixture.from_templates(shaped, like.poses, law, like.null)


def _merit(alignment: Alignment) -> tuple[int, float]:
    """The number of templates with too few images, and the mean log-ratio."""
    counts = np.bincount(alignment.template, minlength=alignment.evidence.shape[1])
    return int((counts < _least(alignment)).sum()), float(alignment.score.mean())


def _least(alignment: Alignment) -> int:
    n_images, n_templates = alignment.evidence.shape
    return int(np.clip(n_images // (2 * n_templates), 1, _LEAST_IMAGES))


def best_columns(table: Float[np.ndarray, "row column"], count: int) -> Int[np.ndarray, " count"]:
    """Columns whose maximum in each row has a high sum: added greedily, then swapped."""
    table = table.astype(np.float64) - table.min(axis=1, keepdims=True)
    chosen: list[int] = []
    best = np.zeros((len(table), 1))
    for _ in range(count):
        totals = np.maximum(table, best).sum(axis=0)
        totals[chosen] = -1
        chosen.append(int(totals.argmax()))
        best = np.maximum(best, table[:, chosen[-1:]])

    for _ in range(4 * count):
        held = np.column_stack([table[:, chosen], np.zeros(len(table))])
        second, best = np.sort(held, axis=1)[:, -2:].T[..., None]
        kept = np.maximum(table, best)
        # Dropping a column hurts only the rows that it leads, which fall back on their second.
        leads = held.argmax(axis=1) == np.arange(count)[:, None]
        gains = (kept - best).sum(axis=0) + leads @ (np.maximum(table, second) - kept)
        gains[:, chosen] = 0
        slot, column = np.unravel_index(gains.argmax(), gains.shape)
        if gains[slot, column] <= 1e-6 * best.sum():
            break
        chosen[slot] = int(column)
    return np.array(chosen)
