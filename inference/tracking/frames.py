"""The first pass over a film: each frame is read once and searched, and only its finds are kept."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float

from compjax.core.images import ImageError, Images, check_images, indexable
from compjax.io.conversion import Channels, as_image
from compjax.io.lazy import read_ahead
from compjax.io.progress import progress_bar
from compjax.io.validation import size_text
from compjax.io.video import Frames, read_frames
from compjax.scenes import Tracks

_JITTER = 0.25  # An interval within this share of the usual one is the usual one, badly stamped.


class Searcher(Protocol):
    """A way to search frames. Its state, and what it finds in a frame, are pytrees of arrays."""

    @property
    def block(self) -> int:
        """How many frames it takes at a time."""

    def blank(self) -> tuple[Any, Any]:
        """A state and a frame's finds, with the structure that all have."""

    def begin(self, picture: np.ndarray) -> tuple[Any, Any]:
        """The state after the first frame, and that frame's finds."""

    def advance(
        self, state: Any, pictures: list[np.ndarray], elapsed: list[float]
    ) -> tuple[Any, list[Any]]:
        """The state after a block of frames, and their finds. `elapsed` is the time before each."""

    def tracks(self, state: Any, film: list[Any], elapsed: Float[np.ndarray, " frame"]) -> Tracks:
        """The tracks through the finds of all the frames."""


class Store(Protocol):
    """Where a first pass keeps its work, so that another can go on from there."""

    def restore(self, blank_state: Any, blank_finds: Any) -> tuple[Any, list[Any]]:
        """The last state that was kept, and the finds of each frame until then; at first, none."""

    def keep(self, state: Any, film: Sequence[Any]) -> None:
        """Take the state after some more frames, and the finds of all the frames so far."""


def track_film(
    frames: Images,
    channels: Channels,
    searcher_for: Callable[[np.ndarray], Searcher],
    progress: bool,
    store: Store | None,
) -> Tracks:
    """Search a film's frames in order, and make the tracks.

    Args:
        frames: The film. With a `store` it cannot be an iterator.
        channels: Those that the frames need.
        searcher_for: Makes the searcher, given the first frame.
        progress: Show a progress bar.
        store: Where to keep the work. The frames that it already holds are not searched.
    """
    if isinstance(frames, str | os.PathLike):
        frames = read_frames(frames, color=channels in (3, "color"))
    times = frames.times if isinstance(frames, Frames) else None
    source: Any = frames if isinstance(frames, Iterator) else indexable(frames, 2, channels)
    total = None if isinstance(source, Iterator) else len(source)
    if (first := next(iter(source), None)) is None:
        raise ValueError("there are no frames")
    first = _checked(first, 0, channels)
    searcher = searcher_for(first)
    state, film = store.restore(*searcher.blank()) if store else (None, [])

    with progress_bar(desc="frames", total=total, initial=len(film), show=progress) as bar:
        if not film:
            state, finds = searcher.begin(first)
            film.append(finds)
            bar.update()
        rest = source if total is None else map(source.__getitem__, range(len(film), total))
        pictures = (
            _checked(frame, number, channels, first.shape[:2])
            for number, frame in enumerate(read_ahead(rest), len(film))
        )
        intervals = _intervals(times, len(film))
        while True:
            if store:
                store.keep(state, film)
            if not (block := list(itertools.islice(pictures, searcher.block))):
                break
            state, finds = searcher.advance(state, block, [next(intervals) for _ in block])
            film += finds
            bar.update(len(block))
    elapsed = np.fromiter(_intervals(times, 0), float, len(film))
    return replace(searcher.tracks(state, film, elapsed), times=times)


def _intervals(times: Float[np.ndarray, " frame"] | None, start: int) -> Iterator[float]:
    """The time before each frame from `start` on, as a multiple of the median interval."""
    if times is None or len(times) < 2:
        return itertools.repeat(1.0)
    steps = np.diff(times) / np.median(np.diff(times))
    return iter([1.0, *np.where(abs(steps - 1) < _JITTER, 1, steps).tolist()][start:])


def _checked(
    frame: Any, number: int, channels: Channels, size: tuple[int, ...] | None = None
) -> np.ndarray:
    """A frame with a channel axis, or an error that gives its number."""
    try:
        (picture,) = check_images([np.asarray(as_image(frame, 2, channels))], 2, channels)
    except ImageError as error:
        raise ValueError(f"frame {number}: {error.cause}") from None
    if size and picture.shape[:2] != size:
        sizes = f"{size_text(picture.shape[:2])}, where the first is {size_text(size)}"
        raise ValueError(f"frame {number}: its size is {sizes}")
    return picture
