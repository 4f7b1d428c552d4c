"""A user's boxes, labels and masks, checked and gathered picture by picture."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import ndimage

from compjax.core.boxes import intersections, overlapping
from compjax.inference.voting.marks import Marks
from compjax.io.validation import size_text
from compjax.templates import ImageError

_FRAGMENT = 0.15  # A piece of a mask with less than this share of a usual one is no object.
MAX_CLASSES = 64
SAME_BOX = 0.8  # The overlap from which two marks are of one thing.
LEAST_SIDE = 4  # The root of a box's area, in pixels.


def checked_boxes(
    given: ArrayLike | None, size: Any, name: str = "boxes"
) -> Float[np.ndarray, "box 4"]:
    """One picture's top, left, height and width of each box, or an error that says why not."""
    boxes = np.asarray(() if given is None else given, float)
    boxes = boxes.reshape(-1, 4) if boxes.size in (0, 4) else boxes
    name = name if "boxes" in name else f"boxes for {name}"
    if boxes.ndim != 2 or boxes.shape[1] != 4 or not np.isfinite(boxes).all():
        cause = f"its {name} must be finite, of shape (n, 4), and not {boxes.shape}"
        raise ValueError(f"{cause}; each is top, left, height and width")
    outside = (boxes[:, :2] >= size) | (boxes[:, :2] + boxes[:, 2:] <= 0) | (boxes[:, 2:] < 0)
    if outside.any():
        box = ", ".join(f"{x:g}" for x in boxes[outside.any(axis=1).argmax()])
        cause = f"the box with top, left, height and width {box} is outside the picture"
        raise ValueError(f"{cause} of {size_text(size)}")
    return np.hstack([boxes[:, :2], boxes[:, 2:].clip(0.5)])


def checked_unlike(given: ArrayLike | None, size: Any, like: np.ndarray) -> np.ndarray:
    """`checked_boxes` for boxes of other things, none of which may be one of `like`."""
    unlike = checked_boxes(given, size, "unlike")
    if len(both := overlapping(unlike, like, SAME_BOX)[0]):
        box = ", ".join(f"{x:g}" for x in unlike[both[0]])
        raise ValueError(f"the box {box} is marked both as an object and as unlike one")
    return unlike


def gathered(
    sizes: Sequence[tuple[int, int]], kind: str, **given: Sequence[Any] | None
) -> tuple[list[Marks], tuple[str, ...]]:
    """Each picture's marks, and the names of the classes.

    Args:
        sizes: The rows and columns of each picture.
        kind: The class of a box that has no label.
        **given: `boxes`, `labels`, `masks`, `ignore` and `unlike`, as `fit_detector` takes them.
    """
    for name, own in given.items():
        if own is not None and (isinstance(own, str) or len(own) != len(sizes)):
            what = "an image" if name == "masks" else "a list"
            raise ValueError(f"{name} must hold {what} for each of the {len(sizes)} pictures")
    marks = []
    for index, size in enumerate(sizes):
        try:
            marks.append(
                _marks(size, kind, **{name: x[index] for name, x in given.items() if x is not None})
            )
        except ValueError as error:
            raise ImageError(index, str(error)) from None
    small = [x.boxes[:, 2:].prod(axis=1) < LEAST_SIDE**2 for x in marks]
    if all(x.all() for x in small):
        raise ValueError(f"there is no box of at least {LEAST_SIDE} pixels a side to learn from")
    if count := sum(x.sum() for x in small):
        message = (
            f"skipped {count} of {sum(map(len, small))} boxes under {LEAST_SIDE} pixels a side"
        )
        warnings.warn(
            f"{message}, the first in image {np.argmax([x.any() for x in small])}", stacklevel=3
        )
    marks = list(map(_ignoring, marks, small))
    names = sorted({name for x in marks for name in x.classes})
    if len(names) > MAX_CLASSES:
        raise ValueError(f"{len(names)} classes are over the limit of {MAX_CLASSES}")
    return [
        x._replace(classes=np.array([*map(names.index, x.classes)], int)) for x in marks
    ], tuple(names)


def _marks(
    size: tuple[int, int],
    kind: str,
    boxes: Any = None,
    labels: Any = None,
    masks: Any = None,
    ignore: Any = None,
    unlike: Any = None,
) -> Marks:
    """One picture's marks, with the names of its classes in place of their numbers."""
    mask = None if masks is None else _checked_mask(masks, size)
    if boxes is None:
        if mask is None:
            raise ValueError("it has neither boxes nor a mask; give a mask of zeros if it is empty")
        mask, boxes = _with_boxes(mask)
    boxes, ignored = checked_boxes(boxes, size), checked_boxes(ignore, size, "boxes to ignore")
    if mask is not None and mask.max() > len(boxes):
        raise ValueError(
            f"its mask has the number {mask.max()}, but it has only {len(boxes)} boxes"
        )
    if mask is not None:
        _check_within(mask, boxes)
    labels = kind if labels is None else labels
    labels = [labels] * len(boxes) if np.ndim(labels) == 0 else labels
    if len(labels) != len(boxes):
        raise ValueError(f"it has {len(boxes)} boxes but {len(labels)} labels")
    names = np.array([*map(str, np.asarray(labels, object).tolist())], object)
    marks = Marks(boxes, names, ignored, checked_unlike(unlike, size, boxes), mask)
    regions = set(map(tuple, ignored.round(3)))
    return _ignoring(marks, np.array([tuple(x) in regions for x in boxes.round(3)], bool))


def _checked_mask(given: ArrayLike, size: tuple[int, int]) -> np.ndarray:
    mask = np.asarray(given)
    if mask.shape != tuple(size):
        raise ValueError(
            f"its mask has the shape {mask.shape}, and the picture is {size_text(size)}"
        )
    if mask.dtype.kind not in "biuf" or not np.all(
        (mask >= 0) & (mask < 2**31) & (mask == np.floor(mask))
    ):
        raise ValueError("its mask must hold whole numbers from 0, in which k marks the kth object")
    return mask.astype(np.int32)


def _with_boxes(mask: np.ndarray) -> tuple[np.ndarray, list[tuple[int, ...]]]:
    """A mask numbered without gaps, and the box of each of its objects."""
    mask = np.searchsorted(np.union1d(mask, 0), mask)
    if mask.max() == 1:  # A mask in black and white shows each object as a piece of its own.
        pieces = ndimage.label(mask, np.ones((3, 3)))[0]
        areas = np.bincount(pieces.ravel())[1:]
        sizeable = np.append(False, areas >= _FRAGMENT * np.median(areas.repeat(areas)))
        if sizeable.sum() > 1:
            mask = (np.cumsum(sizeable) * sizeable)[pieces]
    blocks = ndimage.find_objects(mask)
    return mask, [(r.start, c.start, r.stop - r.start, c.stop - c.start) for r, c in blocks]


def _check_within(mask: np.ndarray, boxes: np.ndarray) -> None:
    for number, block in enumerate(ndimage.find_objects(mask), start=1):
        own = block and [*(x.start for x in block), *(x.stop - x.start for x in block)]
        if own and not intersections(np.array(own), boxes[number - 1]):
            raise ValueError(f"number {number} of its mask lies outside its box number {number}")


def _ignoring(marks: Marks, dropped: np.ndarray) -> Marks:
    """Marks of which some boxes are no examples, nor background."""
    if not dropped.any():
        return marks
    numbers = np.append(0, np.cumsum(~dropped) * ~dropped)
    mask, ignored = (
        None if marks.mask is None else numbers[marks.mask],
        np.vstack([marks.ignored, marks.boxes[dropped]]),
    )
    return Marks(marks.boxes[~dropped], marks.classes[~dropped], ignored, marks.unlike, mask)
