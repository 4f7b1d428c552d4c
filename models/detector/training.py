"""Objects of one or more classes, learned from boxes in whole pictures or from crops."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from compjax.core.images import Images
from compjax.core.pytrees import take
from compjax.core.randomness import host_generator
from compjax.front_ends.registry import FrontEndOption, is_pretrained
from compjax.inference.parts.choosing import choose_front_end
from compjax.inference.parts.ignored import checked_regions
from compjax.inference.parts.training import TrainingSet
from compjax.io.progress import progress_bar
from compjax.io.validation import size_text, whole_number
from compjax.models.detector import boxes as boxing
from compjax.models.detector.crops import grammar_from_crops
from compjax.models.detector.outlines import class_kinds
from compjax.models.detector.planner import BoxPlanner
from compjax.models.scene_model import SceneModel, gallery_of
from compjax.scenes import Grammar
from compjax.scenes.chart.lattice import Rotations, searched_poses
from compjax.templates import ImageError

MAX_CLASSES = 64

# These trade the time of a fit against what it sees. Each outline has up to `_VIEWS` jittered
# copies of its boxes, and fewer where many outlines share `_ALL_VIEWS`.
_VIEWS, _ALL_VIEWS, _BACKDROP_TILES = 256, 768, 320
_TRIAL_VIEWS, _TRIAL_TILES = 96, 64  # Fewer, since each candidate front end is trained on these.
_HEADING_RADIUS = 8  # In cells: with any rotation, boxes are then aligned in steps of 15 degrees.
_CHANNELS = 16  # Of a function's features. With more, a few examples are learned by heart.
_PARTS_OF_A_CROP = 6


def fit_detector(
    key: PRNGKeyArray,
    crops: Images,
    background: Images | None = None,
    *,
    boxes: Sequence[Float[ArrayLike, "box 4"]] | None = None,
    labels: Sequence[Sequence[str]] | None = None,
    ignore: Sequence[Float[ArrayLike, "region 4"]] | None = None,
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
    the rest of the pictures. Scale 1 is the median size of a class.

    Args:
        key: The source of randomness.
        crops: Whole pictures, in colour or grey; or without `boxes`, crops that the object fills.
        background: Pictures without the objects. For crops, by default the built-in photographs.
        boxes: For each picture, the top, left, height and width of each object. There may be none.
        labels: For each picture, the class of each box. It becomes text.
        ignore: For each picture, boxes that are no background for any class, such as crowds. One
            that is also among `boxes`, as a difficult object is, is no example either.
        front_end: A name or a function as `inference.fit_front_end` takes, or a front end. By
            default it is the built-in one that does best on held-out boxes; for crops, gradients.
        rotations: The angles that an object may have, in degrees anticlockwise, or "any".
        mirror: Whether it may be mirrored.
        exhaustive: False if the pictures may hold objects that have no box.
        n_parts: How many parts a class has. By default a class from boxes has a few if they help
            on held-out examples, and one from crops has six.
        kind: What a parse calls the objects, if there are no `labels`.
        progress: Show a progress bar on standard error.

    Returns:
        The model, which by default looks at the sizes, angles and mirrorings of its training.

    Examples:
        >>> key, (digits, labels) = jax.random.key(0), cj.datasets.digits()
        >>> pairs = np.concatenate([digits[labels == 0][:21], digits[labels == 7][:21]], axis=2)
        >>> detector = models.fit_detector(key, pairs[:20], n_parts=2, kind="pair")
        >>> scene = cj.datasets.photos()[3][:100, :140] / 2
        >>> scene[30:58, 50:106] += pairs[20]
        >>> [node.kind for node in detector.parse(scene, scales=(0.85, 1, 1.15)).objects]
        ['pair']
    """
    rng = host_generator(key)
    poses = searched_poses((1.0,), rotations, mirror, _HEADING_RADIUS)
    n_parts = None if n_parts is None else whole_number("n_parts", n_parts, 0)
    gallery, count = gallery_of(crops, background, front_end, needs_background=boxes is None)
    sizes = gallery.sizes[:count]
    if boxes is None:
        if labels is not None:
            raise ValueError("labels name boxes, so they need `boxes`")
        if ignore is not None:
            raise ValueError("ignore marks regions of whole pictures, so it needs `boxes`")
        boxes = _boxes_of_crops(sizes)
        if not is_pretrained(front_end):  # A network's features hold in a crop as in a scene.
            n_parts = _PARTS_OF_A_CROP if n_parts is None else n_parts
            examples, photos = gallery.pictures[:count], gallery.pictures[count:]
            grammar = grammar_from_crops(key, examples, photos, front_end, n_parts, kind, progress)
            return SceneModel(grammar, scales=(1.0,), rotations=rotations, mirror=mirror)
    every = boxing.checked_boxes(boxes, labels, sizes, kind)
    ignored = checked_regions(ignore, count)
    wanted = take(every, boxing.not_ignored(every, ignored))
    used = boxing.thinned(rng, take(wanted, boxing.large_enough(wanted)))
    if len(set(used.label)) > MAX_CLASSES:
        raise ValueError(f"{len(set(used.label))} classes are over the limit of {MAX_CLASSES}")

    posed = boxing.pose_boxes(gallery, used, poses)
    planner = BoxPlanner.of(rng, gallery, every, ignored, posed, front_end, rotations, mirror)
    names = sorted(set(used.label))
    classes = {name: [x for x in planner.outlines if x.label == name] for name in names}
    with progress_bar(desc="front end, classes", total=1 + len(classes), show=progress) as bar:
        commonest = [max(own, key=lambda x: x.share) for own in classes.values()]
        trial = planner.plan(commonest, _TRIAL_VIEWS, _TRIAL_TILES, exhaustive)
        front, losses = choose_front_end(rng, front_end, gallery, trial, planner.stride, _CHANNELS)
        n_views = int(np.clip(_ALL_VIEWS // len(planner.outlines), _TRIAL_VIEWS, _VIEWS))
        plan = planner.plan(planner.outlines, n_views, _BACKDROP_TILES, exhaustive)
        training_set = TrainingSet.of(plan, gallery, front)
        kinds: dict[str, Any] = {}
        bar.update()
        for label, outlines in classes.items():
            prefix = f"{label}, " * (len(classes) > 1)
            own = class_kinds(rng, training_set, front, outlines, n_parts, prefix)
            if clash := (own.keys() - {label}) & classes.keys():
                raise ValueError(f"{clash.pop()!r} is the name of a part; choose another kind")
            kinds |= own | {label: planner.with_scale_prior(label, own[label])}
            bar.update()
    scales = tuple(dict.fromkeys(pose.scale for pose in planner.poses))
    return SceneModel(
        Grammar(kinds), scales, rotations=rotations, mirror=mirror, losses=tuple(losses.items())
    )


def _boxes_of_crops(sizes: np.ndarray) -> list[np.ndarray]:
    """For each crop, the one box that fills it."""
    if sizes.min() < boxing.LEAST_SIDE:
        index = int(sizes.min(axis=1).argmin())
        cause = f"{size_text(sizes[index])} is under {boxing.LEAST_SIDE} pixels a side"
        raise ImageError(index, cause)
    return [np.array([[0, 0, *size]]) for size in sizes]
