"""What the columns of a table are called, and the numbers in their cells."""

import math
import re
from collections.abc import Collection

BOX_COLUMNS = ("top", "left", "height", "width")
LABEL_COLUMNS = ("label", "class")

_BOX_SPELLINGS = (
    # Corners come first, since a height and a width beside them may be the picture's.
    ("ymin", "xmin", "ymax", "xmax"),
    ("y_min", "x_min", "y_max", "x_max"),
    BOX_COLUMNS,
    ("y", "x", "h", "w"),
    ("y", "x", "height", "width"),
)
_BARE_POINT = "point"
_EMPTY = ("", "na", "n/a", "#n/a", "nan")


def box_columns(columns: Collection[str]) -> tuple[str, ...]:
    """The four columns of a box, with rows before columns; or none."""
    return next((x for x in _BOX_SPELLINGS if set(x) <= set(columns)), ())


def missing_side(columns: Collection[str]) -> str | None:
    """The column that a box lacks, if there are three of its four: it is misspelt."""
    missing = (set(spelling) - set(columns) for spelling in _BOX_SPELLINGS)
    return next((x.pop() for x in missing if len(x) == 1), None)


def point_columns(columns: Collection[str]) -> dict[str, tuple[str, str]]:
    """The columns of each point's y and x."""
    names = dict.fromkeys(x[:-2] for x in columns if x.endswith(("_x", "_y")))
    if not names and {"x", "y"} <= set(columns) - set(box_columns(columns)):
        return {_BARE_POINT: ("y", "x")}
    return {name: (f"{name}_y", f"{name}_x") for name in names}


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


def is_yes(text: str) -> bool:
    """Whether a flag is set, as tools and spreadsheets spell that."""
    return re.fullmatch(r"1([.,]0*)?|true|yes", text.casefold()) is not None


def is_no(text: str) -> bool:
    """Whether a flag is cleared. An empty cell is neither."""
    return re.fullmatch(r"0([.,]0*)?|false|no", text.casefold()) is not None
