"""Writing tables and pictures."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from compjax.io.atomic import replacing
from compjax.io.cells import csv_line

if TYPE_CHECKING:  # A command that draws nothing should not wait for matplotlib.
    from matplotlib.axes import Axes


def write_picture(path: Path, ax: "Axes") -> None:
    """Save the figure that holds `ax`, and close it."""
    from matplotlib import pyplot

    figure = ax.get_figure(root=True)
    assert figure is not None
    try:
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=130)
    finally:
        pyplot.close(figure)


@contextmanager
def text_output(path: Path | None) -> Iterator[TextIO]:
    """A file that takes the place of `path` once it is whole, or standard output."""
    if path is None:
        yield sys.stdout
        return
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
    ):
        yield file


def write_table(path: Path | None, columns: Mapping[str, Iterable[Any]]) -> None:
    """Write CSV to a file, or to standard output."""
    write_rows(path, [columns, *zip(*columns.values(), strict=True)])


def write_rows(path: Path | None, rows: Iterable[Iterable[Any]]) -> None:
    """Write CSV whose header, if it has one, is among its rows."""
    with text_output(path) as stream:
        stream.writelines(map(csv_line, rows))


def counted(count: int, noun: str) -> str:
    """1 picture, or 1,200 pictures."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def name_from(table: Path | None, name: str) -> str:
    """A picture's name as a table must give it, which is from the table's own folder."""
    if table is None or Path(name).is_absolute() or table.parent.resolve() == Path.cwd():
        return name
    place = Path(name).parent.resolve() / Path(name).name
    return Path(os.path.relpath(place, table.parent.resolve())).as_posix()
