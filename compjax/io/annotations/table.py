"""compjax's own table, and the cells of any CSV file."""

import csv
import io
import math
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from compjax.io.annotations.columns import box_columns, cell_number
from compjax.io.annotations.faults import interpreting
from compjax.io.annotations.frames import Size
from compjax.io.annotations.masks import Instance
from compjax.io.annotations.picture_files import PictureFiles
from compjax.io.annotations.rows import Annotations
from compjax.io.cells import cell_text, file_named
from compjax.io.pictures import PICTURE_SUFFIXES

FILE_COLUMNS = ("file", "filename")

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 20
_PICTURE_ENDING = "|".join(map(re.escape, sorted(PICTURE_SUFFIXES)))
_POINT_ENDINGS = ("x", "y", "spread", "present")
_SPACED_ENDING = re.compile(r"[\s_-]+(x|y|present)$")
_SIZE_COLUMNS = (("image_height", "image_width"), ("img_height", "img_width"))

NumberedRows = list[tuple[int, list[str]]]


def read_cells(path: Path, keywords: Collection[str]) -> NumberedRows:
    """The lines and cells of the filled rows, from the first that holds one of `keywords`."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
        first, separator = _header(path, lines, keywords)
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{path}: not a table in UTF-8; save it as CSV UTF-8 ({error})") from error
    cell_start, cell_end = rf"(?<![^{separator}\r\n])", rf"(?![^{separator}\r\n])"
    # A strict reading refuses spaces after a closing quote, which are no fault.
    quoted = f'{cell_start}( *"(?:[^"]|"")*+")(?: +{cell_end})?'
    text = io.StringIO(re.sub(quoted, r"\1", "".join(lines[first - 1 :])), newline="")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    # A note may run over several lines, but one that holds a picture's row has swallowed it.
    has_cells, names_picture = f"(?=.*[{separator}])", f".*({_PICTURE_ENDING}) *{cell_end}"
    swallowed_row = re.compile(rf"[\r\n]{has_cells}{names_picture}", re.IGNORECASE)

    rows, start = [], first
    try:
        for cells in reader:
            if any(map(swallowed_row.search, cells)):
                raise csv.Error("it runs into the rows below")
            end = first - 1 + reader.line_num
            rows.append((end, list(map(cell_text, cells))))
            start = end + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {start}: a stray quote ({error})") from error
    return [(line, cells) for line, cells in rows if any(cells)]


def check_body(path: Path, body: NumberedRows, n_columns: int) -> None:
    """Refuse a table with no rows, or with a row that is longer than its header."""
    if not body:
        raise ValueError(f"{path}: there are no rows under the header")
    for line, cells in body:
        if any(cells[n_columns:]):
            raise ValueError(f"{path}, line {line}: {len(cells)} cells, but {n_columns} columns")


def read_table(path: Path, numbered: NumberedRows, folder: Path | None) -> Annotations:
    """A header, and the rows under it."""
    (first, header), *body = numbered
    columns = _column_names(header)
    if "file" not in columns:
        columns[columns.index("filename")] = "file"
    if twice := [name for name in columns if name and columns.count(name) > 1]:
        raise ValueError(f"{path}, line {first}: the column {twice[0]} comes twice")
    check_body(path, body, len(columns))
    rows = [dict(zip(columns, row + [""] * len(columns), strict=False)) for _, row in body]
    table = Annotations(path, folder or path.parent, columns, rows, [line for line, _ in body])
    return replace(table, _masks=_instances(table), _pictures=PictureFiles(_marked_sizes(table)))


def _column_names(header: list[str]) -> list[str]:
    """In lower case; but a point with the four columns of our results keeps its spelling."""
    points = (name.removesuffix("_present") for name in header if name.endswith("_present"))
    written = ({f"{point}_{x}" for x in _POINT_ENDINGS} for point in points)
    exact = {name for own in written if own <= set(header) for name in own}
    return [x if x in exact else _SPACED_ENDING.sub(r"_\1", x.casefold()) for x in header]


def _instances(table: Annotations) -> list[Instance | None]:
    """Each row's part of the label image in its `mask` column."""

    def instance(name: str, row: dict[str, str]) -> Instance | None:
        if not re.search(r"\.[a-z]\w*$", row["mask"], re.IGNORECASE):  # It names no file.
            return None
        with interpreting(f"{name}: instance"):
            value = cell_number(row.get("instance", ""))
            if not (math.isnan(value) or value.is_integer()):
                raise ValueError(f"{value:g} is not a whole number")
        files = [file_named(x, row["mask"]) for x in (table.folder, table.path.parent)]
        file = next(filter(Path.is_file, files), files[0])
        return Instance(file, None if math.isnan(value) else int(value))

    return list(map(instance, table.names, table.rows)) if "mask" in table.columns else []


def _marked_sizes(table: Annotations) -> dict[Path, Size]:
    """The size at which each picture was marked, if the table states it."""
    sizes: dict[Path, Size] = {}
    if not (columns := _size_columns(table)):
        return sizes
    for name, row in zip(table.names, table.rows, strict=True):
        with interpreting(f"{name}: {' and '.join(columns)}"):
            height, width = (cell_number(row[column]) for column in columns)
            if height >= 1 and width >= 1:
                size = round(height), round(width)
                if sizes.setdefault(file_named(table.folder, row["file"]), size) != size:
                    raise ValueError("they differ between the rows of this picture")
    return sizes


def _size_columns(table: Annotations) -> tuple[str, str] | None:
    """Those of the picture's height and width. Beside corners, bare ones may be the box's."""
    if stated := [pair for pair in _SIZE_COLUMNS if set(pair) <= set(table.columns)]:
        return stated[0]
    box = box_columns(table.columns)
    if not box or "height" in box or not {"height", "width"} <= set(table.columns):
        return None
    numbers = np.array([[_number(row[x]) for x in (*box, "height", "width")] for row in table.rows])
    first, second, stated_sides = np.split(numbers[np.isfinite(numbers).all(axis=1)], 3, axis=1)
    sides = second - first if box[-1].endswith("max") else second
    are_the_boxes = (np.abs(sides - stated_sides) <= 1).all(axis=1)
    hold_the_boxes = (first + sides / 2 < stated_sides).all(axis=1)
    is_picture_size = hold_the_boxes & ~are_the_boxes
    return ("height", "width") if 2 * is_picture_size.sum() > len(is_picture_size) else None


def _number(text: str) -> float:
    try:
        return cell_number(text)
    except ValueError:
        return math.nan


def _header(path: Path, lines: list[str], keywords: Collection[str]) -> tuple[int, str]:
    """The first line with the likeliest keyword beside other cells, and what separates them."""
    for keyword in keywords:
        for number, line in enumerate(lines[:_MOST_TITLE_LINES], start=1):
            for separator in _SEPARATORS:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if len(cells) > 1 and keyword in (cell.strip().casefold() for cell in cells):
                    return number, separator
    hint = "; for YOLO, name the folder or its data.yaml" * (path.suffix.lower() == ".txt")
    raise ValueError(
        f"{path}: found no header row with a column called file and others beside it{hint}"
    )
