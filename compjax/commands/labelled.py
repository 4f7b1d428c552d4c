"""Reading the labelled pictures that a command trains or evaluates on."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from compjax import io
from compjax.commands.console import note
from compjax.io.annotations.columns import LABEL_COLUMNS
from compjax.io.annotations.queries import (
    crowds_in,
    difficult_objects,
    object_rows,
    some_rows,
    split_rows,
)
from compjax.io.annotations.rows import files_behind
from compjax.io.cells import valid_text


def read_rows(path: Path, folder: Path | None, split: str | None) -> io.Annotations:
    """The annotations of one split, or all of them."""
    rows = io.read_annotations(path, folder)
    splits = split_rows(rows)
    listing = ", ".join(splits)
    if split is None:
        if len(set(map(tuple, splits.values()))) > 1:
            note(f"{path}: using all its splits ({listing}); --split picks one")
        return rows
    chosen = (own for name, own in splits.items() if name.casefold() == split.casefold())
    kept = sorted(set().union(*chosen))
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


class Boxed(NamedTuple):
    """The boxes of one picture, each as top, left, height and width.

    Attributes:
        boxes: Those of its objects.
        labels: The class of each.
        difficult: Which are marked as difficult.
        numbers: What marks each in the picture's masks, as `by_picture` gives them.
        crowds: The boxes of its crowds.
        crowd_labels: The class of each.
    """

    boxes: Float[np.ndarray, "object 4"]
    labels: np.ndarray
    difficult: Bool[np.ndarray, " object"]
    numbers: Int[np.ndarray, " object"]
    crowds: Float[np.ndarray, "crowd 4"]
    crowd_labels: np.ndarray

    @property
    def ignored(self) -> Float[np.ndarray, "region 4"]:
        """Its crowds and its difficult objects."""
        return np.vstack([self.crowds, self.boxes[self.difficult]])

    def of_classes(self, labels: Collection[str]) -> "Boxed":
        """Those of some classes alone."""
        objects = np.isin(self.labels, list(labels))
        crowds = np.array([x in (None, *labels) for x in self.crowd_labels], bool)
        return Boxed(
            *(x[objects] for x in (self.boxes, self.labels, self.difficult, self.numbers)),
            *(x[crowds] for x in (self.crowds, self.crowd_labels)),
        )

    def own_masks(
        self, masks: Int[np.ndarray, "row column"] | None
    ) -> Int[np.ndarray, "row column"] | None:
        """The picture's masks, renumbered so that k marks the kth box; None if no box has one."""
        if masks is None:
            return None
        renumbered = np.zeros(max(masks.max(), self.numbers.max(initial=0)) + 1, np.int32)
        renumbered[self.numbers] = np.arange(1, len(self.numbers) + 1)
        own = renumbered[masks]
        return own if own.any() else None


def boxes_in(rows: io.Annotations) -> list[Boxed]:
    """Those of each picture of `by_picture`, less the objects that have only points."""
    found, boxed = rows.by_picture(), []
    marks = found.boxes, found.labels, difficult_objects(rows), crowds_in(rows)
    for boxes, labels, difficult, crowds in zip(*marks, strict=True):
        has_box = np.isfinite(boxes).all(axis=1)
        objects = boxes[has_box], np.array(labels, object)[has_box], difficult[has_box]
        regions = np.reshape([x.box for x in crowds], (-1, 4))
        numbers, classes = np.flatnonzero(has_box) + 1, np.array([x.label for x in crowds], object)
        boxed.append(Boxed(*objects, numbers, regions, classes))
    if not any(len(own.boxes) for own in boxed):
        raise ValueError(f"{rows.path}: has no boxes, in columns such as xmin, ymin, xmax, ymax")
    return boxed


def without_points(
    rows: io.Annotations, labelled: Bool[np.ndarray, " row"]
) -> list[Float[np.ndarray, "region 4"]]:
    """For each picture, the boxes of its crowds and of its objects that have no labelled point.

    Only the classes count of which some row is `labelled`: a dog is background to a person.
    """
    found, objects = rows.by_picture(), object_rows(rows)
    labels = [np.array(own, object) for own in found.labels]
    classes = {x for own, names in zip(objects, labels, strict=True) for x in names[labelled[own]]}
    regions = []
    for own, boxes, names, crowds in zip(
        objects, found.boxes, labels, crowds_in(rows), strict=True
    ):
        lacking = ~labelled[own] & np.isin(names, list(classes)) & np.isfinite(boxes).all(axis=1)
        regions.append(
            np.vstack([boxes[lacking], *(x.box for x in crowds if x.label in (None, *classes))])
        )
    return regions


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
