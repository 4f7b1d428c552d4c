"""Objects of one or more classes, learned from boxes in whole pictures or from crops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from compjax.inference.parts import views
from compjax.inference.parts.choosing import choose_front_end, sees_far, stride_for
from compjax.inference.parts.learning import E
from compjax.inference.parts.lessons import Course, Lesson, Plan, two_at_a_time
from compjax.inference.parts.tiles import Gallery, Tiles, joined
from compjax.inference.templates.front_ends import FrontEndOption
from compjax.io.progress import progress_bar
from compjax.models import boxes as boxing
from compjax.models.boxes import Boxes, Outline
from compjax.models.outlines import class_kinds
from compjax.models.parts import SceneModel, gallery_of
from compjax.scenes import Grammar
from compjax.scenes.lattice import Pose, Rotations, count_turns, searched_poses
from compjax.scenes.overlap import take
from compjax.templates import ImageError
from compjax.templates.images import Images
from compjax.templates.poses import size_text, whole_number
from compjax.templates.sampling import host_generator

MAX_CLASSES = 64

_VIEWS, _BACKDROP_TILES = 256, 384
_TRIAL_VIEWS, _TRIAL_TILES = 128, 96
_TURN, _STRETCH = 4.0, 0.1  # The most by which a view is turned in degrees, and stretched in nats.
_ALIKE_ASPECTS = 0.25  # An outline learns from boxes whose log-aspect is within about this of its.
_MARKS_PER_TEMPLATE, _MOST_TEMPLATES = 48, 4
_PARTS_FOR_CROPS = 6


def fit_detector(
    key: PRNGKeyArray,
    crops: Images,
    background: Images | None = None,
    *,
    boxes: Sequence[Float[ArrayLike, "box 4"]] | None = None,
    labels: Sequence[Sequence[str]] | None = None,
    front_end: FrontEndOption = None,
    rotations: Rotations = (0.0,),
    mirror: bool = False,
    exhaustive: bool = True,
    n_parts: int | None = None,
    kind: str = "object",
    progress: bool = True,
) -> SceneModel:
    """Learn to find objects in whole pictures, from a few that are boxed or cropped.

    Each class is a choice among outlines of several aspects, each a mixture of templates, with
    smaller parts that may move a little or be hidden. All are trained against what they mistake in
    the rest of the pictures.

    Args:
        key: The source of randomness.
        crops: Whole pictures, in colour or grey; or without `boxes`, crops that the object fills.
        background: Pictures without the objects. For crops, by default the built-in photographs.
        boxes: For each picture, the top, left, height and width of each object. There may be none.
        labels: For each picture, the class of each box. It becomes text.
        front_end: A name or a function as `inference.fit_front_end` takes, or a front end. By
            default it is the built-in one that does best on held-out examples.
        rotations: The angles that an object may have, in degrees anticlockwise, or "any".
        mirror: Whether it may be mirrored.
        exhaustive: False if the pictures may hold objects that have no box.
        n_parts: How many parts a class has. By default 6 for crops; with boxes, a few if they help
            on held-out examples, and otherwise none.
        kind: What a parse calls the objects, if there are no `labels`.
        progress: Show a progress bar on standard error.

    Returns:
        The model, which by default looks at the sizes, angles and mirrorings of its training. Scale
        1 is the median size of a class.
    """
    rng, cropped = host_generator(key), boxes is None
    if n_parts is not None or cropped:
        n_parts = whole_number("n_parts", _PARTS_FOR_CROPS if n_parts is None else n_parts, 0)
    if cropped and labels is not None:
        raise ValueError("labels name boxes, so they need `boxes`")
    gallery, count = gallery_of(crops, background, needs_background=cropped)
    sizes = gallery.sizes[:count]
    if boxes is None:
        boxes = _whole(sizes)
        # Against photographs of other things, the front end that wins may just know their camera.
        front_end = "gradients" if front_end is None and background is None else front_end
    every = boxing.checked_boxes(boxes, labels, sizes, kind)
    used = take(every, boxing.large_enough(every))
    if len(set(used.label)) > MAX_CLASSES:
        raise ValueError(f"{len(set(used.label))} classes are over the limit of {MAX_CLASSES}")

    planner = _Planner.of(rng, gallery, every, used, front_end, rotations, mirror, cropped)
    classes = {x.label: [y for y in planner.outlines if y.label == x.label] for x in planner.outlines}
    with progress_bar(desc="front end, classes", total=1 + len(classes), show=progress) as bar:
        commonest = [max(own, key=lambda x: x.share) for own in classes.values()]
        trial = planner.plan(commonest, _TRIAL_VIEWS, _TRIAL_TILES, exhaustive)
        channels = int(E("CH", 32))
        front, losses = choose_front_end(rng, front_end, gallery, trial, planner.stride, channels)
        plan = planner.plan(planner.outlines, _VIEWS, _BACKDROP_TILES, exhaustive)
        course, kinds = Course.of(plan, gallery, front), {}
        bar.update()
        for label, outlines in classes.items():
            prefix = f"{label}, " * (len(classes) > 1)
            own = class_kinds(rng, course, front, outlines, n_parts, prefix)
            if clash := (own.keys() - {label}) & classes.keys():
                raise ValueError(f"{clash.pop()!r} is the name of a part; choose another kind")
            spread = planner.size_spread(label)
            p_on = min(own[label].p_on * count_turns(planner.poses), 0.5)
            kinds |= own | {label: replace(own[label], p_on=p_on, scale_spread=spread)}
            bar.update()
    scales = tuple(dict.fromkeys(pose.scale for pose in planner.poses))
    return SceneModel(Grammar(kinds), scales, 0.0, rotations, mirror, losses=tuple(losses.items()))


def _whole(sizes: np.ndarray) -> list[np.ndarray]:
    if sizes.min() < boxing.LEAST_SIDE:
        index = int(sizes.min(axis=1).argmin())
        cause = f"{size_text(sizes[index])} is under {boxing.LEAST_SIDE} pixels a side"
        raise ImageError(index, cause)
    return [np.array([[0, 0, *size]]) for size in sizes]


@dataclass(frozen=True, eq=False)
class _Planner:
    """Says which tiles to cut, and which of their windows are what.

    Attributes:
        every: All the boxes, none of which is background.
        posed: Those that are learned from, each in its own frame.
        scale: The size of each of those.
        context: The ring of cells around a box that its outline also sees.
    """

    rng: np.random.Generator
    gallery: Gallery
    every: Boxes
    posed: boxing.PosedBoxes
    scale: Float[np.ndarray, " box"]
    outlines: list[Outline]
    poses: tuple[Pose, ...]
    stride: int
    context: int
    cropped: bool

    @classmethod
    def of(
        cls,
        rng: np.random.Generator,
        gallery: Gallery,
        every: Boxes,
        used: Boxes,
        front_end: FrontEndOption,
        rotations: Rotations,
        mirror: bool,
        cropped: bool,
    ) -> "_Planner":
        posed = boxing.pose_boxes(gallery, used, searched_poses((1.0,), rotations, mirror, 8))
        own = posed.boxes
        cells, context = (E("N", 36), int(E("CTX", 1))) if sees_far(front_end) else (E("N", 90), int(E("CTX", 2)))
        if cropped:  # A crop shows no context, so the cells go to the object.
            cells, context = (math.sqrt(cells) + 2 * context) ** 2, 0
        stride = stride_for(front_end, boxing.usual_side(own) / math.sqrt(cells))
        outlines = [
            outline
            for label in sorted(set(own.label))
            for outline in boxing.outlines_for(label, own.size[own.label == label], stride)
        ]
        areas = {x.label: x.box.prod() * stride**2 for x in outlines}
        scale = np.sqrt(own.size.prod(axis=1) / [areas[label] for label in own.label])
        scales = (1.0,) if cropped else views.scales_covering(scale)
        radius = max(np.hypot(*x.box) / 2 for x in outlines)
        poses = searched_poses(scales, rotations, mirror, radius)
        return cls(rng, gallery, every, posed, scale, outlines, poses, stride, context, cropped)

    def size_spread(self, label: str) -> float | None:
        """The deviation of a class's log-sizes, if its examples can tell."""
        own = np.log(self.scale[self.posed.boxes.label == label])
        return None if self.cropped else views.size_spread(own)

    def plan(self, outlines: list[Outline], n_views: int, n_tiles: int, exhaustive: bool) -> Plan:
        """The lessons for some outlines."""
        side = views.tile_side(max(max(x.shape(self.context)) for x in self.outlines))
        pictures = np.arange(len(self.gallery.pictures))[len(self.every.picture) * self.cropped :]
        nearby = 0 if self.cropped else n_tiles // 3
        span = (side - min(min(x.shape(self.context)) for x in self.outlines)) * self.stride
        anywhere = views.anywhere(self.rng, self.gallery, pictures, self.poses, span, n_tiles - nearby)
        marks = self._marks(np.arange(len(self.scale)))
        backdrop = joined([anywhere, views.nearby(self.rng, marks, self.poses, nearby)])
        tiles, places = backdrop.tiles(self.stride), self._places(pictures)

        cut, lessons = [], {}
        for outline in outlines:
            shape, first = outline.shape(self.context), sum(len(marks) for _, marks in cut)
            corner = (side - np.array(shape)) // 2
            cut.append(self._views(outline, n_views, (side - np.array(shape)) / 2 - corner))
            alike = take(self.every, self.every.label == outline.label)
            clear = boxing.clear_of(alike, tiles, side, shape, outline.box)
            clear &= self.gallery.holds(tiles, views.window_offsets(side, shape))
            own, count = first + np.arange(len(cut[-1][1])), len(alike.picture)
            rarity = max(places / (len(pictures) if self.cropped else count), 2)
            n_templates = min(max(count // _MARKS_PER_TEMPLATE, 1), _MOST_TEMPLATES)
            corners = np.tile(corner, (len(own), 1))
            lessons[outline.name] = Lesson(shape, own, corners, clear, rarity, n_templates)
        return Plan(side, *joined(cut), tiles, lessons, exhaustive)

    def _places(self, pictures: np.ndarray) -> float:
        return views.count_places(self.gallery.sizes[pictures], self.poses, self.stride)

    def _marks(self, which: np.ndarray) -> views.Marks:
        """Some of the boxes, each with a turn drawn from its probabilities."""
        boxes, chances = take(self.posed.boxes, which), self.posed.chances[which]
        drawn = (chances.cumsum(axis=1)[:, :-1] < self.rng.random((len(which), 1))).sum(axis=1)
        _, rotation, mirrored = np.array(self.posed.turns)[drawn].T
        rotation = rotation + self.posed.tilt[which] * (1 - 2 * mirrored)
        return views.Marks(boxes.picture, boxes.center, self.scale[which], rotation, mirrored > 0)

    def _views(self, outline: Outline, count: int, shift: np.ndarray) -> tuple[Tiles, np.ndarray]:
        """Boxes stretched to an outline's aspect, `shift` cells before the middle of their tiles."""
        boxes = self.posed.boxes
        stretch = np.log(boxes.size[:, 0] / boxes.size[:, 1] * outline.box[1] / outline.box[0])
        weights = (boxes.label == outline.label) / (1 + (stretch / _ALIKE_ASPECTS) ** 2 / 2) ** 2
        which = views.repeated(self.rng, weights, count * (1 + np.sum(weights > 0) // count))
        degrees = views.angular_play(self.poses, _TURN)
        tiles = views.disturbed(self.rng, self._marks(which), self.stride, degrees)
        stretch = stretch[which] + self.rng.uniform(-_STRETCH, _STRETCH, len(which))
        matrix = tiles.matrix * np.exp(np.outer(stretch, [0.5, -0.5]))[:, None]
        return tiles._replace(center=tiles.center + matrix @ shift, matrix=matrix), which
