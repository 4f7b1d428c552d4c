"""The time of each frame, from time stamps that may be missing, misplaced or start again."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

USUAL_RATE = 25.0  # For a film that states none.

_SAME_RATE = 0.02  # Stamps in whole milliseconds move a short film's mean rate about this much.
_SLACK = 0.25  # Of a frame.


def stated_rate(stream: Any) -> float:
    """The frames a second by the headers. A raw stream has them only in the codec's."""
    stated = stream.codec_context.framerate or stream.guessed_rate or stream.average_rate
    return float(stated or USUAL_RATE)


def mean_rate(stream: Any, times: Float[np.ndarray, " frame"]) -> float:
    """The frames a second by their times; or by the header, which is exact, where it agrees."""
    if len(times) < 2:
        return stated_rate(stream)
    measured = float((len(times) - 1) / (times[-1] - times[0]))
    stated = (float(x) for x in (stream.average_rate, stated_rate(stream)) if x)
    return next((x for x in stated if math.isclose(x, measured, rel_tol=_SAME_RATE)), measured)


def count_faults(stamps: Sequence[int | None]) -> int:
    """How many of the stamps that are there fail to advance."""
    known = (stamp for stamp in stamps if stamp is not None)
    return sum(later <= earlier for earlier, later in itertools.pairwise(known))


def mended_times(seconds: Float[np.ndarray, " frame"], rate: float) -> Float[np.ndarray, " frame"]:
    """Times that rise from 0, and keep every gap that the stamps really have.

    Args:
        seconds: Each frame's stamp in the order of showing, or NaN if it has none.
        rate: The frames a second wherever the stamps do not tell.
    """
    frames, stamped = np.arange(len(seconds)), np.flatnonzero(np.isfinite(seconds))
    if len(stamped) < 2:
        return frames / rate
    # From each stamp to the next: how many frames longer it takes than the rate says.
    delays = np.diff(seconds[stamped]) * rate - np.diff(stamped)
    # A program stream's stamp may land on a neighbouring frame, and the next one undoes the error.
    for one, other in itertools.pairwise(np.flatnonzero(abs(delays) > 1 - _SLACK)):
        pair = delays[[one, other]]
        if pair.min() < -0.99 and abs(pair.sum()) < _SLACK:
            delays[[one, other]] = 0
    # Where recordings were joined the clock starts again, and a player carries on.
    delays[delays + np.diff(stamped) < 0.01] = 0
    return (frames + np.interp(frames, stamped, np.append(0, delays.cumsum()))) / rate
