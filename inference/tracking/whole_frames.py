"""The first pass with a detector whose scores are calibrated: every frame is parsed whole.

A score is log-odds, and the filter wants a log-ratio. So the prior odds of one place are taken
off: the frame's expected number of objects, over its number of places.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit

from compjax.core.boxes import centers, sides
from compjax.core.chunking import padded_length
from compjax.core.logs import IMPOSSIBLE
from compjax.core.pytrees import take
from compjax.inference.tracking.settings import Settings
from compjax.inference.tracking.smoothing import tracks_of
from compjax.inference.tracking.state import FIRST_SLOTS, Detections, Grid, check_room
from compjax.scenes import Node, Parse, Tracks

_FAINTEST = 4.0  # Nats below the threshold, down to which a candidate can carry a track on.
_SPARE = 16  # A frame keeps so many faint candidates, and one more for each object.
# Boxes lie on no lattice. These steps, in an object's side and in log-size, stand for their error.
_PLACE_STEP, _SIZE_STEP = 0.1, 0.25


class _Frame(NamedTuple):
    """What is kept of a frame: its candidates, best first."""

    box: Float[np.ndarray, "candidate 4"]
    kind: Int[np.ndarray, " candidate"]
    score: Float[np.ndarray, " candidate"]
    scale: Float[np.ndarray, " candidate"]
    visible: Float[np.ndarray, " candidate"]


@dataclass(frozen=True, eq=False)
class WholeSearch:
    """A `Searcher` for objects without parts. Its state is the number of frames so far.

    Attributes:
        parse: From a picture, and a `threshold` or `n_objects`, to its objects, best first.
        kinds: What they may be called.
        shape: The rows and columns of a frame.
    """

    parse: Callable[..., Parse]
    kinds: tuple[str, ...]
    shape: tuple[int, ...]
    settings: Settings
    block: int = 1

    def blank(self) -> tuple[int, _Frame]:
        """The state before the first frame, and a frame with no candidates."""
        return 0, self._packed(())

    def begin(self, picture: np.ndarray) -> tuple[int, _Frame]:
        """Search the first frame. Objects of a known number start there, whatever they score."""
        return 1, self._search(picture, 0, self.settings.n_objects)

    def advance(
        self, state: int, pictures: list[np.ndarray], elapsed: list[float]
    ) -> tuple[int, list[_Frame]]:
        """Search some more frames, each by itself."""
        return state + len(pictures), [self._search(x, i) for i, x in enumerate(pictures, state)]

    def tracks(
        self, state: int, film: list[_Frame], elapsed: Float[np.ndarray, " frame"]
    ) -> Tracks:
        """Filter and smooth over the candidates of all the frames."""
        threshold, n_objects, motion = self.settings
        starts = [x.score > threshold for x in film]
        if n_objects:
            first = np.argmax([len(x.score) > 0 for x in film])
            starts = [np.full(len(x.score), i == first) for i, x in enumerate(film)]
        lengths = np.concatenate([sides(x.box[own]) for x, own in zip(film, starts, strict=True)])
        size = float(np.median(lengths if len(lengths) else self.shape))
        step = _PLACE_STEP * size
        steps, shape = np.array([step, step, _SIZE_STEP, 0]), np.array(self.shape, float)
        arrays: Any = {"steps": steps, "shape": shape, "n_poses": np.array(shape.prod() / step**2)}
        grid = Grid(**arrays, radius=size / 2)

        def node_at(frame: int, row: int) -> Node:
            box, kind, score, scale, visible = (x.tolist() for x in take(film[frame], row))
            center = tuple((centers(np.array(box)) - 0.5).tolist())
            more: Any = {"probability": float(expit(score)), "size": tuple(box[2:])}
            return Node(
                self.kinds[kind], score, tuple(box), center, scale, {}, visible=visible, **more
            )

        detections = [self._detections(*x, grid) for x in zip(film, starts, strict=True)]
        slots = n_objects or padded_length(max(int(x.sum()) for x in starts), FIRST_SLOTS)
        guess = self.settings.first_motion(size, step)
        return tracks_of(detections, elapsed, node_at, guess, grid, slots, motion is None)

    def _search(self, picture: np.ndarray, number: int, count: int | None = None) -> _Frame:
        threshold, n_objects, _ = self.settings
        try:
            found = self.parse(picture, threshold=min(threshold, 0) - _FAINTEST, n_objects=count)
        except ValueError as error:
            raise ValueError(f"frame {number}: {error}") from None
        check_room(n_objects or sum(x.score > threshold for x in found.objects))
        n_likely = n_objects or sum(x.score > min(threshold, 0) for x in found.objects)
        return self._packed(found.objects[: 2 * n_likely + _SPARE])

    def _packed(self, nodes: tuple[Node, ...]) -> _Frame:
        boxes = np.reshape([x.box for x in nodes], (-1, 4))
        kinds = np.array([self.kinds.index(x.kind) for x in nodes], int)
        return _Frame(
            boxes, kinds, *np.reshape([(x.score, x.scale, x.visible) for x in nodes], (-1, 3)).T
        )

    def _detections(self, frame: _Frame, may_start: np.ndarray, grid: Grid) -> Detections:
        count = len(frame.score)
        log_prior = np.log(max(expit(frame.score).sum(), 1) / grid.n_poses)
        log_birth = log_prior - (0 if self.settings.n_objects else self.settings.threshold)
        log_scale = np.log(sides(frame.box) / (2 * grid.radius))
        fields: Any = {
            "pose": np.column_stack([centers(frame.box) - 0.5, log_scale, np.zeros(count)]),
            "mirrored": np.zeros(count, bool),
            "kind": frame.kind,
            "log_ratio": frame.score - log_prior,
            "log_birth": np.where(may_start, log_birth, IMPOSSIBLE),
            "site": np.arange(count),  # The detector has chosen among rivals already.
        }
        return Detections(**fields)
