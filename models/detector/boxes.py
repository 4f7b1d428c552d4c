"""Boxes that a user has marked, and the outlines that a detector needs for them."""

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.inference.parts.headings import headings
from compjax.inference.parts.ignored import Regions
from compjax.inference.parts.tiles import Gallery, Tiles
from compjax.inference.parts.views import is_turning, window_offsets
from compjax.io.validation import size_text
from compjax.templates import ImageError

LEAST_SIDE = 8

_ASPECT_STEP = 1.3  # A box then differs from its nearest outline by under 7% a side.
_MOST_ASPECTS = 4  # Each is one more outline to learn and to search for.
_MOST_EACH = 1024  # A few linear templates learn nothing from more.
_FEWEST_CELLS, _MOST_CELLS = 3, 36  # Along a side of a box.
_CLEAR_OVERLAP = 0.4  # Of a negative with a box: a little under the 0.5 that counts as a match.
# The share of an upright thing's views that face the other way. Most things are nearly symmetric,
# so these are good examples too, and the rest still tell which way a thing faces.
_REVERSED = 1 / 3


class Boxes(NamedTuple):
    """Marked boxes.

    Attributes:
        picture: Which picture each is in.
        center: Its row and column.
        size: Its height and width.
        label: Its class.
    """

    picture: Int[np.ndarray, " box"]
    center: Float[np.ndarray, "box 2"]
    size: Float[np.ndarray, "box 2"]
    label: np.ndarray


class PosedBoxes(NamedTuple):
    """Boxes with the size that each thing has in its own frame.

    Attributes:
        turns: The angles and mirrorings that a thing may have.
        chances: The probability of each of those, for each box.
        tilt: Degrees to add, which stand its class upright in its box.
    """

    boxes: Boxes
    turns: Sequence[Pose]
    chances: Float[np.ndarray, "box turn"]
    tilt: Float[np.ndarray, " box"]


class Outline(NamedTuple):
    """One aspect of a class.

    Attributes:
        name: That of its kind.
        label: Its class.
        box: Its height and width at scale 1, in cells.
        share: The share of its class's boxes that are nearest to it in aspect.
    """

    name: str
    label: str
    box: Float[np.ndarray, " 2"]
    share: float

    def shape(self, context: int) -> tuple[int, int]:
        """The rows and columns of a window with a ring of `context` cells around the box."""
        rows, columns = np.maximum(np.rint(self.box), _FEWEST_CELLS).astype(int) + 2 * context
        return int(rows), int(columns)


def checked_boxes(
    boxes: Sequence[ArrayLike], labels: Sequence[Any] | None, sizes: np.ndarray, kind: str
) -> Boxes:
    """A user's (top, left, height, width) and labels for each picture, as one table."""
    for name, given in (("boxes", boxes), ("labels", labels)):
        if given is not None and (isinstance(given, str) or len(given) != len(sizes)):
            raise ValueError(f"{name} must hold a list for each of the {len(sizes)} pictures")
    rows: list[tuple] = []
    names: list[str] = []
    for index, size in enumerate(sizes):
        own = np.asarray(boxes[index], float)
        own = own.reshape(-1, 4) if own.size in (0, 4) else own
        if own.ndim != 2 or own.shape[1] != 4 or not np.isfinite(own).all():
            cause = f"its boxes must be finite, of shape (n, 4), and not {own.shape}"
            raise ImageError(index, f"{cause}; each is top, left, height and width")
        outside = (own[:, :2] >= size) | (own[:, :2] + own[:, 2:] <= 0) | (own[:, 2:] < 0)
        if outside.any():
            box = ", ".join(f"{x:g}" for x in own[outside.any(axis=1).argmax()])
            cause = f"the box with top, left, height and width {box} is outside the picture"
            raise ImageError(index, f"{cause} of {size_text(size)}")
        given = [kind] * len(own) if labels is None else labels[index]
        given = [given] * len(own) if np.ndim(given) == 0 else given
        if len(given) != len(own):
            raise ImageError(index, f"it has {len(own)} boxes but {len(given)} labels")
        rows += [(index, *box) for box in own]
        names += map(str, np.asarray(given, object).tolist())
    table = np.reshape(rows, (-1, 5))
    center = table[:, 1:3] + (table[:, 3:] - 1) / 2
    return Boxes(table[:, 0].astype(int), center, table[:, 3:], np.array(names, object))


def not_ignored(boxes: Boxes, ignored: Regions) -> Bool[np.ndarray, " box"]:
    """Which boxes are not themselves regions to ignore, as difficult objects are."""
    given = np.hstack([boxes.center - (boxes.size - 1) / 2, boxes.size])
    kept = np.ones(len(given), bool)
    for index, picture in enumerate(boxes.picture.tolist()):
        if picture in ignored:
            kept[index] = not np.isclose(ignored[picture], given[index]).all(axis=1).any()
    return kept


def large_enough(boxes: Boxes) -> Bool[np.ndarray, " box"]:
    """Which boxes can be learned from. It warns of the others."""
    kept = boxes.size.min(axis=1, initial=np.inf) >= LEAST_SIDE
    if not kept.any():
        raise ValueError(f"there is no box of at least {LEAST_SIDE} pixels a side to learn from")
    if not kept.all():
        message = f"skipped {np.sum(~kept)} of {len(kept)} boxes under {LEAST_SIDE} pixels a side"
        warnings.warn(f"{message}, the first in image {boxes.picture[kept.argmin()]}", stacklevel=4)
    return kept


def thinned(rng: np.random.Generator, boxes: Boxes) -> Boxes:
    """At most `_MOST_EACH` boxes of each class."""
    groups = (np.flatnonzero(boxes.label == label) for label in sorted(set(boxes.label)))
    kept = [rng.permutation(own)[:_MOST_EACH] for own in groups]
    return take(boxes, np.sort(np.concatenate(kept)))


def pose_boxes(gallery: Gallery, boxes: Boxes, turns: Sequence[Pose]) -> PosedBoxes:
    """Find which way each boxed thing faces. Within a few degrees, all are taken to be upright."""
    turning = is_turning(turns)
    turns = turns if turning else list(dict.fromkeys(x._replace(rotation=0.0) for x in turns))
    turns = sorted(turns, key=lambda x: (x.mirrored, abs((x.rotation + 180) % 360 - 180)))
    chances, tilt = np.zeros((len(boxes.size), len(turns))), np.zeros(len(boxes.size))
    sizes = boxes.size.copy()
    for own in (boxes.label == label for label in set(boxes.label)):
        # The diagonal of an upright box hardly changes as the thing in it turns.
        windows = np.hypot(*sizes[own].T)[:, None] * [0.8, 0.8] if turning else sizes[own]
        chances[own] = headings(gallery, boxes.picture[own], boxes.center[own], windows, turns)
        if turning:
            _, angles, mirrored = np.array(turns)[chances[own].argmax(axis=1)].T
            tilt[own], sizes[own] = _own_sizes(sizes[own], angles * (1 - 2 * mirrored))
    if not turning:
        chances = (1 - _REVERSED) * chances + _REVERSED * chances[:, ::-1]
    return PosedBoxes(boxes._replace(size=sizes), turns, chances, tilt)


def _own_sizes(sizes: np.ndarray, angles: np.ndarray) -> tuple[float, Float[np.ndarray, "box 2"]]:
    """Recover the sizes of turned things from their upright boxes, by a search over one shape.

    Args:
        sizes: The height and width of each upright box.
        angles: Each thing's heading in degrees, which is known up to a tilt that all share.

    Returns:
        That tilt, and each thing's height and width in its own frame.
    """

    def upright(tilt: float, aspect: float, power: int) -> Float[np.ndarray, "box 2"]:
        """The log-sides of the box around a rectangle, with power 1, or an ellipse, with 2."""
        radians, own = np.radians(angles + tilt), np.exp([aspect / 2, -aspect / 2])
        cos, sin = np.abs(np.cos(radians))[:, None], np.abs(np.sin(radians))[:, None]
        return np.log((cos * own) ** power + (sin * own[::-1]) ** power) / power

    def misfit(shape: tuple[float, float, int]) -> float:
        residuals = np.log(sizes) - upright(*shape)
        aspect_error = np.mean(np.square(residuals @ [1, -1]))
        size_variance = residuals.mean(axis=1).var()
        return aspect_error + size_variance + 1e-4 * abs(shape[0])  # Ties go to the least tilt.

    shapes = itertools.product(range(-45, 45, 5), np.linspace(-2, 2, 41), (1, 2))
    tilt, aspect, power = min(shapes, key=misfit)
    scales = (np.log(sizes) - upright(tilt, aspect, power)).mean(axis=1)
    # A parse gives the box around a rectangle, so one for an ellipse is made a little smaller.
    scales += np.mean(upright(tilt, aspect, power) - upright(tilt, aspect, 1))
    return tilt, np.exp(scales[:, None] + [aspect / 2, -aspect / 2])


def usual_side(boxes: Boxes) -> float:
    """A usual box's side, which is the root of its area: a geometric mean of class medians.

    The smallest class has a third of the weight besides its own, since coarse cells would lose it.
    """
    sides = np.sqrt(boxes.size.prod(axis=1))
    logs = [math.log(np.median(sides[boxes.label == x])) for x in set(boxes.label)]
    return math.exp((2 * np.mean(logs) + min(logs)) / 3)


def outlines_for(label: str, sizes: Float[np.ndarray, "box 2"], stride: int) -> list[Outline]:
    """Boxes of a class's usual area, in as many aspects as it takes to fit each one tightly."""
    aspects = np.log(sizes[:, 0] / sizes[:, 1])
    low, high = np.quantile(aspects, [0.03, 0.97])
    count = int(np.clip(math.ceil((high - low) / math.log(_ASPECT_STEP) - 1e-6), 1, _MOST_ASPECTS))
    middles = low + (high - low) * (np.arange(count) + 0.5) / count
    nearest = np.abs(aspects[:, None] - middles).argmin(axis=1)
    shares = (np.bincount(nearest, minlength=count) + 1) / (len(sizes) + count)
    boxes = np.exp(np.outer(middles, [0.5, -0.5])) * np.median(np.sqrt(sizes.prod(axis=1))) / stride
    # A class of a very different size from the others is looked for at other scales.
    boxes *= min(max(_FEWEST_CELLS / boxes.min(), 1), _MOST_CELLS / boxes.max())
    names = [f"{label}, aspect {index + 1}" for index in range(count)]
    return [Outline(name, label, *rest) for name, *rest in zip(names, boxes, shares, strict=True)]


def clear_of(
    boxes: Boxes, tiles: Tiles, side: int, shape: tuple[int, int], box: np.ndarray
) -> Bool[np.ndarray, "tile row column"]:
    """Whether each window, as a `box` of cells, overlaps none of `boxes` enough to be taken for it.

    Angles are ignored, so a marked thing seen askew counts as neither right nor wrong.
    """
    offsets = window_offsets(side, shape)
    along = offsets[:, 0, 0], offsets[0, :, 1]
    clear = np.ones((len(tiles.picture), *offsets.shape[:2]), bool)
    for index, (picture, center, matrix) in enumerate(zip(*tiles, strict=True)):
        own = boxes.picture == picture
        middles = (boxes.center[own] - center) @ np.linalg.inv(matrix).T
        halves = boxes.size[own] / np.linalg.norm(matrix, axis=0) / 2
        rows, columns = (
            np.minimum(at[None] + length / 2, (middle + half)[:, None])
            - np.maximum(at[None] - length / 2, (middle - half)[:, None])
            for at, length, middle, half in zip(along, box, middles.T, halves.T, strict=True)
        )
        shared = rows.clip(0)[:, :, None] * columns.clip(0)[:, None]
        union = (4 * halves.prod(axis=1) + box.prod())[:, None, None] - shared
        clear[index] = (shared < _CLEAR_OVERLAP * union).all(axis=0)
    return clear
