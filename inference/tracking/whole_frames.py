"""The first pass with a detector: every frame is parsed whole."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit

from compjax.core.boxes import centered, centers
from compjax.core.mipmap import Frames
from compjax.core.pytrees import take
from compjax.inference.tracking.candidates import FAINTEST, Candidates, n_kept, tracks_through
from compjax.inference.tracking.likeness import likenesses
from compjax.inference.tracking.series import runs_between_leaps, smoothed
from compjax.inference.tracking.settings import Settings
from compjax.inference.voting.sizes import best_reading, gain_of
from compjax.scenes import Motion, Node, Parse, Tracks

_SURVEY_EVERY = 16  # Frames, until one shows a sure object.
_LEAST_GROWTH = 0.01


class _Frame(NamedTuple):
    """What is kept of a frame."""

    candidates: Candidates
    scale: Float[np.ndarray, " candidate"]
    visible: Float[np.ndarray, " candidate"]


class _State(NamedTuple):
    """The number of frames so far, and which reading of the objects' size holds, or -1."""

    n_frames: int = 0
    reading: int = -1


@dataclass(frozen=True, eq=False)
class WholeSearch:
    """A `Searcher` for objects without parts.

    Attributes:
        parse: From a picture, scales, a `threshold` and `n_objects` to its objects, best first.
        kinds: What they may be called.
        shape: The rows and columns of a frame.
        readings: Scales to choose among, from the largest. A film's objects are often further off
            than those of training, and the first frame that shows one surely decides.
    """

    parse: Callable[..., Parse]
    kinds: tuple[str, ...]
    shape: tuple[int, ...]
    settings: Settings
    readings: Sequence[Any] = (None,)
    block: int = 1

    def blank(self) -> tuple[_State, _Frame]:
        """The state before the first frame, and a frame with no candidates."""
        return _State(), self._packed(np.zeros((1, 1, 1)), Parse((), (), (1, 1)))

    def begin(self, picture: np.ndarray) -> tuple[_State, _Frame]:
        """Search the first frame. Objects of a known number start there, whatever they score."""
        return self._search(_State(), picture, self.settings.n_objects)

    def advance(
        self, state: _State, pictures: list[np.ndarray], elapsed: list[float]
    ) -> tuple[_State, list[_Frame]]:
        """Search some more frames, each by itself."""
        found = []
        for picture in pictures:
            state, frame = self._search(state, picture)
            found.append(frame)
        return state, found

    def tracks(
        self, state: _State, film: list[_Frame], elapsed: Float[np.ndarray, " frame"]
    ) -> Tracks:
        """Filter and smooth over the candidates of all the frames."""

        def nodes(frames: np.ndarray, rows: np.ndarray, motion: Motion) -> list[Node]:
            found = [take(film[x], row) for x, row in zip(frames, rows, strict=True)]
            middles, sizes = np.stack([(x.candidates.center, x.candidates.size) for x in found], 1)
            runs = runs_between_leaps(frames, middles / np.sqrt(np.median(sizes.prod(axis=1))))
            boxes = np.vstack([_steadied(frames[x], middles[x], sizes[x], motion) for x in runs])
            return list(map(self._node, found, boxes))

        return tracks_through(
            [x.candidates for x in film], elapsed, nodes, self.shape, self.settings
        )

    def _node(self, found: _Frame, box: np.ndarray) -> Node:
        (score, kind, *_), center = found.candidates, tuple((centers(box) - 0.5).tolist())
        more: Any = {
            "probability": float(expit(score)),
            "size": tuple(box[2:].tolist()),
            "visible": float(found.visible),
        }
        return Node(
            self.kinds[kind],
            float(score),
            tuple(box.tolist()),
            center,
            float(found.scale),
            {},
            **more,
        )

    def _search(
        self, state: _State, picture: np.ndarray, count: int | None = None
    ) -> tuple[_State, _Frame]:
        number, reading = state
        surveys = reading < 0 and number % _SURVEY_EVERY == 0
        least = min(self.settings.threshold, 0) - FAINTEST
        try:
            tried = self.readings if surveys else [self.readings[max(reading, 0)]]
            parses = [self.parse(picture, x, threshold=least, n_objects=count) for x in tried]
        except ValueError as error:
            raise ValueError(f"frame {number}: {error}") from None
        scores = [np.array([x.score for x in own.objects]) for own in parses]
        if surveys and any(map(gain_of, scores)):
            reading = best_reading(scores)
        return _State(number + 1, reading), self._packed(picture, parses[max(reading, 0) * surveys])

    def _packed(self, picture: np.ndarray, parse: Parse) -> _Frame:
        nodes = parse.objects[: n_kept([x.score for x in parse.objects], self.settings)]
        boxes = np.reshape([x.box for x in nodes], (-1, 4))
        kinds = np.array([self.kinds.index(x.kind) for x in nodes], int)
        score, scale, visible = np.reshape(
            [(x.score, x.scale, x.visible) for x in nodes], (-1, 3)
        ).T
        looks = likenesses(
            picture, Frames(centers(boxes), boxes[:, None, 2:] / 2 * np.eye(2)), parse.owners
        )
        return _Frame(
            Candidates(score, kinds, centers(boxes) - 0.5, boxes[:, 2:], 0 * score, looks),
            scale,
            visible,
        )


def _steadied(
    frames: Int[np.ndarray, " box"],
    middles: Float[np.ndarray, "box 2"],
    sizes: Float[np.ndarray, "box 2"],
    motion: Motion,
) -> Float[np.ndarray, "box 4"]:
    """One object's boxes without their jitter."""
    steps = frames - frames[0]
    values, seen = np.zeros((steps[-1] + 1, 4)), np.zeros(steps[-1] + 1, bool)
    values[steps], seen[steps] = np.hstack([middles, np.log(sizes)]), True
    swerve = motion.acceleration**2 + 2 * motion.drift**2 + 1e-6
    middles = smoothed(values[:, :2], seen / (motion.jitter**2 + 1e-6), (1, -2, 1), swerve)
    # Jitter shows as a step that the next one takes back.
    changes = np.diff(values[:, 2:], axis=0)[seen[1:] & seen[:-1]]
    square, product = (np.sum(x) / max(x.size, 1) for x in (changes**2, changes[1:] * changes[:-1]))
    jitter, growth = max(-product, 1e-9), max(square + 2 * product, _LEAST_GROWTH**2)
    log_sizes = smoothed(
        values[:, 2:], seen / jitter, (-1, 1), min(growth, motion.growth**2 + _LEAST_GROWTH**2)
    )
    return centered(middles[steps] + 0.5, np.exp(log_sizes[steps])).round(6)
