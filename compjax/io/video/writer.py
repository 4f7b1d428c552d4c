"""Writing a video with the timing of the film that it was drawn from."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int, UInt8

from compjax.io.atomic import PathLike, replacing
from compjax.io.video.frames import Frames
from compjax.io.video.library import import_av
from compjax.io.video.timing import USUAL_RATE

_BT709, _LIMITED_RANGE = 1, 1  # FFmpeg's numbers. The first is alike for all three of its tags.
_EVEN_ENOUGH = 1.001e-3  # Seconds. Matroska rounds its stamps to a millisecond.
_LEAST_RATE = 1e-3  # For the header. Slower frames still get their own stamps.
_TICK = Fraction(1, 90_000)
_AVI_TICK = Fraction(1, 1000)  # An AVI stores an empty chunk for each tick without a frame.


def check_video_name(path: Path) -> None:
    """Refuse a file that `write_video` could not write."""
    import_av(path)
    if path.suffix.lower() not in (".mp4", ".m4v", ".mov", ".mkv", ".avi"):
        raise ValueError(f"{path}: a video's name should end in .mp4, .mov, .mkv or .avi")


def write_video(
    path: PathLike, pictures: Iterable[UInt8[np.ndarray, "row column 3"]], source: Frames
) -> None:
    """Encode pictures as H.264, in the container that the name's ending stands for.

    Args:
        path: The file.
        pictures: One for each frame of `source`.
        source: The film whose timing, primaries and transfer function they have.
    """
    av, is_avi = import_av(Path(path)), Path(path).suffix.lower() == ".avi"
    rate = Fraction(max(source.rate or USUAL_RATE, _LEAST_RATE)).limit_denominator(1001)
    tick, stamps = _stamps(source, rate, _AVI_TICK if is_avi else _TICK)
    durations = dict(zip(stamps[:-1].tolist(), np.diff(stamps).tolist(), strict=True))
    # Reordered frames would lose their times in an AVI, and their uneven durations in an MP4.
    options = {"bf": "0"} if is_avi or tick != 1 / rate else {}
    tags = {"color_primaries": _BT709, "color_trc": _BT709, **source.color_tags}
    tags |= {"colorspace": _BT709, "color_range": _LIMITED_RANGE}
    try:
        with (
            replacing(path) as scratch,
            av.open(str(scratch), "w", options={"fflags": "+bitexact"}) as container,
        ):
            stream = container.add_stream("libx264", rate, options=options)
            stream.time_base = stream.codec_context.time_base = tick
            for name, tag in tags.items():
                setattr(stream.codec_context, name, tag)

            def encode(frame: Any) -> None:
                for packet in stream.encode(frame):
                    packet.duration = durations[packet.pts]
                    container.mux(packet)

            for stamp, pixels in zip(durations, pictures, strict=True):
                frame = _as_bt709(av, pixels)
                frame.pts, frame.time_base = stamp, tick
                if stamp == 0:
                    stream.height, stream.width = frame.height, frame.width
                encode(frame)
            encode(None)
    except av.FFmpegError as error:
        raise ValueError(f"{path}: cannot write this video: {error.strerror}") from error


def _stamps(
    source: Frames, rate: Fraction, fine_tick: Fraction
) -> tuple[Fraction, Int[np.ndarray, " frame+1"]]:
    """The seconds in a tick; and the tick at which each frame begins, and the last one ends."""
    steps = np.arange(len(source) + 1)
    times = None if source.times is None else source.times - source.times[0]
    if times is None or np.abs(times - steps[:-1] / float(rate)).max() < _EVEN_ENOUGH:
        return 1 / rate, steps
    ticks = np.rint(np.append(times, 2 * times[-1] - times[-2]) / float(fine_tick)).astype(int)
    return fine_tick, np.maximum.accumulate(ticks - steps) + steps  # No two share a tick.


def _as_bt709(av: Any, pixels: UInt8[np.ndarray, "row column 3"]) -> Any:
    # Players expect colour at half the resolution, which needs even sides.
    even = np.pad(pixels, [*((0, n % 2) for n in pixels.shape[:2]), (0, 0)], "edge")
    frame = av.VideoFrame.from_ndarray(even, "rgb24")
    return frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
