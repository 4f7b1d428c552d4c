"""From a film's detections to its tracks: paths, their motion, their identities, their nodes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from compjax.inference.tracking.identities import relinked
from compjax.inference.tracking.noise import learn_motion
from compjax.inference.tracking.parts import with_smooth_parts
from compjax.inference.tracking.settings import Settings
from compjax.inference.tracking.smoothing import Path, smoothed_paths
from compjax.inference.tracking.state import HIDDEN, LEAST_EXISTENCE, Detections, Grid
from compjax.inference.tracking.stillness import with_stillness_discounted
from compjax.scenes import Node
from compjax.scenes.results.tracks import Track, Tracks, hidden_at
from compjax.scenes.writing.motion import Motion, is_lasting

_ROUNDS = 2  # Of learning the motion. The paths hardly change after that.

# One object's nodes, given some frames, its row of the detections in each, and the motion.
Nodes = Callable[[np.ndarray, np.ndarray, Motion], Sequence[Node]]


def tracks_of(
    film: Sequence[Detections],
    likenesses: Sequence[Float[np.ndarray, "detection feature"]] | None,
    elapsed: Float[np.ndarray, " frame"],
    nodes: Nodes,
    settings: Settings,
    guess: Motion,
    grid: Grid,
    slots: int,
    smooths_parts: bool = True,
) -> Tracks:
    """The tracks through some detections.

    Args:
        film: Each frame's detections, on the host and without spare rows.
        likenesses: What each looks like; or None if there is one object, and no doubt which.
        elapsed: The time before each frame, in usual intervals.
        nodes: What makes the nodes. Their scores are log-odds.
        settings: The user's. Without a motion there, one is learned.
        guess: The state equation, or the first guess at it.
        grid: The lattice of poses.
        slots: The most objects at once in the first pass.
        smooths_parts: False to leave each part where its own frame put it.

    Returns:
        The tracks of objects that are probably visible in some frame, best first.
    """
    learns = settings.motion is None
    motion, paths = guess, list(smoothed_paths(film, elapsed, guess, grid, slots))
    for _ in range(_ROUNDS if learns else 0):
        measured = [_measurements(film, path) for path in paths]
        motion = learn_motion(guess, grid, measured, [elapsed[path.first :] for path in paths])
        paths = list(smoothed_paths(film, elapsed, motion, grid, slots))
    if likenesses is not None:
        paths = relinked(film, likenesses, elapsed, paths, motion, grid)

    tracks, persistences = [], []
    for path in paths:
        seen = np.flatnonzero(path.detection != HIDDEN)
        own = nodes(path.first + seen, path.detection[seen], motion)
        found: list[float] = []
        if smooths_parts:
            own, found = with_smooth_parts(seen, own, None if learns else motion.part_persistence)
        track = _track(film, path, dict(zip(seen.tolist(), own, strict=True)))
        if likenesses is not None:
            track = with_stillness_discounted(track, settings)
        if is_lasting(motion) or track.stay_probability.max() > 0.5:
            tracks.append(track)
            persistences += found
    if persistences:
        motion = replace(motion, part_persistence=float(np.median(persistences)))
    tracks.sort(key=lambda track: -track.score)
    return Tracks(tuple(tracks), len(film), tuple(map(int, grid.shape)), motion)


def _measurements(film: Sequence[Detections], path: Path) -> tuple[np.ndarray, ...]:
    """A path as `learn_motion` takes it, until just after it is last probably visible.

    To leave, an object must first hide, so that step counts towards the chance of hiding.
    """
    rows = path.detection[: 2 + np.flatnonzero(path.visible > 0.5).max(initial=0)]
    poses = [
        film[path.first + i].pose[x] if x != HIDDEN else np.zeros(4) for i, x in enumerate(rows)
    ]
    return np.array(poses), rows != HIDDEN, path.visible[: len(rows)]


def _track(film: Sequence[Detections], path: Path, found: dict[int, Node]) -> Track:
    """A path as a user sees it, with a node for each frame in which its object exists."""
    rows = path.detection
    seen = np.flatnonzero(rows != HIDDEN)
    # Between two detections a hidden object goes straight. After the last, the prediction stands.
    steps, places = np.arange(len(rows)), np.transpose([x.center for x in found.values()])
    centers = np.column_stack([np.interp(steps, seen, axis) for axis in places])
    centers[seen[-1] + 1 :] = path.center[seen[-1] + 1 :]
    latest = seen[np.maximum(np.searchsorted(seen, steps, "right") - 1, 0)]

    has_node = (path.exists > 0.5) | (rows != HIDDEN)
    first, last = np.flatnonzero(has_node | (path.visible > LEAST_EXISTENCE))[[0, -1]].tolist()
    nodes = tuple(
        (found.get(i) or hidden_at(found[latest[i]], centers[i])) if has_node[i] else None
        for i in range(first, last + 1)
    )
    score = sum(path.visible[i] * film[path.first + i].log_ratio[rows[i]] for i in found)
    return Track(
        kind=found[seen[0]].kind,
        stay_probability=path.visible[first : last + 1].astype(float),
        stay_nodes=nodes,
        score=float(score),
        n_before=path.first + first,
        n_after=len(film) - (path.first + last + 1),
        stay_swap=path.swap[first : last + 1],
    )
