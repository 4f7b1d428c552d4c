"""A finder's pictures: read when they are wanted, and made fit for a screen."""

import io
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from compjax.core.images import ImageError, as_rgb, check_picture, indexable, is_one_picture
from compjax.io import NamedImages, read_images
from compjax.io.cells import valid_text
from compjax.models.searching import filled

MOST_SHOWN = 1280  # Pixels each way. A larger picture is shrunk, and zooming fetches its detail.

_SAMPLED, _ABOVE_NOISE = 768, 8


class Album(Sequence[np.ndarray]):
    """Checked pictures with a last axis of channels.

    Attributes:
        files: The absolute name of each, as a table would give it; or None if they are arrays.
    """

    def __init__(self, pictures: Any) -> None:
        pictures = _gathered(pictures)
        self.files = _absolute(pictures.names) if isinstance(pictures, NamedImages) else None
        if twice := [name for name, count in Counter(self.files or ()).items() if count > 1]:
            raise ValueError(f"{twice[0]}: comes twice, so its marks could not be told apart")
        self._images = indexable(pictures, 2, "color")
        self._reading = threading.Lock()  # The images of a stack share one open file.
        self._shapes: dict[int, tuple[int, int]] = {}
        self._shown = lru_cache(1)(lambda index: _with_range(self[index]))

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: Any) -> Any:
        with self._reading:
            pixels = self._images[index]
        try:
            picture = check_picture(pixels, (1.0,), channels="color")[0]
        except ValueError as error:
            raise ImageError(index, str(error)) from None
        self._shapes[index] = picture.shape[:2]
        return picture

    def shape(self, index: int) -> tuple[int, int]:
        """A picture's rows and columns."""
        return self._shapes.get(index) or self[index].shape[:2]

    def name(self, index: int) -> str:
        """What to call a picture on the screen."""
        return valid_text(Path(self.files[index]).name) if self.files else f"image {index}"

    def view(self, index: int, region: Sequence[float] | None = None) -> dict[str, Any]:
        """A picture, or what a box holds of it, as a PNG with the box that it fills."""
        picture, low, high = self._shown(index)
        size = np.array(picture.shape[:2])
        box = np.array(region or (0, 0, *size))
        first = np.floor(box[:2]).clip(0, size - 1).astype(int)
        last = np.ceil(box[:2] + box[2:]).clip(first + 1, size).astype(int)
        piece = picture[*map(slice, first, last)]
        planes = [Image.fromarray(piece[..., x].astype("f")) for x in range(piece.shape[2])]
        for plane in planes:
            plane.thumbnail((MOST_SHOWN, MOST_SHOWN))
        shares, png = (
            as_rgb((np.dstack([np.asarray(x) for x in planes]) - low) / (high - low or 1)),
            io.BytesIO(),
        )
        levels = np.rint(255 * shares.clip(0, 1)).astype(np.uint8)
        Image.fromarray(levels).save(png, "png", compress_level=1)
        return {"box": [*first.tolist(), *(last - first).tolist()], "png": png.getvalue()}


def _with_range(picture: np.ndarray) -> tuple[np.ndarray, float, float]:
    """A picture, and what to show as black and as white. Hot and dead pixels do not count."""
    step = max(picture.shape) // _SAMPLED + 1
    sample = as_rgb(picture[::step, ::step].astype("f"))
    middling = ndimage.median_filter(sample, (3, 3, 1), mode="mirror")
    noise = np.median(np.abs(sample - middling))
    # Where no wider thing stands out from the noise, the specks are what there is to see.
    ends = middling if np.ptp(middling) > _ABOVE_NOISE * noise else picture
    return picture, float(ends.min()), float(ends.max())


def _gathered(pictures: Any) -> Any:
    """Named images if they come from files, and otherwise a batch, though it be of one."""
    if isinstance(pictures, str | os.PathLike):
        pictures = [pictures]
    elif isinstance(pictures, Iterator) or getattr(pictures, "ndim", 0) == 1:
        pictures = list(pictures)  # Such as a folder's glob, or a table's column of paths.
    if isinstance(pictures, list | tuple) and not isinstance(pictures, NamedImages):
        if not (pictures and all(isinstance(x, str | os.PathLike) for x in pictures)):
            return list(map(filled, pictures))
        pictures = read_images(_absolute(pictures), color=True, lazy=True)
    pixels = pictures.images if isinstance(pictures, NamedImages) else pictures
    return [filled(pixels)] if is_one_picture(getattr(pixels, "shape", ())) else pictures


def _absolute(names: Sequence[Any]) -> list[str]:
    """So that a notebook may change its folder."""
    return [str(Path(x).expanduser().absolute()) for x in names]
