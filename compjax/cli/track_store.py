"""Keeping the searched frames of `compjax track` in its run's files.

What was found in each frame is added to one file. The searcher's state, which for a marked object
is some megabytes, replaces the run's snapshot.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

import jax
import numpy as np
import safetensors.numpy

from compjax.commands.resuming import Run

_FINDS = "finds"
_SECONDS_BETWEEN_SAVES = 2.0  # The most work, beyond a block of frames, that `kill -9` can cost.


class TrackStore:
    """A first pass's `Store`. As a context, it saves the last frames however the pass ends."""

    def __init__(self, run: Run, n_frames: int) -> None:
        self._run, self._n_frames = run, n_frames
        # These change together, since Ctrl-C may come between any two statements.
        self._latest: tuple[Any, Sequence[Any], int] = None, [], 0
        self._n_saved, self._saved_at, self._may_save = 0, -math.inf, True

    @property
    def n_finished(self) -> int:
        """The number of frames that have been searched, in this attempt and earlier ones."""
        return self._latest[2]

    def restore(self, blank_state: Any, blank_finds: Any) -> tuple[Any, list[Any]]:
        """The last state, and the finds of each frame until then."""
        if not self.n_finished and (snapshot := self._run.snapshot()):
            with suppress(safetensors.SafetensorError):  # If it is damaged, the search starts over.
                ((state, n_frames),) = _unpacked(snapshot, (blank_state, 0))
                film = self._read_finds(blank_finds)
                if n_frames <= len(film):  # A power cut may take the journal's end.
                    self._latest, self._n_saved = (state, film, n_frames), n_frames
        state, finds, n_frames = self._latest
        return state, list(finds[:n_frames])

    def keep(self, state: Any, film: Sequence[Any]) -> None:
        """Take the state after some more frames, and save it if that is due."""
        self._latest = state, film, len(film)
        is_due = time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES
        if is_due or len(film) == self._n_frames:
            self._save()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._save()

    def _save(self) -> None:
        state, film, n_frames = self._latest
        if n_frames == self._n_saved or not self._may_save:
            return
        self._may_save = False  # After a save that was cut short, the run must first roll back.
        data = _packed(film[self._n_saved : n_frames])
        self._run.keep(_FINDS, data)
        self._run.commit({"first": self._n_saved, "bytes": len(data)})
        self._run.keep_snapshot(_packed([(state, n_frames)]))
        self._n_saved, self._saved_at, self._may_save = n_frames, time.monotonic(), True

    def _read_finds(self, blank: Any) -> list[Any]:
        film: list[Any] = []
        with self._run.kept(_FINDS).open("rb") as file:
            for record in self._run.records:
                # Frames are there twice if a stop came between their step and its snapshot.
                film[record["first"] :] = _unpacked(file.read(record["bytes"]), blank)
        return film


def _packed(trees: Sequence[Any]) -> bytes:
    """Pytrees of one structure, as safetensors."""
    leaves = jax.tree.leaves(list(trees))
    return safetensors.numpy.save({str(i): np.array(x, order="C") for i, x in enumerate(leaves)})


def _unpacked(data: bytes, like: Any) -> Iterator[Any]:
    """The pytrees again, each with the structure of `like`. A lone number is Python's."""
    arrays = safetensors.numpy.load(data)
    blanks, structure = jax.tree.flatten(like)
    leaves = [x if x.ndim else x.item() for x in (arrays[str(i)] for i in range(len(arrays)))]
    for start in range(0, len(leaves), len(blanks)):
        yield jax.tree.unflatten(structure, leaves[start : start + len(blanks)])
