"""Spelling values as the cells of a table."""

import csv
import io
from collections.abc import Iterable
from typing import Any


def valid_text(name: str) -> str:
    """A file's name with each byte that is not UTF-8 spelt out, as in `caf\\xe9.png`."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def csv_line(values: Iterable[Any]) -> str:
    """One row of a table, with its line break."""
    # Before Python 3.13, a carriage return is quoted only if the writer ends its lines with one.
    line = io.StringIO()
    csv.writer(line, lineterminator="\r\n").writerow(map(_cell, values))
    return line.getvalue().removesuffix("\r\n") + "\n"


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):  # A spreadsheet would run such text as a formula.
        is_formula = value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return "'" * is_formula + valid_text(value)
    return f"{value:.6g}" if isinstance(value, float) else str(value)
