"""A finder's pictures: read when they are wanted, and made fit for a screen."""

import io
import os
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from compjax.core.images import ImageError, check_picture, indexable
from compjax.inference.voting.exposure import Exposure
from compjax.io import NamedImages, read_images
from compjax.io.cells import valid_text
from compjax.models.searching import filled

MOST_SHOWN = 1280  # Pixels each way. A larger picture is shrunk, and zooming fetches its detail.


class Album(Sequence[np.ndarray]):
    """Checked pictures with a last axis of channels.

    Attributes:
        files: The absolute name of each, as a table would give it; or None if they are arrays.
    """

    def __init__(self, pictures: Any) -> None:
        if _is_one_array(pictures):
            pictures = [pictures]
        paths = [pictures] if isinstance(pictures, str | os.PathLike) else pictures
        if isinstance(paths, list | tuple) and all(isinstance(x, str | os.PathLike) for x in paths):
            pictures = paths and read_images(_absolute(paths), color=True, lazy=True)
        elif isinstance(pictures, list | tuple) and not isinstance(pictures, NamedImages):
            pictures = list(map(filled, pictures))
        self.files = _absolute(pictures.names) if isinstance(pictures, NamedImages) else None
        self._images = indexable(pictures, 2, "color")
        self._reading = threading.Lock()  # The images of a stack share one open file.
        self._shapes: dict[int, tuple[int, int]] = {}
        self._levelled = lru_cache(1)(self._level)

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
        picture = self._levelled(index)
        size = np.array(picture.size[::-1])
        box = np.array(region or (0, 0, *size))
        first = np.floor(box[:2]).clip(0, size - 1).astype(int)
        last = np.ceil(box[:2] + box[2:]).clip(first + 1, size).astype(int)
        piece, png = picture.crop((*first[::-1], *last[::-1])), io.BytesIO()
        piece.thumbnail((MOST_SHOWN, MOST_SHOWN))
        piece.save(png, "png", compress_level=1)
        return {"box": [*first.tolist(), *(last - first).tolist()], "png": png.getvalue()}

    def _level(self, index: int) -> Image.Image:
        """Stretched as a detector stretches it, so that a dim picture shows despite hot pixels."""
        levelled = Exposure().levelled(self[index], color=True).clip(0, 1)
        return Image.fromarray(np.rint(255 * levelled).astype(np.uint8))


def _is_one_array(pictures: Any) -> bool:
    shape: Any = getattr(pictures, "shape", ())
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)


def _absolute(names: Sequence[Any]) -> list[str]:
    """So that a notebook may change its folder."""
    return [str(Path(x).absolute()) for x in names]
