"""The sizes of the marks and of their pictures, and what they say of sizes in a new picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from compjax.core.boxes import centered, centers, clipped, sides
from compjax.core.pytrees import take
from compjax.inference.voting.finding import Candidates
from compjax.inference.voting.marks import Marks
from compjax.inference.voting.scene import PATCHES
from compjax.io.schema import check_range, check_shapes
from compjax.io.storage import storable

_OTHER_ZOOM = 1.4  # A second reading of a picture's size is tried if it differs by this factor.
_LEAST_SEEN = 7  # In pixels. A reading that makes every class smaller than this is not tried.
_AT_EDGE = 0.05  # A box that ends within this share of its size from an edge is cut off by it.
_OVERHANG = 0.02  # Boxes may overhang if this share of the marks do.
_ALL_ALIKE = 0.02  # Marks whose log-sizes deviate less are one standard box, put around points.
_UNSEEN_SPREAD = 0.3  # Over the number of marks, this is added to the deviation that they show.
_PATCHES_ACROSS = 6  # A smallish object should span so many patches, if time allows.
_FEWEST_PATCHES = 676  # Outlines need so many.
_NATIVE_PATCH, _LEAST_PATCH = 14, 5  # In pixels. Enlarging more shows a network nothing new.
_SURE = 1.0  # The log-odds from which an object speaks for a reading of its picture's size.
_TO_PREFER = 1.3  # A finer reading must find so much more, since it has more to mistake.
_FINER = 1 / 3  # For objects a quarter the size, this takes 2.5 times the patches, and not 16.


@storable("sizes")
@jax.tree_util.register_static
@dataclass(frozen=True)
class Sizes:
    """The sizes of training, in the pixels of its usual picture.

    Attributes:
        pictures: The side of the smallest picture, of the usual one, and of the largest.
        with_frame: Whether objects grew with their pictures, as in photographs.
        searched: The least and the greatest side of an object that is looked for.
        lengths: The least and the greatest height or width of a box.
        usual: The height and width of each class.
        aspect_slack: For each class, how far the log of a whole box's aspect may be from that.
        patch: The side of a network's patch.
        overhang: Whether a box may reach past the edge of its picture.
    """

    pictures: tuple[float, ...]
    with_frame: bool
    searched: tuple[float, ...]
    lengths: tuple[float, ...]
    usual: tuple[tuple[float, ...], ...]
    aspect_slack: tuple[float, ...]
    patch: float
    overhang: bool

    @classmethod
    def of(cls, shapes: Any, marks: Sequence[Marks]) -> tuple[Self, list[Marks]]:
        """Those of some pictures' rows and columns and marks; and the marks with their zooms."""
        picture_sides = np.sqrt(np.prod(shapes, axis=1))
        counts = np.array([len(x.boxes) for x in marks])
        usual_side = np.median(picture_sides[counts > 0])
        boxes, zooms = np.vstack([x.boxes for x in marks]), picture_sides / usual_side
        logs = np.log(sides(boxes))
        with_frame = bool(np.var(logs - np.log(zooms).repeat(counts)) < 0.98 * logs.var())
        zooms = zooms if with_frame else np.ones(len(zooms))
        own = boxes / zooms.repeat(counts)[:, None]
        own_sides, spread = sides(own), np.log(sides(own)).std()
        room = math.exp(3 * (spread + _UNSEEN_SPREAD / len(own)))
        reach = np.clip(room, 1.1, 1.1 + 4 / max(len(own), 10))
        searched = np.quantile(own_sides, 0.03) / reach, own_sides.max() * reach * 1.2

        area = usual_side**2
        patch = min(
            np.quantile(own_sides, 0.3) / _PATCHES_ACROSS, math.sqrt(area / _FEWEST_PATCHES)
        )
        classes = np.concatenate([x.classes for x in marks])
        by_class = [own[classes == x, 2:] for x in range(classes.max() + 1)]
        usual = [np.median(x, axis=0) for x in by_class]
        slack = [
            2 * np.log(x[:, 0] / x[:, 1]).std() + 0.08 + _UNSEEN_SPREAD / len(x) for x in by_class
        ]
        cut = boxes[:, 2:] - clipped(boxes, np.repeat(shapes, counts, axis=0))[:, 2:]
        is_standard = len(own) > 2 and spread < _ALL_ALIKE
        found = cls(
            pictures=tuple(np.quantile(picture_sides[counts > 0], [0, 0.5, 1]).tolist()),
            with_frame=with_frame,
            searched=tuple(map(float, searched)),
            lengths=(float(own[:, 2:].min() / room), float(own[:, 2:].max() * room)),
            usual=tuple(tuple(x.tolist()) for x in usual),
            aspect_slack=tuple(map(float, slack)),
            patch=float(max(patch, _LEAST_PATCH)),
            overhang=bool(is_standard or np.mean(cut.max(axis=1) > 1.5) > _OVERHANG),
        )
        return found, [x._replace(zoom=float(z)) for x, z in zip(marks, zooms, strict=True)]

    def zooms(self, shape: Sequence[int]) -> list[float]:
        """A picture of another size shows more of the world, or the same at another resolution."""
        (least, usual, most), side = self.pictures, math.sqrt(shape[0] * shape[1])
        same_view = side / usual
        same_pixels = float(np.clip(side, least, most)) / usual if self.with_frame else 1.0
        if same_view * np.max(self.usual) < _LEAST_SEEN:
            return [same_pixels]
        if abs(math.log(same_view / same_pixels)) < math.log(_OTHER_ZOOM):
            return [same_view if self.with_frame else same_pixels]
        return sorted([same_view, same_pixels], reverse=True)

    def patch_in(self, shape: Sequence[int], zoom: float, scale: float = 1.0) -> float:
        """The side of a patch in a picture.

        Only a large picture gets more patches than the usual most, and so does a search for
        objects that are smaller by `scale`.
        """
        affordable = math.sqrt(shape[0] * shape[1] / PATCHES[-1])
        finest = min(affordable, max(_NATIVE_PATCH, self.searched[0] * zoom))
        return max(self.patch * zoom, finest * min(scale, 1) ** _FINER)

    def scaled(self, scales: Sequence[float]) -> Self:
        """The sizes of a search for objects that are smaller or larger by some factors."""
        factors = min(scales), max(scales)
        searched, lengths = (tuple(np.multiply(x, factors)) for x in (self.searched, self.lengths))
        return replace(self, searched=searched, lengths=lengths, patch=self.patch * min(*scales, 1))

    def selected(self, candidates: Candidates, shape: Sequence[int], zoom: float) -> Candidates:
        """The best of each group that is one thing, with a box that the marks make plausible."""
        boxes, size = candidates.boxes, np.array(shape[:2])
        lengths = boxes[:, 2:].clip(*np.multiply(self.lengths, zoom))
        if not self.overhang:  # Then an edge may cut a box to any length.
            at_edge = (boxes[:, :2] < 1) | (boxes[:, :2] + boxes[:, 2:] > size - 1)
            lengths = np.where(at_edge.any(axis=1, keepdims=True), boxes[:, 2:], lengths)
        whole = centered(centers(boxes), lengths)
        within = clipped(whole, size)
        candidates = candidates._replace(boxes=whole if self.overhang else within)
        return take(candidates, within[:, 2:].min(axis=1) >= 1).selected()

    def completeness(
        self, boxes: np.ndarray, classes: np.ndarray, shape: Sequence[int]
    ) -> np.ndarray:
        """The share of each object that its box holds within the picture.

        A box is taken to lack something if it is narrower than its class ever is, or if an edge
        cuts it and it is narrower than usual.
        """
        size, usual = np.array(shape[:2]), np.array(self.usual)[classes]
        within, margin = clipped(boxes, size), _AT_EDGE * boxes[:, 2:]
        cut = (within[:, :2] <= margin) | (within[:, :2] + within[:, 2:] >= size - margin)
        growth = within[:, 2:] / usual
        shortfall = (
            np.log(growth[:, ::-1] / growth) - ~cut * np.array(self.aspect_slack)[classes, None]
        )
        whole = np.maximum(boxes[:, 2:], within[:, 2:] * np.exp(shortfall))
        return (within[:, 2:] / whole).prod(axis=1)

    def _check_stored(self) -> None:
        check_shapes(self, pictures=(3,), searched=(2,), lengths=(2,), usual=(len(self.usual), 2))
        check_shapes(self, aspect_slack=(len(self.usual),))
        for name in ("pictures", "searched", "usual", "patch"):
            check_range(name, np.asarray(getattr(self, name), float), 0.1, 1e6)


def gain_of(log_odds: np.ndarray) -> float:
    """How much the objects of one reading of a picture's size speak for it."""
    return float(log_odds[log_odds > _SURE].sum())


def best_reading(log_odds: Sequence[np.ndarray]) -> int:
    """Which reading to believe, given the objects of each, from the coarsest to the finest."""
    gains = np.array([gain_of(x) for x in log_odds])
    if not gains.any():  # Where all find next to nothing, none is to add to it.
        return int(np.argmin([np.logaddexp(0, x).sum() for x in log_odds]))
    return int(np.argmax(gains / _TO_PREFER ** np.arange(len(gains))))
