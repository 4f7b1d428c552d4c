"""The table that every format is read into, and the arrays that it gives."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from compjax.io.annotations import columns as named
from compjax.io.annotations.faults import interpreting
from compjax.io.annotations.frames import Frame
from compjax.io.annotations.labelled import LabelledPictures
from compjax.io.annotations.masks import Instance, Mask, instance_boxes, paint
from compjax.io.annotations.picture_files import PictureFiles, stack_of
from compjax.io.cells import file_named
from compjax.io.lazy import LazySequence

_DEFAULT_LABEL = "object"


class Crowd(NamedTuple):
    """A region with many objects of one class, or with None of any, not marked one by one."""

    label: str | None
    box: tuple[float, float, float, float]


@dataclass(frozen=True)
class Annotations:
    """A table with a `file` column: a row for each object, or for a picture that has none.

    A CSV file keeps its own columns, with their names in lower case. The other formats get `file`,
    `label`, `top`, `left`, `height`, `width`, and `NAME_x` and `NAME_y` for each point; and `split`
    and `difficult` if they have any.

    Attributes:
        path: The table's file, or the folder that was read.
        folder: Where its file names start from.
        columns: Its header.
        rows: The cells of each row, by column. They hold the marks as they were made, and `points`
            and `by_picture` fit those to the pictures.
        lines: The line on which each row ends; 0 in JSON and XML.
    """

    path: Path
    folder: Path
    columns: list[str]
    rows: list[dict[str, str]]
    lines: list[int]
    # By row: where it came from, if not a line of `path`; and its mask.
    _places: Sequence[str] = ()
    _masks: Sequence[Mask | None] = ()
    # Every other file that was read.
    _sources: Sequence[Path] = ()
    _crowds: Mapping[Path, Sequence[Crowd]] = field(default_factory=dict)
    # The pictures of each split, in formats that may list one in several.
    _splits: Mapping[str, Collection[Path]] = field(default_factory=dict)
    _is_coco: bool = False
    _pictures: PictureFiles = field(default_factory=PictureFiles, compare=False)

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
        return [read[file] for file in map(self._file, range(len(self.rows)))]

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
            For each point's name, its (row, column) in each row of the table. A point is
            unlabelled, and NaN, if its cells are empty, its `NAME_present` is 0, or it lies outside
            its picture.

        Raises:
            ValueError: The table has no points, or a picture was marked at another aspect.
        """
        if not (points := self._points()):
            raise ValueError(f"{self.path}: has no points, in columns such as nose_x, nose_y")
        return points

    def by_picture(self, *, color: bool = False) -> LabelledPictures:
        """Gather the objects of each picture. Marks made at another size are scaled to it.

        Args:
            color: Read the pictures as RGB.

        Returns:
            Each picture once, in the order of its first row, with its boxes, labels, points, masks
            and the regions to ignore or that are unlike its objects.

        Raises:
            ValueError: A cell is faulty, or a picture was marked at another aspect.
        """
        boxes, points, labels = self._boxes(), self._points(), self._labels()
        objects, difficult = self._object_rows(boxes, points), self._flags("difficult")
        first_rows = [rows[0] for rows in self._rows_by_file().values()]
        indices, unlike = range(len(first_rows)), self._flags("unlike") & ~np.isnan(boxes[:, 0])
        return LabelledPictures(
            [self._file(index) for index in first_rows],
            LazySequence(lambda index: self._read(first_rows[index], color), indices),
            [boxes[rows] for rows in objects],
            [[labels[index] or _DEFAULT_LABEL for index in rows] for rows in objects],
            [{name: places[rows] for name, places in points.items()} for rows in objects],
            masks=LazySequence(lambda index: self._painted(objects[index], boxes), indices),
            ignored=[
                np.vstack([self._crowd_boxes(first), boxes[rows][difficult[rows]]])
                for first, rows in zip(first_rows, objects, strict=True)
            ],
            unlike=[boxes[rows][unlike[rows]] for rows in self._rows_by_file().values()],
        )

    def __repr__(self) -> str:
        return f"Annotations({self.path}: {len(self.rows)} rows of {', '.join(self.columns)})"

    def _name(self, index: int) -> str:
        place = self._places[index] if self._places else f"{self.path}, line {self.lines[index]}"
        return f"{place} ({self.rows[index]['file']})"

    def _file(self, index: int) -> Path:
        return file_named(self.folder, self.rows[index]["file"])

    def _labels(self) -> list[str]:
        column = next((x for x in named.LABEL_COLUMNS if x in self.columns), "")
        return [row[column] if column else "" for row in self.rows]

    def _flags(self, column: str) -> Bool[np.ndarray, " row"]:
        return np.array([named.is_yes(row.get(column, "")) for row in self.rows], bool)

    def _rows_by_file(self) -> dict[Path, list[int]]:
        names = self.texts("file")
        files = {name: file_named(self.folder, name) for name in set(names)}
        rows: dict[Path, list[int]] = {}
        for index, name in enumerate(names):
            rows.setdefault(files[name], []).append(index)
        return rows

    def _object_rows(self, boxes: np.ndarray, points: dict[str, np.ndarray]) -> list[list[int]]:
        if points or named.box_columns(self.columns):
            is_object = np.isfinite(np.hstack([boxes, *points.values()])).any(axis=1)
        else:
            is_object = np.array(self._labels()) != ""
            is_object[[index for index, mask in enumerate(self._masks) if mask]] = True
        is_object &= ~self._flags("unlike")
        return [[i for i in rows if is_object[i]] for rows in self._rows_by_file().values()]

    def _read(self, index: int, color: bool) -> np.ndarray:
        try:
            return self._pictures.read(self._file(index), color)
        except OSError as error:
            raise ValueError(f"{self._name(index)}: {error.filename}: {error.strerror}") from error
        except ValueError as error:
            raise ValueError(f"{self._name(index)}: {error}") from error

    def _frame(self, index: int) -> Frame | None:
        with interpreting(self._name(index)):
            return self._pictures.frame(self._file(index))

    def _frame_of_pixels(self, index: int) -> Frame:
        """A row's frame, where nothing can be done without one."""
        if frame := self._frame(index):
            return frame
        height, width = self._read(index, color=False).shape[:2]  # This says what is wrong.
        return Frame((height, width), (height, width))

    def _painted(self, rows: list[int], boxes: Float[np.ndarray, "row 4"]) -> np.ndarray | None:
        if not any(masks := [self._masks[index] for index in rows if self._masks]):
            return None
        places = [self._name(index) for index in rows]
        return paint(masks, boxes[rows], places, self._frame_of_pixels(rows[0]))

    def _crowd_boxes(self, index: int) -> Float[np.ndarray, "crowd 4"]:
        boxes = np.reshape([x.box for x in self._crowds.get(self._file(index), ())], (-1, 4))
        return frame.boxes(boxes) if len(boxes) and (frame := self._frame(index)) else boxes

    def _boxes(self) -> Float[np.ndarray, "row 4"]:
        if not (columns := named.box_columns(self.columns)):
            if side := named.missing_side(self.columns):
                self._require(side)
            return self._boxes_of_instances
        boxes = self._coordinates(columns)
        if columns[-1].endswith("max"):
            boxes[:, 2:] -= boxes[:, :2]
        for index in np.flatnonzero((boxes[:, 2:] < 0).any(axis=1))[:1]:
            raise ValueError(f"{self._name(index)}: the box has a negative height or width")
        for file, rows in self._rows_by_file().items():
            may_move = file in self._pictures.marked_sizes and np.isfinite(boxes[rows]).any()
            if may_move and (frame := self._frame(rows[0])):
                boxes[rows] = frame.boxes(boxes[rows])
        return boxes

    @cached_property
    def _boxes_of_instances(self) -> Float[np.ndarray, "row 4"]:
        """In a table that has no boxes, those around its objects in their label images."""
        boxes, found = np.full((len(self.rows), 4), np.nan), {}
        for index, mask in enumerate(self._masks):
            if isinstance(mask, Instance) and mask.value is not None:
                frame = self._frame_of_pixels(index)
                with interpreting(self._name(index)):
                    if mask.file not in found:
                        found[mask.file] = instance_boxes(mask.file, frame)
                    if mask.value not in found[mask.file]:
                        raise ValueError(f"{mask.file}: no pixel is {mask.value}")
                boxes[index] = found[mask.file][mask.value]
        return boxes

    def _points(self) -> dict[str, Float[np.ndarray, "row 2"]]:
        if not (columns := named.point_columns(self.columns)):
            return {}
        points = np.stack([self._coordinates(pair) for pair in columns.values()])
        for places, name in zip(points, columns, strict=True):
            if (flag := f"{name}_present") in self.columns:
                places[[named.is_no(row[flag]) for row in self.rows]] = np.nan
        for rows in self._rows_by_file().values():
            if np.isfinite(own := points[:, rows]).any() and (frame := self._frame(rows[0])):
                points[:, rows] = frame.points(own.reshape(-1, 2)).reshape(own.shape)
        return dict(zip(columns, points, strict=True))

    def _require(self, column: str) -> None:
        if column not in self.columns:
            listing = ", ".join(filter(None, self.columns))
            raise ValueError(f"{self.path}: the header row has no column {column}, only {listing}")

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
            return named.cell_number(self.rows[index][column])
        except ValueError as error:
            raise ValueError(f"{self._name(index)}: {column} is {error}") from None


def files_behind(annotations: Annotations) -> list[Path]:
    """Every file that these annotations were read from, or name."""
    pictures = (stack_of(file)[0] for file in annotations._rows_by_file())
    masks = (mask.file for mask in annotations._masks if isinstance(mask, Instance))
    return list(dict.fromkeys([annotations.path, *annotations._sources, *pictures, *masks]))


def picture_rows(annotations: Annotations) -> list[list[int]]:
    """For each picture of `by_picture`, the rows that name it."""
    return list(annotations._rows_by_file().values())
