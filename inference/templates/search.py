"""Finding good templates to start from, by moves that EM itself cannot make.

A round centres each template, splits each in two, keeps the set that explains a sample of the
images best, and settles it with a few EM steps. That one move merges, splits and reseeds.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from compjax.inference.templates.candidates import averages, exemplars
from compjax.inference.templates.resident import Models, Resident
from compjax.inference.templates.stiffness import stiffening_step
from compjax.templates.alignment import Alignment
from compjax.templates.compiling import stage
from compjax.templates.mixture import TemplateMixture
from compjax.templates.poses import PoseGrid

MAX_ROUNDS = 8

_SAMPLE = 1024
_SAMPLE_PER_TEMPLATE = 8
_EXEMPLARS = 32
_EXEMPLARS_PER_TEMPLATE = 3
_SETTLING_STEPS = 2
_WORTHWHILE_GAIN = 1e-3
_LEAST_IMAGES = 3


def sample_size(n_templates: int) -> int:
    """The most images of a set on which candidates are tried."""
    return max(_SAMPLE, _SAMPLE_PER_TEMPLATE * n_templates)


def search_poses(grid: PoseGrid) -> PoseGrid:
    """The search registers wherever there are scales or angles, which is far cheaper than a sum."""
    return replace(grid, registers=True) if grid.continuous else grid


@dataclass(frozen=True, eq=False)
class Search:
    """The searches of several fits, which keep in step so that they share each compiled call.

    Attributes:
        sample: The images on which candidates are tried, packed for `search_poses`.
        rngs: The source of randomness of each fit.
        stiffens: Whether the steps that settle a model also choose its stiffness.
    """

    sample: Resident
    rngs: Mapping[int, np.random.Generator]
    stiffens: bool = False

    def start(self, likes: Models, on_round: Callable[[], object]) -> Models:
        """Begin with windows of single images, and go on while rounds are worth their time."""
        n_templates = len(self.sample.like.templates)
        count = max(_EXEMPLARS, _EXEMPLARS_PER_TEMPLATE * n_templates)
        pools = {fit: self._exemplars(fit, count) for fit in likes}
        models = self._choose(_posed(likes, self.sample.like.poses), pools)
        alignments, gaining = self.sample.align(models), set(models)
        # A template that cuts off what varies may score well, so an uncentred one sets no bar.
        merits = dict.fromkeys(models, (n_templates, -np.inf))
        for index in range(MAX_ROUNDS):
            on_round()
            # Scores compare only at one stiffness, so it is fixed after the first round.
            search = replace(self, stiffens=self.stiffens and index == 0)
            rivals = search._improve({fit: models[fit] for fit in gaining}, alignments)
            for fit, alignment in self.sample.align(rivals).items():
                (starved, score), (rivals_starved, rivals_score) = merits[fit], _merit(alignment)
                if (-rivals_starved, rivals_score) > (-starved, score):
                    models[fit], alignments[fit] = rivals[fit], alignment
                    merits[fit] = rivals_starved, rivals_score
                worthwhile = rivals_score - score >= _WORTHWHILE_GAIN * abs(score)
                if rivals_starved >= starved and not worthwhile:
                    gaining.remove(fit)
            if not gaining:
                break
        centred = {fit: self._centred(fit, x, alignments[fit]) for fit, x in models.items()}
        return _posed(centred, next(iter(likes.values())).poses)

    def stiffened(self, models: Models) -> Models:
        """The same templates, with the stiffness that a few steps from them arrive at."""
        settled = self._settled(self._settled(models))
        return {fit: replace(model, bending=settled[fit].bending) for fit, model in models.items()}

    def improve(self, models: Models) -> Models:
        """One round from each model. The caller judges whether the result is better."""
        own = _posed(models, self.sample.like.poses)
        return _posed(self._improve(own, self.sample.align(own)), next(iter(models.values())).poses)

    def _improve(self, models: Models, alignments: Mapping[int, Alignment]) -> Models:
        pools, known = {}, {}
        for fit, model in models.items():
            images, alignment = self.sample.images_of(fit), alignments[fit]
            means, halves = averages(self.rngs[fit], model, images, alignment, _least(alignment))
            pool = [*means.values(), *halves]
            missing = len(model.templates) - len(pool)
            if missing > 0:
                pool += list(self._exemplars(fit, missing))
            # A mean is its template all but moved, and so keeps that template's scores.
            pools[fit] = np.stack(pool)
            scores = alignment.evidence - np.log(len(model.weights) * model.weights)
            known[fit] = np.asarray(scores)[:, list(means)]
        return self._choose(models, pools, known)

    def _centred(self, fit: int, model: TemplateMixture, alignment: Alignment) -> TemplateMixture:
        images, templates = self.sample.images_of(fit), np.array(model.pixels)
        means, _ = averages(self.rngs[fit], model, images, alignment, _least(alignment))
        for index, mean in means.items():
            templates[index] = mean
        even = _even_mixture(model, templates)
        # A fit that registers may take no further step, so it keeps the weights and laws it has.
        return replace(model, templates=even.templates) if model.poses.registers else even

    def _exemplars(self, fit: int, count: int) -> np.ndarray:
        return exemplars(self.rngs[fit], self.sample.images_of(fit), self.sample.like.poses, count)

    def _choose(
        self,
        likes: Models,
        pools: Mapping[int, np.ndarray],
        known: Mapping[int, np.ndarray] | None = None,
    ) -> Models:
        """The best of each pool, settled. The scores of its first members may be `known`."""
        n_templates = len(self.sample.like.templates)

        def mixture(fit: int, members: np.ndarray) -> TemplateMixture:
            return _even_mixture(likes[fit], pools[fit][members % len(pools[fit])])

        # Scoring as many at a time as the model has templates reuses one compiled function.
        columns = {fit: [known[fit]] if known else [] for fit in pools}
        while trials := {
            fit: mixture(fit, first + np.arange(n_templates))
            for fit, own in columns.items()
            if (first := sum(x.shape[1] for x in own)) < len(pools[fit])
        }:
            for fit, alignment in self.sample.align(trials).items():
                columns[fit].append(np.asarray(alignment.evidence))
        models = {
            fit: mixture(fit, best_columns(np.hstack(columns[fit])[:, : len(pool)], n_templates))
            for fit, pool in pools.items()
        }
        return self._settled(models)

    def _settled(self, models: Models) -> Models:
        for _ in range(_SETTLING_STEPS):
            if self.stiffens:
                models = jax.device_get(self.sample.apply(stiffening_step, models))
            else:
                models = {fit: x for fit, (x, _) in self.sample.step(models, exact=False).items()}
        return models


def _posed(models: Models, grid: PoseGrid) -> Models:
    return {fit: replace(model, poses=grid) for fit, model in models.items()}


@stage("glue")
def _even_mixture(like: TemplateMixture, templates: ArrayLike) -> TemplateMixture:
    """A model of these templates, with even weights and the middle one of `like`'s laws."""
    law = jax.tree.map(jnp.median, like.law)
    shaped = jnp.reshape(templates, like.templates.shape)
    return TemplateMixture.from_templates(shaped, like.poses, law, like.null, like.bending)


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
