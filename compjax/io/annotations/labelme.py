"""LabelMe JSON. Every (x, y) is measured from the picture's corner."""

import base64
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from compjax.io.annotations.faults import interpreting
from compjax.io.annotations.frames import HALF_PIXEL
from compjax.io.annotations.marks import Box, Mark, MarkedPicture, box_of, find_picture
from compjax.io.annotations.masks import Mask, Patch, Pieces, Polygons
from compjax.io.annotations.rows import Crowd

_IGNORE = "__ignore__"  # LabelMe's label for a region that counts as nothing.
_CIRCLE_VERTICES = 256  # A multiple of 4, so that the polygon has the circle's box.


def is_labelme(document: Any) -> bool:
    """Whether parsed JSON is in this format."""
    return isinstance(document, dict) and "shapes" in document


def read_labelme(path: Path, document: Mapping[str, Any], folder: Path | None) -> MarkedPicture:
    """The picture that one file describes. Shapes of one `group_id` and label are one object."""
    with interpreting(path):
        folders = [folder] if folder else [path.parent, path.parent / ".." / "images"]
        file = find_picture([document.get("imagePath") or "", path.stem], folders)
        size = int(document.get("imageHeight") or 0), int(document.get("imageWidth") or 0)
        picture = MarkedPicture(file, path, size=size)
        if document.get("imageData") and not file.is_file():
            picture.embedded = base64.b64decode(document["imageData"])
        shapes = list(document["shapes"])

    objects: dict[object, Mark] = {}
    points = []
    for number, shape in enumerate(shapes, start=1):
        place = f"{path}, shape {number}"
        with interpreting(place):
            label, group = str(shape["label"] or "").strip(), shape.get("group_id")
            vertices = np.array(shape["points"], float).reshape(-1, 2)
            if shape.get("shape_type") == "point":
                ((x, y),) = vertices
                points.append((place, label, group, (y - HALF_PIXEL, x - HALF_PIXEL)))
                continue
            mark = objects.setdefault(
                place if group is None else (group, label), Mark(place, label)
            )
            corners, mask = _outline(vertices, shape)
            mark.box = box_of(np.vstack([corners, *_corners(mark.box)]))
            mark.mask = Pieces((mark.mask, mask)) if mark.mask and mask else mark.mask or mask

    # Outlines come first, so that it makes no difference whether a point was drawn before its box.
    for place, name, group, point in points:
        _owner(objects, place, name, group, point).points[name] = point
    picture.marks = [x for x in objects.values() if x.label != _IGNORE]
    picture.crowds = [Crowd(None, x.box) for x in objects.values() if x.label == _IGNORE and x.box]
    return picture


def _outline(
    vertices: Float[np.ndarray, "vertex xy"], shape: Mapping[str, Any]
) -> tuple[Float[np.ndarray, "corner xy"], Mask | None]:
    """Some corners that span a shape's box, and its mask. A rectangle or a line has none."""
    kind = shape.get("shape_type") or "polygon"
    if kind == "mask":  # Its points are its first pixel and its last.
        first, last = vertices.astype(int)
        return np.array([first, last + 1]), Patch(shape["mask"], top=first[1], left=first[0])
    if kind == "circle":
        center, on_rim = vertices
        angles = np.linspace(0, 2 * np.pi, _CIRCLE_VERTICES, endpoint=False)
        rim = np.column_stack([np.cos(angles), np.sin(angles)])
        vertices = center + math.dist(center, on_rim) * rim
    has_area = kind in ("polygon", "circle", "oriented_rectangle")
    return vertices, Polygons([vertices]) if has_area else None


def _corners(box: Box | None) -> list[tuple[float, float]]:
    if box is None:
        return []
    top, left, height, width = box
    return [(left, top), (left + width, top + height)]


def _owner(
    objects: dict[object, Mark], place: str, name: str, group: object, point: tuple[float, float]
) -> Mark:
    """The object that a point belongs to: a new one, if none that lacks this point fits."""
    free = {key: mark for key, mark in objects.items() if name not in mark.points}
    if group is not None:
        fitting = [mark for key, mark in free.items() if isinstance(key, tuple) and key[0] == group]
    else:
        around = [mark for mark in free.values() if _contains(mark.box, point)]
        smallest_first = sorted(around, key=lambda mark: math.prod((mark.box or ())[2:]))
        is_only_object = len(objects) == 1
        unboxed = [
            mark
            for key, mark in free.items()
            if is_only_object or (mark.box is None and isinstance(key, str))
        ]
        fitting = smallest_first or unboxed[::-1]
    if fitting:
        return fitting[0]
    return objects.setdefault(place if group is None else (group, place), Mark(place))


def _contains(box: Box | None, point: tuple[float, float]) -> bool:
    if box is None:
        return False
    offset = np.add(point, HALF_PIXEL) - box[:2]
    return bool(((offset >= 0) & (offset <= box[2:])).all())
