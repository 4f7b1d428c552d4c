"""The table that every format is read into, and the arrays that it gives."""

import io
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

from compjax.io.lazy import LazySequence
from compjax.io.pictures import decoding, pixels_of, read_image
from compjax.io.samples import check_size

BOX_COLUMNS = ("top", "left", "height", "width")
LABEL_COLUMNS = ("label", "class")

_CORNER_COLUMNS = ("ymin", "xmin", "ymax", "xmax")
_BOX_SPELLINGS = (
    _CORNER_COLUMNS,  # First, since a height and a width beside corners are the picture's.
    ("y_min", "x_min", "y_max", "x_max"),
    BOX_COLUMNS,
    ("y", "x", "h", "w"),
    ("y", "x", "height", "width"),
)
_DEFAULT_LABEL = "object"
_BARE_POINT = "point"
_EMPTY = ("", "na", "n/a", "#n/a", "nan")


class LabelledPictures(NamedTuple):
    """Annotations by picture. Each field has an item a picture, which holds n >= 0 objects.

    Attributes:
        files: The picture's file.
        pictures: Its pixels, which are read each time they are asked for.
        boxes: (n, 4), as (top, left, height, width). NaN for an object that has only points.
        labels: n names. An object that has none is called "object".
        points: For each point's name, (n, 2), as (row, column). NaN is an unlabelled point.
    """

    files: list[Path]
    pictures: Sequence[np.ndarray]
    boxes: list[Float[np.ndarray, "object 4"]]
    labels: list[list[str]]
    points: list[dict[str, Float[np.ndarray, "object 2"]]]

    def __repr__(self) -> str:
        return f"LabelledPictures({len(self.files)} pictures, {sum(map(len, self.labels))} objects)"


@dataclass(frozen=True)
class Annotations:
    """A table with a `file` column: a row for each object, or for a picture that has none.

    A CSV file keeps its own columns, with their names in lower case. The other formats get `file`,
    `label`, `top`, `left`, `height`, `width`, and `NAME_x` and `NAME_y` for each point.

    Attributes:
        path: The table's file, or the folder that was read.
        folder: Where its file names start from.
        columns: Its header.
        rows: The cells of each row, by column.
        lines: The line on which each row ends; 0 in JSON and XML.
    """

    path: Path
    folder: Path
    columns: list[str]
    rows: list[dict[str, str]]
    lines: list[int]
    # Where each row came from, if not a line of `path`; and every other file that was read.
    _places: Sequence[str] = ()
    _sources: Sequence[Path] = ()
    # By picture: the size at which it was labelled, and its bytes if the annotations hold them.
    _sizes: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    _embedded: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """Each row as an error calls it."""
        return [self._name(index) for index in range(len(self.rows))]

    def pictures(self, *, color: bool = False) -> list[np.ndarray]:
        """The picture of each row.

        Args:
            color: Read them as RGB.

        Returns:
            What `read_image` gives. The rows of one file share one array.
        """
        read = {file: self._read(rows[0], color) for file, rows in self._rows_by_file().items()}
        return [read[self._file(index)] for index in range(len(self.rows))]

    def texts(self, column: str) -> list[str]:
        """Read one column as text.

        Args:
            column: Its name, one of `columns`.

        Returns:
            The cell of each row.

        Raises:
            ValueError: There is no such column, or one of its cells is empty.
        """
        self._require(column)
        for index, row in enumerate(self.rows):
            if not row[column]:
                raise ValueError(f"{self._name(index)}: {column} is empty")
        return [row[column] for row in self.rows]

    def points(self) -> dict[str, Float[np.ndarray, "row 2"]]:
        """Read the points that have columns `NAME_x` and `NAME_y`.

        Bare `x` and `y` are called "point".

        Returns:
            For each point's name, its (row, column) in each row of the table. A point whose cells
            are empty is unlabelled, and NaN.

        Raises:
            ValueError: The table has no points.
        """
        if not (points := self._points()):
            raise ValueError(f"{self.path}: has no points, in columns such as nose_x, nose_y")
        return points

    def by_picture(self, *, color: bool = False) -> LabelledPictures:
        """Gather the objects of each picture.

        Args:
            color: Read the pictures as RGB.

        Returns:
            Each picture once, in the order of its first row, with its boxes, labels and points.
        """
        boxes, points = self._boxes(), self._points()
        labels, by_file, objects = self._labels(), self._rows_by_file(), object_rows(self)
        first_rows = [rows[0] for rows in by_file.values()]
        return LabelledPictures(
            list(by_file),
            LazySequence(lambda index: self._read(first_rows[index], color), range(len(by_file))),
            [boxes[rows] for rows in objects],
            [[labels[index] or _DEFAULT_LABEL for index in rows] for rows in objects],
            [{name: places[rows] for name, places in points.items()} for rows in objects],
        )

    def __repr__(self) -> str:
        return f"Annotations({self.path}: {len(self.rows)} rows of {', '.join(self.columns)})"

    def _name(self, index: int) -> str:
        place = self._places[index] if self._places else f"{self.path}, line {self.lines[index]}"
        return f"{place} ({self.rows[index]['file']})"

    def _file(self, index: int) -> Path:
        return self.folder / self.rows[index]["file"].replace("\\", "/")

    def _labels(self) -> list[str]:
        column = next((x for x in LABEL_COLUMNS if x in self.columns), "")
        return [row[column] if column else "" for row in self.rows]

    def _rows_by_file(self) -> dict[Path, list[int]]:
        rows: dict[Path, list[int]] = {}
        for index, _ in enumerate(self.texts("file")):
            rows.setdefault(self._file(index), []).append(index)
        return rows

    def _read(self, index: int, color: bool) -> np.ndarray:
        name, file = self._name(index), self.rows[index]["file"]
        if file in self._embedded:
            with decoding(name), Image.open(io.BytesIO(self._embedded[file])) as opened:
                check_size(opened.height, opened.width)
                return pixels_of(opened, color=color)
        try:
            picture = read_image(self._file(index), color=color)
        except OSError as error:
            raise ValueError(f"{name}: {error.filename}: {error.strerror}") from error
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
        size, labelled = picture.shape[:2], self._sizes.get(file)
        if labelled not in (None, size):
            cause = f"labelled at a height and width of {labelled}, but the picture's are {size}"
            warnings.warn(f"{name}: {cause}, so its objects may be misplaced", stacklevel=2)
        return picture

    def _require(self, column: str) -> None:
        if column not in self.columns:
            listing = ", ".join(filter(None, self.columns))
            raise ValueError(f"{self.path}: the header row has no column {column}, only {listing}")

    def _box_columns(self) -> tuple[str, ...]:
        return next((x for x in _BOX_SPELLINGS if set(x) <= set(self.columns)), ())

    def _boxes(self) -> Float[np.ndarray, "row 4"]:
        if not (columns := self._box_columns()):
            for spelling in _BOX_SPELLINGS:
                if len(missing := set(spelling) - set(self.columns)) == 1:
                    self._require(missing.pop())  # Three sides of a box are a misspelt fourth.
            return np.full((len(self.rows), 4), np.nan)
        boxes = self._coordinates(columns)
        if columns[-1].endswith("max"):
            boxes[:, 2:] -= boxes[:, :2]
        for index in np.flatnonzero((boxes[:, 2:] < 0).any(axis=1))[:1]:
            raise ValueError(f"{self._name(index)}: the box has a negative height or width")
        return boxes

    def _points(self) -> dict[str, Float[np.ndarray, "row 2"]]:
        names = dict.fromkeys(x[:-2] for x in self.columns if x.endswith(("_x", "_y")))
        points = {name: self._coordinates((f"{name}_y", f"{name}_x")) for name in names}
        if not points and {"x", "y"} <= set(self.columns) - set(self._box_columns()):
            return {_BARE_POINT: self._coordinates(("y", "x"))}
        return points

    def _coordinates(self, columns: Sequence[str]) -> Float[np.ndarray, "row column"]:
        """The numbers of one point or box, whose cells are all filled or all empty."""
        for column in columns:
            self._require(column)
        numbers = np.array([[self._number(i, x) for x in columns] for i in range(len(self.rows))])
        empty = np.isnan(numbers)
        for index in np.flatnonzero(empty.any(axis=1) & ~empty.all(axis=1))[:1]:
            lacking, filled = columns[empty[index].argmax()], columns[empty[index].argmin()]
            raise ValueError(f"{self._name(index)}: {lacking} is empty, but {filled} is not")
        return numbers

    def _number(self, index: int, column: str) -> float:
        try:
            return cell_number(self.rows[index][column])
        except ValueError as error:
            raise ValueError(f"{self._name(index)}: {column} is {error}") from None


def cell_number(text: str) -> float:
    """The number in a cell, which may have a decimal comma. An empty cell gives NaN."""
    if text.casefold() in _EMPTY:
        return math.nan
    if re.fullmatch(r"[1-9]\d?,\d{3}", text):
        raise ValueError(f"{text!r}, whose comma is ambiguous; use a point")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{text!r}, which is not a number")
    return number


def files_behind(annotations: Annotations) -> list[Path]:
    """Every file that these annotations were read from, or name."""
    return [annotations.path, *annotations._sources, *annotations._rows_by_file()]


def picture_rows(annotations: Annotations) -> list[list[int]]:
    """For each picture of `by_picture`, the rows that name it."""
    return list(annotations._rows_by_file().values())


def object_rows(annotations: Annotations) -> list[list[int]]:
    """For each picture of `by_picture`, the row of each of its objects."""
    boxes, points = annotations._boxes(), annotations._points()
    if points or annotations._box_columns():
        is_object = np.isfinite(np.hstack([boxes, *points.values()])).any(axis=1)
    else:
        is_object = np.array(annotations._labels()) != ""
    return [[i for i in rows if is_object[i]] for rows in picture_rows(annotations)]


def some_rows(annotations: Annotations, kept: Sequence[int]) -> Annotations:
    """Those rows alone. `files_behind` still gives the files of them all."""
    return replace(
        annotations,
        rows=[annotations.rows[index] for index in kept],
        lines=[annotations.lines[index] for index in kept],
        _places=[annotations._places[index] for index in kept if annotations._places],
        _sources=files_behind(annotations),
    )


def numbers_in(annotations: Annotations, column: str) -> Float[np.ndarray, " row"]:
    """A column of numbers, with NaN for an empty cell."""
    return annotations._coordinates([column])[:, 0]
