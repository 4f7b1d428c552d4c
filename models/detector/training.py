"""Objects of one or more classes, learned from boxes or masks in whole pictures, or from crops."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray

from compjax.core.images import Images
from compjax.core.randomness import host_generator
from compjax.front_ends.base import has_color
from compjax.front_ends.registry import FrontEndOption, is_pretrained
from compjax.inference.voting.learning.fitting import STEPS, fit_voter
from compjax.inference.voting.marks import Poses
from compjax.io.progress import progress_bar
from compjax.io.validation import size_text, whole_number
from compjax.models.detector.boxes import gathered
from compjax.models.detector.collages import are_crops, in_collages
from compjax.models.detector.crops import grammar_from_crops
from compjax.models.detector.diagnosis import check_learned
from compjax.models.detector.model import Detector
from compjax.models.detector.quality import Quality
from compjax.models.marked_pictures import checked_background, checked_pictures, front_ends_for
from compjax.models.scene_model import SceneModel
from compjax.scenes.chart.lattice import Rotations, searched_poses
from compjax.templates import ImageError

_PARTS_OF_A_CROP, _LEAST_CROP = 6, 8
_UPRIGHT, _QUARTER_TURNS = (0.0,), (0.0, 90.0, 180.0, 270.0)


def fit_detector(
    key: PRNGKeyArray,
    crops: Images,
    background: Images | None = None,
    *,
    boxes: Sequence[Float[ArrayLike, "box 4"]] | None = None,
    labels: Sequence[Sequence[str]] | None = None,
    masks: Sequence[Int[ArrayLike, "row column"] | None] | None = None,
    unlike: Sequence[Float[ArrayLike, "other 4"]] | None = None,
    ignore: Sequence[Float[ArrayLike, "region 4"]] | None = None,
    front_end: FrontEndOption = None,
    rotations: Rotations | None = None,
    mirror: bool | None = None,
    exhaustive: bool = True,
    n_parts: int | None = None,
    kind: str = "object",
    progress: bool = True,
) -> Detector | SceneModel:
    """Learn to find objects in whole pictures, from a few that are boxed, outlined or cropped.

    Small parts, which all classes and the background share, vote for the objects that they lie in.
    A second look judges each proposal, and marks that were held out set what its score means.

    Args:
        key: The source of randomness.
        crops: Whole pictures, in colour or grey; or without `boxes` and `masks`, crops that the
            object fills.
        background: Pictures without the objects. For crops, by default the built-in photographs.
        boxes: For each picture, the top, left, height and width of each object. There may be none.
        labels: For each picture, the class of each box. It becomes text.
        masks: For each picture, an image of whole numbers in which k marks its kth box, or None.
            Without `boxes`, each number above 0 is an object, in rising order; or if there is
            only one number, each connected piece.
        unlike: For each picture, boxes of other things that it should not take for objects.
        ignore: For each picture, boxes that are no background for any class, such as crowds. One
            that is also among `boxes`, as a difficult object is, is no example either.
        front_end: A name or a function as `inference.fit_front_end` takes, or a front end. By
            default held-out marks choose between DINOv2, if its weights can be had, and fine cells
            alone. For crops it is gradients.
        rotations: The angles that an object may have, in degrees anticlockwise, or "any". By
            default held-out marks choose between upright and quarter turns; crops are upright.
        mirror: Whether it may be mirrored. By default held-out marks choose; crops are not.
        exhaustive: False if the pictures may hold objects that have no box.
        n_parts: For crops, how many parts the object has; by default six.
        kind: What a parse calls the objects, if there are no `labels`.
        progress: Show a progress bar, and at the end the held-out quality, on standard error.

    Returns:
        A `Detector`; or from crops without DINOv2, a `SceneModel` that looks at their size.

    Raises:
        ValueError: The marks are unusable, or the model cannot find them again. It says why.

    Examples:
        >>> key, (digits, labels) = jax.random.key(0), cj.datasets.digits()
        >>> pairs = np.concatenate([digits[labels == 0][:21], digits[labels == 7][:21]], axis=2)
        >>> detector = models.fit_detector(key, pairs[:20], n_parts=2, kind="pair")
        >>> scene = cj.datasets.photos()[3][:100, :140] / 2
        >>> scene[30:58, 50:106] += pairs[20]
        >>> [node.kind for node in detector.parse(scene, scales=(0.85, 1, 1.15)).objects]
        ['pair']
    """
    searched_poses((1.0,), _UPRIGHT if rotations is None else rotations, bool(mirror))
    n_parts = _PARTS_OF_A_CROP if n_parts is None else whole_number("n_parts", n_parts, 0)
    given: Any = {
        "boxes": boxes,
        "labels": labels,
        "masks": masks,
        "ignore": ignore,
        "unlike": unlike,
    }
    from_crops = boxes is None and masks is None
    count = len(pictures := checked_pictures(crops, front_end))
    if from_crops or background is not None:
        pictures += checked_background(background, front_end)
    sizes = [x.shape[:2] for x in pictures]
    if from_crops:
        _check_crops(np.array(sizes[:count]), given)
        examples, photos = pictures[:count], pictures[count:]
        if not is_pretrained(front_end):
            grammar = grammar_from_crops(key, examples, photos, front_end, n_parts, kind, progress)
            return SceneModel(
                grammar,
                (1.0,),
                rotations=_UPRIGHT if rotations is None else rotations,
                mirror=bool(mirror),
            )
        given["boxes"] = [[(0, 0, *size)] for size in sizes[:count]]
    marks, kinds = gathered(sizes[:count], kind, **given)
    marks += [marks[0]._replace(**_NO_MARKS)] * (len(pictures) - count)
    if are_crops(pictures, marks):
        pictures, marks = in_collages(host_generator(key), pictures, marks)
        count = len(pictures)

    color = has_color(pictures[:count])
    fronts = front_ends_for(front_end, color)
    color &= fronts[0].color
    with progress_bar(desc="votes, looks, outlines", total=STEPS, show=progress) as bar:
        choices = _pose_choices(rotations, mirror)
        fitted = fit_voter(
            host_generator(key), pictures, marks, fronts, choices, color, exhaustive, bar.update
        )
    quality = Quality.of(fitted, exhaustive)
    losses = tuple(fitted.losses.items()) if len(fronts) > 1 else ()
    model = Detector(
        fitted.voter, kinds, fitted.poses.rotations, fitted.poses.mirror, quality, losses
    )
    check_learned(model, pictures, marks, exhaustive)
    if progress:
        print(model, file=sys.stderr)
    return model


_NO_MARKS: Any = {
    "boxes": np.zeros((0, 4)),
    "classes": np.zeros(0, int),
    "ignored": np.zeros((0, 4)),
    "unlike": np.zeros((0, 4)),
    "mask": None,
}


def _pose_choices(rotations: Rotations | None, mirror: bool | None) -> list[Poses]:
    """What the user has left open, from the fewest poses to the most."""
    if rotations is not None and not isinstance(rotations, str):
        angles = np.ravel(np.asarray(rotations, float)).tolist()
        rotations = tuple(angles if 0 in angles else [0.0, *angles])  # As they were marked.
    ladder = (_UPRIGHT, False), (_UPRIGHT, True), (_QUARTER_TURNS, True)
    chosen: Any = (
        Poses(a if rotations is None else rotations, b if mirror is None else bool(mirror))
        for a, b in ladder
    )
    return list(dict.fromkeys(chosen))


def _check_crops(sizes: np.ndarray, given: dict[str, Any]) -> None:
    if given["labels"] is not None:
        raise ValueError("labels name boxes, so they need `boxes`")
    for name in ("ignore", "unlike"):
        if given[name] is not None:
            raise ValueError(f"{name} marks regions of whole pictures, so it needs `boxes`")
    if sizes.min() < _LEAST_CROP:
        index = int(sizes.min(axis=1).argmin())
        raise ImageError(index, f"{size_text(sizes[index])} is under {_LEAST_CROP} pixels a side")
