"""What the checkpoint of a template fit holds, and which of its settings are fingerprinted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import jax

from compjax.front_ends.base import AbstractFrontEnd
from compjax.inference.checkpoints import CheckpointFile, fingerprints, pixel_digest
from compjax.inference.devices import spans_processes
from compjax.inference.templates.corpus import Corpus
from compjax.inference.templates.em import EMState, EMStates
from compjax.inference.templates.resident import Models
from compjax.inference.templates.settings import EMSettings, Settings
from compjax.io import storage
from compjax.io.atomic import PathLike
from compjax.io.validation import size_text
from compjax.templates.mixture import TemplateMixture
from compjax.templates.poses import PoseGrid

# Every checkpoint has a fingerprint of these. A later field has one only when it is in use.
_FIRST_GRID_FIELDS = ("shape", "scales", "rotations", "subpixel", "mask")


@storage.storable("template_checkpoint")
@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The state of a call to `fit_templates`, or to one of its kin.

    Attributes:
        fingerprints: The name and a checksum of each thing but the front end that decides the
            result.
        front_end: That of the models, which EM itself does without.
        states: The `EMState` of each restart of each set.
    """

    fingerprints: tuple[tuple[str, str], ...]
    front_end: AbstractFrontEnd | None = None
    states: tuple[EMState, ...] = ()

    @property
    def models(self) -> list[TemplateMixture]:
        """The model so far of each restart of each set."""
        return [replace(state.model, front_end=self.front_end) for state in self.states]

    @property
    def steps(self) -> int:
        """The most steps that any of them has taken."""
        return max((state.steps for state in self.states), default=-1)

    def __repr__(self) -> str:
        fits = f"{len(self.states)} fit{'s' * (len(self.states) != 1)}"
        return f"Checkpoint({fits}, at step {max(self.steps, 0)})"


def checkpoint_file(
    path: PathLike | None,
    corpus: Corpus,
    seeds: Sequence[int],
    em: EMSettings,
    origin: Mapping[str, Any],
) -> CheckpointFile | None:
    """The file of a call, if it has one, with a fingerprint of all that decides its result.

    `origin` is what decides the starts: the result of `start_settings` or of `model_settings`.
    """
    if path is None:
        return None
    like = corpus.like
    decisive = {
        "images": pixel_digest(corpus.sets),
        "key": [str(seed) for seed in seeds],
        "n_templates": len(like.templates),
        **_grid_settings(like.poses),
        **origin,
        "batch_size": em.batch_size,
        "tolerance": em.tolerance,
        "keep_history": em.keep_history,
        "precision": like.templates.dtype.name,
    }
    blank = Checkpoint(fingerprints(decisive), like.front_end)
    return CheckpointFile(path, blank, spans_processes(corpus.mesh))


def starting_states(
    file: CheckpointFile | None, max_steps: int, find_starts: Callable[[], Models]
) -> EMStates:
    """The states in the file; or else new ones, which are saved so that no search is done twice."""
    if stored := file.resume(max_steps).states if file else ():
        return {fit: EMState(**jax.device_get(vars(state))) for fit, state in enumerate(stored)}
    states = {fit: EMState.at(model) for fit, model in jax.device_get(find_starts()).items()}
    save_states(file, states)
    return states


def save_states(file: CheckpointFile | None, states: EMStates) -> None:
    """Replace the file, if there is one."""
    if file:
        file.write(replace(file.blank, states=tuple(states[fit] for fit in sorted(states))))


def _grid_settings(grid: PoseGrid) -> dict[str, Any]:
    """The fields to fingerprint. A new one at its default leaves older checkpoints valid."""
    values = vars(grid) | {"registration": vars(grid.registration)}
    return {
        field.name: values[field.name]
        for field in fields(grid)
        if field.name in _FIRST_GRID_FIELDS or getattr(grid, field.name) != field.default
    }


def start_settings(settings: Settings) -> dict[str, Any]:
    """What to fingerprint of the settings from which a fit makes its own starts."""
    model, poses, starts = settings.model, settings.poses, settings.starts
    rigid = {
        "law": model.law,
        "null": model.null,
        "start": starts.start,
        "restarts": starts.restarts,
    }
    return rigid | {"deform": True, "stiffness": poses.stiffness} if poses.deform else rigid


def model_settings(model: TemplateMixture) -> dict[str, Any]:
    """What to fingerprint of a model that a fit starts from. Its text is part of the format."""
    grid = model.poses
    text = (
        f"TemplateMixture({size_text(model.templates.shape)}, scales={grid.scales}, "
        f"rotations={grid.rotations}, {type(model.law).__name__}, {model.null} null)"
    )
    return {"model": (text, model)}


def settings_in_use(path: PathLike | None) -> set[str] | None:
    """The names of the settings of the fit that `path` holds, or None if it holds none."""
    found = storage.load(path) if path is not None and Path(path).exists() else None
    return set(dict(found.fingerprints)) if isinstance(found, Checkpoint) else None
