"""A detector's training set: tiles of the boxed objects, and of the background about them."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.front_ends.registry import FrontEndOption, is_pretrained
from compjax.inference.parts import views
from compjax.inference.parts.choosing import stride_for
from compjax.inference.parts.ignored import Regions, outside_of
from compjax.inference.parts.tiles import Gallery, Tiles, joined
from compjax.inference.parts.training import Plan, TerminalSpec
from compjax.models.detector import boxes as boxing
from compjax.models.detector.boxes import Boxes, Outline
from compjax.scenes.chart.lattice import Rotations, count_turns, searched_poses
from compjax.scenes.writing.tables import log_scale_share

# The most by which a view is turned, in degrees, and its log-aspect changed. More makes up for
# few examples, and blurs the templates.
_TURN, _STRETCH = 4.0, 0.1
# Another template needs boxes enough to learn from, and costs time in every parse.
_MARKS_PER_TEMPLATE, _MOST_TEMPLATES = 48, 4


class _Resolution(NamedTuple):
    """How finely a box is seen.

    Attributes:
        cells: The number in a box of the usual size.
        context: The ring of cells around a box that its outline also sees.
    """

    cells: int
    context: int


_FILTERS = _Resolution(cells=90, context=2)
_NETWORK = _Resolution(cells=36, context=1)  # Its cells have wide receptive fields, so fewer do.


@dataclass(frozen=True, eq=False)
class BoxPlanner:
    """Writes the `Plan` of a detector: which tiles to cut, and their positives and negatives.

    Attributes:
        every: All the boxes, none of which may be a negative.
        ignored: Regions that hold no negative either.
        posed: Those that are learned from, each in its own frame.
        scale: The size of each of those, relative to its class's outlines.
        outlines: Those of all the classes.
        poses: The scales, angles and mirrorings that the detector will search.
        stride: The side of a cell, in pixels.
    """

    rng: np.random.Generator
    gallery: Gallery
    every: Boxes
    ignored: Regions
    posed: boxing.PosedBoxes
    scale: Float[np.ndarray, " box"]
    outlines: list[Outline]
    poses: tuple[Pose, ...]
    stride: int
    resolution: _Resolution

    @classmethod
    def of(
        cls,
        rng: np.random.Generator,
        gallery: Gallery,
        every: Boxes,
        ignored: Regions,
        posed: boxing.PosedBoxes,
        front_end: FrontEndOption,
        rotations: Rotations,
        mirror: bool,
    ) -> "BoxPlanner":
        """Choose the stride, the outlines and the poses that suit these boxes."""
        own = posed.boxes
        resolution = _NETWORK if is_pretrained(front_end) else _FILTERS
        stride = stride_for(front_end, boxing.usual_side(own) / math.sqrt(resolution.cells))
        outlines = [
            outline
            for label in sorted(set(own.label))
            for outline in boxing.outlines_for(label, own.size[own.label == label], stride)
        ]
        areas = {x.label: x.box.prod() * stride**2 for x in outlines}
        scale = np.sqrt(own.size.prod(axis=1) / [areas[label] for label in own.label])
        scales = views.scales_covering(scale)
        radius = max(np.hypot(*x.box) / 2 for x in outlines)
        poses = searched_poses(scales, rotations, mirror, radius)
        return cls(rng, gallery, every, ignored, posed, scale, outlines, poses, stride, resolution)

    def with_scale_prior(self, label: str, whole: Any) -> Any:
        """A class's kind, with a prior that favours the sizes of its examples.

        `p_on` is raised by as much as that prior and the sharing among angles will take from it.
        """
        spread = views.size_spread(np.log(self.scale[self.posed.boxes.label == label]))
        scales = np.array(self.poses)[:, 0]
        # The number of places at a scale falls as its square.
        share = np.average(np.exp(log_scale_share(spread, scales)), weights=scales**-2)
        p_on = whole.p_on * count_turns(self.poses) / share
        return replace(whole, p_on=min(p_on, 0.5), scale_spread=spread)

    def plan(self, outlines: list[Outline], n_views: int, n_tiles: int, exhaustive: bool) -> Plan:
        """Plan a terminal for each outline, from about `n_views` views and `n_tiles` others."""
        context = self.resolution.context
        side = views.tile_side(max(max(x.shape(context)) for x in self.outlines))
        backdrop = self._backdrop(side, n_tiles)
        places = views.count_places(self.gallery.sizes, self.poses, self.stride)

        positives: list[tuple[Tiles, np.ndarray]] = []
        specs, first_view = {}, 0
        for outline in outlines:
            shape = outline.shape(context)
            margin = side - np.array(shape)
            corner = margin // 2
            tiles, marks = self._views(outline, n_views, shift=margin / 2 - corner)
            positives.append((tiles, marks))

            same_class = take(self.every, self.every.label == outline.label)
            n_boxes = len(same_class.picture)
            clear = boxing.clear_of(same_class, backdrop, side, shape, outline.box)
            offsets = views.window_offsets(side, shape)
            clear &= self.gallery.holds(backdrop, offsets)
            clear &= outside_of(self.ignored, backdrop, offsets)
            specs[outline.name] = TerminalSpec(
                shape=shape,
                view=first_view + np.arange(len(marks)),
                corner=np.tile(corner, (len(marks), 1)),
                clear=clear,
                rarity=max(places / n_boxes, 2),
                n_templates=min(max(n_boxes // _MARKS_PER_TEMPLATE, 1), _MOST_TEMPLATES),
            )
            first_view += len(marks)
        tiles, marks = joined(positives)
        return Plan(side, tiles, marks, backdrop, specs, exhaustive)

    def _backdrop(self, side: int, count: int) -> Tiles:
        """Tiles for negatives: two thirds from anywhere, and the rest from about the boxes."""
        span = (
            side - min(min(x.shape(self.resolution.context)) for x in self.outlines)
        ) * self.stride
        pictures, poses, nearby = np.arange(len(self.gallery.pictures)), self.poses, count // 3
        anywhere = views.anywhere(self.rng, self.gallery, pictures, poses, span, count - nearby)
        marks = self._marks(np.arange(len(self.scale)))
        return joined([anywhere, views.nearby(self.rng, marks, poses, nearby)]).tiles(self.stride)

    def _marks(self, which: np.ndarray) -> views.Marks:
        """Some of the boxes, each with a turn drawn from its probabilities."""
        boxes, chances = take(self.posed.boxes, which), self.posed.chances[which]
        drawn = (chances.cumsum(axis=1)[:, :-1] < self.rng.random((len(which), 1))).sum(axis=1)
        _, rotation, mirrored = np.array(self.posed.turns)[drawn].T
        rotation = rotation + self.posed.tilt[which] * (1 - 2 * mirrored)
        return views.Marks(boxes.picture, boxes.center, self.scale[which], rotation, mirrored > 0)

    def _views(self, outline: Outline, count: int, shift: np.ndarray) -> tuple[Tiles, np.ndarray]:
        """Tiles of boxes that are stretched to an outline's aspect, and the box in each.

        A box lies `shift` cells before its tile's middle, so that its window starts on a cell.
        """
        boxes = self.posed.boxes
        stretch = np.log(boxes.size[:, 0] / boxes.size[:, 1] * outline.box[1] / outline.box[0])
        # With so few examples, even a box of twice the aspect is worth stretching.
        weights = (boxes.label == outline.label) / (1 + stretch**2 / 2) ** 2
        # A box that is smaller than any size in the search would only blur the templates.
        weights *= np.minimum(self.scale / self.poses[0].scale, 1) ** 4
        which = views.repeated(self.rng, weights, count * (1 + np.sum(weights > 0) // count))
        degrees = views.angular_play(self.poses, _TURN)
        tiles = views.jittered(self.rng, self._marks(which), self.stride, degrees)
        stretch = stretch[which] + self.rng.uniform(-_STRETCH, _STRETCH, len(which))
        matrix = tiles.matrix * np.exp(np.outer(stretch, [0.5, -0.5]))[:, None]
        return tiles._replace(center=tiles.center + matrix @ shift, matrix=matrix), which
