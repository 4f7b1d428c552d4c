"""Decoding any frame of a video, with the same result in whatever order they are asked for."""

import bisect
import itertools
import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from compjax.io.pictures import decoding
from compjax.io.video.index import KeyFrame, decoded, each_packet, index_video, numbered
from compjax.io.video.library import open_stream

_WORTH_A_SEEK = 16  # Frames that a seek must save.


class _Numbered(NamedTuple):
    number: int
    frame: Any


_BEFORE_FIRST = _Numbered(-1, None)


class Decoder:
    """A decoder that remembers where it is.

    Attributes:
        index: The list of the frames.
        display: How they are shown.
        shown: The last frame that was asked for.
        upcoming: The one after that, or None at the end.
        later: Those after that one.
    """

    shown: _Numbered
    upcoming: _Numbered | None
    later: Iterator[_Numbered]

    def __init__(self, av: Any, path: Path, color: bool) -> None:
        self.av, self.name, self.path, self.color = av, path, path.resolve(), color
        self.index, self.display = index_video(av, self.path)
        self.can_seek, self.has_warned, self.lock = True, False, threading.Lock()
        self._rewind()

    def read(self, number: int) -> np.ndarray:
        """The picture of one frame."""
        with self.lock, decoding(self.name, "video"):
            self._approach(number)
            while self.upcoming and self.upcoming.number <= number:
                self.shown, self.upcoming = self.upcoming, next(self.later, None)
            if self.shown.number != number:
                raise ValueError(f"frame {number} cannot be decoded")
            if self.shown.frame.is_corrupt and not self.has_warned:
                self.has_warned = True
                warnings.warn(
                    f"{self.name}: frame {number} is damaged, as others may be", stacklevel=2
                )
            return self.display.pixels(self.shown.frame, self.color)

    def _approach(self, number: int) -> None:
        """Go back to a frame's key frame, or skip forward to it, unless decoding on will do."""
        n_keys = bisect.bisect_right(self.index.keys, number, key=lambda key: key.frame)
        key = self.index.keys[n_keys - 1] if n_keys and self.can_seek else None
        is_behind = number < self.shown.number
        is_far = key and self.upcoming and key.frame > self.upcoming.number + _WORTH_A_SEEK
        if key and key.frame > 0 and (is_behind or is_far):
            if not self._start_at(key):
                self._rewind()
        elif is_behind:
            self._rewind()

    def _open(self) -> Iterator[Any]:
        """The packets from the start. They are numbered, unless their stamps tell them apart."""
        self.container, self.stream = open_stream(self.av, self.path)
        packets = each_packet(self.av, self.container, self.stream)
        return packets if self.index.stamps else numbered(packets)

    def _rewind(self) -> None:
        self.later = self._with_numbers(self._decode(self._open()), 0)
        self.shown = self.upcoming = _BEFORE_FIRST

    def _start_at(self, key: KeyFrame) -> bool:
        """Begin at a key frame, and say whether that could be done."""
        stamp = key.packet.pts if self.index.stamps else key.position
        packets = self._seek(key) if self.index.stamps else None
        if packets is None:  # Passing over packets is still much faster than decoding them.
            packets = itertools.islice(self._open(), key.position, None)
        frames = self._decode(packets)
        # Frames that are stored after a key frame and shown before it need earlier ones.
        for frame in itertools.islice(frames, _WORTH_A_SEEK + 1):
            if frame.pts == stamp and frame.key_frame and not frame.is_corrupt:
                self.shown, self.upcoming = _BEFORE_FIRST, _Numbered(key.frame, frame)
                self.later = self._with_numbers(frames, key.frame + 1)
                return True
        self.can_seek = False  # It is damaged, or the stream only refreshes a strip at a time.
        return False

    def _seek(self, key: KeyFrame) -> Iterator[Any] | None:
        """The packets from a key frame's on, or None if the container cannot find that one."""
        for target in (key.packet.pts, key.packet.dts):  # Containers go by either.
            with suppress(self.av.FFmpegError):
                self.container.seek(target or key.packet.pts, stream=self.stream)
                packets = each_packet(self.av, self.container, self.stream)
                for packet in packets:
                    if packet.pts == key.packet.pts:
                        return itertools.chain([packet], packets)
                    if packet.pts is None or packet.pts > key.packet.pts:
                        break
        return None

    def _decode(self, packets: Iterator[Any]) -> Iterator[Any]:
        for packet in itertools.chain(packets, [None]):
            yield from decoded(self.av, self.stream, packet)

    def _with_numbers(self, frames: Iterator[Any], number: int) -> Iterator[_Numbered]:
        """Number frames by their stamps, so that a lost one shifts no other; or else count on."""
        for frame in frames:
            if self.index.stamps and frame.pts is not None:
                number = bisect.bisect_right(self.index.stamps, frame.pts) - 1
            yield _Numbered(number, frame)
            number += 1
