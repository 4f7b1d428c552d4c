"""From what each frame showed to whole tracks: filter, smooth, learn the motion, and again."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from compjax.inference.tracking.filtering import (
    HIDDEN,
    Beliefs,
    Grid,
    Sightings,
    filter_frames,
    smooth_frames,
)
from compjax.inference.tracking.noise import learn_motion
from compjax.scenes import Node
from compjax.scenes.motion import Motion, is_lasting
from compjax.scenes.tracks import Track, Tracks, hidden_at

HYPOTHESES = 16

_BLOCK = 64  # Frames in one scan. All films share its program.
_LEAST_ROOM = 32
_ROUNDS = 2  # Of learning the motion. The paths hardly change after that.
# A doubtful sighting still places an object better than coasting does.
_WORTH_SHOWING = 0.2


class Path(NamedTuple):
    """One object from the frame `first` until its slot is given to another.

    Attributes:
        visible: The smoothed chance that it is visible, and `exists` that it is there at all.
        sighting: Its likeliest sighting, or `HIDDEN`.
        center: The filter's place for it, under its likeliest hypothesis.
    """

    first: int
    visible: Float[np.ndarray, " frame"]
    exists: Float[np.ndarray, " frame"]
    sighting: Int[np.ndarray, " frame"]
    center: Float[np.ndarray, "frame 2"]


def tracks_of(
    film: Sequence[Sightings],
    node_at: Callable[[int, int], Node],
    motion: Motion,
    grid: Grid,
    slots: int,
    learns: bool,
) -> Tracks:
    """The tracks through some sightings.

    Args:
        film: Each frame's sightings, on the host and without spare rows.
        node_at: The node for a frame and a row of its sightings.
        motion: The state equation, or the first guess at it.
        grid: The lattice of poses.
        slots: The most objects at once.
        learns: Whether to learn the motion.

    Returns:
        The tracks of objects that are probably visible in some frame, best first.
    """
    guess, paths = motion, list(smoothed_paths(film, motion, grid, slots))
    for _ in range(_ROUNDS * learns):
        motion = learn_motion(guess, grid, [_poses(film, path) for path in paths])
        paths = list(smoothed_paths(film, motion, grid, slots))
    tracks = sorted((_track(film, node_at, x) for x in paths), key=lambda track: -track.score)
    return Tracks(tuple(tracks), len(film), tuple(map(int, grid.shape)), motion)


def smoothed_paths(
    film: Sequence[Sightings], motion: Motion, grid: Grid, slots: int
) -> Iterator[Path]:
    """The forward pass and then the backward one, a block of frames at a time."""
    room = max(_LEAST_ROOM, 1 << (max(len(x.site) for x in film) - 1).bit_length())
    starts, checkpoints = range(0, len(film), _BLOCK), [Beliefs.empty(slots, HYPOTHESES)]

    def filtered(start: int, beliefs: Beliefs) -> Any:
        block = _block(film[start : start + _BLOCK], room)
        return jax.device_get(filter_frames(motion, grid, beliefs, block))

    # Traces are large, so the backward pass works out each block's again.
    for start in starts[:-1]:
        checkpoints.append(filtered(start, checkpoints[-1])[0])
    carry: Any = np.zeros((slots, HYPOTHESES + 1)), np.ones(slots, bool)
    blocks = []
    for start in reversed(starts):
        _, trace = filtered(start, checkpoints.pop())
        carry, weights = smooth_frames(*carry, trace, start + np.arange(_BLOCK) < len(film))
        summary = _summary(trace, np.asarray(weights)[..., :-1])
        blocks.append((trace.born, trace.sighting[..., 0].copy(), *summary))
    born, likeliest, *columns = (
        np.concatenate(x[::-1])[: len(film)] for x in zip(*blocks, strict=True)
    )
    for slot in range(slots):
        ends = [*np.flatnonzero(born[:, slot]).tolist(), len(film)]
        for first, last in itertools.pairwise(ends):
            path = Path(first, *(x[first:last, slot] for x in columns))
            if (path.sighting == HIDDEN).all():  # It still needs a box, from where it began.
                path.sighting[0] = likeliest[first, slot]
            if is_lasting(motion) or path.visible.max() > 0.5:
                yield path


def _block(frames: Sequence[Sightings], room: int) -> Sightings:
    block = jax.tree.map(lambda x: np.stack([x] * _BLOCK), Sightings.none(room))
    for index, frame in enumerate(frames):
        for target, values in zip(block, frame, strict=True):
            target[index, : len(values)] = values
    return block


def _summary(trace: Any, weights: Float[np.ndarray, "frame slot hypothesis"]) -> tuple:
    """The fields of `Path`, for every frame and slot."""
    seen = weights * (trace.sighting >= 0)
    visible = np.clip(np.sum(weights, axis=-1, where=trace.sighting != HIDDEN), 0, 1)
    is_shown = seen.sum(axis=-1) > _WORTH_SHOWING
    best = np.where(is_shown, seen.argmax(axis=-1), weights.argmax(axis=-1))
    index = (*np.indices(best.shape), best)
    sighting = np.where(is_shown, trace.sighting[index], HIDDEN)
    return visible, weights.sum(axis=-1), sighting, trace.center[index]


def _poses(film: Sequence[Sightings], path: Path) -> tuple[np.ndarray, ...]:
    """What `learn_motion` takes."""
    rows = path.sighting[: 1 + np.flatnonzero(path.visible > 0.5).max(initial=0)]
    poses = [
        film[path.first + i].pose[x] if x != HIDDEN else np.zeros(4) for i, x in enumerate(rows)
    ]
    return np.array(poses), rows != HIDDEN, path.visible[: len(rows)]


def _track(film: Sequence[Sightings], node_at: Callable[[int, int], Node], path: Path) -> Track:
    rows = path.sighting
    seen = np.flatnonzero(rows != HIDDEN)
    found = {i: node_at(path.first + i, rows[i]) for i in seen.tolist()}
    # Between two sightings a hidden object goes straight. After the last, the prediction stands.
    steps, places = np.arange(len(rows)), np.transpose([x.center for x in found.values()])
    centers = np.column_stack([np.interp(steps, seen, axis) for axis in places])
    centers[seen[-1] + 1 :] = path.center[seen[-1] + 1 :]
    latest = seen[np.maximum(np.searchsorted(seen, steps, "right") - 1, 0)]

    nodes: list[Node | None] = [None] * len(film)
    for step in np.flatnonzero((path.exists > 0.5) | (rows != HIDDEN)).tolist():
        nodes[path.first + step] = found.get(step) or hidden_at(found[latest[step]], centers[step])
    probability = np.pad(path.visible, (path.first, len(film) - path.first - len(rows)))
    score = sum(path.visible[i] * film[path.first + i].log_ratio[rows[i]] for i in found)
    return Track(found[seen[0]].kind, probability.astype(float), tuple(nodes), float(score))
