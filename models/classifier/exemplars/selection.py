"""Choosing a classifier's front end, framing, resolution and stiffness by cross-validation."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from compjax.core.images import as_seen
from compjax.core.randomness import host_generator
from compjax.front_ends.base import AbstractFrontEnd, Recipe, Sample, has_color
from compjax.front_ends.registry import FrontEndOption, build, resolve
from compjax.inference.templates.front_ends import fit_front_end
from compjax.io.progress import progress_bar
from compjax.models.classifier.exemplars.cells import features
from compjax.models.classifier.exemplars.framing import Moments, fit_moments, framed
from compjax.models.classifier.exemplars.matching import Matching
from compjax.models.classifier.exemplars.model import Exemplars
from compjax.models.classifier.exemplars.validation import (
    Folds,
    disturbed,
    is_better,
    leaves_room,
    log_losses,
    make_folds,
    temperature_of,
)
from compjax.templates import PoseGrid
from compjax.templates.bending import Bending

_MOST_EXAMPLES = 1024  # Of each class, which bounds the size of a model.
_MOST_MEASURED = 64  # Pictures that are enough for a median, or for a covariance of cells.
_INTERVALS = 4  # Between knots along a side: enough to move each limb or stroke by itself.
# The search starts with four cells between knots, if the pictures have the pixels for it.
_FIRST_CELLS, _FEWEST_CELLS = 4 * _INTERVALS, 2 * _INTERVALS
_MOST_ASPECT = 4.0  # A frame that is longer than this would have too few cells across.
_STRIDE = 2  # The least at which a cell pools anything.
_LARGEST_SIDE = 224  # For finding an object, and for a network, most of which were trained at it.

# What is tried in place of the first of each. A network's cells can be pooled far more than edges.
_LOCAL_DETAILS, _NETWORK_DETAILS = (1.5, 0.75), (0.5, 0.25, 0.125)
_ZOOMS = (1.0, 0.5, None)
_STIFFNESSES = (1.0, 30.0, None)


class Setting(NamedTuple):
    """One candidate.

    Attributes:
        front_end: As `fit_classifier` takes it.
        zoom: That of its `Moments`, or None to take pictures whole.
        detail: A factor on the number of cells along a side.
        stiffness: That of its bending, or None for rigid templates.
    """

    front_end: Any
    zoom: float | None
    detail: float = 1.0
    stiffness: float | None = _STIFFNESSES[0]


class _Features(NamedTuple):
    frames: Float[np.ndarray, "image form row column plane"]
    features: Float[np.ndarray, "image form cell_row cell_column feature"]


def fit_exemplars(
    key: PRNGKeyArray,
    examples: Sequence[Sequence[np.ndarray]],
    front_end: FrontEndOption = None,
    rotations: Sequence[float] | Literal["any"] = (0.0,),
    mirror: bool = False,
    progress: bool = True,
) -> tuple[Exemplars, float]:
    """Coordinate search on held-out log-loss, which keeps a change only if it is clearly better.

    Args:
        key: The source of randomness.
        examples: The checked pictures of each class, each with a last axis of channels.
        front_end: The one to use, or None to choose.
        rotations: The angles at which templates are tried.
        mirror: Whether their mirror images are too.
        progress: Show a progress bar on standard error.

    Returns:
        The model, and the temperature for its log-ratios.
    """
    angles, rng = PoseGrid((2, 2), rotations=rotations).rotations, host_generator(key)
    distinct = map(_without_copies, examples)
    kept = [[own[i] for i in rng.permutation(len(own))[:_MOST_EXAMPLES]] for own in distinct]
    pictures, counts = [x for own in kept for x in own], tuple(map(len, kept))
    sample = rng.permutation(len(pictures))[:_MOST_MEASURED]
    if all(pictures[i].min() == pictures[i].max() for i in sample):
        raise ValueError("the images are blank")
    search = _Search(key, pictures, counts, sample, make_folds(rng, counts), angles, bool(mirror))

    names = ["gradients", "bandpass", "pixels"] + ["color"] * has_color(pictures)
    fronts = names if front_end is None else [front_end]
    best = Setting(**_with_front_end(fronts[0]), zoom=None if search.moments is None else _ZOOMS[0])
    model, scores = search.evaluate(best)
    done = {search.signature(best)}
    changes = list(search.changes(best, fronts))
    for change in progress_bar(changes, "cross-validation", show=progress):
        losses = log_losses(scores, search.folds.truth)
        if not leaves_room(losses):
            break
        if search.signature(setting := best._replace(**change)) in done:
            continue
        done.add(search.signature(setting))
        rival, rival_scores = search.evaluate(setting)
        if is_better(log_losses(rival_scores, search.folds.truth), losses):
            best, model, scores = setting, rival, rival_scores
    return model, temperature_of(scores, search.folds, counts)


@dataclass(eq=False)
class _Search:
    """The examples, and the work on them that candidates share."""

    key: PRNGKeyArray
    pictures: list[np.ndarray]
    counts: tuple[int, ...]
    sample: Int[np.ndarray, " picture"]
    folds: Folds
    rotations: tuple[float, ...]
    mirror: bool

    def __post_init__(self) -> None:
        self.turns_far = Matching().turns_far(self.rotations)
        self.usual = np.median([x.shape[:2] for x in self.pictures], axis=0)
        self.shrinking = min(_LARGEST_SIDE / self.usual.max(), 1)
        canvas = tuple(np.ceil(self.usual * self.shrinking).astype(int).tolist())
        sample = [self.pictures[i] for i in self.sample]
        self.moments = fit_moments(sample, canvas, not self.turns_far)
        self._cache: dict[
            Any, tuple[AbstractFrontEnd, _Features]
        ] = {}  # By front end, zoom and size.

    def changes(self, first: Setting, fronts: Sequence[Any]) -> Iterator[dict[str, Any]]:
        """What to try, in order. Copies of an example can speak only for a front end."""
        yield from map(_with_front_end, fronts[1:])
        if self.folds.hidden is not None:
            yield from ({"zoom": zoom} for zoom in _ZOOMS[1:] if first.zoom is not None)
            yield from ({"stiffness": x} for x in _STIFFNESSES)
            details = _LOCAL_DETAILS if resolve(first.front_end).is_local else _NETWORK_DETAILS
            yield from ({"detail": x} for x in details)

    def signature(self, setting: Setting) -> tuple[Any, ...]:
        """All that tells one candidate from another."""
        return id(setting.front_end), setting.zoom, setting.stiffness, *self._sizes(setting)

    def evaluate(self, setting: Setting) -> tuple[Exemplars, Float[np.ndarray, "image class"]]:
        """A candidate's model, and its scores for the images that are held out."""
        size, shrinking = self._sizes(setting)
        name = (id(setting.front_end), setting.zoom, size)
        if name not in self._cache:
            self._cache[name] = self._compute_features(setting, size)
        front, (frames, found) = self._cache[name]
        shape = np.maximum(np.rint(np.multiply(found.shape[2:4], shrinking)), 2).astype(int)
        intervals = np.maximum(np.rint(_INTERVALS * shape / shape.max()), 1).astype(int)
        knots = tuple(intervals.clip(1, shape).tolist())
        bending = Bending(jnp.asarray(setting.stiffness), knots) if setting.stiffness else None
        blank: Any = np.zeros((0, 0, *shape, 0))  # `cells` takes its grid from the templates.
        model = Exemplars(
            templates=blank,
            counts=self.counts,
            front_end=front,
            size=size,
            moments=self._moments(setting),
            bending=bending,
            rotations=self.rotations,
            mirror=self.mirror,
        )
        cells, count = model.cells(frames, found), len(self.pictures)
        held = cells[count:] if self.folds.hidden is None else cells[self.folds.examples]
        model = replace(model, templates=jnp.asarray(cells[:count]))
        return model, model.score(held, self.folds.hidden)

    def _compute_features(
        self, setting: Setting, size: tuple[int, ...]
    ) -> tuple[AbstractFrontEnd, _Features]:
        """A fitted front end, and what it sees of the examples and then of any copies."""
        color = resolve(setting.front_end, has_color(self.pictures)).color
        seen = [np.atleast_3d(x) for x in as_seen(self.pictures, color)]
        frames = framed(seen, size, self._moments(setting))
        front = _fitted(setting.front_end, frames[self.sample, 0], self.turns_far)
        if self.folds.hidden is None:
            copies = disturbed(self.key, frames[self.folds.examples], setting.zoom is not None)
            frames = np.concatenate([frames, copies])
        return front, _Features(frames, features(front, frames))

    def _moments(self, setting: Setting) -> Moments | None:
        if setting.zoom is None or self.moments is None:
            return None
        return replace(self.moments, zoom=setting.zoom)

    def _sizes(self, setting: Setting) -> tuple[tuple[int, ...], float]:
        """A frame's size in pixels, and the factor by which its grid of cells is then shrunk."""
        native = self.usual
        if setting.zoom is not None and self.moments is not None:
            native = np.full(2, 2 * self.moments.extent * self.moments.radius / self.shrinking)
        most_aspect = 1 if self.turns_far else _MOST_ASPECT
        native = np.maximum(native, native.max() / most_aspect)
        side, front = math.sqrt(native.prod()), resolve(setting.front_end)
        stride, wanted = max(front.stride, _STRIDE), min(side, _LARGEST_SIDE)
        if front.is_local:
            wanted = min(side * min(setting.detail, 1), _FIRST_CELLS * stride * setting.detail)
        least = _FEWEST_CELLS * stride
        # Multiples of two cells leave few shapes to compile.
        steps = np.maximum(np.rint(native * max(wanted, least) / side / (2 * stride)), 2)
        size = tuple((steps.astype(int) * 2 * stride).tolist())
        return size, 1.0 if front.is_local else setting.detail


def _without_copies(pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each picture once. One that was held out would otherwise be matched with its own copy."""
    digests = ((x.shape, hashlib.sha256(x.tobytes()).digest()) for x in pictures)
    return list(dict(zip(digests, pictures, strict=True)).values())


def _with_front_end(kind: Any) -> dict[str, Any]:
    """A front end and its first stiffness. Fine detail could be bent to fit anything."""
    return {"front_end": kind, "stiffness": _STIFFNESSES[-1 if resolve(kind).log else 0]}


def _fitted(option: FrontEndOption, frames: np.ndarray, turning: bool) -> AbstractFrontEnd:
    """The front end of an option, at the stride that suits it."""
    front = resolve(option)
    if not front.is_local:
        stride = max(round(math.sqrt(math.prod(frames.shape[1:3])) / _FIRST_CELLS), 1)
        return fit_front_end(option, frames, stride=stride)
    if front.orientations == front.channels:
        # Whitening sharpens gradients, which then match less well from one example to another.
        recipe = Recipe(_STRIDE, blur=1.0, whitening="none", orientations=12 if turning else 8)
        return build(option, Sample.of(frames), recipe)
    # Uneven light hides all but the finest detail, which is what a logarithm is for.
    return fit_front_end(option, frames, stride=1 if front.log else _STRIDE)
