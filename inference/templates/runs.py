"""Taking fits from their start, or from a checkpoint, to their end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from compjax.inference.devices import spans_processes
from compjax.inference.fit import Fit
from compjax.inference.templates.checkpoints import (
    Checkpoint,
    CheckpointFile,
    fingerprints,
    grid_settings,
)
from compjax.inference.templates.climbing import Climb, full_em
from compjax.inference.templates.corpus import Corpus
from compjax.inference.templates.resident import Models, Resident
from compjax.inference.templates.search import Search, sample_size, search_poses
from compjax.inference.templates.stepwise import stepwise_em
from compjax.io.atomic import PathLike
from compjax.io.progress import progress_bar
from compjax.templates.mixture import TemplateMixture
from compjax.templates.poses import whole_number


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
        keep = file.write if file else lambda _: None
        climbs = file.read(self.max_steps) if file else {}
        if not climbs:
            keep({})  # A file that cannot be written is better found before the search.
            climbs = {fit: Climb.at(model) for fit, model in jax.device_get(starts()).items()}
            keep(climbs)

        limits = (self.max_steps, self.tolerance, self.keep_history)
        if self.batch_size is None:
            rounds = full_em(climbs, self.corpus, self._reseed if self.seeds else None, *limits)
        else:
            rounds = stepwise_em(climbs, self.corpus, self.seeds, self.batch_size, *limits)
        with self.bar("EM", self.max_steps, max(0, *(x.steps for x in climbs.values()))) as bar:
            for climbs in rounds:
                keep(climbs)
                mean = np.mean([x.objective[-1] for x in climbs.values()])
                bar.set_postfix(objective=f"{mean:.6g}", refresh=False)
                bar.update(max(x.steps for x in climbs.values()) - bar.n)
        return [climbs[fit].result() for fit in sorted(climbs)]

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
            "images": self.corpus.digest(),
            "key": [str(seed) for seed in self.seeds],
            "n_templates": len(like.templates),
            **grid_settings(like.poses),
            **settings,
            **{name: getattr(self, name) for name in ("batch_size", "tolerance", "keep_history")},
            "precision": like.templates.dtype.name,
        }
        blank = Checkpoint(fingerprints(decisive), like.front_end)
        return CheckpointFile(path, blank, spans_processes(self.corpus.mesh))
