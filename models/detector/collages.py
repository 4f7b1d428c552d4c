"""Crops pasted into background, since a voter must see where an object ends."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from compjax import datasets
from compjax.core.images import as_rgb
from compjax.front_ends.base import has_color, unit_range
from compjax.inference.voting.marks import Marks

_FILLING = 0.95  # A box with this share of each side of its picture makes the picture a crop.
_EACH_WAY = 2  # Crops along a side of a collage.
_FEWEST = 4  # A few crops are spread over so many collages, so that whole ones can be held out.
_ROOM = 2  # The side of a crop's place, over the median crop's. A larger one is shrunk to fit.
_SCRAPS = 10  # Pieces of background that are pasted too, so that a seam says nothing.
_SAME_UNITS = 8  # Pictures whose brightest values differ by less are taken to share their units.
_SEAM = 0.1  # What is pasted fades in over this share of its shorter side.


def are_crops(pictures: Sequence[np.ndarray], marks: Sequence[Marks]) -> bool:
    """Whether every marked picture is filled by its one box, and has no mask."""
    return all(
        len(own.boxes) == 1
        and own.mask is None
        and (own.boxes[0, 2:] >= _FILLING * np.array(picture.shape[:2])).all()
        for picture, own in zip(pictures, marks, strict=True)
        if len(own.boxes)
    )


def in_collages(
    rng: np.random.Generator, pictures: Sequence[np.ndarray], marks: Sequence[Marks]
) -> tuple[list[np.ndarray], list[Marks]]:
    """Pictures that `are_crops`, pasted into the unmarked ones or the built-in photographs."""
    crops = [x for x, own in zip(pictures, marks, strict=True) if len(own.boxes)]
    photos = [x for x, own in zip(pictures, marks, strict=True) if not len(own.boxes)]
    made, boxes = collages(rng, crops, photos or [x[..., None] for x in datasets.photos()])
    ends, none = np.cumsum([len(x) for x in boxes]), np.zeros((0, 4))
    classes = np.split(np.concatenate([x.classes for x in marks]), ends[:-1])
    return made, [Marks(*own, none, none) for own in zip(boxes, classes, strict=True)]


def collages(
    rng: np.random.Generator, crops: Sequence[np.ndarray], photos: Sequence[np.ndarray]
) -> tuple[list[Float[np.ndarray, "row column 3"]], list[Float[np.ndarray, "box 4"]]]:
    """Pictures that hold some checked crops, and the boxes in each."""
    size = np.median([x.shape[:2] for x in crops], axis=0).astype(int)
    low, high = min(float(x.min()) for x in crops), max(float(x.max()) for x in crops)
    photos = [_in_units(x, low, high) for x in photos]
    pictures, boxes, color = [], [], has_color(crops)
    each = int(np.clip(len(crops) // _FEWEST, 1, _EACH_WAY**2))
    for start in range(0, len(crops), each):
        shape = _EACH_WAY * _ROOM * size
        canvas = _piece(rng, photos, shape)
        for _ in range(_SCRAPS):
            scrap = np.rint(size * rng.uniform(0.7, 1.4, 2)).astype(int)
            _paste(canvas, _piece(rng, photos, scrap), rng.integers(shape - scrap))
        own = []
        for place, crop in enumerate(crops[start : start + each]):
            cell = divmod(place, _EACH_WAY)
            shrinkage = min(1, *(_ROOM * size / crop.shape[:2]))
            fitting = np.maximum(np.multiply(crop.shape[:2], shrinkage).astype(int), 1)
            corner = np.multiply(cell, _ROOM * size) + rng.integers(_ROOM * size - fitting + 1)
            _paste(canvas, _resized(crop, fitting), corner)
            own.append([*corner, *fitting])
        pictures.append(canvas if color else as_rgb(canvas.mean(axis=-1, keepdims=True)))
        boxes.append(np.array(own, float))
    return pictures, boxes


def _in_units(photo: np.ndarray, low: float, high: float) -> np.ndarray:
    """A photograph as it is; or if it is in other units than the crops, over their range."""
    brightest, own = max(abs(low), abs(high)), np.abs(photo).max()
    if brightest / _SAME_UNITS <= own <= brightest * _SAME_UNITS:
        return photo
    return low + (high - low) * np.asarray(unit_range(photo), np.float32)


def _piece(rng: np.random.Generator, photos: Sequence[np.ndarray], size: np.ndarray) -> np.ndarray:
    """A random piece of a random photograph, which is mirrored outwards if it is too small."""
    photo = photos[int(rng.integers(len(photos)))]
    lacking = np.maximum(size - photo.shape[:2], 0)
    photo = np.pad(photo, [(0, n) for n in (*lacking, 0)], "symmetric")
    top, left = rng.integers(photo.shape[:2] - size + 1)
    return _resized(photo[top : top + size[0], left : left + size[1]], size)


def _resized(picture: np.ndarray, size: np.ndarray) -> np.ndarray:
    colors, zoom = as_rgb(picture.astype(np.float32)), size / picture.shape[:2]
    return ndimage.zoom(colors, (*zoom, 1), order=1, grid_mode=True, mode="nearest")


def _paste(canvas: np.ndarray, piece: np.ndarray, corner: np.ndarray) -> None:
    down, across = (np.minimum(np.arange(n), np.arange(n)[::-1]) + 1 for n in piece.shape[:2])
    opacity = np.minimum(np.minimum.outer(down, across) / (_SEAM * min(piece.shape[:2])), 1)
    under = canvas[*map(slice, corner, corner + piece.shape[:2])]
    under += opacity[..., None] * (piece - under)
