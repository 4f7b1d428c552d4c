"""Points that a user has marked, checked and gathered by object."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from compjax.io.validation import size_text
from compjax.scenes.writing.checks import MAX_PARTS
from compjax.templates import ImageError


class Objects(NamedTuple):
    """Which picture each marked object is in, and its points there. NaN is an unlabelled point."""

    picture: Int[np.ndarray, " object"]
    places: Float[np.ndarray, "object point 2"]

    @property
    def known(self) -> Bool[np.ndarray, "object point"]:
        """Which points are labelled."""
        return np.isfinite(self.places[..., 0])


def checked_points(points: Mapping[str, Any], sizes: np.ndarray, kind: str) -> Objects:
    """The objects that have any point, from each name's one or several points in each picture."""
    if not isinstance(points, Mapping) or not 0 < len(points) <= MAX_PARTS:
        raise ValueError(f"points must map 1 to {MAX_PARTS} names to arrays of (row, column)")
    if kind in points:
        raise ValueError(f"a point is called {kind!r}; give the object another name with `kind`")
    columns = [_by_picture(name, values, sizes) for name, values in points.items()]
    for index, own in enumerate(zip(*columns, strict=True)):
        if len({len(x) for x in own}) > 1:
            cause = "its points differ in their number of objects; give NaN for an unlabelled one"
            raise ImageError(index, cause)
    picture = np.repeat(range(len(sizes)), [len(x) for x in columns[0]])
    every = Objects(picture, np.stack([np.concatenate(x) for x in columns], axis=1))
    if not (labelled := every.known.any(axis=0)).all():
        raise ValueError(f"{list(points)[labelled.argmin()]!r} is labelled in no picture")
    return Objects(*(x[every.known.any(axis=1)] for x in every))


def pictures_with_unplaced(points: Mapping[str, Any]) -> set[int]:
    """Of points that are checked, the pictures with an object of which none is labelled."""
    found = set()
    for index, own in enumerate(zip(*points.values(), strict=True)):
        places = np.stack([np.array(x, float).reshape(-1, 2) for x in own], axis=1)
        if np.isnan(places).any(axis=2).all(axis=1).any():
            found.add(index)
    return found


def with_a_size(objects: Objects, names: Sequence[str]) -> Bool[np.ndarray, " object"]:
    """Which objects can be learned from: one point says nothing of an object's size or angle."""
    if len(names) == 1:
        return np.ones(len(objects.picture), bool)
    kept, radii = objects.known.sum(axis=1) > 1, np.hypot(*np.nanstd(objects.places, axis=1).T)
    if (crowded := kept & (radii < 1)).any():
        index = objects.picture[crowded.argmax()]
        raise ImageError(index, "its points all lie within a pixel of each other")
    if not (labelled := objects.known[kept].any(axis=0)).all():
        raise ValueError(f"no object has both {names[labelled.argmin()]!r} and another point")
    if not kept.all():
        message = f"skipped {np.sum(~kept)} of {len(kept)} objects that have only one point"
        warnings.warn(
            f"{message}, the first in image {objects.picture[kept.argmin()]}", stacklevel=3
        )
    return kept


def partners_of(
    names: Sequence[str], swap: Sequence[Sequence[str]], mirror: bool | None
) -> tuple[int, ...]:
    """The point that each one trades names with in a mirror, or itself."""
    listed = [name for pair in swap for name in pair]
    if any(isinstance(pair, str) or len(pair) != 2 for pair in swap):
        raise ValueError('swap must list pairs of names, such as [("left eye", "right eye")]')
    if unknown := [name for name in listed if name not in names]:
        raise ValueError(f"swap names {unknown[0]!r}, which is none of the points")
    if len(set(listed)) < len(listed):
        raise ValueError("swap names a point twice")
    if listed and mirror is not None and not mirror:
        raise ValueError("swap needs mirror=True, or the default")
    swap = swap or (_left_and_right(names) if mirror is None else ())
    other = {a: b for pair in swap for a, b in (pair, pair[::-1])}
    return tuple(names.index(other.get(x, x)) for x in names)


def _left_and_right(names: Sequence[str]) -> list[tuple[str, str]]:
    """The pairs of names that differ in one place, where the first has left or L."""
    spelling, pairs = {x.casefold(): x for x in names}, dict[str, str]()
    for name, own in spelling.items():
        for side in re.finditer("left|l", name):
            other = (
                name[: side.start()] + ("right" if side[0] == "left" else "r") + name[side.end() :]
            )
            if other in spelling and not {own, spelling[other]} & {*pairs, *pairs.values()}:
                pairs[own] = spelling[other]
    return list(pairs.items())


def _by_picture(name: str, values: Any, sizes: np.ndarray) -> list[Float[np.ndarray, "object 2"]]:
    each = [np.array(x, float) for x in values] if np.iterable(values) else []
    if len(each) != len(sizes) or any(x.size and x.shape[-1:] != (2,) for x in each):
        shape = (len(each), *(each[0].shape if each else ()))
        raise ValueError(
            f"the points of {name!r} have shape {shape}, not {sizes.shape}; for several objects, "
            "give an array of (object, 2) for each picture"
        )
    each = [x.reshape(-1, 2) for x in each]
    for index, (places, size) in enumerate(zip(each, sizes, strict=True)):
        places[np.isnan(places).any(axis=1)] = np.nan
        if (outside := ((places < -0.5) | (places > size - 0.5)).any(axis=1)).any():
            row, column = places[outside.argmax()]
            where = f"{name} at row {row:g}, column {column:g}"
            raise ImageError(index, f"{where} is outside the picture of {size_text(size)}")
    return each
