"""What the readers of the labelling tools' formats share.

They give positions as (row, column) of pixel centres. A box's top and left are the indices of its
first row and column, which is also how far its outer edges lie from the picture's.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import ArrayLike, Float

from compjax.io.annotations.rows import BOX_COLUMNS, Annotations
from compjax.io.folders import is_picture
from compjax.io.pictures import PICTURE_SUFFIXES

# Some tools measure from the picture's corner, where a pixel's centre is half a pixel in.
HALF_PIXEL = 0.5

_ENDINGS = [case(x) for x in sorted(PICTURE_SUFFIXES) for case in (str.lower, str.upper)]
# What walking through parsed JSON or XML raises where it is not of the shape expected.
_MALFORMED = (
    *(ArithmeticError, AttributeError, LookupError, RecursionError),
    *(SyntaxError, TypeError, ValueError),
)

Box = tuple[float, float, float, float]


@dataclass
class Mark:
    """One object. `place` is where its file describes it, for errors."""

    place: str
    label: str = ""
    box: Box | None = None
    points: dict[str, tuple[float, float]] = field(default_factory=dict)
    line: int = 0


@dataclass
class MarkedPicture:
    """A picture's file, the file that describes it, its stated size, and its objects."""

    file: Path
    source: Path
    marks: list[Mark] = field(default_factory=list)
    size: tuple[int, int] | None = None
    embedded: bytes | None = None
    split: str = ""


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
    columns = ["file", *["split"] * any(x.split for x in pictures), "label", *BOX_COLUMNS]
    columns += [f"{name}_{axis}" for name in point_names for axis in "xy"]

    rows = []
    for name, picture, mark in listed:
        cells = {"file": name, "split": picture.split, "label": mark.label}
        cells |= _number_cells(dict(zip(BOX_COLUMNS, mark.box or (), strict=False)))
        for point, (row, column) in mark.points.items():
            cells |= _number_cells({f"{point}_x": column, f"{point}_y": row})
        rows.append({column: cells.get(column, "") for column in columns})
    named = dict(zip(names, pictures, strict=True))
    return Annotations(
        path,
        folder,
        columns,
        rows,
        lines=[mark.line for *_, mark in listed],
        _places=[mark.place for *_, mark in listed],
        _sources=[*dict.fromkeys(picture.source for picture in pictures), *also],
        _sizes={name: x.size for name, x in named.items() if x.size and all(x.size)},
        _embedded={name: x.embedded for name, x in named.items() if x.embedded},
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


@contextmanager
def interpreting(place: object) -> Iterator[None]:
    """Name the place in a file whose fields are missing, or are not what its format says."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{place}: {error} is missing") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{place}: not text in UTF-8; save it so ({error})") from error
    except _MALFORMED as error:
        raise ValueError(f"{place}: {error}") from error


def _number_cells(numbers: Mapping[str, float]) -> dict[str, str]:
    return {name: "" if math.isnan(x) else repr(float(x)) for name, x in numbers.items()}


def _name_from(folder: Path, file: Path) -> str:
    return (file.relative_to(folder) if file.is_relative_to(folder) else file.absolute()).as_posix()
