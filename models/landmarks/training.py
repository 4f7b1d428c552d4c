"""An object made of named points: a face of eyes, nose and mouth, say."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from compjax.core.images import Images
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.core.randomness import host_generator
from compjax.front_ends.registry import FrontEndOption, is_pretrained
from compjax.inference import fit_grammar
from compjax.inference.parts import views
from compjax.inference.parts.choosing import choose_front_end, stride_for
from compjax.inference.parts.ignored import checked_regions
from compjax.inference.parts.odds import as_margins
from compjax.inference.parts.tiles import Gallery
from compjax.inference.parts.training import (
    TerminalSpec,
    TrainedTerminal,
    TrainingSet,
    two_at_a_time,
)
from compjax.io.progress import progress_bar
from compjax.models.landmarks.layouts import Layouts, fit_layouts
from compjax.models.landmarks.planner import PointPlanner
from compjax.models.landmarks.points import (
    Objects,
    checked_points,
    partners_of,
    pictures_with_unplaced,
    with_a_size,
)
from compjax.models.scene_model import SceneModel, gallery_of
from compjax.scenes import Choice, Composition, Grammar, Part, Terminal
from compjax.scenes.chart.lattice import Rotations, count_turns, searched_poses
from compjax.scenes.chart.subtrees import log_usual_layout
from compjax.scenes.writing.symbols import correlations_of, spreads

# The side of a point's window: in cells, and in root-mean-square radii of the object's points.
# A wider window tells points apart better, and shares more pixels with its neighbours.
_PART_CELLS, _PART_RADII = 11, 2.2
_NETWORK_CELLS = 3  # The side under a network, whose cells have wide receptive fields.
_CHANNELS = 128  # Of a function's features.
# These trade the time of a fit against what it sees. An object has two views, within these bounds.
_VIEWS, _MOST_VIEWS, _BACKDROP_TILES = 384, 2048, 256
_TRIAL_POINTS, _TRIAL_VIEWS, _TRIAL_TILES = 3, 128, 64  # Each candidate front end learns these.
# A network's cells see far, and place even a hidden point better than the layout alone does.
_PRESENCE, _NETWORK_PRESENCE = 0.9, 0.999
_UNCROWDED_WEIGHT = 0.6  # About what each of four points keeps.
_LEAST_SPREAD = 0.4  # In cells. A point is found only to the nearest one.
# Limits on the closing EM, which parses every object at every step.
_MOST_POINTS_FOR_EM = 12
_EM_OBJECTS, _EM_STEPS = 50, 4
_MOST_LOG_BREADTH = 6.0  # Nats. With more, a few stray points pass for an object.


def fit_landmarks(
    key: PRNGKeyArray,
    images: Images,
    points: Mapping[str, Float[ArrayLike, "image 2"] | Sequence[Float[ArrayLike, "object 2"]]],
    *,
    kind: str = "object",
    part_size: float | None = None,
    background: Images | None = None,
    ignore: Sequence[Float[ArrayLike, "region 4"]] | None = None,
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
            those, with a row for each object. NaN is a point that is hidden or unlabelled. An
            object with only NaN may be anywhere, so its picture is no background.
        kind: What a parse calls the object.
        part_size: The side of the window around a point, in pixels at the object's usual size. By
            default 2.2 times the points' root-mean-square distance from their centre.
        background: More pictures, without the object.
        ignore: For each picture, the top, left, height and width of regions that are no background,
            such as crowds.
        front_end: A name or a function as `inference.fit_front_end` takes, or a front end. By
            default it is the built-in one that does best on held-out examples.
        rotations: The angles that an object may have, in degrees anticlockwise, or "any".
        mirror: Whether it may be mirrored. Its points then keep their names.
        swap: Pairs of points that trade names instead, such as a left and a right eye.
        progress: Show a progress bar on standard error.

    Returns:
        The model, which by default looks at the sizes, angles and mirrorings of its training.

    Examples:
        >>> key, (digits, labels) = jax.random.key(0), cj.datasets.digits()
        >>> pairs = np.concatenate([digits[labels == 0][:21], digits[labels == 7][:21]], axis=2)
        >>> points = {"zero": np.tile([14, 14], (20, 1)), "seven": np.tile([14, 42], (20, 1))}
        >>> model = models.fit_landmarks(key, pairs[:20], points, kind="pair")
        >>> scene = cj.datasets.photos()[3][:100, :140] / 2
        >>> scene[30:58, 50:106] += pairs[20]
        >>> seven = model.parse(scene).objects[0].parts["seven"]
        >>> np.allclose(seven.center, (44, 92), atol=3)
        True
    """
    rng = host_generator(key)
    gallery, count = gallery_of(images, background, front_end)
    every, names = checked_points(points, gallery.sizes[:count], kind), list(points)
    ignored, unplaced = checked_regions(ignore, count), pictures_with_unplaced(points)
    used = take(every, with_a_size(every, names))
    partners = partners_of(names, swap, mirror)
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
    is_network = is_pretrained(front_end)
    window = _NETWORK_CELLS if is_network else max(round(part_size / stride), _NETWORK_CELLS)
    scales = views.scales_covering(layouts.radius / radius)
    extent = np.linalg.norm(layouts.means, axis=-1).max() * radius / stride + window / 2
    poses = searched_poses(scales, rotations, mirror, extent)
    planner = PointPlanner(
        rng,
        gallery,
        every,
        ignored,
        unplaced,
        used,
        layouts,
        names,
        partners,
        poses,
        stride,
        window,
    )
    with progress_bar(desc="front end, points", total=1 + len(names), show=progress) as bar:
        commonest_first = np.argsort(-used.known.sum(axis=0), kind="stable")
        tried = commonest_first[:: math.ceil(len(names) / _TRIAL_POINTS)]
        trial = planner.plan(tried, _TRIAL_VIEWS, _TRIAL_TILES)
        front, losses = choose_front_end(rng, front_end, gallery, trial, stride, _CHANNELS)
        n_views = int(np.clip(2 * len(used.picture), _VIEWS, _MOST_VIEWS))
        plan = planner.plan(range(len(names)), n_views, _BACKDROP_TILES)
        training_set = TrainingSet.of(plan, gallery, front)
        bar.update()

        def train(pair: tuple[np.random.Generator, TerminalSpec]) -> TrainedTerminal:
            own = training_set.train(*pair)
            bar.update()
            return own

        pairs = list(zip(rng.spawn(len(names)), plan.specs.values(), strict=True))
        trained = dict(zip(names, two_at_a_time(train, pairs), strict=True))

    terminals = {name: Terminal(as_margins(x.svms, x.odds, front)) for name, x in trained.items()}
    laws = [planner.layout_law(index) for index in range(len(layouts.means))]
    grammar, leeway = _compose(
        terminals,
        kind,
        laws,
        weights=np.bincount(layouts.layout),
        p_on=min(count_turns(poses) / planner.rarity, 0.5),
        presence=_NETWORK_PRESENCE if is_network else _PRESENCE,
        log_breadth=sum(math.log(x.breadth) for x in trained.values()),
    )
    if _is_worth_em(names, poses, is_network):
        grammar = _refined_by_em(key, grammar, gallery, used, names, scales, progress)
    swaps: Any = tuple(map(tuple, swap))
    return SceneModel(
        grammar, scales, leeway, rotations, mirror, swap=swaps, losses=tuple(losses.items())
    )


def _is_worth_em(names: list[str], poses: tuple[Pose, ...], is_network: bool) -> bool:
    """With many points or angles, or a network to run again, EM would take minutes."""
    upright = all(pose.rotation == 0 and not pose.mirrored for pose in poses)
    are_roles = not any("/" in name for name in names)  # That would be taken for a path.
    return 1 < len(names) <= _MOST_POINTS_FOR_EM and upright and are_roles and not is_network


def _refined_by_em(
    key: PRNGKeyArray,
    grammar: Grammar,
    gallery: Gallery,
    objects: Objects,
    names: list[str],
    scales: Sequence[float],
    progress: bool,
) -> Grammar:
    """A few steps of EM on the layouts, from a sample of the marked objects.

    The parser finds points at places a little unlike those of Procrustes analysis. Presences are
    not learned, since people label a hidden point too. Each point's spread is fitted by itself,
    and the correlations, which come from all the objects, are put back afterwards.
    """
    wholes = {name: x for name, x in grammar.kinds.items() if isinstance(x, Composition)}
    apart = {
        name: replace(
            x,
            parts=[
                replace(part, spread=own) for part, own in zip(x.parts, spreads(x), strict=True)
            ],
            covariance=None,
        )
        for name, x in wholes.items()
    }
    pictures = np.unique(objects.picture[:: math.ceil(len(objects.picture) / _EM_OBJECTS)])
    most_each = _EM_OBJECTS // len(pictures)
    places = [objects.places[objects.picture == x][:most_each] for x in pictures]
    fit = fit_grammar(
        key,
        grammar.with_targets(kinds=apart),
        [gallery.pictures[x] for x in pictures],
        scales,
        points={name: [x[:, index] for x in places] for index, name in enumerate(names)},
        learn=("offsets", "spreads", "weights"),
        max_steps=_EM_STEPS,
        progress=progress,
    )
    kinds: dict[str, Any] = dict(fit.model.kinds)
    for name, whole in wholes.items():
        covariance = correlations_of(whole) * np.outer(*[spreads(kinds[name])] * 2)
        kinds[name] = replace(kinds[name], covariance=covariance.astype(np.float32))
    return Grammar(kinds)


def _lone_point(objects: Objects, radius: float) -> Layouts:
    """The one layout of objects that are a single point: all upright, and of one size."""
    count = len(objects.picture)
    return Layouts(
        means=np.zeros((1, 1, 2)),
        layout=np.zeros(count, int),
        center=objects.places[:, 0],
        radius=np.full(count, radius),
        rotation=np.zeros(count),
        mirrored=np.zeros(count, bool),
        points=np.zeros_like(objects.places),
    )


def _compose(
    terminals: dict[str, Terminal],
    kind: str,
    laws: Sequence[tuple[np.ndarray, np.ndarray]],
    weights: Sequence[float] | np.ndarray,
    p_on: float,
    presence: float = _PRESENCE,
    log_breadth: float = 0.0,
) -> tuple[Grammar, float]:
    """Build the grammar of an object: a choice among Gaussian layouts of its points.

    Each part pays prior odds for its freedom to move or hide. Parts that overlap share their
    evidence, so their freedom is cut in proportion; otherwise dozens would cost more than the
    object gains.

    The best parse scores one arrangement, and so understates an object whose odds are spread over
    many. The leeway allows for the larger of two such losses. Crowded parts are too weak to single
    out an arrangement, and lose nearly its prior cost. Parts that stand apart lose `log_breadth`.

    Args:
        terminals: Each point's, by name.
        kind: The object's name.
        laws: Each layout's mean and covariance, in pixels.
        weights: How common each layout is.
        p_on: The object's.
        presence: That of a point that is not crowded.
        log_breadth: The sum, over the points, of the log of the number of cells in a peak.

    Returns:
        The grammar, and the `leeway` of its model.
    """

    def parts(mean: np.ndarray, presence: float = 1.0) -> list[Part]:
        return [Part(name, at, presence=presence) for name, at in zip(terminals, mean, strict=True)]

    first_mean, _ = laws[0]
    draft = Grammar({**terminals, kind: Composition(parts(first_mean))})
    freedom = min(np.mean(list(draft.weights.values())) / _UNCROWDED_WEIGHT, 1)
    presence = presence**freedom if len(terminals) > 1 else 1.0
    jitter = (_LEAST_SPREAD * draft.stride * freedom) ** 2 * np.eye(2 * len(terminals))
    wholes = [  # In float32, as `load` will give them back.
        Composition(parts(mean, presence), covariance=(covariance + jitter).astype(np.float32))
        for mean, covariance in laws
    ]
    names = [f"{kind}, layout {index + 1}" for index in range(len(laws))] if laws[1:] else [kind]
    kinds: dict[str, Any] = {**terminals, **dict(zip(names, wholes, strict=True))}
    root = kinds.get(kind) or Choice(names, list(weights), views=True)
    grammar = Grammar({**kinds, kind: replace(root, p_on=p_on)})

    object_symbol = [symbol.is_object for symbol in grammar.symbols].index(True)
    cost = -float(log_usual_layout(grammar.tables, object_symbol))
    return grammar, max((1 - freedom) * cost, min(log_breadth, cost, _MOST_LOG_BREADTH))
