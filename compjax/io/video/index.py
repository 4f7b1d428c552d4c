"""Listing a video's frames: when each is shown, and where decoding can begin.

Most containers stamp every packet with the time of its frame, so the packets alone give the list.
Any other file is decoded once, and its frames are counted as they come.
"""

import bisect
import itertools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from compjax.io.samples import check_size
from compjax.io.video.display import Display
from compjax.io.video.library import open_stream
from compjax.io.video.timing import count_faults, mean_rate, mended_times, stated_rate

_PROBED_FRAMES = 24  # So many are decoded, to see that they come as their stamps say.
_LEAST_SHOWN = 0.6  # Frames for each packet. With a packet for each interlaced field it is a half.
_STAMPED_AS_STORED = ("avi", "asf")  # These have no stamp for the time of showing.


class Packet(NamedTuple):
    """A packet's stamps for showing and for decoding, its frame's duration, and its flags."""

    pts: Any
    dts: Any
    duration: int
    is_key: bool
    is_discarded: bool


_UNKNOWN = Packet(None, None, 0, is_key=False, is_discarded=False)


class KeyFrame(NamedTuple):
    """A frame that needs no earlier one: its number, its packet's number, and that packet."""

    frame: int
    position: int
    packet: Packet


class Index(NamedTuple):
    """What is known of a video before its frames are read.

    Attributes:
        times: Each frame's, in seconds after the first.
        stamps: Each frame's stamp, if those can be trusted to tell the frames apart; or else None.
        keys: The key frames, in order.
        is_short: Whether the file holds less than it should.
    """

    times: Float[np.ndarray, " frame"]
    stamps: list[int] | None
    keys: list[KeyFrame]
    rate: float
    is_short: bool


def index_video(av: Any, path: Path) -> tuple[Index, Display]:
    """List a video's frames, and find how they are shown."""
    container, stream = open_stream(av, path)
    with container:
        check_size(stream.height, stream.width)
        packets, probed, display, is_broken = _list_packets(av, container, stream)
        if _has_true_stamps(av, container, stream, packets, probed):
            index = _from_stamps(container, stream, packets, probed[0])
        else:
            index = _from_decoding(av, path, packets)
        is_short = (
            index.is_short or is_broken or _lacks_frames(av, container, stream, packets, index)
        )
    return index._replace(is_short=is_short), display


def each_packet(av: Any, container: Any, stream: Any) -> Iterator[Any]:
    """The packets that hold data, up to the end of the file or to what cannot be read."""
    with suppress(av.FFmpegError):
        yield from (packet for packet in container.demux(stream) if packet.size)


def numbered(packets: Iterator[Any]) -> Iterator[Any]:
    """The packets with their positions as stamps, so that a frame tells which it came from."""
    for position, packet in enumerate(packets):
        packet.pts = position
        yield packet


def decoded(av: Any, stream: Any, packet: Any) -> list[Any]:
    """The frames that a packet completes, or with None the last. A player passes over a bad one."""
    try:
        return list(stream.decode(packet))
    except av.FFmpegError:
        return []


def _list_packets(av: Any, container: Any, stream: Any) -> tuple[list[Packet], list, Display, bool]:
    """All the packets, the first frames' stamps, their display, and whether the file is broken."""
    packets: list[Packet] = []
    probed: list[int | None] = []
    display, is_broken = None, False

    def probe(packet: Any) -> None:
        nonlocal display
        for frame in decoded(av, stream, packet) if len(probed) < _PROBED_FRAMES else ():
            display = display or Display.of(stream, frame)
            probed.append(frame.pts)

    try:
        for packet in container.demux(stream):
            is_broken |= packet.is_corrupt
            if packet.size:
                stamps = packet.pts, packet.dts, packet.duration or 0
                packets.append(Packet(*stamps, packet.is_keyframe, packet.is_discard))
                probe(packet)
    except av.FFmpegError:
        is_broken = True
    probe(None)
    if display is None:
        raise ValueError("it holds no frame that can be decoded")
    return packets, probed, display, is_broken


def _has_true_stamps(
    av: Any, container: Any, stream: Any, packets: list[Packet], probed: list[Any]
) -> bool:
    """Whether each packet is one frame, with the same stamp of its own however it is reached."""
    name, stamps = container.format.name, [x.pts for x in packets if not x.is_discarded]
    # FFmpeg makes stamps up for a raw stream, and for most frames of an MPEG program stream.
    is_made_up = name == "mpeg" or container.format.flags & av.format.Flags.no_timestamps.value
    if is_made_up or (name in _STAMPED_AS_STORED and stream.codec_context.has_b_frames):
        return False
    if None in stamps or None in probed or len(set(stamps)) < len(stamps) or count_faults(probed):
        return False
    if name == "mpegts" and count_faults([x.dts for x in packets]):  # The clock starts again.
        return False
    return len(probed) > _LEAST_SHOWN * sum(probed[0] <= x <= probed[-1] for x in stamps)


def _from_stamps(container: Any, stream: Any, packets: list[Packet], first_shown: int) -> Index:
    stamps = sorted(x.pts for x in packets if not x.is_discarded)
    keys = [(i, x) for i, x in enumerate(packets) if x.is_key and not x.is_discarded]
    if keys and keys[0][1].pts == first_shown:  # A recording may begin between two key frames.
        stamps = stamps[bisect.bisect_left(stamps, first_shown) :]
    stored_at = [x.dts for x in packets[-len(stamps) :]]
    is_usable = None not in stored_at and not count_faults(stored_at)
    as_stored = container.format.name in _STAMPED_AS_STORED and is_usable
    ticks, unit = stored_at if as_stored else stamps, stream.time_base
    times = np.subtract(ticks, ticks[0]) * float(unit.numerator) / unit.denominator
    key_frames = sorted(KeyFrame(bisect.bisect_left(stamps, x.pts), i, x) for i, x in keys)
    return Index(times, stamps, key_frames, mean_rate(stream, times), is_short=False)


def _from_decoding(av: Any, path: Path, packets: list[Packet]) -> Index:
    container, stream = open_stream(av, path)
    shown_at: list[int | None] = []
    decoded_at: list[int | None] = []
    keys: list[KeyFrame] = []
    is_short = False
    with container:
        for packet in itertools.chain(numbered(each_packet(av, container, stream)), [None]):
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                frames, is_short = [], is_short or bool(shown_at)
            for frame in frames:
                source = _UNKNOWN if frame.pts is None else packets[frame.pts]
                if frame.key_frame and source.is_key:
                    keys.append(KeyFrame(len(shown_at), frame.pts, source))
                shown_at.append(source.pts)
                decoded_at.append(frame.dts)
        # The stamp of the packet that completes a frame is FFmpeg's own second choice.
        as_stored = container.format.name in _STAMPED_AS_STORED
        by_decoding = as_stored or count_faults(decoded_at) < count_faults(shown_at)
        stamps = np.array(decoded_at if by_decoding else shown_at, float)
        times = mended_times(stamps * float(stream.time_base), stated_rate(stream))
        return Index(times, None, keys, mean_rate(stream, times), is_short)


def _lacks_frames(
    av: Any, container: Any, stream: Any, packets: list[Packet], index: Index
) -> bool:
    """Whether the header promises more than the file holds."""
    if stream.frames and container.format.name != "avi":  # That counts dropped ones.
        return bool(len(packets) < stream.frames)
    if index.stamps is None or not container.duration:
        return False
    alone = len(container.streams) == 1  # A sound track may outlast the pictures.
    end = max(x.pts + x.duration for x in packets if not x.is_discarded)
    held = (end - min(index.stamps[0], 0)) * stream.time_base + 3 / index.rate
    return bool(alone and held < 0.98 * container.duration / av.time_base)
