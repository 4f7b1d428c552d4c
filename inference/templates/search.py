"""Finding good templates to start from, by moves that EM itself cannot make.

A round proposes many templates, scores every image against each in all its poses, keeps the set
that explains the images best, and settles it with a few EM steps. That one move merges, splits,
recentres and reseeds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float, Int

from compjax.inference.templates.candidates import averages, exemplars
from compjax.inference.templates.step import em_step
from compjax.templates.alignment import Alignment, align_batch
from compjax.templates.batches import Batch, in_order
from compjax.templates.images import CheckedImages
from compjax.templates.mixture import TemplateMixture

MAX_ROUNDS = 8

_SAMPLE = 1024
_SAMPLE_PER_TEMPLATE = 8
_EXEMPLARS = 32
_EXEMPLARS_PER_TEMPLATE = 4
_SETTLING_STEPS = 3
_WORTHWHILE_GAIN = 1e-3
_LEAST_IMAGES = 3


@dataclass(frozen=True, eq=False)
class Search:
    """The images on which candidates are tried: all of them, or a sample if they are many."""

    rng: np.random.Generator
    images: CheckedImages
    batches: Sequence[Batch]

    @classmethod
    def on(
        cls,
        rng: np.random.Generator,
        model: TemplateMixture,
        images: CheckedImages,
        batches: Sequence[Batch],
    ) -> "Search":
        """A search for models shaped like `model`; `batches` are the packed `images`."""
        count = max(_SAMPLE, _SAMPLE_PER_TEMPLATE * len(model.templates))
        if len(images) <= count:
            return cls(rng, images, batches)
        sample = [np.asarray(images[i]) for i in rng.choice(len(images), count, replace=False)]
        return cls(rng, sample, model.pack(sample))

    def start(self, like: TemplateMixture, on_round: Callable[[], object]) -> TemplateMixture:
        """Begin with windows of single images, and go on while rounds are worth their time."""
        count = max(_EXEMPLARS, _EXEMPLARS_PER_TEMPLATE * len(like.templates))
        model = self._choose(like, exemplars(self.rng, self.images, like.poses, count))
        alignment = self._align(model)
        for _ in range(MAX_ROUNDS):
            on_round()
            rival = self._improve(model, alignment)
            rivals_alignment = self._align(rival)
            starved, score = self._merit(alignment)
            rivals_starved, rivals_score = self._merit(rivals_alignment)
            if (-rivals_starved, rivals_score) > (-starved, score):
                model, alignment = rival, rivals_alignment
            if rivals_starved >= starved and rivals_score - score < _WORTHWHILE_GAIN * abs(score):
                break
        return model

    def improve(self, model: TemplateMixture) -> TemplateMixture:
        """One round from `model`. The caller judges whether the result is better."""
        return self._improve(model, self._align(model))

    def _improve(self, model: TemplateMixture, alignment: Alignment) -> TemplateMixture:
        pool = averages(self.rng, self.images, model.poses, alignment, self._least(alignment))
        missing = len(model.templates) - len(pool)
        if missing > 0:
            pool += list(exemplars(self.rng, self.images, model.poses, missing))
        return self._choose(model, np.stack(pool))

    def _choose(self, like: TemplateMixture, pool: np.ndarray) -> TemplateMixture:
        n_templates = len(like.templates)
        law = jax.tree.map(np.median, like.law)

        def mixture(members: np.ndarray) -> TemplateMixture:
            templates = pool[members % len(pool)].reshape(like.templates.shape)
            return TemplateMixture.from_templates(templates, like.poses, law, like.null)

        # Scoring as many at a time as the model has templates reuses one compiled function.
        groups = np.arange(0, len(pool), n_templates)[:, None] + np.arange(n_templates)
        evidence = np.hstack([self._align(mixture(group)).evidence for group in groups])
        model = mixture(best_columns(evidence[:, : len(pool)], n_templates))
        for _ in range(_SETTLING_STEPS):
            model, _ = em_step(model, batches=self.batches, exact=False)
        return model

    def _align(self, model: TemplateMixture) -> Alignment:
        results = [align_batch(model, batch) for batch in self.batches]
        return jax.device_get(in_order(self.batches, results, len(self.images)))

    def _merit(self, alignment: Alignment) -> tuple[int, float]:
        """The number of templates with too few images, and the mean log-ratio."""
        counts = np.bincount(alignment.template, minlength=alignment.evidence.shape[1])
        return int((counts < self._least(alignment)).sum()), float(alignment.score.mean())

    @staticmethod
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
