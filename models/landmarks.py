"""An object made of named points: a face of eyes, nose and mouth, say."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, PRNGKeyArray

from compjax.inference import fit_grammar
from compjax.inference.parts import views
from compjax.inference.parts.choosing import choose_front_end, sees_far, stride_for
from compjax.inference.parts.lessons import Course, Lesson, Plan, Taught, two_at_a_time
from compjax.inference.parts.odds import as_mixture
from compjax.inference.parts.tiles import Gallery, Tiles, joined
from compjax.inference.templates.front_ends import FrontEndOption
from compjax.io.progress import progress_bar
from compjax.models.layouts import Layouts, fit_layouts
from compjax.models.parts import SceneModel, gallery_of
from compjax.models.points import Objects, checked_points, partners_of, with_a_size
from compjax.scenes import Choice, Composition, Grammar, Part, Terminal
from compjax.scenes.lattice import Pose, Rotations, count_turns, searched_poses
from compjax.scenes.overlap import take
from compjax.scenes.subtrees import log_usual_layout
from compjax.templates.images import Images
from compjax.templates.sampling import host_generator

_PART_CELLS, _PART_RADII = 11, 2.2
_FAR_CELLS = 3  # The side of a window of a network's cells, each of which sees far.
_CHANNELS = 128  # Of a function's features. Points differ in more ways than a box from its ground.
_VIEWS, _MOST_VIEWS, _BACKDROP_TILES = 384, 2048, 256
_TRIAL_POINTS, _TRIAL_VIEWS, _TRIAL_TILES = 3, 128, 64
_TURN = 12.0
_MARKS_PER_TEMPLATE, _MOST_TEMPLATES = 24, 6
_NEAR_CELLS = 2.0  # A window this near a point is neither that point nor a mistake.
_MOST_TILE_SIDE = 64
# A network's cells see far, and place even a hidden point better than the layout alone does.
_PRESENCE, _FAR_PRESENCE = 0.9, 0.999
_UNCROWDED_WEIGHT = 0.6  # About what each of four points keeps.
_MOST_FINISHED, _FINISHING_OBJECTS, _FINISHING_STEPS = 12, 50, 4
_MOST_VAGUENESS = 6.0  # Nats. With more, a few stray points pass for an object.


def fit_landmarks(
    key: PRNGKeyArray,
    images: Images,
    points: Mapping[str, Float[ArrayLike, "image 2"] | Sequence[Float[ArrayLike, "object 2"]]],
    *,
    kind: str = "object",
    part_size: float | None = None,
    background: Images | None = None,
    front_end: FrontEndOption = None,
    rotations: Rotations = (0.0,),
    mirror: bool = False,
    swap: Sequence[Sequence[str]] = (),
    progress: bool = True,
) -> SceneModel:
    """Learn to find an object and its named points in whole pictures.

    Each point gets a mixture of templates, trained against the rest of the pictures. The object is
    a choice among a few layouts, each a Gaussian law of where its points lie. The pictures may show
    it at different sizes.

    Args:
        key: The source of randomness.
        images: Pictures, in colour or grey.
        points: For each name, its (row, column) in each picture; or for each picture an array of
            those, with a row for each object. NaN is a point that is hidden or unlabelled.
        kind: What a parse calls the object.
        part_size: The side of the window around a point, in pixels at the object's usual size. By
            default 2.2 times the points' root-mean-square distance from their centre.
        background: More pictures, without the object.
        front_end: A name or a function as `inference.fit_front_end` takes, or a front end. By
            default it is the built-in one that does best on held-out examples.
        rotations: The angles that an object may have, in degrees anticlockwise, or "any".
        mirror: Whether it may be mirrored. Its points then keep their names.
        swap: Pairs of points that trade names instead, such as a left and a right eye.
        progress: Show a progress bar on standard error.

    Returns:
        The model, which by default looks at the sizes, angles and mirrorings of its training.
    """
    rng, (gallery, count) = host_generator(key), gallery_of(images, background)
    every, names = checked_points(points, gallery.sizes[:count], kind), list(points)
    used, partners = take(every, with_a_size(every, names)), partners_of(names, swap, mirror)
    turning = views.is_turning(searched_poses((1.0,), rotations, mirror))
    if len(names) > 1:
        layouts = fit_layouts(rng, used.places, turning, partners)
    else:  # One point has no size, so its window is a third of its picture.
        side = np.median(gallery.sizes[:count].min(axis=1)) / 3 if part_size is None else part_size
        layouts = _lone_point(used, side / _PART_RADII)
    radius = float(np.median(layouts.radius))
    part_size = _PART_RADII * radius if part_size is None else part_size
    if not 3 <= part_size <= gallery.sizes[:count].max() * _PART_RADII:
        raise ValueError(f"a part_size of {part_size:g} pixels does not suit these pictures")

    stride = stride_for(front_end, part_size / _PART_CELLS)
    window = _FAR_CELLS if sees_far(front_end) else max(round(part_size / stride), _FAR_CELLS)
    scales = views.scales_covering(layouts.radius / radius)
    extent = np.linalg.norm(layouts.means, axis=-1).max() * radius / stride + window / 2
    poses = searched_poses(scales, rotations, mirror, extent)
    planner = _Planner(rng, gallery, every, used, layouts, names, partners, poses, stride, window)
    with progress_bar(desc="front end, points", total=1 + len(names), show=progress) as bar:
        tried = np.argsort(-used.known.sum(axis=0), kind="stable")[
            :: -(-len(names) // _TRIAL_POINTS)
        ]
        trial = planner.plan(tried, _TRIAL_VIEWS, _TRIAL_TILES)
        front, losses = choose_front_end(rng, front_end, gallery, trial, stride, _CHANNELS)
        n_views = int(np.clip(2 * len(used.picture), _VIEWS, _MOST_VIEWS))
        plan = planner.plan(range(len(names)), n_views, _BACKDROP_TILES)
        course = Course.of(plan, gallery, front)
        bar.update()

        def teach(pair: tuple[np.random.Generator, Lesson]) -> Taught:
            own = course.teach(*pair)
            bar.update()
            return own

        pairs = list(zip(rng.spawn(len(names)), plan.lessons.values(), strict=True))
        taught = dict(zip(names, two_at_a_time(teach, pairs), strict=True))

    terminals = {
        name: Terminal(as_mixture(x.machines, x.odds, front)) for name, x in taught.items()
    }
    laws = [planner.layout_law(index) for index in range(len(layouts.means))]
    p_on = min(count_turns(poses) / planner.rarity, 0.5)
    presence = _FAR_PRESENCE if sees_far(front_end) else _PRESENCE
    shares, vagueness = (
        np.bincount(layouts.layout),
        sum(math.log(x.breadth) for x in taught.values()),
    )
    grammar, leeway = _compose(terminals, kind, laws, shares, p_on, presence, vagueness)
    if _is_worth_finishing(names, poses, front_end):
        grammar = _finished(key, grammar, gallery, used, names, scales, progress)
    swaps: Any = tuple(map(tuple, swap))
    return SceneModel(grammar, scales, leeway, rotations, mirror, swaps, tuple(losses.items()))


def _is_worth_finishing(
    names: list[str], poses: tuple[Pose, ...], front_end: FrontEndOption
) -> bool:
    """With many points or angles, or a network to run again, EM would take minutes."""
    upright = all(pose.rotation == 0 and not pose.mirrored for pose in poses)
    are_roles = not any("/" in name for name in names)  # That would be taken for a path.
    return 1 < len(names) <= _MOST_FINISHED and upright and are_roles and not sees_far(front_end)


def _finished(
    key: PRNGKeyArray,
    grammar: Grammar,
    gallery: Gallery,
    objects: Objects,
    names: list[str],
    scales: Any,
    progress: bool,
) -> Grammar:
    """The layouts as the parser finds them, which is not quite as Procrustes analysis does.

    Presences stay: people label a point that is hidden too.
    """
    pictures = np.unique(objects.picture[:: -(-len(objects.picture) // _FINISHING_OBJECTS)])
    own = [
        objects.places[objects.picture == x][: _FINISHING_OBJECTS // len(pictures)]
        for x in pictures
    ]
    points = {name: [x[:, index] for x in own] for index, name in enumerate(names)}
    options: Any = {"learn": ("offsets", "spreads", "weights"), "max_steps": _FINISHING_STEPS}
    shown = [gallery.pictures[x] for x in pictures]
    return fit_grammar(
        key, grammar, shown, scales, points=points, progress=progress, **options
    ).model


def _lone_point(objects: Objects, radius: float) -> Layouts:
    zeros, places = np.zeros(len(objects.picture), int), objects.places
    poses = (places[:, 0], zeros + radius, zeros * 1.0, zeros > 0)
    return Layouts(np.zeros((1, 1, 2)), zeros, *poses, places * 0)


@dataclass(frozen=True, eq=False)
class _Planner:
    """Says which tiles to cut, and which of their windows are what.

    Attributes:
        every: All the marked objects, whose points are never background.
        used: Those that are learned from, which `layouts` describes.
        window: The side of a point's window, in cells.
    """

    rng: np.random.Generator
    gallery: Gallery
    every: Objects
    used: Objects
    layouts: Layouts
    names: list[str]
    partners: np.ndarray | None
    poses: tuple[Pose, ...]
    stride: int
    window: int

    @property
    def radius(self) -> float:
        """That of an object at scale 1, in pixels."""
        return float(np.median(self.layouts.radius))

    @property
    def rarity(self) -> float:
        """The number of places in a search for each object."""
        places = views.count_places(self.gallery.sizes, self.poses, self.stride)
        return max(places / len(self.every.picture), 2)

    def plan(self, points: Any, n_views: int, n_tiles: int) -> Plan:
        """The lessons for some of the points."""
        layouts, rng, shape = self.layouts, self.rng, (self.window, self.window)
        scale = layouts.radius / self.radius
        marks = views.Marks(self.used.picture, layouts.center, scale, *layouts[4:6])
        farthest = (
            np.nanquantile(abs(layouts.points).max(axis=-1), 0.98) * self.radius / self.stride
        )
        side = min(views.tile_side(round(2 * farthest) + self.window - 4), _MOST_TILE_SIDE)
        side = max(side, views.tile_side(self.window))
        pictures, span = np.arange(len(self.gallery.pictures)), (side - self.window) * self.stride
        anywhere = views.anywhere(rng, self.gallery, pictures, self.poses, span, n_tiles // 2)
        nearby = views.nearby(rng, marks, self.poses, n_tiles // 2)
        backdrop = joined([anywhere, nearby]).tiles(self.stride)
        offsets = views.window_offsets(side, shape)
        inside, centers = self.gallery.holds(backdrop, offsets), backdrop.in_picture(offsets)

        # A rare point would otherwise have no view.
        known = np.isfinite(layouts.points[..., 0])
        which = views.repeated(rng, (known / known.sum(axis=0)).max(axis=1), n_views)
        own = take(marks, which)
        tiles = views.disturbed(rng, own, self.stride, views.angular_play(self.poses, _TURN))
        steps = np.einsum("vij,vpj->vpi", own.matrix, layouts.points[which] * self.radius)
        corners = np.rint(tiles.in_cells(own.center[:, None] + steps) + (side - self.window) / 2)
        lessons = {}
        for point in points:
            shown = np.flatnonzero(known[which, point])
            corner = corners[shown, point].clip(0, side - self.window)
            exact = (corner == corners[shown, point]).all(axis=1)
            if not exact.any():
                raise ValueError(f"{self.names[point]!r} lies too far out; give a larger part_size")
            clear = inside & self._clear(backdrop, centers, point)
            count = int(np.clip(len(known) // _MARKS_PER_TEMPLATE, 1, _MOST_TEMPLATES))
            lessons[self.names[point]] = Lesson(
                shape, shown[exact], corner[exact].astype(int), clear, self.rarity, count
            )
        return Plan(side, tiles, which, backdrop, lessons)

    def layout_law(self, index: int) -> tuple[Float[np.ndarray, "point 2"], np.ndarray]:
        """The mean and covariance of one layout in pixels, with a search's errors of pose."""
        mean = self.layouts.means[index] * self.radius
        growth, turn = mean.ravel(), (mean @ [[0, 1], [-1, 0]]).ravel()
        degrees = views.angular_play(self.poses, _TURN)
        # The errors are uniform within half a step.
        posing = np.outer(growth, growth) * math.log(views.SCALE_STEP) ** 2 / 12
        posing += np.outer(turn, turn) * math.radians(degrees) ** 2 / 3
        return mean, self.layouts.covariance(index) * self.radius**2 + posing

    def _clear(self, tiles: Tiles, centers: np.ndarray, point: int) -> Bool[np.ndarray, "..."]:
        """Which windows are clear of a point, and of any object on which it is unlabelled."""
        clear = np.ones(centers.shape[:-1], bool)
        cells = np.sqrt(abs(np.linalg.det(tiles.matrix)))
        for own in {point, point if self.partners is None else self.partners[point]}:
            known, places = self.every.known[:, own], self.every.places
            middles = np.where(known[:, None], places[:, own], np.nanmean(places, axis=1))
            for tile, picture in enumerate(tiles.picture):
                here = self.every.picture == picture
                near = np.where(known[here], _NEAR_CELLS * cells[tile], 2 * self.radius)
                gaps = np.linalg.norm(centers[tile][:, :, None] - middles[here], axis=-1)
                clear[tile] &= (gaps > near).all(axis=-1)
        return clear


def _compose(
    terminals: dict[str, Terminal],
    kind: str,
    laws: Sequence[tuple[np.ndarray, np.ndarray]],
    weights: Sequence[float] | np.ndarray,
    p_on: float,
    presence: float = _PRESENCE,
    vagueness: float = 0.0,
) -> tuple[Grammar, float]:
    """The points under the laws of their places, and the leeway that the best parses need.

    Freedom to stray or to hide costs every part some prior odds. Crowded parts divide their
    evidence, so they divide that freedom too; or the cost of dozens would outweigh the object.
    They are also too weak to single out a layout, so the best one has little more than its prior
    share of the object's odds. The leeway gives that back, as far as the parts are crowded.
    Even parts that stand apart share their odds among a few cells each; `vagueness` is the
    logarithm of the number of layouts that this makes.
    """

    def parts(mean: np.ndarray, presence: float = 1.0) -> list[Part]:
        return [Part(name, at, presence=presence) for name, at in zip(terminals, mean, strict=True)]

    first = Grammar({**terminals, kind: Composition(parts(laws[0][0]))})
    freedom = min(np.mean(list(first.weights.values())) / _UNCROWDED_WEIGHT, 1)
    presence = presence**freedom if len(terminals) > 1 else 1.0
    play = (0.4 * first.stride * freedom) ** 2 * np.eye(2 * len(terminals))
    wholes = [  # In float32, as `load` will give them back.
        Composition(parts(mean, presence), covariance=(covariance + play).astype(np.float32))
        for mean, covariance in laws
    ]
    names = [f"{kind}, layout {index + 1}" for index in range(len(laws))] if laws[1:] else [kind]
    kinds: dict[str, Any] = {**terminals, **dict(zip(names, wholes, strict=True))}
    root = kinds.get(kind) or Choice(names, list(weights), views=True)
    grammar = Grammar({**kinds, kind: replace(root, p_on=p_on)})
    number = [symbol.is_object for symbol in grammar.symbols].index(True)
    cost = -float(log_usual_layout(grammar.tables, number))
    return grammar, max((1 - freedom) * cost, min(vagueness, cost, _MOST_VAGUENESS))
