"""Checking a user's marks, and joining them to those that are there."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compjax.core.images import ImageError
from compjax.inference.scenes.ownership import distinct
from compjax.models.detector.boxes import LEAST_SIDE, SAME_BOX, checked_boxes
from compjax.models.detector.teaching import Mark, Marks, boxes_of
from compjax.widgets.album import Album

DEFAULT_LABEL = "object"


def checked_marks(album: Album, picture: int, boxes: Any, label: str | None) -> list[Mark]:
    """Marks of one class in a picture; or with no label, of things that are no objects."""
    if boxes is None or not len(boxes):
        return []
    shape = album.shape(picture)
    try:
        checked = checked_boxes(boxes, shape, "unlike" if label is None else "boxes")
    except ValueError as error:
        raise ImageError(picture, str(error)) from None
    if label is not None and checked[:, 2:].prod(axis=1).min() < LEAST_SIDE**2:
        raise ImageError(picture, f"a box under {LEAST_SIDE} pixels a side shows too little")
    return [Mark(picture, tuple(box), label) for box in checked.tolist()]


def checked_label(label: Any) -> str:
    """A class's name as text. With none, it is the one that a table would give."""
    return DEFAULT_LABEL if label is None else str(label) or DEFAULT_LABEL


def check_each_picture(name: str, given: Any, count: int) -> None:
    """Refuse anything but an entry for each picture."""
    if isinstance(given, str) or not hasattr(given, "__len__") or len(given) != count:
        raise ValueError(f"{name} must hold a list for each picture, and there are {count}")


def joined(marks: Sequence[Mark], newer: Sequence[Mark]) -> Marks:
    """Both, in order. Of two marks on one thing, the later stands."""
    every, kept = [*marks, *newer], np.ones(len(marks) + len(newer), bool)
    pictures = np.array([x.picture for x in every])
    for picture in {x.picture for x in newer}:
        own = np.flatnonzero(pictures == picture)
        kept[np.delete(own, distinct(boxes_of([every[x] for x in own]), own, SAME_BOX)[0])] = False
    return tuple(x for x, is_kept in zip(every, kept, strict=True) if is_kept)
