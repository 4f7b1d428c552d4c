"""Taking fits from their start, or from a checkpoint, to their end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from compjax.inference.checkpoints import CheckpointFile, fingerprints, pixel_digest
from compjax.inference.devices import spans_processes
from compjax.inference.fit import Fit
from compjax.inference.templates.checkpoints import Checkpoint, grid_settings
from compjax.inference.templates.corpus import Corpus
from compjax.inference.templates.em import EMState, EMStates, full_em
from compjax.inference.templates.resident import Models, Resident
from compjax.inference.templates.search import Search, sample_size, search_poses
from compjax.inference.templates.stepwise import stepwise_em
from compjax.io.atomic import PathLike
from compjax.io.progress import progress_bar
from compjax.io.validation import whole_number
from compjax.templates.mixture import TemplateMixture


@dataclass(frozen=True, eq=False)
class Run:
    """EM for every fit of a corpus. `fit_templates` explains the settings.

    Attributes:
        seeds: For each set, the source of its samples. Without them nothing is reseeded.
    """

    corpus: Corpus
    seeds: Sequence[int]
    max_steps: int
    tolerance: float
    keep_history: bool
    progress: bool
    checkpoint: PathLike | None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        whole_number("max_steps", self.max_steps, least=0)
        if not self.tolerance >= 0:
            raise ValueError(f"tolerance must be 0 or more, not {self.tolerance}")
        if self.batch_size is not None:
            whole_number("batch_size", self.batch_size)

    @cached_property
    def sample(self) -> Resident:
        """The images on which the search tries its candidates."""
        rngs = [np.random.default_rng(seed) for seed in self.seeds]
        like = self.corpus.like
        corpus = self.corpus
        if search_poses(like.poses) != like.poses:
            corpus = replace(corpus, like=replace(like, poses=search_poses(like.poses)))
        return corpus.sample(rngs, sample_size(len(like.templates)))

    def bar(self, name: str, total: int, initial: int = 0) -> tqdm:
        """A progress bar, which only the first of several processes shows."""
        follows = spans_processes(self.corpus.mesh) and jax.process_index() > 0
        return progress_bar(
            desc=name, total=total, initial=initial, show=self.progress and not follows
        )

    def fits(
        self, starts: Callable[[], Models], settings: Mapping[str, Any]
    ) -> list[Fit[TemplateMixture]]:
        """Run EM from `starts()`. `settings` are all that decides those, for the checkpoint."""
        with progress_bar(desc="reading images", bar_format="{desc}", show=self.progress):
            self.corpus.prepare()
        file = None if self.checkpoint is None else self._file(self.checkpoint, settings)

        def keep(states: EMStates) -> None:
            if file:
                file.write(replace(file.blank, climbs=tuple(states[x] for x in sorted(states))))

        stored = file.resume(self.max_steps).climbs if file else ()
        states = {fit: EMState(**jax.device_get(vars(x))) for fit, x in enumerate(stored)}
        if not states:
            states = {fit: EMState.at(model) for fit, model in jax.device_get(starts()).items()}
            keep(states)

        limits = (self.max_steps, self.tolerance, self.keep_history)
        if self.batch_size is None:
            rounds = full_em(states, self.corpus, self._reseed if self.seeds else None, *limits)
        else:
            rounds = stepwise_em(states, self.corpus, self.seeds, self.batch_size, *limits)
        with self.bar("EM", self.max_steps, max(0, *(x.steps for x in states.values()))) as bar:
            for states in rounds:
                keep(states)
                mean = np.mean([x.objective[-1] for x in states.values()])
                bar.set_postfix(objective=f"{mean:.6g}", refresh=False)
                bar.update(max(x.steps for x in states.values()) - bar.n)
        return [states[fit].result() for fit in sorted(states)]

    def _reseed(self, models: Models, step: int) -> Models:
        # Randomness follows from the step, so that a checkpoint need hold no generator.
        rngs = {}
        for fit in models:
            owner = self.corpus.owners[fit]
            restart = fit - self.corpus.owners.index(owner)
            rngs[fit] = np.random.default_rng((self.seeds[owner], step, restart))
        return Search(self.sample, rngs).improve(models)

    def _file(self, path: PathLike, settings: Mapping[str, Any]) -> CheckpointFile:
        like = self.corpus.like
        decisive = {
            "images": pixel_digest(self.corpus.sets),
            "key": [str(seed) for seed in self.seeds],
            "n_templates": len(like.templates),
            **grid_settings(like.poses),
            **settings,
            **{name: getattr(self, name) for name in ("batch_size", "tolerance", "keep_history")},
            "precision": like.templates.dtype.name,
        }
        blank = Checkpoint(fingerprints(decisive), like.front_end)
        return CheckpointFile(path, blank, spans_processes(self.corpus.mesh))
