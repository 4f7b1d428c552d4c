"""Where templates come from: the start of each fit, and replacements for those that fall empty."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from compjax.core.randomness import host_generator
from compjax.inference.templates.corpus import Corpus
from compjax.inference.templates.resident import Models, Resident
from compjax.inference.templates.search import MAX_ROUNDS, Search, sample_size, search_poses
from compjax.inference.templates.settings import Settings
from compjax.inference.templates.warming import warmed
from compjax.io.progress import progress_bar
from compjax.templates.mixture import TemplateMixture


@dataclass(frozen=True, eq=False)
class Seeder:
    """Proposes templates for the fits of a corpus, which it tries on one sample of the images.

    Attributes:
        corpus: The images.
        seeds: For each set, the source of its samples.
    """

    corpus: Corpus
    seeds: Sequence[int]

    def starts(self, keys: Sequence[PRNGKeyArray], settings: Settings, progress: bool) -> Models:
        """A model for each restart of each set, with no front end. `keys` has one for each set."""
        like = replace(self.corpus.like, front_end=None)
        models = dict.fromkeys(range(len(self.corpus.owners)), like)
        fit_keys = [own for key in keys for own in jax.random.split(key, settings.starts.restarts)]
        stiffens = settings.poses.learns_stiffness

        def search() -> Search:
            return Search(self._sample, dict(enumerate(map(host_generator, fit_keys))), stiffens)

        if settings.starts.method == "search":
            with progress_bar(desc="start", total=MAX_ROUNDS, show=progress) as bar:
                models = search().start(jax.device_get(models), bar.update)
            is_full = settings.em.batch_size is None
            return warmed(models, self.corpus, self.seeds, progress) if is_full else models
        if settings.starts.method == "random":
            models = {fit: _from_noise(key, like) for fit, key in enumerate(fit_keys)}
        return search().stiffened(models) if stiffens else models

    def reseed(self, models: Models, step: int) -> Models:
        """A rival to each model, from one round of the search."""
        # Randomness follows from the step, so that a checkpoint need hold no generator.
        rngs = {}
        for fit in models:
            owner = self.corpus.owners[fit]
            restart = fit - self.corpus.owners.index(owner)
            rngs[fit] = np.random.default_rng((self.seeds[owner], step, restart))
        return Search(self._sample, rngs).improve(models)

    @cached_property
    def _sample(self) -> Resident:
        """The images on which candidates are tried. A fit that never searches never loads them."""
        rngs = [np.random.default_rng(seed) for seed in self.seeds]
        corpus, like = self.corpus, self.corpus.like
        if search_poses(like.poses) != like.poses:
            corpus = replace(corpus, like=replace(like, poses=search_poses(like.poses)))
        return corpus.sample(rngs, sample_size(len(like.templates)))


def _from_noise(key: PRNGKeyArray, like: TemplateMixture) -> TemplateMixture:
    noise: ArrayLike = jax.random.normal(key, like.templates.shape)
    return TemplateMixture.from_templates(noise, like.poses, like.law, like.null, like.bending)
