"""What `compjax evaluate` asks of a model, and what it gets, whatever the kind."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from compjax import io
from compjax.commands.destinations import check_destinations
from compjax.commands.labelled import Classes, read_classes, read_rows
from compjax.figures.mistakes import Mistake
from compjax.io.annotations.rows import files_behind
from compjax.io.progress import progress_bar

MOST_MISTAKES = 16
SEARCH_FLAGS = ("--scales", "--rotations", "--mirror", "--threshold")

_T = TypeVar("_T")


@dataclass(frozen=True)
class Evaluation:
    """What was asked for. A model reads the truth by `rows` or `classes`, or else calls `check`.

    Attributes:
        model_file: Where the model came from.
        annotations: The truth.
        folder: Where the pictures are, if that was said.
        flags: The values of the flags that were given and that only some models take, by name.
        search: Those in `SEARCH_FLAGS`, as the arguments of a `parse`.
        outputs: The files that will be written.
        quiet: Whether to hide the progress bar.
    """

    model_file: Path
    annotations: Path
    folder: Path | None
    flags: dict[str, Any]
    search: dict[str, Any]
    outputs: Sequence[Path | None]
    quiet: bool

    def check(self, what: str, flags: Sequence[str], inputs: Sequence[Path]) -> None:
        """Refuse all but these flags for `what`, such as "a reader"; and outputs among `inputs`."""
        if odd := [flag for flag in self.flags if flag not in flags]:
            raise ValueError(f"{self.model_file}: holds {what}, and {odd[0]} does not go with that")
        check_destinations(*self.outputs, inputs=[self.model_file, *inputs])

    def rows(self, what: str, *flags: str) -> io.Annotations:
        """The truth about whole pictures, for a model that searches them and takes these flags."""
        rows = read_rows(self.annotations, self.folder, self.flags.get("--split"))
        self.check(what, (*SEARCH_FLAGS, "--split", *flags), files_behind(rows))
        return rows

    def classes(self, what: str, color: bool = False, ndim: int = 2) -> Classes:
        """The truth as a label for each image."""
        found = read_classes(self.annotations, self.folder, self.flags.get("--split"), color, ndim)
        self.check(what, ("--split",), found.inputs)
        return found


@dataclass(frozen=True)
class Report:
    """The result of an evaluation.

    Attributes:
        summary: The usual figure, in a line; and then lines that qualify it.
        header: The columns of a table of figures.
        rows: One for each class or point, and last, one for them all.
        mistakes: Worst first.
        pictures: Those that the mistakes index.
        names: What each is called on the sheet.
    """

    summary: list[str]
    header: list[str]
    rows: list[list[Any]]
    mistakes: list[Mistake]
    pictures: Sequence[np.ndarray]
    names: Sequence[str]

    def __str__(self) -> str:
        cells = [[x.replace("_", " ") for x in self.header]]
        cells += [[_text(value) for value in row] for row in self.rows]
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = ["  ".join([x.ljust(first), *map(str.rjust, rest, widths)]) for x, *rest in cells]
        return "\n".join([*self.summary, "", *lines])


def for_each(
    names: Sequence[str], pictures: Iterable[Any], apply: Callable[[int, Any], _T], quiet: bool
) -> list[_T]:
    """`apply(index, picture)` for all. A fault ends it, as a figure for the rest would mislead."""
    found = []
    for index, picture in enumerate(progress_bar(pictures, unit=" images", show=not quiet)):
        try:
            found.append(apply(index, picture))
        except ValueError as error:
            raise ValueError(f"{names[index]}: {getattr(error, 'cause', error)}") from error
    return found


def worst_first(*sorts: Iterable[tuple[float, Mistake]]) -> list[Mistake]:
    """The mistakes that weigh most, taken in turn from each sort."""
    ranked = [[x for _, x in sorted(sort, key=lambda pair: -pair[0])] for sort in sorts]
    return list(filter(None, chain.from_iterable(zip_longest(*ranked))))[:MOST_MISTAKES]


def share(count: float, total: float) -> float:
    """A fraction, which is NaN of nothing."""
    return float(count / total) if total else np.nan


def _text(value: Any) -> str:
    if isinstance(value, float):
        return "-" if np.isnan(value) else f"{value:.3f}"
    return str(value)


def bare_name(name: str) -> str:
    """A file's name without its folders, or the table and line that list it."""
    is_listed = name.endswith(")") and " (" in name
    return Path(name.rpartition(" (")[2].removesuffix(")") if is_listed else name).name
