"""What the commands ask of annotations, beyond their public interface."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from compjax.io.annotations.columns import is_no
from compjax.io.annotations.rows import Annotations, Crowd, files_behind, picture_rows


def object_rows(annotations: Annotations) -> list[list[int]]:
    """For each picture of `by_picture`, the row of each of its objects."""
    return annotations._object_rows(annotations._boxes(), annotations._points())


def difficult_objects(annotations: Annotations) -> list[Bool[np.ndarray, " object"]]:
    """For each picture of `by_picture`, which of its objects are marked as difficult."""
    difficult = annotations._flags("difficult")
    return [difficult[rows] for rows in object_rows(annotations)]


def crowds_in(annotations: Annotations) -> list[list[Crowd]]:
    """For each picture of `by_picture`, its crowds, fitted to it."""
    found = []
    for first, *_ in picture_rows(annotations):
        marked = annotations._crowds.get(annotations._file(first), ())
        boxes = map(tuple, annotations._crowd_boxes(first))
        found.append([x._replace(box=box) for x, box in zip(marked, boxes, strict=True)])
    return found


def is_exhaustive(annotations: Annotations) -> bool:
    """Whether every object has its row. A table denies it with a 0 in the column `exhaustive`."""
    return not any(is_no(row.get("exhaustive", "")) for row in annotations.rows)


def is_from_coco(annotations: Annotations) -> bool:
    """Whether they were read from a COCO file."""
    return annotations._is_coco


def lengths_in(annotations: Annotations, column: str) -> Float[np.ndarray, " row"]:
    """A column of lengths, fitted to the pictures, with NaN for an empty cell."""
    lengths = annotations._coordinates([column])[:, 0]
    for rows in picture_rows(annotations):
        if np.isfinite(lengths[rows]).any() and (frame := annotations._frame(rows[0])):
            lengths[rows] *= frame.scale
    return lengths


def split_rows(annotations: Annotations) -> dict[str, list[int]]:
    """The rows of each split. A picture may be in several."""
    splits: dict[str, list[int]] = {}
    if annotations._splits:
        by_file = annotations._rows_by_file()
        for name, files in annotations._splits.items():
            splits[name] = sorted(row for file in files for row in by_file.get(file, ()))
    else:
        for index, row in enumerate(annotations.rows):
            splits.setdefault(row.get("split", ""), []).append(index)
    return {name: rows for name, rows in splits.items() if name and rows}


def some_rows(annotations: Annotations, kept: Sequence[int]) -> Annotations:
    """Those rows alone. `files_behind` still gives the files of them all."""
    return replace(
        annotations,
        rows=[annotations.rows[index] for index in kept],
        lines=[annotations.lines[index] for index in kept],
        _places=[annotations._places[index] for index in kept if annotations._places],
        _masks=[annotations._masks[index] for index in kept if annotations._masks],
        _sources=files_behind(annotations),
    )
