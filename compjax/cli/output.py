"""Writing tables and pictures."""

import csv
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase

from compjax.io.atomic import replacing


def check_destination(path: Path | None, *, inputs: Sequence[Path] = ()) -> None:
    """Refuse, before any long work, an output that cannot be written or would destroy an input."""
    if path is None:
        return
    if path.is_dir():
        raise ValueError(f"{path}: is a folder; give a file name")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path}: is not a plain file")
    if any(path.resolve() == source.resolve() for source in inputs):
        raise ValueError(f"{path}: is in use by this command, and would be overwritten")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"{path}: cannot write in {folder}")


def check_picture_destination(path: Path | None, *, inputs: Sequence[Path] = ()) -> None:
    """`check_destination`, for a file whose ending says what kind of picture it is."""
    check_destination(path, inputs=inputs)
    if path and path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path}: a picture's name should end in .png, .pdf or .svg")


def write_picture(path: Path, ax: Axes) -> None:
    """Save the figure that holds `ax`, and close it."""
    from matplotlib import pyplot

    figure = ax.get_figure(root=True)
    assert figure is not None
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=130)
    pyplot.close(figure)


@contextmanager
def text_output(path: Path | None) -> Iterator[TextIO]:
    """A file that takes the place of `path` once it is whole, or standard output."""
    if path is None:
        yield sys.stdout
        return
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        yield file


def write_table(path: Path | None, columns: Mapping[str, Iterable[Any]]) -> None:
    """Write CSV to a file, or to standard output."""
    with text_output(path) as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(map(_cell, row) for row in zip(*columns.values(), strict=True))


def _cell(value: Any) -> str:
    if isinstance(value, str):  # A spreadsheet would run such text as a formula.
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    return f"{value:.6g}" if isinstance(value, float) else str(value)
