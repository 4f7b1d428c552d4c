"""Keeping a fit's state in a file, and carrying on from it only if the call is the same."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from compjax.io import storage
from compjax.io.atomic import PathLike
from compjax.io.migrations import UNRECORDED

# A front end is learned anew when a fit resumes, perhaps by another machine or another release.
_FRONT_END_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class CheckpointFile:
    """The file of one call. If processes share the call, all read it and the first writes it.

    Attributes:
        path: Where it lies.
        blank: The call's state before any work. It has `fingerprints` and `steps`.
        shared: Whether other processes take part.
    """

    path: PathLike
    blank: Any
    shared: bool

    def resume(self, max_steps: int) -> Any:
        """The state in the file, or else the blank one. A file from another call is refused."""
        exists = Path(self.path).exists()
        found = self._checked(storage.load(self.path)) if exists else self.blank
        if found.steps > max_steps:
            raise ValueError(f"{self.path}: is at step {found.steps}, past max_steps={max_steps}")
        fits = len(getattr(found, "states", ()))
        if self.shared:
            progress = np.array([fits, found.steps], np.int32)
            if (multihost_utils.process_allgather(progress) != progress[None]).any():
                raise ValueError(f"{self.path}: differs between processes; all must see one file")
        if not fits and found.steps < 0:
            self.write(found)  # A file that cannot be written is better found before the work.
        return found

    def write(self, state: Any) -> None:
        """Replace the file. Whatever goes wrong, the earlier one stays whole."""
        if not self.shared or jax.process_index() == 0:
            storage.save(self.path, state)

    def _checked(self, found: Any) -> Any:
        remedy = "name another file, or delete this one to start afresh"
        if type(found) is not type(self.blank):
            what = type(found).__name__
            raise ValueError(f"{self.path}: holds a {what}, not a checkpoint of this kind of fit")
        ours, theirs = dict(self.blank.fingerprints), dict(found.fingerprints)
        names = [name for name in ours | theirs if theirs.get(name) != UNRECORDED]
        changed = [name for name in names if ours.get(name) != theirs.get(name)]
        if not _same_front_end(*(getattr(x, "front_end", None) for x in (self.blank, found))):
            changed.append("front_end")
        if changed:
            raise ValueError(
                f"{self.path}: is the checkpoint of a fit that differs in {', '.join(changed)}; "
                + remedy
            )
        return found


def pixel_digest(sets: Iterable[Any]) -> str:
    """A checksum of every pixel of some sets of images."""
    digest = hashlib.sha256()
    for images in sets:
        digest.update(f"{len(images)} images".encode())
        for image in map(np.asarray, images):
            digest.update(f"{image.dtype.str}{image.shape}".encode() + image.tobytes())
    return digest.hexdigest()


def fingerprints(things: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """A checksum of each of some settings, which are numbers, text, arrays or pytrees of them."""

    def checksum(thing: Any) -> str:
        digest = hashlib.sha256()
        for leaf in map(np.asarray, jax.tree.leaves(thing)):
            plain = leaf if leaf.dtype.kind == "U" else leaf.astype(np.float64)
            digest.update(str(plain.shape).encode() + plain.tobytes())
        return digest.hexdigest()[:16]

    return tuple((name, checksum(thing)) for name, thing in things.items())


def _same_front_end(ours: Any, theirs: Any) -> bool:
    """Whether two front ends have the same settings, and the same arrays up to rounding."""
    (own, structure), (other, their_structure) = map(jax.tree.flatten, (ours, theirs))
    return structure == their_structure and all(  # type: ignore[operator]
        np.shape(a) == np.shape(b)
        and np.allclose(a, b, rtol=0, atol=_FRONT_END_TOLERANCE * np.abs(a).max())
        for a, b in zip(own, other, strict=True)
    )
