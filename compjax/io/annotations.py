"""Reading a table that says something about each of some picture files."""

import csv
import io
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from compjax.io.atomic import PathLike
from compjax.io.pictures import read_image

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 20


@dataclass(frozen=True)
class Annotations:
    """The rows of a table with a `file` column. Column names are in lower case.

    Attributes:
        path: The table's file.
        folder: Where its file names start from.
        columns: Its header.
        rows: The cells of each row, by column.
        lines: The line on which each row ends.
    """

    path: Path
    folder: Path
    columns: list[str]
    rows: list[dict[str, str]]
    lines: list[int]

    @property
    def names(self) -> list[str]:
        """Each row as an error calls it."""
        pairs = zip(self.lines, self.rows, strict=True)
        return [f"{self.path}, line {line} ({row['file']})" for line, row in pairs]

    def pictures(self) -> list[np.ndarray]:
        """The picture of each row."""
        pictures = []
        for name, file in zip(self.names, self.texts("file"), strict=True):
            try:
                pictures.append(read_image(self.folder / file.replace("\\", "/")))
            except OSError as error:
                raise ValueError(f"{name}: {error.filename}: {error.strerror}") from error
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from error
        return pictures

    def texts(self, column: str) -> list[str]:
        """A column, with no cell empty."""
        if column not in self.columns:
            listing = ", ".join(filter(None, self.columns))
            raise ValueError(f"{self.path}: the header row has no column {column}, only {listing}")
        for name, row in zip(self.names, self.rows, strict=True):
            if not row[column]:
                raise ValueError(f"{name}: {column} is empty")
        return [row[column] for row in self.rows]

    def points(self) -> dict[str, Float[np.ndarray, "row 2"]]:
        """The (row, column) of each point that has columns `NAME_x` and `NAME_y`."""
        names = dict.fromkeys(x[:-2] for x in self.columns if x.endswith(("_x", "_y")))
        if not names:
            raise ValueError(f"{self.path}: the header row has no columns such as nose_x, nose_y")
        return {x: np.column_stack([self._numbers(f"{x}_{axis}") for axis in "yx"]) for x in names}

    def _numbers(self, column: str) -> list[float]:
        numbers = []
        for name, text in zip(self.names, self.texts(column), strict=True):
            try:
                numbers.append(float(text.replace(",", ".")))
            except ValueError:
                numbers.append(math.nan)
            if re.fullmatch(r"[1-9]\d?,\d{3}", text):
                raise ValueError(
                    f"{name}: the comma in {column} {text!r} is ambiguous; use a point"
                )
            if not math.isfinite(numbers[-1]):
                raise ValueError(f"{name}: {column} is {text!r}, which is not a number")
        return numbers


def read_annotations(path: PathLike, folder: PathLike | None = None) -> Annotations:
    """Read a UTF-8 table whose file names start from `folder`, or from the table's own.

    Commas, semicolons, tabs or bars may separate the cells. Lines above the header, empty rows,
    spaces around cells and the case of column names make no difference.
    """
    path = Path(path)
    try:
        text = path.read_text("utf-8-sig")
        first, separator = _header(path, text)
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        numbered = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{path}: not a table in UTF-8; save it as CSV UTF-8 ({error})") from error
    (_, header), *body = [(line, row) for line, row in numbered if line >= first and any(row)]
    columns = [re.sub(r"[\s_-]+([xy])$", r"_\1", name.casefold()) for name in header]
    if twice := [name for name in columns if name and columns.count(name) > 1]:
        raise ValueError(f"{path}, line {first}: the column {twice[0]} comes twice")
    if not body:
        raise ValueError(f"{path}: there are no rows under the header")
    for line, row in body:
        if any(row[len(columns) :]):
            raise ValueError(f"{path}, line {line}: {len(row)} cells, but {len(columns)} columns")
    rows = [dict(zip(columns, row + [""] * len(columns), strict=False)) for _, row in body]
    return Annotations(path, Path(folder or path.parent), columns, rows, [line for line, _ in body])


def _header(path: Path, text: str) -> tuple[int, str]:
    """The first line with a cell that says `file` beside others, and what separates them."""
    for number, line in enumerate(text.split("\n", _MOST_TITLE_LINES)[:_MOST_TITLE_LINES], start=1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if len(cells) > 1 and "file" in (cell.strip().casefold() for cell in cells):
                return number, separator
    raise ValueError(f"{path}: found no header row with a column called file and others beside it")
