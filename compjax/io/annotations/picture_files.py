"""The pictures that annotations name: files, the images of stacks, and embedded ones."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from compjax.io.annotations.frames import Frame, Size, same_aspect
from compjax.io.folders import is_picture
from compjax.io.pictures import decoding, picture_size, pixels_of, read_image
from compjax.io.pillow import orientation_of
from compjax.io.samples import check_size
from compjax.io.sources import read_images

_IN_A_STACK = re.compile(r"(.+)\[(\d+)\]")


@dataclass
class PictureFiles:
    """Reads pictures and their sizes.

    Attributes:
        marked_sizes: The size at which each was marked, where the annotations state it.
        embedded: The bytes of those that the annotations hold.
    """

    marked_sizes: Mapping[Path, Size] = field(default_factory=dict)
    embedded: Mapping[Path, bytes] = field(default_factory=dict)
    _frames: dict[Path, Frame | None] = field(default_factory=dict)
    _open_stack: tuple[Path | None, Sequence[np.ndarray] | np.ndarray, bool] = (None, (), False)

    def read(self, file: Path, color: bool = False) -> np.ndarray:
        """A picture's pixels. One in a stack is named as results name it: `stack.tif[3]`."""
        if file in self.embedded:
            with decoding(file), Image.open(io.BytesIO(self.embedded[file])) as opened:
                check_size(opened.height, opened.width)
                return pixels_of(opened, color=color)
        if is_picture(file):
            return read_image(file, color=color)
        stack, index = stack_of(file)
        latest, images, in_color = self._open_stack
        if (latest, in_color) != (stack, color):  # Opening a stack takes longer than reading in it.
            images = read_images(stack, color=color, lazy=True).images
            self._open_stack = stack, images, color
        if index >= len(images) or (stack == file and len(images) > 1):
            raise ValueError(f"{stack}: name one of its images, from [0] to [{len(images) - 1}]")
        return images[index].copy()

    def frame(self, file: Path) -> Frame | None:
        """How a picture's marks map to it; None if its size is neither stated nor to be had."""
        if file not in self._frames:
            self._frames[file] = self._measure(file)
        return self._frames[file]

    def _measure(self, file: Path) -> Frame | None:
        marked = self.marked_sizes.get(file)
        try:
            is_plain = is_picture(file) and file not in self.embedded
            height, width = picture_size(file) if is_plain else self.read(file).shape[:2]
        except (OSError, ValueError):  # It is refused when its pixels are asked for.
            return Frame(marked, marked) if marked else None
        size, orientation = (height, width), 1
        if marked and is_plain and not same_aspect(marked, size):
            with decoding(file), Image.open(file) as opened:
                orientation = orientation_of(opened)
        return Frame.between(marked or size, size, orientation)


def stack_of(file: Path) -> tuple[Path, int]:
    """The file that holds a picture, and the picture's place in it."""
    named = _IN_A_STACK.fullmatch(str(file))
    return (Path(named[1]), int(named[2])) if named else (file, 0)
