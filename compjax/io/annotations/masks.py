"""The ways in which tools write an object's mask, and painting a picture's masks in one image."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from compjax.io.annotations.faults import interpreting
from compjax.io.annotations.frames import HALF_PIXEL, Frame
from compjax.io.label_images import read_label_image
from compjax.io.samples import check_size

# The rows and the columns of some pixels.
Pixels = tuple[np.ndarray, ...]

_NO_PIXELS = (np.zeros(0, int), np.zeros(0, int))
_BLOCK = 1024
_FARTHEST_VERTEX = 16  # In sides of the picture. Tracing an edge takes memory for all its length.


@dataclass(frozen=True)
class Polygons:
    """The union of some polygons. Each lists x and y in turn, from the picture's corner."""

    outlines: Sequence[Any]

    def pixels(self, frame: Frame) -> Pixels:
        """Those inside, by COCO's rule."""
        from pycocotools import mask as coco

        outlines = [np.array(x, float).reshape(-1, 2)[:, ::-1] for x in self.outlines]
        if not (polygons := [frame.corners(x) for x in outlines if len(x) >= 3]):
            return _NO_PIXELS
        vertices = np.vstack(polygons)
        if not np.abs(vertices).max() <= _FARTHEST_VERTEX * max(frame.size):
            raise ValueError("its polygon has a vertex far outside the picture")
        # Drawing starts at the block that holds them, so that small objects cost little in a large
        # picture. A nearer start would round a few pixels of any picture otherwise than COCO does.
        first = (vertices.min(axis=0).clip(0) // _BLOCK * _BLOCK).astype(int)
        end = np.clip(np.ceil(vertices.max(axis=0)) + 1, 0, frame.size).astype(int)
        if (end <= first).any():
            return _NO_PIXELS
        flat = [(x - first)[:, ::-1].ravel().tolist() for x in polygons]
        rows, columns = _pixels_of(_decode(coco.merge(coco.frPyObjects(flat, *(end - first)))))
        return rows + first[0], columns + first[1]


@dataclass(frozen=True)
class RunLengths:
    """COCO's `size` and `counts`, which are a list or else compressed to text."""

    runs: Mapping[str, Any]

    def inside(self) -> Bool[np.ndarray, "row column"]:
        """The mask, at the size that it states."""
        from pycocotools import mask as coco

        (height, width), counts = map(int, self.runs["size"]), self.runs["counts"]
        check_size(height, width)
        runs: Any = {"size": [height, width], "counts": counts}
        if isinstance(counts, list):
            runs = coco.frPyObjects(runs, height, width)
        # The decoder refuses too many pixels, but fills out too few with stray memory.
        try:
            _decode({"size": [height * width - 1, 1], "counts": runs["counts"]})
        except ValueError:
            return _decode(runs)
        raise ValueError(f"its run lengths do not fill {height}x{width} pixels")

    def pixels(self, frame: Frame) -> Pixels:
        """Those inside."""
        return _pixels_of(_fitted(self.inside(), frame))


@dataclass(frozen=True)
class Patch:
    """LabelMe's mask: a PNG file in base 64, and the row and column of its first pixel."""

    png: str
    top: int
    left: int

    def pixels(self, frame: Frame) -> Pixels:
        """Those that are not black."""
        patch = read_label_image(io.BytesIO(base64.b64decode(self.png)), "its mask")
        places = np.argwhere(patch) + np.array([[self.top, self.left]])
        shown = places[((places >= 0) & (places < frame.marked)).all(axis=1)]
        check_size(*frame.marked)
        inside = np.zeros(frame.marked, bool)
        inside[*shown.T] = True
        return _pixels_of(frame.image(inside))


@dataclass(frozen=True)
class Pieces:
    """The union of the masks of one object's shapes."""

    pieces: Sequence[Any]

    def pixels(self, frame: Frame) -> Pixels:
        """Those of any piece."""
        return tuple(np.unique(np.hstack([x.pixels(frame) for x in self.pieces]), axis=1))


@dataclass(frozen=True)
class Instance:
    """The pixels of a label image that have one value, or with None, any value but 0."""

    file: Path
    value: int | None


Mask = Polygons | RunLengths | Patch | Pieces | Instance


def paint(
    masks: Sequence[Mask | None],
    boxes: Float[np.ndarray, "object 4"],
    places: Sequence[str],
    frame: Frame,
) -> Int[np.ndarray, "row column"]:
    """An image in which k marks the kth mask. Where they overlap, the smallest lies on top.

    Args:
        masks: Each object's, or None if it has none.
        boxes: Each object's. They tell apart objects that share a label image with no values.
        places: Each object as an error calls it.
        frame: That of their picture.
    """
    regions: dict[int, Pixels] = {}
    instances: dict[Path, dict[int, int | None]] = {}
    for index, mask in enumerate(masks):
        if isinstance(mask, Instance):
            instances.setdefault(mask.file, {})[index] = mask.value
        elif mask:
            with interpreting(places[index]):
                regions[index] = mask.pixels(frame)
    for file, values in instances.items():
        with interpreting(places[next(iter(values))]):
            held = _regions_in(file, frame)
            _check_any_held(file, held, set(values.values()))
        regions |= {index: _instance(held, x, boxes[index]) for index, x in values.items()}

    painted = np.zeros(frame.size, np.int32)
    for index in sorted(regions, key=lambda x: -len(regions[x][0])):
        painted[regions[index]] = index + 1
    return painted


def instance_boxes(file: Path, frame: Frame) -> dict[int, tuple[int, int, int, int]]:
    """The box around each value of a label image."""
    return {value: box_around(x) for value, x in _regions_in(file, frame).items()}


def box_around(pixels: Pixels) -> tuple[int, int, int, int]:
    """The top, left, height and width of some pixels."""
    rows, columns = pixels
    if not len(rows):
        raise ValueError("its mask is empty")
    return rows.min(), columns.min(), np.ptp(rows) + 1, np.ptp(columns) + 1


def _regions_in(file: Path, frame: Frame) -> dict[int, Pixels]:
    """The pixels of each value of a label image but 0."""
    labels = read_label_image(file, file)
    with interpreting(file):
        labels = _fitted(labels, frame)
    inside = np.flatnonzero(labels)
    by_value = inside[np.argsort(labels.flat[inside])]
    values, starts = np.unique(labels.flat[by_value], return_index=True)
    groups = (np.unravel_index(x, labels.shape) for x in np.split(by_value, starts)[1:])
    return dict(zip(values.tolist(), groups, strict=True))


def _check_any_held(file: Path, regions: dict[int, Pixels], wanted: set[int | None]) -> None:
    """One object may be wholly hidden, but not all of them."""
    if regions and None not in wanted and not wanted & regions.keys():
        held = ", ".join(map(str, list(regions)[:8]))
        raise ValueError(f"{file}: has no pixel of this picture's instances; its values are {held}")


def _instance(regions: dict[int, Pixels], value: int | None, box: np.ndarray) -> Pixels:
    if value is not None:
        return regions.get(value, _NO_PIXELS)
    pixels = np.hstack([_NO_PIXELS, *regions.values()])
    offsets = pixels + HALF_PIXEL - box[:2, None]
    outside = ((offsets < 0) | (offsets > box[2:, None])).any(axis=0)  # Nothing is, with no box.
    return tuple(pixels[:, ~outside])


def _fitted(labels: np.ndarray, frame: Frame) -> np.ndarray:
    """An image of labels at its picture's size, whatever its own."""
    own = frame if labels.shape == frame.marked else Frame.between(labels.shape, frame.size)
    return own.image(labels)


def _pixels_of(inside: Bool[np.ndarray, "row column"]) -> Pixels:
    """As `nonzero`, which is slow to pass over the empty rows."""
    used = np.flatnonzero(inside.any(axis=1))
    rows, columns = inside[used].nonzero()
    return used[rows], columns


def _decode(runs: Any) -> Bool[np.ndarray, "row column"]:
    from pycocotools import mask as coco

    # Not `catch_warnings`, which is unsafe while another thread reads ahead.
    warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"pycocotools\.")
    return coco.decode(runs) > 0
