"""DeepLabCut's CollectedData_NAME.csv. Its (x, y) are those of pixel centres, counted from 0."""

import itertools
import math
from pathlib import Path

from compjax.io.annotations.columns import cell_number
from compjax.io.annotations.marks import Mark, MarkedPicture, find_picture
from compjax.io.annotations.table import NumberedRows, check_body

KEYWORD = "scorer"

_HEADER_ROWS = (KEYWORD, "individuals", "bodyparts", "coords")
_SCENERY = "single"  # The individual that holds the points which belong to no animal.


def read_deeplabcut(path: Path, numbered: NumberedRows, folder: Path | None) -> list[MarkedPicture]:
    """An object for each animal that has a point in a frame."""
    top = list(itertools.takewhile(lambda x: x[1][0].casefold() in _HEADER_ROWS, numbered))
    header = {cells[0].casefold(): cells for _, cells in top}
    columns = _coordinate_columns(path, header)
    body = numbered[len(top) :]
    check_body(path, body, len(header["coords"]))
    # A frame's path is in one cell, or since DeepLabCut 2.2 split over three.
    n_path_cells = min(min(pair) for pair in columns.values())
    # Paths start from the project, and the table lies in labeled-data/VIDEO with its frames.
    folders = [folder] if folder else [path.parent / ".." / "..", path.parent]

    pictures = []
    for line, cells in body:
        place, cells = f"{path}, line {line}", cells + [""] * len(header["coords"])
        name = "/".join(filter(None, cells[:n_path_cells])).replace("\\", "/")
        if not name:
            raise ValueError(f"{place}: the frame's file name is empty")
        beside = path.parent / Path(name).name
        is_at_home = not folder and Path(name).parent.name == path.resolve().parent.name
        file = beside if is_at_home else find_picture([name], folders)

        animals: dict[str, Mark] = {}
        for (animal, part), (y_column, x_column) in columns.items():
            if animal == _SCENERY:
                continue
            try:
                point = cell_number(cells[y_column]), cell_number(cells[x_column])
            except ValueError as error:
                raise ValueError(f"{place}: {part} is at {error}") from None
            animals.setdefault(animal, Mark(place, line=line)).points[part] = point
        seen = [x for x in animals.values() if not all(map(_is_unlabelled, x.points.values()))]
        # An empty frame keeps one row, so that the table has the columns of every point.
        pictures.append(MarkedPicture(file, path, seen or list(animals.values())[:1]))
    return pictures


def _coordinate_columns(
    path: Path, header: dict[str, list[str]]
) -> dict[tuple[str, str], tuple[int, int]]:
    """The columns of y and x, for each animal and body part."""
    if not {"bodyparts", "coords"} <= set(header):
        raise ValueError(f"{path}: DeepLabCut's header needs the rows bodyparts and coords")
    axes: dict[tuple[str, str], dict[str, int]] = {}
    headings = itertools.zip_longest(
        header.get("individuals", []), header["bodyparts"], header["coords"], fillvalue=""
    )
    for index, (animal, part, axis) in enumerate(headings):
        if axis.casefold() in ("x", "y"):
            if axis.casefold() in axes.setdefault((animal, part), {}):
                raise ValueError(f"{path}: the column {part} {axis} comes twice")
            axes[animal, part][axis.casefold()] = index
    if not axes or any(len(pair) < 2 for pair in axes.values()):
        raise ValueError(f"{path}: each body part needs an x and a y in the row coords")
    return {key: (pair["y"], pair["x"]) for key, pair in axes.items()}


def _is_unlabelled(point: tuple[float, float]) -> bool:
    return all(map(math.isnan, point))
