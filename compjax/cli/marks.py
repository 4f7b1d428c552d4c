"""The boxes that a user gives to `compjax find`, and the pictures that they are in."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Float

from compjax import io
from compjax.commands.arguments import parse_box


@dataclass
class Marks:
    """A picture's examples, and its boxes of other things, as top, left, height and width."""

    like: Float[np.ndarray, "like 4"] = field(default_factory=lambda: np.zeros((0, 4)))
    unlike: Float[np.ndarray, "unlike 4"] = field(default_factory=lambda: np.zeros((0, 4)))


def read_marks(
    sources: Sequence[Path], like: Sequence[str], unlike: Sequence[str]
) -> tuple[dict[str, Marks], list[np.ndarray]]:
    """The marks of each picture that has any, by its name; and those pictures, in colour.

    A box is [FILE:]TOP,LEFT,HEIGHT,WIDTH. With no FILE it is in the first picture.
    """
    marks: dict[str, Marks] = {}
    pictures: dict[str, np.ndarray] = {}
    names: dict[str, str] = {}
    for flag, texts in (("like", like), ("unlike", unlike)):
        for text in texts:
            file, _, numbers = text.rpartition(":")
            if file not in names:
                names[file], picture = _picture_called(file, sources, f"--{flag} {text}")
                pictures[names[file]] = np.asarray(picture)
            name = names[file]
            box = parse_box(f"--{flag}", numbers, name, pictures[name].shape[:2])
            own = marks.setdefault(name, Marks())
            setattr(own, flag, np.vstack([getattr(own, flag), box]))
    return marks, list(pictures.values())


def _picture_called(file: str, sources: Sequence[Path], option: str) -> tuple[str, np.ndarray]:
    """The name and pixels of the picture at this path, or else the only one of this bare name."""
    if not file:
        first = io.read_images(sources[0], color=True, lazy=True)
        return first.names[0], first.images[0]
    place, namesakes = os.path.realpath(file), {}
    for found in _readable(sources):
        for index, name in enumerate(found.names):
            if os.path.realpath(name) == place:
                return name, found.images[index]
            if Path(name).name == file:
                namesakes[name] = found.images, index
    if not namesakes:
        raise ValueError(f"{file}: is not one of the pictures to search, but {option} names it")
    (name, (images, index)), *others = namesakes.items()
    if others:
        raise ValueError(f"{file}: {option} may mean {name} or {others[0][0]}; give its path")
    return name, images[index]


def _readable(sources: Sequence[Path]) -> Iterator[io.NamedImages]:
    for source in sources:
        with suppress(OSError, ValueError):  # The search reports it, and goes on.
            yield io.read_images(source, color=True, lazy=True)
