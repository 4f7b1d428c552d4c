"""Reading the labelled pictures that a command trains or evaluates on."""

import sys
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from compjax import io
from compjax.io.annotations.rows import LABEL_COLUMNS, files_behind, object_rows, some_rows
from compjax.io.cells import valid_text

FORMATS = "a CSV file, or COCO, Pascal VOC, YOLO, LabelMe or DeepLabCut annotations"

Folder = Annotated[
    Path | None,
    typer.Option("--images", help="Where the table's file names start. [default: its own folder]"),
]
Split = Annotated[
    str | None, typer.Option(help="Use only the rows with this in their `split` column.")
]


def read_rows(path: Path, folder: Path | None, split: str | None) -> io.Annotations:
    """The annotations of one split, or all of them."""
    rows = io.read_annotations(path, folder)
    names = [row.get("split", "") for row in rows.rows]
    listing = ", ".join(filter(None, dict.fromkeys(names)))
    if split is None:
        if len(set(names) - {""}) > 1:
            note(f"{path}: using all its splits ({listing}); --split picks one")
        return rows
    kept = [index for index, name in enumerate(names) if name.casefold() == split.casefold()]
    if not kept:
        has = f"its splits are {listing}" if listing else "it has no splits"
        raise ValueError(f"{path}: no row is in the split {split!r}; {has}")
    return some_rows(rows, kept)


def picture_names(rows: io.Annotations) -> list[str]:
    """Each picture of `by_picture` as an error calls it: by its line, if it has one object."""
    names, files = rows.names, rows.by_picture().files
    return [
        names[own[0]] if len(own) == 1 else f"{rows.path} ({file})"
        for own, file in zip(object_rows(rows), files, strict=True)
    ]


def with_boxes(rows: io.Annotations) -> io.LabelledPictures:
    """The pictures in colour, less the objects that have only points."""
    found = rows.by_picture(color=True)
    has_box = [np.isfinite(boxes).all(axis=1) for boxes in found.boxes]
    if not any(map(np.any, has_box)):
        raise ValueError(f"{rows.path}: has no boxes, in columns such as xmin, ymin, xmax, ymax")
    return some_objects(found, has_box)


def some_objects(found: io.LabelledPictures, kept: list[np.ndarray]) -> io.LabelledPictures:
    """Every picture, with those of its objects at which its mask is true."""
    return found._replace(
        boxes=[boxes[own] for boxes, own in zip(found.boxes, kept, strict=True)],
        labels=[
            [x[i] for i in np.flatnonzero(own)] for x, own in zip(found.labels, kept, strict=True)
        ],
        points=[
            {name: places[own] for name, places in points.items()}
            for points, own in zip(found.points, kept, strict=True)
        ],
    )


class Classes(NamedTuple):
    """Images of known classes.

    Attributes:
        names: Each image as an error calls it.
        images: Their pixels.
        labels: Their classes.
        inputs: The files and folders that they were read from.
    """

    names: list[str]
    images: list[np.ndarray]
    labels: list[str]
    inputs: list[Path]


def read_classes(
    path: Path, folder: Path | None, split: str | None, color: bool, ndim: int = 2
) -> Classes:
    """From a folder with a subfolder for each class, or a table with `file` and `label`."""
    if not path.is_dir():
        rows = read_rows(path, folder, split)
        labels = rows.texts(next((x for x in LABEL_COLUMNS if x in rows.columns), "label"))
        return Classes(rows.names, rows.pictures(color=color), labels, files_behind(rows))
    if folder or split:
        raise ValueError(f"{path}: is a folder of classes; --images and --split go with a table")
    classes = sorted(x for x in path.iterdir() if x.is_dir() and not x.name.startswith((".", "__")))
    if not classes:
        raise ValueError(f"{path}: needs a subfolder of pictures for each of two or more classes")
    groups = {valid_text(x.name): io.read_images(x, ndim=ndim, color=color) for x in classes}
    return Classes(
        [name for group in groups.values() for name in group.names],
        [image for group in groups.values() for image in group.images],
        [label for label, group in groups.items() for _ in group.names],
        classes,
    )


def note(text: str) -> None:
    """Tell the user something that is neither a result nor a fault."""
    print(f"compjax: {text}", file=sys.stderr)
