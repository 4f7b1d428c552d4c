"""The first pass with landmarks: a look where each object was, and now and then everywhere."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from compjax.core.boxes import best_matches
from compjax.core.mipmap import Frames
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.inference.tracking.candidates import FAINTEST, Candidates, n_kept, tracks_through
from compjax.inference.tracking.likeness import LENGTH, likenesses
from compjax.inference.tracking.modes import steadied
from compjax.inference.tracking.settings import Settings
from compjax.inference.voting.finding import joined
from compjax.inference.voting.points.chances import MODES
from compjax.inference.voting.points.parsing import Placed
from compjax.inference.voting.points.placer import (
    Figures,
    Placer,
    Sighting,
    about,
    everywhere,
    search,
    sighting_of,
)
from compjax.inference.voting.points.shapes import Alignment, as_complex, as_pairs
from compjax.scenes import Motion, Node, Tracks
from compjax.scenes.chart.lattice import count_turns

_FOLLOWED = -2.0  # What scores more is looked for in the next frame.
_SAME = 0.3  # The overlap of an object's square with that in the frame before.


class _Frame(NamedTuple):
    """What is kept of a frame."""

    placed: Placed
    likeness: Float[np.ndarray, "candidate feature"]


class _State(NamedTuple):
    """The frames to look in next; the film's zoom, or 0 until an object shows it; and the count."""

    boxes: Float[np.ndarray, "box 5"]
    zoom: float = 0.0
    n_sure: int = 0


@dataclass(frozen=True, eq=False)
class PointSearch:
    """A `Searcher` for landmarks. The last frame of each `block` is searched whole."""

    placer: Placer
    kind: str
    names: tuple[str, ...]
    views: Sequence[Pose]
    shape: tuple[int, ...]
    settings: Settings
    block: int

    def blank(self) -> tuple[_State, _Frame]:
        """The state before the first frame, and a frame with no candidates."""
        none, points = np.zeros(0), np.zeros((0, len(self.names), MODES))
        pose, places = np.zeros((0, 4)), np.zeros((*points.shape, 2))
        placed = Placed(none, pose, none > 0, places, points, points, points[..., 0])
        return _State(np.zeros((0, 5))), _Frame(placed, np.zeros((0, LENGTH), "f"))

    def begin(self, picture: np.ndarray) -> tuple[_State, _Frame]:
        """Search the first frame. Objects of a known number start there, whatever they score."""
        figures, zoom = search(self.placer, picture, self.views, self._count)
        frame = take(self._frame(picture, figures), slice(self.settings.n_objects))
        return self._after(figures, zoom), frame

    def advance(
        self, state: _State, pictures: list[np.ndarray], elapsed: list[float]
    ) -> tuple[_State, list[_Frame]]:
        """Follow the objects through a block, and any newcomer back from its last frame."""
        placer, views, last = self.placer, self.views, len(pictures) - 1
        found: list[Any] = [None] * len(pictures)

        @functools.cache
        def sighting(index: int) -> Sighting:
            return sighting_of(placer, pictures[index], state.zoom, views)

        def follow(index: int, boxes: Alignment) -> None:
            if count := len(boxes.center):
                more = about(placer, sighting(index), boxes, count, headed=placer.shape.turns)
                found[index] = _together(found[index], more)

        if not state.zoom:
            found[last], zoom = search(placer, pictures[last], views, self._count)
            state = self._after(found[last], zoom)
        else:
            for index in range(len(pictures)):
                follow(index, _unpacked(state.boxes))
                # An object that has just been lost may only have outrun its box.
                if index == last or self._n_sure(found[index]) < state.n_sure:
                    whole = everywhere(placer, sighting(index), state.zoom, views, self._count)
                    found[index] = _together(found[index], whole)
                state = self._after(found[index], state.zoom) if found[index] else state
        for index in reversed(range(last)):
            if state.zoom and found[index + 1]:
                follow(index, self._newcomers(found[index], found[index + 1]))
        each = zip(pictures, found, strict=True)
        return state, [self._frame(x, own) if own else self.blank()[1] for x, own in each]

    def tracks(
        self, state: _State, film: list[_Frame], elapsed: Float[np.ndarray, " frame"]
    ) -> Tracks:
        """Filter and smooth over the objects of all the frames, and then over their points."""
        tolerance = float(self.placer.chances.tolerance)

        def nodes(frames: np.ndarray, rows: np.ndarray, motion: Motion) -> list[Node]:
            own = joined([take(film[x].placed, [row]) for x, row in zip(frames, rows, strict=True)])
            own = steadied(own, np.cumsum(elapsed)[frames], tolerance)
            return [
                take(own, i).node(self.kind, self.names, tolerance, given=True)
                for i in range(len(rows))
            ]

        def candidates(frame: _Frame) -> Candidates:
            score, pose = frame.placed.score, frame.placed.pose
            size = 2 * self.placer.shape.unit * np.exp(pose[:, [2, 2]])
            return Candidates(
                score, np.zeros(len(score), int), pose[:, :2], size, pose[:, 3], frame.likeness
            )

        turns = self.placer.shape.turns or count_turns(self.views) > 1
        return tracks_through(
            list(map(candidates, film)), elapsed, nodes, self.shape, self.settings, turns
        )

    @property
    def _count(self) -> int:
        return self.settings.n_objects or 1

    def _n_sure(self, figures: Figures | None) -> int:
        return len(self._followed(figures, 0.0).center) if figures else 0

    def _newcomers(self, earlier: Figures | None, later: Figures) -> Alignment:
        """The frames about the sure figures of one picture that the one before lacks."""
        boxes = self._followed(later, 0.0)
        known = self._followed(earlier).squares if earlier else np.zeros((0, 4))
        return take(boxes, best_matches(boxes.squares, known)[1] < _SAME)

    def _followed(self, figures: Figures, margin: float = _FOLLOWED) -> Alignment:
        """The rough look's frames about the figures whose scores pass a margin."""
        boxes, poses = take(
            figures[:2], self.placer.log_odds(figures) > margin - self.settings.benefit
        )
        heading = poses.factor if self.placer.shape.turns else boxes.factor
        return Alignment(poses.center, heading * np.abs(poses.factor / heading), boxes.mirrored)

    def _after(self, figures: Figures, zoom: float) -> _State:
        boxes = self._followed(figures)
        is_known = len(boxes.center) or len(self.placer.sizes.zooms(self.shape)) == 1
        return _State(_packed(boxes), zoom if is_known else 0.0, self._n_sure(figures))

    def _frame(self, picture: np.ndarray, figures: Figures) -> _Frame:
        placed = Placed.of(self.placer, figures, count_turns(self.views))
        order = np.argsort(-placed.score, kind="stable")
        if not self.settings.n_objects:
            order = order[placed.score[order] > min(self.settings.threshold, 0) - FAINTEST]
        frame = _Frame(placed, likenesses(picture, _bodies(self.placer, figures.poses)))
        return take(frame, order[: n_kept(placed.score[order], self.settings)])


def _bodies(placer: Placer, poses: Alignment) -> Frames:
    """Frames that hug the usual points of some objects, along the shape's own axes."""
    mean = np.asarray(placer.shape.mean)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(mean.T, bias=True)) + 0.05 * np.eye(2))
    frames = poses.frames(1.0)
    return Frames(
        frames.places(mean.mean(axis=0)[None])[:, 0],
        frames.matrix @ (axes * 1.5 * np.sqrt(variances))[:, ::-1],
    )


def _together(first: Figures | None, second: Figures) -> Figures:
    if not first:
        return second
    both = joined([first, second])
    return both.selected(followed=np.arange(len(both.strength)) < len(first.strength))


def _packed(boxes: Alignment) -> Float[np.ndarray, "box 5"]:
    """As real numbers, which can be kept in a file."""
    return np.column_stack([as_pairs(boxes.center), as_pairs(boxes.factor), boxes.mirrored])


def _unpacked(rows: Float[np.ndarray, "box 5"]) -> Alignment:
    return Alignment(as_complex(rows[:, :2]), as_complex(rows[:, 2:4]), rows[:, 4] > 0)
