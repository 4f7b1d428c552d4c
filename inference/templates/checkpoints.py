"""Keeping a fit's state in a file, and carrying on from it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from compjax.inference.templates.climbing import Climb, Climbs
from compjax.io import storage
from compjax.io.atomic import PathLike
from compjax.templates.features import AnyFrontEnd
from compjax.templates.mixture import TemplateMixture
from compjax.templates.poses import PoseGrid, size_text

# Every checkpoint has a fingerprint of these. A later field has one only when it is in use.
_FIRST_GRID_FIELDS = ("shape", "scales", "rotations", "subpixel", "mask")
# A front end is learned anew when a fit resumes, perhaps by another machine or another release.
_FRONT_END_TOLERANCE = 1e-3


@storage.storable("template_checkpoint")
@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The state of a call to `fit_templates`, or to one of its kin.

    Attributes:
        fingerprints: The name and a checksum of each thing but the front end that decides the
            result.
        front_end: That of the models, which EM itself does without.
        climbs: The state of each restart of each set.
    """

    fingerprints: tuple[tuple[str, str], ...]
    front_end: AnyFrontEnd | None = None
    climbs: tuple[Climb, ...] = ()

    @property
    def models(self) -> list[TemplateMixture]:
        """The model so far of each restart of each set."""
        return [replace(climb.model, front_end=self.front_end) for climb in self.climbs]

    @property
    def steps(self) -> int:
        """The most steps that any of them has taken."""
        return max((climb.steps for climb in self.climbs), default=-1)

    def __repr__(self) -> str:
        fits = f"{len(self.climbs)} fit{'s' * (len(self.climbs) != 1)}"
        return f"Checkpoint({fits}, at step {max(self.steps, 0)})"


@dataclass(frozen=True, eq=False)
class CheckpointFile:
    """The file of one call. If processes share the call, all read it and the first writes it.

    Attributes:
        path: Where it lies.
        blank: The call's checkpoint before any work.
        shared: Whether other processes take part.
    """

    path: PathLike
    blank: Checkpoint
    shared: bool

    def read(self, max_steps: int) -> Climbs:
        """The fits so far; none if there is no file yet. A file from another call is refused."""
        found = self._checked(storage.load(self.path)) if Path(self.path).exists() else self.blank
        if found.steps > max_steps:
            raise ValueError(f"{self.path}: is at step {found.steps}, past max_steps={max_steps}")
        if self.shared:
            progress = np.array([len(found.climbs), found.steps], np.int32)
            if (multihost_utils.process_allgather(progress) != progress[None]).any():
                raise ValueError(f"{self.path}: differs between processes; all must see one file")
        return {fit: _on_host(climb) for fit, climb in enumerate(found.climbs)}

    def write(self, climbs: Climbs) -> None:
        """Replace the file. Whatever goes wrong, the earlier one stays whole."""
        if not self.shared or jax.process_index() == 0:
            ordered = tuple(climbs[fit] for fit in sorted(climbs))
            storage.save(self.path, replace(self.blank, climbs=ordered))

    def _checked(self, found: object) -> Checkpoint:
        remedy = "name another file, or delete this one to start afresh"
        if not isinstance(found, Checkpoint):
            raise ValueError(f"{self.path}: holds a {type(found).__name__}, not a checkpoint")
        ours, theirs = dict(self.blank.fingerprints), dict(found.fingerprints)
        theirs.pop("front_end", None)  # Format 1 has this too, but a checksum allows no rounding.
        changed = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
        if not _alike(self.blank.front_end, found.front_end):
            changed.append("front_end")
        if changed:
            raise ValueError(
                f"{self.path}: is the checkpoint of a fit that differs in {', '.join(changed)}; "
                + remedy
            )
        return found


def fingerprints(things: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """A checksum of each of some settings, which are numbers, text, arrays or pytrees of them."""

    def checksum(thing: Any) -> str:
        digest = hashlib.sha256()
        for leaf in map(np.asarray, jax.tree.leaves(thing)):
            plain = leaf if leaf.dtype.kind == "U" else leaf.astype(np.float64)
            digest.update(str(plain.shape).encode() + plain.tobytes())
        return digest.hexdigest()[:16]

    return tuple((name, checksum(thing)) for name, thing in things.items())


def grid_settings(grid: PoseGrid) -> dict[str, Any]:
    """The fields to fingerprint. A new one at its default leaves older checkpoints valid."""
    return {
        field.name: getattr(grid, field.name)
        for field in fields(grid)
        if field.name in _FIRST_GRID_FIELDS or getattr(grid, field.name) != field.default
    }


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


def _alike(ours: AnyFrontEnd | None, theirs: AnyFrontEnd | None) -> bool:
    """Whether two front ends have the same settings, and the same arrays up to rounding."""
    (own, structure), (other, their_structure) = map(jax.tree.flatten, (ours, theirs))
    return structure == their_structure and all(  # type: ignore[operator]
        np.shape(a) == np.shape(b)
        and np.allclose(a, b, rtol=0, atol=_FRONT_END_TOLERANCE * np.abs(a).max())
        for a, b in zip(own, other, strict=True)
    )


def _on_host(climb: Climb) -> Climb:
    return Climb(**jax.device_get(vars(climb)))
