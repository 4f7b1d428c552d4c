"""compjax's own table, and the cells of any CSV file."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path

from compjax.io.annotations.rows import Annotations
from compjax.io.pictures import PICTURE_SUFFIXES

FILE_COLUMNS = ("file", "filename")

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 20
_PICTURE_ENDING = "|".join(map(re.escape, sorted(PICTURE_SUFFIXES)))

NumberedRows = list[tuple[int, list[str]]]


def read_cells(path: Path, keywords: Collection[str]) -> NumberedRows:
    """The lines and cells of the filled rows, from the first that holds one of `keywords`."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
        first, separator = _header(path, lines, keywords)
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{path}: not a table in UTF-8; save it as CSV UTF-8 ({error})") from error
    cell_end = f"(?=[{separator}]|$)"
    # A strict reading refuses spaces after a closing quote, which are no fault.
    text = re.sub(f'" +{cell_end}', '"', "\n".join(lines[first - 1 :]), flags=re.MULTILINE)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    # A note may run over several lines, but one that holds a picture's row has swallowed it.
    has_cells, names_picture = f"(?=.*[{separator}])", f".*({_PICTURE_ENDING}) *{cell_end}"
    swallowed_row = re.compile(f"\n{has_cells}{names_picture}", re.IGNORECASE | re.MULTILINE)

    rows, start = [], first
    try:
        for cells in reader:
            if any(map(swallowed_row.search, cells)):
                raise csv.Error("it runs into the rows below")
            end = first - 1 + reader.line_num
            rows.append((end, [cell.strip() for cell in cells]))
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
    columns = [re.sub(r"[\s_-]+([xy])$", r"_\1", name.casefold()) for name in header]
    if "file" not in columns:
        columns[columns.index("filename")] = "file"
    if twice := [name for name in columns if name and columns.count(name) > 1]:
        raise ValueError(f"{path}, line {first}: the column {twice[0]} comes twice")
    check_body(path, body, len(columns))
    rows = [dict(zip(columns, row + [""] * len(columns), strict=False)) for _, row in body]
    return Annotations(path, folder or path.parent, columns, rows, [line for line, _ in body])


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
