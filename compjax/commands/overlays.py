"""Drawing results over their pictures, in a folder that may be the pictures' own."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from compjax.commands.destinations import InUse, Paths
from compjax.commands.output import write_picture
from compjax.commands.streaming import ImageStream
from compjax.io.folders import is_overlay


class Overlays:
    """Writes a picture for each image of a stream into `folder`; with None, does nothing."""

    def __init__(self, folder: Path | None, stream: ImageStream, in_use: Paths) -> None:
        self._folder, self._stream = folder, stream
        self._in_use = InUse(in_use if folder else [])
        self._drawn = Counter(_stem(name).casefold() for name in stream.names if folder)

    def write(self, name: str, draw: Callable[..., Axes], *arguments: Any) -> None:
        """Save `draw(*arguments)` for the image of this name, or report why not."""
        if self._folder:
            path = self._folder / self._file_name(name)
            with self._stream.drawing(path):
                self._in_use.check(path)
                write_picture(path, draw(*arguments))

    def _file_name(self, name: str) -> str:
        """Pictures of one name in different folders must not draw over each other."""
        stem = _stem(name)
        self._drawn[stem.casefold()] += 1
        count = self._drawn[stem.casefold()]
        return f"{stem}.parse.png" if count == 1 else f"{stem}.parse{count}.png"


def an_overlay_in(folder: Path | None) -> Path | None:
    """A path by which `check_destinations` can judge the folder."""
    return folder and folder / ".parse.png"


def without_overlays(sources: list[Path]) -> list[Path]:
    """A pattern such as *.png also matches what an earlier run drew of those same pictures."""
    stems = {_stem(source.name) for source in sources}
    return [x for x in sources if not (x.name.rpartition(".parse")[0] in stems and is_overlay(x))]


def _stem(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", Path(name).name).rstrip("_")
