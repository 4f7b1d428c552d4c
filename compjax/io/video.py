"""Reading the frames of a film as a player shows them, and writing one."""

import bisect
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import UInt8

from compjax.io.atomic import PathLike, replacing
from compjax.io.folders import is_picture
from compjax.io.lazy import LazySequence
from compjax.io.pictures import decoding
from compjax.io.samples import check_size, fractions, grey_or_rgb
from compjax.io.sources import read_images
from compjax.io.stacks import salvage_tiff, stack_format

USUAL_RATE = 25.0

_WORTH_A_SEEK = 64  # Frames. A seek goes back to a key frame, and those are about this far apart.
_LOCAL_ONLY = {"protocol_whitelist": "file"}  # A playlist could otherwise name an address.


@dataclass(frozen=True, eq=False)
class Frames(LazySequence[np.ndarray]):
    """A film's frames, each read when it is asked for. `rate` is frames a second, if known."""

    rate: float | None = None

    def __repr__(self) -> str:
        return f"Frames({len(self):,}{f' at {self.rate:.4g} a second' if self.rate else ''})"


def read_frames(path: PathLike, *, color: bool = False) -> Frames:
    """Open a video, an animated GIF, a stack or a folder of pictures as a lazy sequence.

    A video is turned upright and its pixels made square, as a player does. If a file is cut off,
    its frames end early. A damaged frame repeats the one before it. A warning tells of either.

    Args:
        path: A video that FFmpeg reads, which needs `compjax[video]`; or what `read_images` takes.
        color: Keep the colours.

    Returns:
        The frames as `read_image` gives pictures, and their `.rate`. Reading in order is fastest.

    Raises:
        ValueError: The file has no frame that can be read.

    Examples:
        >>> frames = cj.io.read_frames("my_pictures/")  # Or a video, or a stack.
        >>> len(frames), frames[0].shape
        (64, (28, 28))
    """
    path = Path(path)
    is_array = path.suffix.lower() in (".npy", ".npz") or ".npz:" in path.name.lower()
    is_still = is_picture(path) and path.suffix.lower() != ".gif"
    if path.is_file() and (left := salvage_tiff(path, color)):
        return _skipping_damage(path, left.__getitem__, len(left), is_short=True)
    if path.is_dir() or is_array or is_still or stack_format(path):
        images = read_images(path, color=color, lazy=True).images
        return _skipping_damage(path, images.__getitem__, len(images))
    path.open("rb").close()  # Python's errors name the path; FFmpeg's may not.
    av = _import_av(path)
    with decoding(path, "video"):
        video = _Video(av, path, color)
    return _skipping_damage(path, video.read, len(video.times), video.rate, video.is_short)


def check_video_name(path: Path) -> None:
    """Refuse a file that `write_video` could not write."""
    _import_av(path)
    if path.suffix.lower() not in (".mp4", ".m4v", ".mov", ".mkv", ".avi"):
        raise ValueError(f"{path}: a video's name should end in .mp4, .mov, .mkv or .avi")


def write_video(
    path: PathLike, frames: Iterable[UInt8[np.ndarray, "row column 3"]], rate: float
) -> None:
    """Encode frames as H.264, in the container that the name's ending stands for."""
    av = _import_av(Path(path))
    try:
        with replacing(path) as scratch, av.open(str(scratch), "w") as container:
            stream = container.add_stream("libx264", Fraction(rate).limit_denominator(1001))
            for index, pixels in enumerate(frames):
                # Players expect colour at half the resolution, which needs even sides.
                even = np.pad(pixels, [*((0, n % 2) for n in pixels.shape[:2]), (0, 0)], "edge")
                if index == 0:
                    stream.height, stream.width = even.shape[:2]
                container.mux(stream.encode(av.VideoFrame.from_ndarray(even, "rgb24")))
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise ValueError(f"{path}: cannot write this video: {error.strerror}") from error


def _import_av(path: Path) -> ModuleType:
    try:
        import av
    except ImportError:
        raise ValueError(
            f"{path}: video needs PyAV; pip install 'compjax[video]' or 'compjax[all]'"
        ) from None
    return av


def _skipping_damage(
    path: Path,
    read: Callable[[int], Any],
    count: int,
    rate: float | None = None,
    is_short: bool = False,
) -> Frames:
    """Frames that end with the last good one, and in which a bad one shows the last good one."""
    stand_ins: dict[int, int] = {}

    def first_readable(indices: Sequence[int]) -> tuple[int, np.ndarray]:
        """The first of some frames that can be read."""
        first_error = ValueError(f"{path}: holds no frames")
        for rank, index in enumerate(indices):
            try:
                return index, read(stand_ins.get(index, index))
            except ValueError as error:
                first_error = first_error if rank else error
        raise first_error

    last, _ = first_readable(range(count - 1, -1, -1))
    if is_short or last < count - 1:
        warnings.warn(f"{path}: is cut off or damaged; {last + 1:,} frames are left", stacklevel=3)

    def fetch(index: int) -> np.ndarray:
        try:
            shown, frame = first_readable(range(index, -1, -1))
        except ValueError:
            shown, frame = first_readable(range(index + 1, last + 1))
        if shown != index:
            if not stand_ins:
                warnings.warn(
                    f"{path}: frame {index} is damaged; a good one stands in for each such",
                    stacklevel=3,
                )
            stand_ins[index] = stand_ins.get(shown, shown)
        return np.asarray(frame)

    return Frames(fetch, range(last + 1), rate)


class _Video:
    """A decoder that remembers where it is. Opening lists the packets, and decodes none.

    Attributes:
        times: Each frame's time stamp, in the order of showing.
        is_timed: Whether those can be trusted. If not, frames are counted from the start.
        is_short: Whether the header promises more than the file holds.
    """

    shown: Any  # The index of the last frame that was asked for, and that frame.
    upcoming: Any  # Likewise for the next, or None at the end.

    def __init__(self, av: Any, path: Path, color: bool) -> None:
        self.av, self.path, self.color, self.lock = av, path, color, threading.Lock()
        self._open()
        stream, stamps, n_packets, broken = self.stream, [], 0, False
        check_size(stream.height, stream.width)
        try:
            for packet in self.container.demux(stream):
                n_packets += packet.size > 0
                broken |= packet.is_corrupt
                stamps += [packet.pts] * (packet.size > 0 and not packet.is_discard)
        except av.FFmpegError:
            broken = True
        reorders = self.container.format.name == "avi" and stream.codec_context.has_b_frames
        self.is_timed = None not in stamps and len(set(stamps)) == len(stamps) and not reorders
        self.can_seek, self.has_warned = self.is_timed, False
        self.times = sorted(stamps) if self.is_timed else list(range(len(stamps)))
        self.rate = float(stream.average_rate or stream.guessed_rate or 0) or None
        self.is_short = broken or self._lacks_frames(n_packets)
        self.size = stream.height, round(stream.width * (stream.sample_aspect_ratio or 1))
        check_size(*self.size)
        self._open()

    def read(self, index: int) -> np.ndarray:
        """The frame on show at the time of frame `index`."""
        with self.lock, decoding(self.path, "video"):
            behind = index < self.shown[0]
            far_ahead = self.upcoming and index > self.upcoming[0] + _WORTH_A_SEEK
            if self.can_seek and (behind or far_ahead):
                self._seek(index)
            elif behind:
                self._open()
            while self.upcoming and self.upcoming[0] <= index:
                self.shown, self.upcoming = self.upcoming, next(self.decoded, None)
            if self.shown[0] != index:
                raise ValueError(f"frame {index} cannot be decoded")
            if self.shown[1].is_corrupt and not self.has_warned:
                self.has_warned = True
                warnings.warn(
                    f"{self.path}: frame {index} is damaged, as others may be", stacklevel=2
                )
            return self._pixels(self.shown[1])

    def _open(self) -> None:
        self.container = self.av.open(
            str(self.path.resolve()), options=_LOCAL_ONLY, metadata_errors="ignore"
        )
        if not self.container.streams.video:
            raise ValueError("it has no pictures")
        self.stream = self.container.streams.best("video")
        self._restart()

    def _restart(self) -> None:
        self.decoded = self._frames()
        self.shown = self.upcoming = (-1, None)

    def _seek(self, index: int) -> None:
        """Some files land too late, or on a frame that needs earlier ones; then it starts over."""
        with suppress(self.av.FFmpegError):
            self.container.seek(self.times[index], stream=self.stream)
            self._restart()
            self.upcoming = next(self.decoded, None)
            if self.upcoming and self.upcoming[0] <= index:
                if self.upcoming[1].key_frame and not self.upcoming[1].is_corrupt:
                    return
                self.can_seek = False
        self._open()

    def _frames(self) -> Iterator[tuple[int, Any]]:
        count = 0
        with suppress(self.av.FFmpegError):
            for packet in self.container.demux(self.stream):
                with suppress(self.av.FFmpegError):  # A player passes over a bad packet.
                    for frame in packet.decode():
                        timed = self.is_timed and frame.pts is not None
                        count = bisect.bisect_right(self.times, frame.pts) if timed else count + 1
                        yield count - 1, frame

    def _lacks_frames(self, n_packets: int) -> bool:
        if self.stream.frames and self.container.format.name != "avi":  # That counts dropped ones.
            return n_packets < self.stream.frames
        if not (self.is_timed and self.times and self.rate and self.container.duration):
            return False
        alone = len(self.container.streams) == 1  # A sound track may outlast the pictures.
        held = (self.times[-1] - self.times[0]) * self.stream.time_base + 3 / self.rate
        return alone and held < 0.98 * self.container.duration / self.av.time_base

    def _pixels(self, frame: Any) -> np.ndarray:
        deep = max(part.bits for part in frame.format.components) > 8
        size = {"height": self.size[0], "width": self.size[1]}
        samples = frame.to_ndarray(format="rgb48le" if deep else "rgb24", **size)
        samples = np.rot90(samples, round(frame.rotation / 90))
        return grey_or_rgb(fractions(samples, np.iinfo(samples.dtype).max), self.color)
