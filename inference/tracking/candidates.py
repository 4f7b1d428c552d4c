"""Tracks through the candidates of a model whose scores are calibrated.

A score is log-odds, and the filter wants a log-ratio. So the prior odds of one place are taken
off: the frame's expected number of objects, over its number of places.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit

from compjax.core.chunking import padded_length
from compjax.core.logs import IMPOSSIBLE
from compjax.inference.tracking.assembling import Nodes, tracks_of
from compjax.inference.tracking.settings import Settings
from compjax.inference.tracking.state import FIRST_SLOTS, Detections, Grid, check_room
from compjax.scenes import Tracks

FAINTEST = 4.0  # Nats below the threshold, down to which a candidate can carry a track on.

_SPARE = 16  # A frame keeps so many faint candidates, and one more for each object.
# Poses lie on no lattice. These steps stand for their error: in sides, in log-size and in degrees.
_PLACE_STEP, _SIZE_STEP, _ANGLE_STEP = 0.1, 0.25, 30.0
_P_UNLISTED = 0.02


class Candidates(NamedTuple):
    """A frame's candidates, best first.

    Attributes:
        size: The height and width of each in its own frame.
        likeness: What `likenesses` gives.
    """

    score: Float[np.ndarray, " candidate"]
    kind: Int[np.ndarray, " candidate"]
    center: Float[np.ndarray, "candidate 2"]
    size: Float[np.ndarray, "candidate 2"]
    rotation: Float[np.ndarray, " candidate"]
    likeness: Float[np.ndarray, "candidate feature"]


def n_kept(scores: Sequence[float] | np.ndarray, settings: Settings) -> int:
    """How many of a frame's scores, best first, are worth keeping."""
    threshold, n_objects, _ = settings
    check_room(n_objects or int(np.sum(np.greater(scores, threshold))))
    return 2 * (n_objects or int(np.sum(np.greater(scores, min(threshold, 0))))) + _SPARE


def tracks_through(
    film: Sequence[Candidates],
    elapsed: Float[np.ndarray, " frame"],
    nodes: Nodes,
    shape: tuple[int, ...],
    settings: Settings,
    turns: bool = False,
) -> Tracks:
    """Filter and smooth over the candidates of all the frames."""
    threshold, n_objects, _ = settings
    starts = [x.score > threshold for x in film]
    if n_objects:
        first = np.argmax([len(x.score) > 0 for x in film])
        starts = [np.full(len(x.score), i == first) for i, x in enumerate(film)]
    sizes = np.vstack([x.size[own] for x, own in zip(film, starts, strict=True)])
    height, width = np.median(sizes, axis=0) if len(sizes) else shape
    side = float(np.sqrt(height * width))
    step = _PLACE_STEP * side
    steps = np.array([step, step, _SIZE_STEP, _ANGLE_STEP * turns])
    n_poses = np.prod(shape) / step**2 * (360 / _ANGLE_STEP if turns else 1)
    arrays: Any = {"steps": steps, "shape": np.array(shape, float), "n_poses": np.array(n_poses)}
    grid = Grid(**arrays, p_unlisted=_P_UNLISTED, radius=side / 2, aspect=float(height / width))

    def detections(frame: Candidates, may_start: Bool[np.ndarray, " candidate"]) -> Detections:
        count = len(frame.score)
        log_prior = np.log(max(expit(frame.score).sum(), 1) / n_poses)
        log_scale = np.log(frame.size.prod(axis=1) / side**2) / 2
        # A faint likeness lasts as an object does, so it gains little by being where it was.
        trust = np.minimum(2 * expit(frame.score + settings.benefit), 1)
        fields: Any = {
            "pose": np.column_stack([frame.center, log_scale, frame.rotation * turns]),
            "mirrored": np.zeros(count, bool),
            "kind": frame.kind,
            "log_ratio": frame.score - trust * log_prior,
            "log_birth": np.where(
                may_start, log_prior - (0 if n_objects else threshold), IMPOSSIBLE
            ),
            "site": np.arange(count),  # The model has chosen among rivals already.
        }
        return Detections(**fields)

    slots = n_objects or padded_length(max(int(x.sum()) for x in starts), FIRST_SLOTS)
    seen = list(map(detections, film, starts)), [x.likeness for x in film], elapsed
    return tracks_of(*seen, nodes, settings, settings.first_motion(side, step), grid, slots)
