"""Annotations gathered by picture, as the zoo's fits take them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int


class _Marks(NamedTuple):
    files: list[Path]
    pictures: Sequence[np.ndarray]
    boxes: list[Float[np.ndarray, "object 4"]]
    labels: list[list[str]]
    points: list[dict[str, Float[np.ndarray, "object 2"]]]


class LabelledPictures(_Marks):
    """Annotations by picture. Each field has an item a picture, which holds n >= 0 objects.

    It unpacks as a tuple of the first five.

    Attributes:
        files: The picture's file.
        pictures: Its pixels, which are read each time they are asked for.
        boxes: (n, 4), as (top, left, height, width). NaN for an object that has only points.
        labels: n names. An object that has none is called "object".
        points: For each point's name, (n, 2), as (row, column). NaN is an unlabelled point.
        masks: An image of whole numbers in which k marks the kth box and 0 none; or None if no
            object has a mask. It is drawn each time it is asked for.
        ignored: (m, 4), the boxes of its crowds and its difficult objects, for a fit's `ignore`.
        unlike: (m, 4), the boxes of things that are marked as no objects, for a fit's `unlike`.
    """

    masks: Sequence[Int[np.ndarray, "row column"] | None]
    ignored: list[Float[np.ndarray, "region 4"]]
    unlike: list[Float[np.ndarray, "other 4"]]

    def __new__(
        cls,
        files: list[Path],
        pictures: Sequence[np.ndarray],
        boxes: list[Float[np.ndarray, "object 4"]],
        labels: list[list[str]],
        points: list[dict[str, Float[np.ndarray, "object 2"]]],
        *,
        masks: Sequence[Int[np.ndarray, "row column"] | None] | None = None,
        ignored: list[Float[np.ndarray, "region 4"]] | None = None,
        unlike: list[Float[np.ndarray, "other 4"]] | None = None,
    ) -> Self:
        self = super().__new__(cls, files, pictures, boxes, labels, points)
        self.masks = [None] * len(self.files) if masks is None else masks
        self.ignored = [np.zeros((0, 4))] * len(self.files) if ignored is None else ignored
        self.unlike = [np.zeros((0, 4))] * len(self.files) if unlike is None else unlike
        return self

    def _replace(self, /, **changes: Any) -> Self:
        return type(self)(**self._asdict() | vars(self) | changes)

    def __repr__(self) -> str:
        return f"LabelledPictures({len(self.files)} pictures, {sum(map(len, self.labels))} objects)"
