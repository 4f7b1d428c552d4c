"""Checking a user's marks, and joining them to those that are there."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from compjax.core.boxes import best_matches
from compjax.core.images import ImageError
from compjax.inference.scenes.ownership import distinct
from compjax.models.detector.boxes import LEAST_SIDE, SAME_BOX, checked_boxes
from compjax.models.detector.teaching import Mark, Marks, boxes_of, objects_in
from compjax.widgets.album import Album

DEFAULT_LABEL = "object"

_REDRAWN, _MOVED = 0.5, 0.3  # The overlaps from which a box replaces another, and has its class.


def checked_marks(album: Album, picture: int, boxes: Any, label: str | None) -> list[Mark]:
    """Marks of one class in a picture; or with no label, of things that are no objects."""
    if boxes is None or not len(boxes):
        return []
    shape = album.shape(picture)
    try:
        checked = checked_boxes(boxes, shape, "unlike" if label is None else "boxes")
    except ValueError as error:
        raise ImageError(picture, str(error)) from None
    if label is not None and are_too_small(checked).any():
        raise ImageError(picture, f"a box under {LEAST_SIDE} pixels a side shows too little")
    return [Mark(picture, tuple(box), label) for box in checked.tolist()]


def are_too_small(boxes: np.ndarray) -> np.ndarray:
    """Which boxes a fit would skip, or are mere lines."""
    return (boxes[:, 2:].prod(axis=1) < LEAST_SIDE**2) | (boxes[:, 2:].min(axis=1) <= 1)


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


def with_drawn(marks: Marks, drawn: Mark) -> Marks:
    """`joined` for a mark by hand, which is a loose copy if its object was marked before."""
    own = objects_in(marks, drawn.picture)
    (match,), (overlap,) = best_matches(boxes_of([drawn]), boxes_of(own))
    return joined([x for x in marks if overlap < _REDRAWN or x != own[match]], [drawn])


def named_after(marks: Marks, newer: Sequence[Mark]) -> list[Mark]:
    """Some objects, each with the class of the mark that was there, or else of the last mark."""
    last = next((x.label for x in reversed(marks) if x.label is not None), DEFAULT_LABEL)
    named = []
    for picture, group in groupby(newer, lambda x: x.picture):
        own, earlier = list(group), objects_in(marks, picture)
        matches = zip(own, *best_matches(boxes_of(own), boxes_of(earlier)), strict=True)
        for mark, match, overlap in matches:
            named.append(mark._replace(label=earlier[match].label if overlap > _MOVED else last))
    return named
