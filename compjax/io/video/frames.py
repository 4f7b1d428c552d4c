"""A film as a lazy sequence of frames, whatever kind of file holds it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from compjax.io.atomic import PathLike
from compjax.io.folders import images_in, is_picture
from compjax.io.lazy import LazySequence
from compjax.io.pictures import decoding
from compjax.io.sources import read_images
from compjax.io.stacks import salvage_tiff, stack_format
from compjax.io.video.decoder import Decoder
from compjax.io.video.library import import_av
from compjax.io.video.sizes import check_one_size, frame_sizes


@dataclass(frozen=True, eq=False)
class Frames(LazySequence[np.ndarray]):
    """A film's frames, each read when it is asked for. A slice keeps its frames' times.

    Attributes:
        rate: Frames a second, on average if they are unevenly spaced. A folder or a stack has None.
        times: When each frame is shown, in seconds after the film's first; or None, likewise.
        color_tags: The primaries and the transfer function that a video names, in FFmpeg's numbers.
    """

    rate: float | None = None
    times: Float[np.ndarray, " frame"] | None = None
    color_tags: Mapping[str, int] = field(default_factory=dict)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return super().__getitem__(index)
        positions = self.positions[index]
        rate = self.rate and self.rate / abs(index.step or 1)
        times = None if self.times is None else self.times[index]
        return replace(self, positions=positions, rate=rate, times=times)

    def __repr__(self) -> str:
        return f"Frames({len(self):,}{f' at {self.rate:.4g} a second' if self.rate else ''})"


def read_frames(path: PathLike, *, color: bool = False) -> Frames:
    """Open a video, an animated GIF, a stack or a folder of pictures as a lazy sequence.

    A video is turned or mirrored as its header says, and its pixels are made square, as a player
    does. If a file is cut off, its frames end early. A damaged frame repeats the one before it. A
    warning tells of either.

    Args:
        path: A video that FFmpeg reads, which needs `compjax[video]`; or what `read_images` takes.
        color: Keep the colours.

    Returns:
        The frames as `read_image` gives pictures, with their `.times` and `.rate`. Reading in order
        is fastest.

    Raises:
        ValueError: The file has no frame that can be read, or its frames differ in size.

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
        names, images = read_images(path, color=color, lazy=True)
        if isinstance(images, list):  # An archive with an array for each frame.
            check_one_size(zip(names, (x.shape for x in images), strict=True))
        elif not is_array:
            files = images_in(path) if path.is_dir() else [path]
            check_one_size(named for file in files for named in frame_sizes(file))
        return _skipping_damage(path, images.__getitem__, len(images))
    path.open("rb").close()  # Python's errors name the path; FFmpeg's may not.
    av = import_av(path)
    with decoding(path, "video"):
        video = Decoder(av, path, color)
    index = video.index
    frames = _skipping_damage(path, video.read, len(index.times), index.is_short)
    times = index.times[: len(frames)]
    return replace(frames, rate=index.rate, times=times, color_tags=video.display.color_tags)


def _skipping_damage(
    path: Path, read: Callable[[int], Any], count: int, is_short: bool = False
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

    return Frames(fetch, range(last + 1))
