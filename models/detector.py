"""Objects of one or more classes, learned from boxes in whole pictures or from crops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from compjax.inference.parts import views
from compjax.inference.parts.choosing import choose_front_end, sees_far, stride_for
from compjax.inference.parts.lessons import Course, Lesson, Plan
from compjax.inference.parts.tiles import Gallery, Tiles, joined
from compjax.inference.templates.front_ends import FrontEndOption
from compjax.io.progress import progress_bar
from compjax.io.validation import size_text, whole_number
from compjax.models import boxes as boxing
from compjax.models.boxes import Boxes, Outline
from compjax.models.crops import grammar_from_crops
from compjax.models.outlines import class_kinds
from compjax.models.parts import SceneModel, gallery_of
from compjax.scenes import Grammar
from compjax.scenes.lattice import Pose, Rotations, count_turns, searched_poses
from compjax.scenes.overlap import take
from compjax.scenes.tables import log_scale_share
from compjax.templates import ImageError
from compjax.templates.images import Images
from compjax.templates.sampling import host_generator

MAX_CLASSES = 64

_VIEWS, _ALL_VIEWS, _BACKDROP_TILES = 256, 768, 320
_TRIAL_VIEWS, _TRIAL_TILES = 96, 64
_TURN, _STRETCH = 4.0, 0.1  # The most by which a view is turned in degrees, and stretched in nats.
_MARKS_PER_TEMPLATE, _MOST_TEMPLATES = 48, 4
_HEADING_RADIUS = 8  # In cells: with any rotation, boxes are then aligned in steps of 15 degrees.
_CHANNELS = 16  # Of a function's features. With more, a few examples are learned by heart.


class _Sight(NamedTuple):
    """How finely a box is seen.

    Attributes:
        cells: The number in a box of the usual size.
        context: The ring of cells around a box that its outline also sees.
    """

    cells: int
    context: int


_LOCAL, _FAR = _Sight(90, 2), _Sight(36, 1)  # A network's cells see far, so fewer will do.


class _Default(int):
    """A number that the caller did not choose."""


_USUAL_PARTS = _Default(6)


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
    n_parts: int | None = _USUAL_PARTS,
    kind: str = "object",
    progress: bool = True,
) -> SceneModel:
    """Learn to find objects in whole pictures, from a few that are boxed or cropped.

    Each class is a choice among outlines of several aspects, each a mixture of templates, with
    smaller parts that may move a little or be hidden. All are trained against what they mistake in
    the rest of the pictures. Scale 1 is the median size of a class.

    Args:
        key: The source of randomness.
        crops: Whole pictures, in colour or grey; or without `boxes`, crops that the object fills.
        background: Pictures without the objects. For crops, by default the built-in photographs.
        boxes: For each picture, the top, left, height and width of each object. There may be none.
        labels: For each picture, the class of each box. It becomes text.
        front_end: A name or a function as `inference.fit_front_end` takes, or a front end. By
            default it is the built-in one that does best on held-out boxes; for crops, gradients.
        rotations: The angles that an object may have, in degrees anticlockwise, or "any".
        mirror: Whether it may be mirrored.
        exhaustive: False if the pictures may hold objects that have no box.
        n_parts: How many parts a class has. If it is None or not given, a class from boxes has a
            few if they help on held-out examples, and otherwise none.
        kind: What a parse calls the objects, if there are no `labels`.
        progress: Show a progress bar on standard error.

    Returns:
        The model, which by default looks at the sizes, angles and mirrorings of its training.
    """
    rng, poses = host_generator(key), searched_poses((1.0,), rotations, mirror, _HEADING_RADIUS)
    is_open = n_parts is None or n_parts is _USUAL_PARTS
    n_parts = None if is_open else whole_number("n_parts", n_parts, 0)
    gallery, count = gallery_of(crops, background, needs_background=boxes is None)
    sizes = gallery.sizes[:count]
    if boxes is None:
        if labels is not None:
            raise ValueError("labels name boxes, so they need `boxes`")
        boxes = _whole(sizes)
        if not sees_far(front_end):  # A network's features hold in a crop as in a scene.
            n_parts = int(_USUAL_PARTS) if n_parts is None else n_parts
            examples, photos = gallery.pictures[:count], gallery.pictures[count:]
            grammar = grammar_from_crops(key, examples, photos, front_end, n_parts, kind, progress)
            return SceneModel(grammar, (1.0,), 0.0, rotations, mirror)
    every = boxing.checked_boxes(boxes, labels, sizes, kind)
    used = boxing.thinned(rng, take(every, boxing.large_enough(every)))
    if len(set(used.label)) > MAX_CLASSES:
        raise ValueError(f"{len(set(used.label))} classes are over the limit of {MAX_CLASSES}")

    posed = boxing.pose_boxes(gallery, used, poses)
    planner = _Planner.of(rng, gallery, every, posed, front_end, rotations, mirror)
    names = sorted(set(used.label))
    classes = {name: [x for x in planner.outlines if x.label == name] for name in names}
    with progress_bar(desc="front end, classes", total=1 + len(classes), show=progress) as bar:
        commonest = [max(own, key=lambda x: x.share) for own in classes.values()]
        trial = planner.plan(commonest, _TRIAL_VIEWS, _TRIAL_TILES, exhaustive)
        front, losses = choose_front_end(rng, front_end, gallery, trial, planner.stride, _CHANNELS)
        n_views = int(np.clip(_ALL_VIEWS // len(planner.outlines), _TRIAL_VIEWS, _VIEWS))
        plan = planner.plan(planner.outlines, n_views, _BACKDROP_TILES, exhaustive)
        course = Course.of(plan, gallery, front)
        kinds: dict[str, Any] = {}
        bar.update()
        for label, outlines in classes.items():
            prefix = f"{label}, " * (len(classes) > 1)
            own = class_kinds(rng, course, front, outlines, n_parts, prefix)
            if clash := (own.keys() - {label}) & classes.keys():
                raise ValueError(f"{clash.pop()!r} is the name of a part; choose another kind")
            kinds |= own | {label: planner.with_its_prior(label, own[label])}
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
    """

    rng: np.random.Generator
    gallery: Gallery
    every: Boxes
    posed: boxing.PosedBoxes
    scale: Float[np.ndarray, " box"]
    outlines: list[Outline]
    poses: tuple[Pose, ...]
    stride: int
    sight: _Sight

    @classmethod
    def of(
        cls,
        rng: np.random.Generator,
        gallery: Gallery,
        every: Boxes,
        posed: boxing.PosedBoxes,
        front_end: FrontEndOption,
        rotations: Rotations,
        mirror: bool,
    ) -> "_Planner":
        own, sight = posed.boxes, _FAR if sees_far(front_end) else _LOCAL
        stride = stride_for(front_end, boxing.usual_side(own) / math.sqrt(sight.cells))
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
        return cls(rng, gallery, every, posed, scale, outlines, poses, stride, sight)

    def with_its_prior(self, label: str, whole: Any) -> Any:
        """A class's kind, with its `p_on` gathered about the sizes that its examples have."""
        spread = views.size_spread(np.log(self.scale[self.posed.boxes.label == label]))
        scales = np.array(self.poses)[:, 0]
        share = np.average(np.exp(log_scale_share(spread, scales)), weights=scales**-2)
        p_on = whole.p_on * count_turns(self.poses) / share
        return replace(whole, p_on=min(p_on, 0.5), scale_spread=spread)

    def plan(self, outlines: list[Outline], n_views: int, n_tiles: int, exhaustive: bool) -> Plan:
        """The lessons for some outlines."""
        side = views.tile_side(max(max(x.shape(self.sight.context)) for x in self.outlines))
        tiles = self._backdrop(side, n_tiles)
        places = views.count_places(self.gallery.sizes, self.poses, self.stride)

        cut: list[tuple[Tiles, np.ndarray]] = []
        lessons = {}
        for outline in outlines:
            shape, first = outline.shape(self.sight.context), sum(len(marks) for _, marks in cut)
            corner = (side - np.array(shape)) // 2
            cut.append(self._views(outline, n_views, (side - np.array(shape)) / 2 - corner))
            alike = take(self.every, self.every.label == outline.label)
            clear = boxing.clear_of(alike, tiles, side, shape, outline.box)
            clear &= self.gallery.holds(tiles, views.window_offsets(side, shape))
            own, count = first + np.arange(len(cut[-1][1])), len(alike.picture)
            rarity = max(places / count, 2)
            n_templates = min(max(count // _MARKS_PER_TEMPLATE, 1), _MOST_TEMPLATES)
            corners = np.tile(corner, (len(own), 1))
            lessons[outline.name] = Lesson(shape, own, corners, clear, rarity, n_templates)
        shown, marks = joined(cut)
        return Plan(side, shown, marks, tiles, lessons, exhaustive)

    def _backdrop(self, side: int, count: int) -> Tiles:
        """Two thirds from anywhere, and the rest from about the boxes."""
        span = (side - min(min(x.shape(self.sight.context)) for x in self.outlines)) * self.stride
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
        """Boxes stretched to an outline's aspect, `shift` cells before their tiles' middles."""
        boxes = self.posed.boxes
        stretch = np.log(boxes.size[:, 0] / boxes.size[:, 1] * outline.box[1] / outline.box[0])
        # With so few examples, even a box of twice the aspect is worth stretching.
        weights = (boxes.label == outline.label) / (1 + stretch**2 / 2) ** 2
        # A box that is smaller than any size in the search would only blur the templates.
        weights *= np.minimum(self.scale / self.poses[0].scale, 1) ** 4
        which = views.repeated(self.rng, weights, count * (1 + np.sum(weights > 0) // count))
        degrees = views.angular_play(self.poses, _TURN)
        tiles = views.disturbed(self.rng, self._marks(which), self.stride, degrees)
        stretch = stretch[which] + self.rng.uniform(-_STRETCH, _STRETCH, len(which))
        matrix = tiles.matrix * np.exp(np.outer(stretch, [0.5, -0.5]))[:, None]
        return tiles._replace(center=tiles.center + matrix @ shift, matrix=matrix), which
