"""Spelling values as the cells of a table, and reading them back."""

import csv
import io
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

# A spreadsheet runs text that starts so as a formula, and readers trim the spaces at either end.
# An apostrophe guards such an end. Text that only looks guarded gets one more, so none is lost.
_UNSAFE_START = re.compile(r"'*[=+\-@\s]")
_UNSAFE_END = re.compile(r"\s'*\Z")
_SPELT_BYTE = re.compile(rb"\\x([89a-f][0-9a-f])")
_DIGITS = 6


def valid_text(name: str) -> str:
    """A file's name with each byte that is not UTF-8 spelt out, as in `caf\\xe9.png`."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def file_named(folder: Path, name: str) -> Path:
    """The file that a cell names.

    A backslash may come from Windows, spell a byte as `valid_text` does, or be part of the name.
    The file that exists tells which.
    """
    if "\\" not in name:
        return folder / name
    encoded = name.encode("utf-8", "surrogateescape")
    raw = _SPELT_BYTE.sub(lambda digits: bytes.fromhex(digits[1].decode()), encoded)
    with_bytes = raw.decode("utf-8", "surrogateescape")
    readings = [name.replace("\\", "/"), name, with_bytes, with_bytes.replace("\\", "/")]
    return folder / next((x for x in readings if os.path.lexists(folder / x)), readings[0])


def csv_line(values: Iterable[Any]) -> str:
    """One row of a table, with its line break."""
    # Before Python 3.13, a carriage return is quoted only if the writer ends its lines with one.
    line = io.StringIO()
    csv.writer(line, lineterminator="\r\n").writerow(map(_cell, values))
    return line.getvalue().removesuffix("\r\n") + "\n"


def cell_text(cell: str) -> str:
    """What a cell means: its text, less the spaces around it and the guards of `csv_line`."""
    text = cell.strip()
    text = text.removeprefix("'") if _UNSAFE_START.match(text) else text
    return text.removesuffix("'") if _UNSAFE_END.search(text) else text


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        before = "'" if _UNSAFE_START.match(value) else ""
        after = "'" if _UNSAFE_END.search(value) else ""
        return before + valid_text(value) + after
    if not isinstance(value, float):
        return str(value)
    if abs(value) < 1:
        return f"{value:.{_DIGITS}g}"
    # Decimal places, since significant digits would round a far coordinate or a late time.
    return np.format_float_positional(value, _DIGITS, trim="-")
