"""What an evaluation gives, whatever the kind of model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, TypeVar

import numpy as np

from compjax.io.progress import progress_bar
from compjax.plots.mistakes import Mistake

MOST_MISTAKES = 16

_T = TypeVar("_T")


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
