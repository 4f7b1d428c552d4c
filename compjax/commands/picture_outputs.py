"""An overlay and a label image for each picture, in folders that may be the pictures' own."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from compjax.commands.destinations import InUse, Paths
from compjax.commands.output import write_picture
from compjax.commands.streaming import ImageStream
from compjax.io.annotations.picture_files import PictureFiles
from compjax.io.folders import MASKS, OVERLAY, stem_of_result
from compjax.io.label_images import label_image_ending, write_label_image
from compjax.scenes import Parse


class PictureOutputs:
    """Writes files for each image of a stream, in those of the two folders that are not None."""

    def __init__(
        self,
        overlays: Path | None,
        masks: Path | None,
        stream: ImageStream,
        in_use: Paths,
        ending: str = OVERLAY,
    ) -> None:
        self._overlays, self._masks, self._stream = overlays, masks, stream
        self._ending = ending
        self._in_use = InUse(in_use if overlays or masks else [])
        self._seen = Counter(_stem(name).casefold() for name in stream.names)
        self._files = PictureFiles()

    def write(
        self,
        name: str,
        picture: np.ndarray,
        found: Parse | None,
        draw: Callable[[np.ndarray], Axes],
    ) -> None:
        """Save `found.masks` and `draw(picture)` for the image of this name, or report why not."""
        # Pictures of one name in different folders must not write over each other.
        stem = _stem(name)
        self._seen[stem.casefold()] += 1
        repeat = count if (count := self._seen[stem.casefold()]) > 1 else ""
        if self._masks and found is not None:
            path = self._masks / f"{stem}.{MASKS}{repeat}{label_image_ending(found.masks)}"
            with self._stream.drawing(path):
                self._in_use.check(path)
                write_label_image(path, found.masks)
        if self._overlays:
            path = self._overlays / f"{stem}.{self._ending}{repeat}.png"
            with self._stream.drawing(path):
                self._in_use.check(path)
                shown = picture if self._stream.color else self._files.read(Path(name), color=True)
                write_picture(path, draw(shown))


def outputs_in(overlays: Path | None, masks: Path | None) -> tuple[Path | None, Path | None]:
    """Paths by which `check_destinations` can judge the two folders."""
    return overlays and overlays / f".{OVERLAY}.png", masks and masks / f".{MASKS}.png"


def without_results(sources: list[Path]) -> list[Path]:
    """A pattern such as *.png also matches what an earlier run wrote of those same pictures."""
    stems = {_stem(source.name) for source in sources}

    def is_of_a_source(stem: str | None) -> bool:
        return bool(stem and {stem, re.sub(r"_\d+$", "", stem)} & stems)  # Or of a stack's image.

    return [x for x in sources if not is_of_a_source(stem_of_result(x))]


def _stem(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", Path(name).name).rstrip("_")
