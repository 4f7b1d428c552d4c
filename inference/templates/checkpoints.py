"""Keeping a fit's state in a file, and carrying on from it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from compjax.inference.templates.climbing import Climb, Climbs
from compjax.io import storage
from compjax.io.atomic import PathLike
from compjax.templates.front_end import FrontEnd
from compjax.templates.mixture import TemplateMixture


@storage.storable("template_checkpoint")
@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The state of a call to `fit_templates`, or to one of its kin.

    Attributes:
        fingerprints: The name and a checksum of each thing that decides the result.
        front_end: That of the models, which EM itself does without.
        climbs: The state of each restart of each set.
    """

    fingerprints: tuple[tuple[str, str], ...]
    front_end: FrontEnd | None = None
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
        theirs = dict(found.fingerprints)
        changed = [name for name, ours in self.blank.fingerprints if theirs.get(name) != ours]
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


def _on_host(climb: Climb) -> Climb:
    return Climb(**jax.device_get(vars(climb)))
