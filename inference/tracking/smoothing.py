"""From each frame's detections to paths, by forward-backward smoothing.

The smoothing is over which hypothesis holds in each frame.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from compjax.core.chunking import padded_length
from compjax.core.compiling import stage
from compjax.core.matching import einsum
from compjax.inference.tracking.filtering import filter_frames
from compjax.inference.tracking.state import (
    HIDDEN,
    MAX_OBJECTS,
    Beliefs,
    Detections,
    Grid,
    Trace,
)
from compjax.scenes.writing.motion import Motion, is_lasting

HYPOTHESES = 16  # For each object. More keep doubts open longer, and a trace grows as their square.

_BLOCK = 64  # Frames in one scan. All films share its program.
_LEAST_CAPACITY = (
    32  # Rows of detections in a frame. It is padded to a power of 2, for few programs.
)
# A doubtful detection still places an object better than coasting does.
_LEAST_P_DETECTED = 0.2


class Path(NamedTuple):
    """One object from the frame `first` until its slot is given to another.

    Attributes:
        visible: The smoothed chance that it is visible, and `exists` that it is there at all.
        detection: Its likeliest detection, or `HIDDEN`.
        center: The filter's place for it, under its likeliest hypothesis.
        swap: The chance that from here on it is another object than before.
    """

    first: int
    visible: Float[np.ndarray, " frame"]
    exists: Float[np.ndarray, " frame"]
    detection: Int[np.ndarray, " frame"]
    center: Float[np.ndarray, "frame 2"]
    swap: Float[np.ndarray, " frame"]


@stage("glue")
def smooth_frames(
    after: Float[Array, "slot state"], is_last: Bool[Array, " slot"], traces: Trace, real: Array
) -> tuple[tuple[Array, Array], Float[Array, "frame slot state"]]:
    """The backward pass: the probability of each state, given the whole film.

    Args:
        after: That probability in the last of these frames, as the frames after them give it.
        is_last: The slots whose object has no later frame, for which the filtered weights stand.
        traces: The filter's, for some frames.
        real: Which of those are not padding.

    Returns:
        `after` and `is_last` for the frames before these, and the probabilities.
    """

    def step(carry: tuple[Array, Array], frame: tuple[Trace, Array]) -> Any:
        (after, is_last), (trace, real) = carry, frame
        smoothed = jnp.where(is_last[:, None], trace.weights, after)
        before = einsum("sn,snb->sb", smoothed, trace.ancestors)
        return (before, trace.born | ~real), smoothed

    return jax.lax.scan(step, (after, is_last), (traces, real), reverse=True)


def smoothed_paths(
    film: Sequence[Detections],
    elapsed: Float[np.ndarray, " frame"],
    motion: Motion,
    grid: Grid,
    slots: int,
) -> Iterator[Path]:
    """The forward pass and then the backward one, a block of frames at a time."""
    capacity = padded_length(max(len(x.site) for x in film), _LEAST_CAPACITY)
    starts, checkpoints = range(0, len(film), _BLOCK), [Beliefs.empty(slots, HYPOTHESES)]
    intervals = np.pad(elapsed, (0, _BLOCK), constant_values=1)

    def filtered(start: int, beliefs: Beliefs) -> Any:
        block = _padded_block(film[start : start + _BLOCK], capacity)
        steps = intervals[start : start + _BLOCK]
        return jax.device_get(filter_frames(motion, grid, beliefs, block, steps))

    # Traces are large, so the backward pass works out each block's again.
    for start in starts:
        beliefs, trace = filtered(start, checkpoints[-1])
        # Under the learned motion a lost object may hold its slot longer than in the first pass.
        if trace.crowded.any() and not is_lasting(motion) and slots < MAX_OBJECTS:
            yield from smoothed_paths(film, elapsed, motion, grid, 2 * slots)
            return
        checkpoints.append(beliefs)
    checkpoints.pop()
    carry: Any = np.zeros((slots, HYPOTHESES + 1)), np.ones(slots, bool)
    blocks = []
    for start in reversed(starts):
        _, trace = filtered(start, checkpoints.pop())
        carry, weights = smooth_frames(*carry, trace, start + np.arange(_BLOCK) < len(film))
        summary = _path_columns(trace, np.asarray(weights)[..., :-1])
        blocks.append((trace.born, trace.detection[..., 0].copy(), *summary))
    born, likeliest, *columns = (
        np.concatenate(x[::-1])[: len(film)] for x in zip(*blocks, strict=True)
    )
    for slot in range(slots):
        ends = [*np.flatnonzero(born[:, slot]).tolist(), len(film)]
        for first, last in itertools.pairwise(ends):
            visible, exists, detection, center = (x[first:last, slot] for x in columns)
            path = Path(first, visible, exists, detection, center, swap=np.zeros(last - first))
            if (path.detection == HIDDEN).all():  # It still needs a box, from where it began.
                path.detection[0] = likeliest[first, slot]
            if is_lasting(motion) or path.visible.max() > 0.5:
                yield path


def _padded_block(frames: Sequence[Detections], capacity: int) -> Detections:
    block = jax.tree.map(lambda x: np.stack([x] * _BLOCK), Detections.none(capacity))
    for index, frame in enumerate(frames):
        for target, values in zip(block, frame, strict=True):
            target[index, : len(values)] = values
    return block


def _path_columns(trace: Any, weights: Float[np.ndarray, "frame slot hypothesis"]) -> tuple:
    """The fields of `Path`, for every frame and slot."""
    detected = weights * (trace.detection >= 0)
    visible = np.clip(np.sum(weights, axis=-1, where=trace.detection != HIDDEN), 0, 1)
    is_shown = detected.sum(axis=-1) > _LEAST_P_DETECTED
    best = np.where(is_shown, detected.argmax(axis=-1), weights.argmax(axis=-1))
    index = (*np.indices(best.shape), best)
    detection = np.where(is_shown, trace.detection[index], HIDDEN)
    return visible, weights.sum(axis=-1), detection, trace.center[index]
