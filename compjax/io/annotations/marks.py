"""What the readers of the labelling tools' formats share.

They give positions as (row, column) of pixel centres. A box's top and left are the indices of its
first row and column, which is also how far its outer edges lie from the picture's.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import ArrayLike, Float

from compjax.io.annotations.columns import BOX_COLUMNS
from compjax.io.annotations.masks import Mask
from compjax.io.annotations.picture_files import PictureFiles
from compjax.io.annotations.rows import Annotations, Crowd
from compjax.io.cells import file_named
from compjax.io.folders import is_picture
from compjax.io.pictures import PICTURE_SUFFIXES

_ENDINGS = [case(x) for x in sorted(PICTURE_SUFFIXES) for case in (str.lower, str.upper)]

Box = tuple[float, float, float, float]


@dataclass
class Mark:
    """One object. `place` is where its file describes it, for errors."""

    place: str
    label: str = ""
    box: Box | None = None
    points: dict[str, tuple[float, float]] = field(default_factory=dict)
    line: int = 0
    mask: Mask | None = None
    is_difficult: bool = False


@dataclass
class MarkedPicture:
    """A picture's file, the file that describes it, its stated size, and its objects.

    The first of its `splits` is the one that its rows show.
    """

    file: Path
    source: Path
    marks: list[Mark] = field(default_factory=list)
    size: tuple[int, int] | None = None
    embedded: bytes | None = None
    splits: list[str] = field(default_factory=list)
    crowds: list[Crowd] = field(default_factory=list)


def tabulate(
    path: Path, folder: Path | None, pictures: Sequence[MarkedPicture], also: Iterable[Path] = ()
) -> Annotations:
    """The table of some pictures' objects. `also` lists files read beside their sources."""
    if not pictures:
        raise ValueError(f"{path}: lists no pictures")
    folder = folder or (path if path.is_dir() else path.parent)
    names = [_name_from(folder, picture.file) for picture in pictures]
    listed = [
        (name, picture, mark)
        for name, picture in zip(names, pictures, strict=True)
        for mark in picture.marks or [Mark(str(picture.source))]
    ]
    point_names = dict.fromkeys(name for *_, mark in listed for name in mark.points)
    columns = ["file", *["split"] * any(x.splits for x in pictures), "label", *BOX_COLUMNS]
    columns += ["difficult"] * any(mark.is_difficult for *_, mark in listed)
    columns += [f"{name}_{axis}" for name in point_names for axis in "xy"]

    rows = []
    for name, picture, mark in listed:
        cells = {"file": name, "split": next(iter(picture.splits), ""), "label": mark.label}
        cells["difficult"] = str(int(mark.is_difficult))
        cells |= _number_cells(dict(zip(BOX_COLUMNS, mark.box or (), strict=False)))
        for point, (row, column) in mark.points.items():
            cells |= _number_cells({f"{point}_x": column, f"{point}_y": row})
        rows.append({column: cells.get(column, "") for column in columns})

    files = [(file_named(folder, name), x) for name, x in zip(names, pictures, strict=True)]
    splits: dict[str, set[Path]] = {}
    crowds: dict[Path, list[Crowd]] = {}
    for file, picture in files:
        crowds.setdefault(file, []).extend(picture.crowds)
        for split in picture.splits:
            splits.setdefault(split, set()).add(file)
    return Annotations(
        path,
        folder,
        columns,
        rows,
        lines=[mark.line for *_, mark in listed],
        _places=[mark.place for *_, mark in listed],
        _sources=[*dict.fromkeys(picture.source for picture in pictures), *also],
        _masks=[mark.mask for *_, mark in listed],
        _crowds=crowds,
        _splits=splits,
        _pictures=PictureFiles(
            marked_sizes={file: x.size for file, x in files if x.size and min(x.size) > 0},
            embedded={file: x.embedded for file, x in files if x.embedded},
        ),
    )


def box_of(corners: Float[ArrayLike, "corner xy"]) -> Box:
    """The box around some (x, y), which are measured from the picture's corner."""
    (left, top), (right, bottom) = np.min(corners, axis=0), np.max(corners, axis=0)
    return top, left, bottom - top, right - left


def find_picture(names: Sequence[str], folders: Sequence[Path]) -> Path:
    """The first of `names` that is in one of `folders`; failing that, the likeliest place.

    A name may come from another machine, or lack its ending.
    """
    paths = [Path(name.replace("\\", "/")) for name in names if name]
    for path in paths:
        endings = [""] if is_picture(path) else [*_ENDINGS, ""]
        for ending, name, folder in itertools.product(endings, (path, path.name), folders):
            if (candidate := folder / f"{name}{ending}").is_file():
                return candidate
    return folders[0] / next(filter(is_picture, paths), paths[0])


def _number_cells(numbers: Mapping[str, float]) -> dict[str, str]:
    return {name: "" if math.isnan(x) else repr(float(x)) for name, x in numbers.items()}


def _name_from(folder: Path, file: Path) -> str:
    return (file.relative_to(folder) if file.is_relative_to(folder) else file.absolute()).as_posix()
