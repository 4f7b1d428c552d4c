"""An object made of named points: a face of eyes, nose and mouth, say."""

import math
import sys
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from compjax.core.boxes import clipped
from compjax.core.images import Images
from compjax.core.pytrees import take
from compjax.core.randomness import host_generator
from compjax.front_ends.base import has_color
from compjax.front_ends.registry import FrontEndOption
from compjax.inference.voting.learning.points.copies import Marked
from compjax.inference.voting.learning.points.fitting import STEPS, fit_placer
from compjax.inference.voting.learning.points.shapes import learn_shape
from compjax.inference.voting.marks import Marks
from compjax.inference.voting.points.shapes import as_complex
from compjax.io.progress import progress_bar
from compjax.models.landmarks.model import Landmarks
from compjax.models.landmarks.points import (
    Objects,
    checked_points,
    partners_of,
    pictures_with_unplaced,
    with_a_size,
)
from compjax.models.landmarks.quality import PointQuality
from compjax.models.landmarks.surroundings import turned
from compjax.models.marked_pictures import (
    checked_background,
    checked_pictures,
    checked_regions,
    front_ends_for,
)
from compjax.scenes.chart.lattice import Rotations, searched_poses

_NEARLY_UPRIGHT = 20  # Degrees. Objects that are taken as upright turn so far anyway.
_LEAST_SIZE = 8  # Of an object, in pixels.
_LONE_SHARE = 1 / 3  # One point has no size, so its object is this share of its picture.
_FILLED = 0.15  # Pictures of which the objects fill more show too little else.
_PHOTOS = 4


def fit_landmarks(
    key: PRNGKeyArray,
    images: Images,
    points: Mapping[str, Float[ArrayLike, "image 2"] | Sequence[Float[ArrayLike, "object 2"]]],
    *,
    kind: str = "object",
    part_size: float | None = None,
    tolerance: float | None = None,
    background: Images | None = None,
    ignore: Sequence[Float[ArrayLike, "region 4"]] | None = None,
    front_end: FrontEndOption = None,
    rotations: Rotations | None = None,
    mirror: bool | None = None,
    swap: Sequence[Sequence[str]] = (),
    progress: bool = True,
) -> Landmarks:
    """Learn to find an object and its named points in whole pictures.

    The detector's shared parts vote for the object, and say where each point lies in it. A tree
    of points that may swing or be hidden chooses among those places, and marks that were held out
    set what each probability means.

    Args:
        key: The source of randomness.
        images: Pictures, in colour or grey.
        points: For each name, its (row, column) in each picture; or for each picture an array of
            those, with a row for each object. NaN is a point that is hidden or unlabelled. An
            object with only NaN may be anywhere, so its picture is no background.
        kind: What a parse calls the object.
        part_size: The side in pixels of the thing that a point marks. It matters only where the
            points span less, as one point does. For that, the default is a third of the picture.
        tolerance: A point's probability is that of being visible and within so many pixels. By
            default it is three times the median error on held-out pictures; but at least 2, and
            otherwise at most 0.15 of the object's size.
        background: More pictures, without the object.
        ignore: For each picture, the top, left, height and width of regions that are no background,
            such as crowds.
        front_end: A name or a function as `inference.fit_front_end` takes, or a front end. By
            default held-out marks choose between DINOv2 and the built-in cells.
        rotations: The angles that an object may have, in degrees anticlockwise, or "any". Past 20
            degrees it learns them all. By default it does so if the marked objects turn freely.
        mirror: Whether it may be mirrored. Its points then keep their names. By default it may if
            the marked objects face both ways.
        swap: Pairs of points that trade names in a mirror. Unless `mirror` is given, names that
            differ only by left and right, or by L and R, are taken for such pairs.
        progress: Show a progress bar, and at the end the held-out quality, on standard error.

    Returns:
        The model, which by default looks at the sizes, angles and mirrorings of its training.

    Raises:
        ValueError: The points are unusable, or the model cannot find them again. It says why.

    Examples:
        >>> key, (digits, labels) = jax.random.key(0), cj.datasets.digits()
        >>> pairs = np.concatenate([digits[labels == 0][:21], digits[labels == 7][:21]], axis=2)
        >>> points = {"zero": np.tile([14, 14], (20, 1)), "seven": np.tile([14, 42], (20, 1))}
        >>> model = models.fit_landmarks(key, pairs[:20], points, front_end="gradients")
        >>> scene = cj.datasets.photos()[3][:100, :140] / 2
        >>> scene[30:58, 50:106] += pairs[20]
        >>> seven = model.parse(scene).objects[0].parts["seven"]
        >>> np.allclose(seven.center, (44, 92), atol=3)
        True
    """
    rng, pictures = host_generator(key), checked_pictures(images, front_end)
    photos = [] if background is None else checked_background(background, front_end)
    sizes = np.array([x.shape[:2] for x in pictures])
    every, names = checked_points(points, sizes, kind), list(points)
    partners, turns = partners_of(names, swap, mirror), _turns(rotations)
    _check_lengths(part_size, tolerance, sizes)
    usable = with_a_size(every, names)
    ignored = checked_regions(ignore, len(pictures))
    for index in pictures_with_unplaced(points) | set(every.picture[~usable].tolist()):
        ignored[index] = np.array([[0, 0, *sizes[index]]], float)
    lone = _LONE_SHARE * np.median(sizes.min(axis=1)) * (len(names) == 1)
    least_unit = max(part_size or lone, _LEAST_SIZE) / 2

    def marked_as(objects: Objects, turns: bool | None, mirror: bool | None) -> Marked:
        places = as_complex(objects.places + 0.5)
        return Marked(
            objects.picture, places, learn_shape(places, partners, turns, mirror, least_unit)
        )

    color = has_color(pictures)
    fronts = front_ends_for(front_end, color)
    marked = marked_as(objects := take(every, usable), turns, mirror)
    shape = marked.aligned.shape
    if shape.turns and fronts[0].is_pretrained:
        pictures, objects, ignored = turned(pictures, objects, ignored)
        marked = marked_as(objects, True, shape.mirror or mirror)
    marks = _marks(marked, ignored)
    if background is None and _share_filled(pictures, marks) > _FILLED:
        photos = checked_background(None, front_end)[:_PHOTOS]
    marks += [Marks(np.zeros((0, 4)), np.zeros(0, int), np.zeros((0, 4)), np.zeros((0, 4)))] * len(
        photos
    )

    with progress_bar(desc="front end, votes, looks", total=STEPS, show=progress) as bar:
        seen = [*pictures, *photos], marks, marked, fronts, color and fronts[0].color
        fitted = fit_placer(rng, *seen, tolerance, bar.update)
    quality = PointQuality.of(fitted)
    model = Landmarks(fitted.placer, kind, tuple(names), quality, tuple(fitted.losses.items()))
    quality.check()
    if progress:
        print(model, file=sys.stderr)
    return model


def _turns(rotations: Rotations | None) -> bool | None:
    if rotations is None:
        return None
    angles = (x.rotation for x in searched_poses((1.0,), rotations, False))
    return any(abs((x + 180) % 360 - 180) > _NEARLY_UPRIGHT for x in angles)


def _check_lengths(part_size: float | None, tolerance: float | None, sizes: np.ndarray) -> None:
    if part_size is not None and not 3 <= part_size <= 2 * sizes.max():
        raise ValueError(f"a part_size of {part_size:g} pixels does not suit these pictures")
    if tolerance is not None and not 0.1 <= tolerance <= sizes.max():
        raise ValueError(f"a tolerance of {tolerance:g} pixels does not suit these pictures")


def _marks(marked: Marked, ignored: Sequence[np.ndarray]) -> list[Marks]:
    """The squares of the objects in each picture, which the votes learn."""
    starts = np.searchsorted(marked.picture, range(1, len(ignored)))
    each = zip(np.split(marked.aligned.poses.squares, starts), ignored, strict=True)
    return [Marks(x, np.zeros(len(x), int), own, np.zeros((0, 4))) for x, own in each]


def _share_filled(pictures: Sequence[np.ndarray], marks: Sequence[Marks]) -> float:
    areas = (
        (
            clipped(np.vstack([own.boxes, own.ignored]), x.shape[:2])[:, 2:].prod(axis=1).sum(),
            math.prod(x.shape[:2]),
        )
        for x, own in zip(pictures, marks, strict=True)
    )
    return float(np.divide(*np.sum(list(areas), axis=0)))
