"""Where to cut tiles: about each marked thing, a little jittered, and anywhere else."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.inference.parts.tiles import Gallery, Tiles

SCALE_STEP = 1.15  # Between the sizes of a search. A finer step would mean more levels to score.

_MOST_VIEWS_EACH = 24  # More jittered copies of one thing would cost time, and add little.
_NEARBY_GROWTH = 2.0  # A negative near a mark is up to this many times larger or smaller.
_NEARLY_UPRIGHT = 20.0  # Degrees.
# Sizes are searched this many standard errors of a prediction from the examples' mean.
_SCALE_DEVIATIONS = 2.0
_MOST_STEPS = 10  # Each way, a factor of 4. The work of a search grows as the square of that.


class Marks(NamedTuple):
    """Marked things in some pictures.

    Attributes:
        picture: Which picture each is in.
        center: Its row and column.
        scale: Its size, relative to the model's own.
        rotation: Degrees anticlockwise.
        mirrored: Whether it is mirrored.
    """

    picture: Int[np.ndarray, " mark"]
    center: Float[np.ndarray, "mark 2"]
    scale: Float[np.ndarray, " mark"]
    rotation: Float[np.ndarray, " mark"]
    mirrored: Bool[np.ndarray, " mark"]

    @property
    def matrix(self) -> Float[np.ndarray, "mark 2 2"]:
        """From pixels in each one's own frame, at scale 1, to those of its picture."""
        return Pose(self.scale, self.rotation, self.mirrored).matrix

    def tiles(self, stride: int) -> Tiles:
        """A tile about each, in its own frame."""
        return Tiles(self.picture, self.center, self.matrix * stride)


def repeated(rng: np.random.Generator, weights: np.ndarray, total: int) -> Int[np.ndarray, " view"]:
    """Systematic resampling: which mark each of at most `total` views shows, by `weights`."""
    count = min(total, math.ceil(_MOST_VIEWS_EACH * weights.sum() / weights.max()))
    steps = (np.arange(count) + rng.random()) / count
    return np.searchsorted(np.cumsum(weights) / weights.sum(), steps).clip(max=len(weights) - 1)


def jittered(rng: np.random.Generator, marks: Marks, stride: int, degrees: float) -> Tiles:
    """A tile about each mark, jittered by up to half a step of the search's lattice."""
    growth, turn, *shift = rng.uniform(-1, 1, (4, len(marks.picture)))
    scale, rotation = marks.scale * SCALE_STEP ** (growth / 2), marks.rotation + degrees * turn
    center = marks.center + np.column_stack(shift) * (stride * scale[:, None] / 2)
    return marks._replace(center=center, scale=scale, rotation=rotation).tiles(stride)


def nearby(rng: np.random.Generator, marks: Marks, poses: Sequence[Pose], count: int) -> Marks:
    """Places near some marks, at other sizes and angles, where a model is likeliest to go wrong."""
    own = take(marks, rng.integers(len(marks.picture), size=count))
    _, rotation, mirrored = np.array(poses)[rng.integers(len(poses), size=count)].T
    scale = own.scale * _NEARBY_GROWTH ** rng.uniform(-1, 1, count)
    same = rng.random(count) < 0.5
    rotation, mirrored = np.where(same, (own.rotation, own.mirrored), (rotation, mirrored))
    bounds = min(x.scale for x in poses), max(x.scale for x in poses)
    return own._replace(scale=scale.clip(*bounds), rotation=rotation, mirrored=mirrored > 0)


def anywhere(
    rng: np.random.Generator,
    gallery: Gallery,
    pictures: np.ndarray,
    poses: Sequence[Pose],
    span: float,
    count: int,
) -> Marks:
    """Places spread over some pictures and poses, as tiles that span `span` pixels would be."""
    scales, sizes = np.array([x.scale for x in poses]), gallery.sizes[pictures]
    needed = np.ceil(sizes[:, None] / (span * scales[None, :, None])).prod(axis=-1)
    picture, pose = np.unravel_index(repeated(rng, needed.ravel(), count), needed.shape)
    scale, rotation, mirrored = np.array(poses)[pose].T
    # A tile may overhang the edge by a quarter of itself, which gives the edge its share.
    room = np.maximum(sizes[picture] - span * scale[:, None] / 2, span * scale[:, None] / 8)
    center = (sizes[picture] - 1) / 2 + room * rng.uniform(-0.5, 0.5, room.shape)
    return Marks(pictures[picture], center, scale, rotation, mirrored > 0)


def window_offsets(side: int, shape: Sequence[int]) -> Float[np.ndarray, "row column 2"]:
    """From the middle of a tile to that of each window that fits in it, in cells."""
    places = np.subtract(side + 1, shape)
    return np.moveaxis(np.indices(places.tolist()), 0, -1) - (places - 1) / 2


def count_places(sizes: np.ndarray, poses: Sequence[Pose], stride: int) -> float:
    """The number of places that a search of pictures of these sizes tries."""
    return float(sizes.prod(axis=1).sum() * sum((x.scale * stride) ** -2 for x in poses))


def is_turning(poses: Sequence[Pose]) -> bool:
    """Whether a search turns by more than examples that are taken as upright do anyway."""
    return any(abs((x.rotation + 180) % 360 - 180) > _NEARLY_UPRIGHT for x in poses)


def angular_play(poses: Sequence[Pose], least: float) -> float:
    """The degrees by which views are turned: `least`, or half the step of a whole circle."""
    angles = len({x.rotation for x in poses})
    return max(least, 180 / angles) if angles >= 12 else least


def tile_side(window: int) -> int:
    """The side of tiles in which a window of so many cells has room to move, and context."""
    return 8 * math.ceil((window + 10) / 8)


def scales_covering(sizes: np.ndarray) -> tuple[float, ...]:
    """Steps of size that cover nearly all of these, and what more things like them would have."""
    steps = np.log(sizes) / math.log(SCALE_STEP)
    reach = _SCALE_DEVIATIONS * steps.std() * math.sqrt(1 + 2 / len(steps))
    low, high = np.quantile(steps, [0.02, 0.98])
    low, high = min(low, steps.mean() - reach), max(high, steps.mean() + reach)
    low, high = max(low, steps.min() - 2, -_MOST_STEPS), min(high, steps.max() + 2, _MOST_STEPS)
    return tuple(SCALE_STEP**step for step in range(round(min(low, high)), round(high) + 1))
