"""What a user has marked in some pictures, and how it is divided into folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from compjax.core.boxes import centers, intersections, overlapping
from compjax.core.poses import rotation_matrix

MOST_FOLDS = 10

_FEWEST_PICTURES = 4  # With fewer that have marks, marks are held out and not whole pictures.
_FOLDS_OF_MARKS = 5
_WOBBLE = 4.0  # The deviation in degrees of a copy's angle from the one that it stands for.


class Marks(NamedTuple):
    """One picture's marks.

    Attributes:
        boxes: Its objects.
        classes: The index of each one's class.
        ignored: Regions that are neither objects nor background.
        unlike: Boxes of things that are no objects.
        mask: Whole numbers in which k marks the kth box; or None.
        zoom: The picture's pixels to one of a usual picture.
    """

    boxes: Float[np.ndarray, "box 4"]
    classes: Int[np.ndarray, " box"]
    ignored: Float[np.ndarray, "region 4"]
    unlike: Float[np.ndarray, "other 4"]
    mask: Int[np.ndarray, "row column"] | None = None
    zoom: float = 1.0

    def ignores(self, boxes: Float[np.ndarray, "found 4"]) -> Bool[np.ndarray, " found"]:
        """Which of some boxes lie at least half in an ignored region."""
        own, region, _ = overlapping(boxes, self.ignored)
        within = 2 * intersections(boxes[own], self.ignored[region]) >= boxes[own, 2:].prod(axis=1)
        return np.isin(np.arange(len(boxes)), own[within])


@dataclass(frozen=True)
class Folds:
    """The fold of every place: that of the nearest of its picture's anchors."""

    count: int
    anchors: Sequence[KDTree]
    folds: Sequence[Int[np.ndarray, " anchor"]]

    @classmethod
    def of(cls, marks: Sequence[Marks], in_runs: bool = False) -> "Folds":
        """Whole pictures, with each class's spread over the folds; or if they are few, marks.

        `in_runs` keeps neighbours together instead, since a film's frames would vouch for theirs.
        """
        is_marked, anywhere = np.array([len(x.boxes) > 0 for x in marks]), KDTree(np.zeros((1, 2)))
        if in_runs and is_marked.sum() >= _FEWEST_PICTURES:
            count = min(int(is_marked.sum()), MOST_FOLDS)
            runs = (is_marked.cumsum() - 1).clip(0) * count // is_marked.sum()
            own = np.where(is_marked, runs, np.arange(len(marks)) % count)
            return cls(count, [anywhere] * len(marks), list(own[:, None]))
        if is_marked.sum() >= _FEWEST_PICTURES:
            sizes = np.bincount(np.concatenate([x.classes for x in marks]))
            rarest = [min(((sizes[c], c) for c in x.classes), default=(np.inf, 0)) for x in marks]
            order = sorted(range(len(marks)), key=rarest.__getitem__)
            count = min(len(marks), MOST_FOLDS)
            return cls(count, [anywhere] * len(marks), list(np.argsort(order)[:, None] % count))
        places = [centers(x.boxes) if len(x.boxes) else np.zeros((1, 2)) for x in marks]
        starts = np.cumsum([0] + [len(x.boxes) for x in marks])
        count = min(starts[-1], _FOLDS_OF_MARKS)
        folds = [
            (start + np.arange(len(x))) % count for start, x in zip(starts, places, strict=False)
        ]
        return cls(int(count), list(map(KDTree, places)), folds)

    def at(self, picture: int, places: Float[np.ndarray, "place 2"]) -> Int[np.ndarray, " place"]:
        """The fold of some places in a picture."""
        if len(own := self.folds[picture]) == 1:
            return own.repeat(len(places))
        return own[self.anchors[picture].query(places)[1]]


class Poses(NamedTuple):
    """The angles in degrees that an object may have, and whether it may be mirrored."""

    rotations: tuple[float, ...] | Literal["any"]
    mirror: bool

    def draw(self, rng: np.random.Generator, count: int) -> Float[np.ndarray, "copy 2 2"]:
        """The turns of some copies."""
        if isinstance(self.rotations, str):
            angles = rng.uniform(0, 360, count)
        else:
            angles = rng.choice(self.rotations, count) + rng.normal(0, _WOBBLE, count)
        mirrored = (rng.random(count) < 0.5) & self.mirror
        turns = [rotation_matrix(x, 2, y).T for x, y in zip(angles, mirrored, strict=True)]
        return np.reshape(turns, (-1, 2, 2))


def share_out(rng: np.random.Generator, marks: Sequence[Marks], total: int) -> list[np.ndarray]:
    """For each picture, which box each of its copies shows. Rare classes are favoured."""
    classes = np.concatenate([x.classes for x in marks])
    shares = np.bincount(classes)[classes] ** -0.5
    edges = np.floor(total * shares.cumsum() / shares.sum() + rng.random()).astype(int)
    counts = np.split(np.diff(edges, prepend=0), np.cumsum([len(x.boxes) for x in marks])[:-1])
    return [np.arange(len(x)).repeat(x) for x in counts]
