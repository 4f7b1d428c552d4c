"""The first pass for one marked object, and the track that is made of it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy import ndimage, special

from compjax.core.poses import Pose
from compjax.front_ends.base import AbstractFrontEnd
from compjax.inference.tracking import single_object
from compjax.inference.tracking.appearance import PARTS, SIDE, Appearance
from compjax.inference.tracking.assembling import tracks_of
from compjax.inference.tracking.filtering import filter_step
from compjax.inference.tracking.palette import Palette
from compjax.inference.tracking.regions import view_frame
from compjax.inference.tracking.settings import Settings
from compjax.inference.tracking.single_object import FrameResult
from compjax.inference.tracking.smoothing import HYPOTHESES
from compjax.inference.tracking.state import Beliefs, Detections, Grid
from compjax.io.schema import check_finite, check_range
from compjax.io.storage import storable
from compjax.scenes import Motion, Node, Track, Tracks
from compjax.scenes.results.tracks import hidden_at
from compjax.scenes.writing.tables import Tables

_MAY_BE_0 = ("color_gain", "smooths_parts")


@storable("following")
@dataclass(frozen=True)
class Following:
    """The numbers by which one marked object is followed.

    The first eight are the first pass's `Motion`, with lengths as shares of the object's size. A
    hand-held camera jerks, so much of the motion is drift, and velocity is soon forgotten.

    Attributes:
        marked_log_ratio: That of the marked box: about that of a perfect match.
        even_memory: Any background has up to about this share of the s that the marked frame's
            templates expect. There, the odds are even that the track has drifted.
        memory_width: The change in that share that is worth a nat.
        memory_frames: The deviation of the Gaussian under which it is smoothed.
        color_gain: The nats for a box whose pixels all have the object's colours, against one with
            none.
        learns_every: While the object is sure, its pose and templates are refined in one of so many
            frames, which takes most of the time.
        smooths_parts: Whether the quarters' places are smoothed over time.
    """

    acceleration: float = 0.06
    drift: float = 0.2
    jitter: float = 0.03
    speed: float = 0.2
    persistence: float = 0.8
    p_hide: float = 0.01
    p_show: float = 0.1
    p_jump: float = 0.01
    marked_log_ratio: float = 50.0
    even_memory: float = 0.25
    memory_width: float = 0.09
    memory_frames: float = 3.0
    color_gain: float = 0.0
    learns_every: int = 1
    smooths_parts: bool = False

    def motion(self, size: float) -> Motion:
        """The first pass's motion, for an object with sides of about `size` pixels."""
        own = vars(self)
        lengths = {x: own[x] * size for x in ("acceleration", "drift", "jitter", "speed")}
        rates = {x: own[x] for x in ("persistence", "p_hide", "p_show", "p_jump")}
        return Motion(**lengths, **rates, p_leave=0.0)

    def _check_stored(self) -> None:
        check_finite(self)
        check_range("color_gain", self.color_gain, 0, 1e6)
        if not all(x > 0 for name, x in vars(self).items() if name not in _MAY_BE_0):
            raise ValueError("its numbers must be above 0")


class _State(NamedTuple):
    """After the frame `number`, whose result was `last`."""

    appearance: Appearance
    palette: Palette
    beliefs: Beliefs
    last: FrameResult
    number: int


@dataclass(frozen=True, eq=False)
class MarkedSearch:
    """A `Searcher` for the object in `box` of the first frame, in a film of this `size`."""

    appearance: Appearance
    front_end: AbstractFrontEnd
    tables: Tables
    box: tuple[float, ...]
    kind: str
    size: tuple[int, ...]
    following: Following
    block: int = 1

    def blank(self) -> tuple[_State, FrameResult]:
        """The state before the first frame, and that frame's result."""
        first, palette = self._first, Palette(0.0, 0.0, *np.zeros((3, 2)))
        return _State(self.appearance, palette, Beliefs.empty(1, HYPOTHESES), first, 0), first

    def begin(self, picture: np.ndarray) -> tuple[_State, FrameResult]:
        """The first frame needs no search."""
        state, first = self.blank()
        beliefs, _ = filter_step(self._motion, self._grid, state.beliefs, first.detections)
        palette = Palette.of(picture, *pose_of(self.box))
        return state._replace(palette=palette, beliefs=jax.device_get(beliefs)), first

    def advance(
        self, state: _State, pictures: list[np.ndarray], elapsed: list[float]
    ) -> tuple[_State, list[FrameResult]]:
        """Follow the object through some more frames."""
        results = []
        for picture, interval in zip(pictures, elapsed, strict=True):
            state = self._step(state, picture, interval)
            results.append(state.last)
        return state, results

    def tracks(
        self, state: _State, film: list[FrameResult], elapsed: Float[np.ndarray, " frame"]
    ) -> Tracks:
        """Smooth over the detections of all the frames."""

        def node_at(frame: int, row: int) -> Node:
            return _node(self.kind, film[frame], row, self.appearance.shape, self._first.form)

        def nodes(frames: np.ndarray, rows: np.ndarray, motion: Motion) -> list[Node]:
            return list(map(node_at, frames, rows))

        seen = [x.detections for x in film], None, elapsed
        settings, smooths = Settings(0.0, 1, None), self.following.smooths_parts
        tracks = tracks_of(*seen, nodes, settings, self._motion, self._grid, 1, smooths)
        track = _with_drift_discounted(tracks[0], [x.memory for x in film], self)
        return replace(tracks, tracks=(track,))

    def _step(self, state: _State, picture: np.ndarray, elapsed: float) -> _State:
        appearance, palette, beliefs, last, number = state
        motion, form, shape = self._motion, last.form, appearance.shape
        every = self.following.learns_every
        centers = single_object.squares_to_search(
            beliefs, last.detections, motion, form, appearance, self.size, number, elapsed
        )
        colors = self.following.color_gain * palette.evidence(picture, centers, form, shape, SIDE)
        appearance, beliefs, last, weight = single_object.track_frame(
            self.tables,
            motion,
            self._grid,
            self.appearance,
            appearance,
            beliefs,
            view_frame(self.front_end, picture, centers, form, shape),
            centers,
            self._first.form,
            elapsed,
            colors,
            last,
            every * (number % every == 0),
        )
        if weight:
            row = beliefs.detection[
                0, np.argmax(np.where(beliefs.detection[0] >= 0, beliefs.log_weight[0], -np.inf))
            ]
            palette = palette.updated(
                picture, np.asarray(last.detections.pose[row, :2]), last.form, weight
            )
        return _State(appearance, palette, beliefs, last, number + 1)

    @cached_property
    def _first(self) -> FrameResult:
        """The first frame, in which the object is known to be in its box."""
        (center, form), shape = pose_of(self.box), self.appearance.shape
        detections = Detections.none(single_object.PEAKS)
        detections.pose[0, :3] = (*center, np.log(_cell_size(form, shape)))
        detections.log_ratio[0], detections.log_birth[0] = self.following.marked_log_ratio, 0
        return single_object.unrefined(detections, form, self.appearance, memory=1.0)

    @cached_property
    def _motion(self) -> Motion:
        return self.following.motion(float(np.exp(self._first.form[:2].mean())))

    @cached_property
    def _grid(self) -> Grid:
        """A detection's log-scale is that of its cell, and the filter follows only its place."""
        n_poses = math.prod(self.size) / _cell_size(self._first.form, self.appearance.shape) ** 2
        arrays: Any = np.array([1.0, 1, 0, 0]), np.array(self.size, float), np.array(n_poses)
        return Grid(*arrays)


def pose_of(box: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A box's centre, and its form: its log-height, log-width and angle."""
    return np.add(box[:2], np.subtract(box[2:], 1) / 2), np.append(np.log(box[2:]), [0])


def _cell_size(form: np.ndarray, shape: tuple[int, int]) -> float:
    return float(np.exp(form[:2].mean()) / math.sqrt(math.prod(shape)))


def _with_drift_discounted(track: Track, memories: list[float], search: MarkedSearch) -> Track:
    """Lower a track's probability where its templates may have drifted onto the background.

    Adapted templates soon match whatever they follow, but those of the marked frame never do. So
    there are two more factors, each smoothed over a few frames: one for the adapted templates'
    score, and one for `memories`, the match of the marked frame's.
    """
    own, on_target = search.following, search.appearance.adaptation.on_target
    nodes: Any = track.stay_nodes  # It stays for the whole film.
    scores = ndimage.gaussian_filter1d([x.score for x in nodes], 1, mode="nearest")
    brief, lasting = (
        ndimage.gaussian_filter1d(memories, x, mode="nearest") for x in (1, own.memory_frames)
    )
    memory = np.minimum(brief, lasting)
    remembered = special.expit((memory - own.even_memory) / own.memory_width)
    discounted = track.stay_probability * on_target(scores) * remembered
    probability = np.append([1], discounted[1:])  # The first frame was marked.
    shown = (
        node if chance > 0.5 else hidden_at(node, node.center)
        for node, chance in zip(nodes, probability, strict=True)
    )
    return replace(track, stay_probability=probability, stay_nodes=tuple(shown))


def _node(kind: str, found: Any, row: int, shape: tuple[int, int], marked: np.ndarray) -> Node:
    """One detection of a frame, with its parts. `marked` is the form of the first frame's box."""
    size, angle = np.exp(found.form[:2], dtype=float), float(found.form[2])
    turn, scale = Pose(rotation=angle).turn, float(np.exp(np.mean(found.form[:2] - marked[:2])))

    def node(name: str, center: np.ndarray, size: np.ndarray, score: float, **more: Any) -> Node:
        # A marked box seldom has its corners filled, so what turns is the ellipse within it.
        sides = np.linalg.norm(turn * size, axis=1)
        return Node(
            kind=name,
            score=float(score),
            box=(*(center - (sides - 1) / 2).tolist(), *sides.tolist()),
            center=tuple(center.tolist()),
            scale=scale,
            rotation=angle,
            size=tuple(size.tolist()),
            **more,
        )

    center = np.asarray(found.detections.pose[row, :2], float)
    parts = {}
    cell = size / shape
    for name, part, variances in zip(PARTS, found.parts, found.variances, strict=True):
        offset, score = turn @ (part[:2] * size / shape), part[2]
        more = {"present": bool(score > 0), "spread": math.sqrt(variances @ cell**2)}
        parts[name] = node(name, center + offset, size / 2, score, parts={}, **more)
    return node(kind, center, size, found.detections.log_ratio[row], parts=parts)
