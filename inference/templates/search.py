"""Finding good templates to start from, by moves that EM itself cannot make.

This is a split-and-merge search. A round centres each template, splits each in two, keeps the set
that explains a sample of the images best, and settles it with a few EM steps. That one move merges,
splits and reseeds.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from compjax.core.compiling import stage
from compjax.inference.templates.candidates import averages, exemplars
from compjax.inference.templates.resident import Models, Resident
from compjax.inference.templates.stiffness import stiffening_step
from compjax.templates.alignment import Alignment
from compjax.templates.mixture import TemplateMixture
from compjax.templates.pose_search import pose_search
from compjax.templates.poses import PoseGrid

# Each of these trades the search's time against the quality of its start.
MAX_ROUNDS = 8
_SAMPLE, _SAMPLE_PER_TEMPLATE = 1024, 8  # Images on which candidates are tried.
_EXEMPLARS, _EXEMPLARS_PER_TEMPLATE = 32, 3  # Windows of single images in the first pool.
_SETTLING_STEPS = 2
_WORTHWHILE_GAIN = 1e-3  # A round that gains less than this share of the score is the last.

# A template with fewer images is starved: it would be a copy of them, and score well for that.
_LEAST_IMAGES = 3


def sample_size(n_templates: int) -> int:
    """The most images of a set on which candidates are tried."""
    return max(_SAMPLE, _SAMPLE_PER_TEMPLATE * n_templates)


def search_poses(grid: PoseGrid) -> PoseGrid:
    """The search registers wherever there are scales or angles, which is far cheaper than a sum."""
    return replace(grid, registers=True) if grid.continuous else grid


class _Merit(NamedTuple):
    """What models are compared by, in this order. More is better.

    Attributes:
        supported: The number of templates that are not starved of images.
        score: The images' mean log-ratio.
    """

    supported: int
    score: float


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
        models = self._choose(_on_grid(likes, self.sample.like.poses), pools)
        alignments, gaining = self.sample.align(models), set(models)
        # A template that cuts off what varies may score well, so an uncentred one sets no bar.
        merits = dict.fromkeys(models, _Merit(supported=0, score=-np.inf))
        for index in range(MAX_ROUNDS):
            on_round()
            # Scores compare only at one stiffness, so it is fixed after the first round.
            search = replace(self, stiffens=self.stiffens and index == 0)
            rivals = search._improve({fit: models[fit] for fit in gaining}, alignments)
            for fit, alignment in self.sample.align(rivals).items():
                old, new = merits[fit], _merit(alignment)
                if new > old:
                    models[fit], alignments[fit], merits[fit] = rivals[fit], alignment, new
                worthwhile = new.score - old.score >= _WORTHWHILE_GAIN * abs(old.score)
                if new.supported <= old.supported and not worthwhile:
                    gaining.remove(fit)
            if not gaining:
                break
        centred = {fit: self._centred(fit, x, alignments[fit]) for fit, x in models.items()}
        return _on_grid(centred, next(iter(likes.values())).poses)

    def stiffened(self, models: Models) -> Models:
        """The same templates, with the stiffness that a few steps from them arrive at."""
        settled = self._settled(self._settled(models))
        return {fit: replace(model, bending=settled[fit].bending) for fit, model in models.items()}

    def improve(self, models: Models) -> Models:
        """One round from each model. The caller judges whether the result is better."""
        own = _on_grid(models, self.sample.like.poses)
        improved = self._improve(own, self.sample.align(own))
        return _on_grid(improved, next(iter(models.values())).poses)

    def _improve(self, models: Models, alignments: Mapping[int, Alignment]) -> Models:
        """One round: choose among each template's mean and the two halves of its images."""
        pools, known = {}, {}
        for fit, model in models.items():
            images, alignment = self.sample.images_of(fit), alignments[fit]
            least = _least_images(alignment)
            means, halves = averages(self.rngs[fit], model, images, alignment, least)
            pool = [*means.values(), *halves]
            missing = len(model.templates) - len(pool)
            if missing > 0:
                pool += list(self._exemplars(fit, missing))
            pools[fit] = np.stack(pool)
            # A mean is little more than its template re-centred, so it takes over those scores.
            scores = alignment.evidence - np.log(len(model.weights) * model.weights)
            known[fit] = np.asarray(scores)[:, list(means)]
        return self._choose(models, pools, known)

    def _centred(self, fit: int, model: TemplateMixture, alignment: Alignment) -> TemplateMixture:
        images, templates = self.sample.images_of(fit), np.array(model.pixels)
        means, _ = averages(self.rngs[fit], model, images, alignment, _least_images(alignment))
        for index, mean in means.items():
            templates[index] = mean
        even = _even_mixture(model, templates)
        # Where EM's first step may lose, it may take none, so the weights and laws are kept.
        is_monotone = pose_search(model.poses).is_monotone
        return even if is_monotone else replace(model, templates=even.templates)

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

        def next_trials() -> Models:
            scored = {fit: sum(x.shape[1] for x in own) for fit, own in columns.items()}
            return {
                fit: mixture(fit, first + np.arange(n_templates))
                for fit, first in scored.items()
                if first < len(pools[fit])
            }

        while trials := next_trials():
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


def _on_grid(models: Models, grid: PoseGrid) -> Models:
    return {fit: replace(model, poses=grid) for fit, model in models.items()}


@stage("glue")
def _even_mixture(like: TemplateMixture, templates: ArrayLike) -> TemplateMixture:
    """A model of these templates, with even weights and the middle one of `like`'s laws."""
    law = jax.tree.map(jnp.median, like.law)
    shaped = jnp.reshape(templates, like.templates.shape)
    return TemplateMixture.from_templates(shaped, like.poses, law, like.null, like.bending)


def _merit(alignment: Alignment) -> _Merit:
    counts = np.bincount(alignment.template, minlength=alignment.evidence.shape[1])
    return _Merit(int((counts >= _least_images(alignment)).sum()), float(alignment.score.mean()))


def _least_images(alignment: Alignment) -> int:
    """The images that a template needs: `_LEAST_IMAGES`, or half its even share if that is less."""
    n_images, n_templates = alignment.evidence.shape
    return int(np.clip(n_images // (2 * n_templates), 1, _LEAST_IMAGES))


def best_columns(table: Float[np.ndarray, "row column"], count: int) -> Int[np.ndarray, " count"]:
    """The `count` columns whose maximum in each row has the highest sum, approximately.

    This is facility location, with images for rows and candidates for columns. As in k-medoids,
    columns are added greedily, and then swapped one at a time while that gains.
    """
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
