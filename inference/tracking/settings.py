"""What a user may ask of any tracker of many objects, and the first guess at their motion."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

from compjax.inference.tracking.state import MAX_OBJECTS
from compjax.io.validation import whole_number
from compjax.scenes.writing.motion import Motion, checked_motion

_KNOWN = 2.0
_P_JUMP = 1e-3  # With it, an object keeps its name across a cut or some dropped frames.


class Settings(NamedTuple):
    """The options of `track` that do not depend on how a frame is searched."""

    threshold: float
    n_objects: int | None
    motion: Motion | None

    @classmethod
    def checked(
        cls, threshold: float, n_objects: int | None, motion: Motion | None, search_every: int
    ) -> Self:
        """A user's options, or an error that names the faulty one."""
        if not math.isfinite(threshold):
            raise ValueError(f"threshold must be a finite number, not {threshold}")
        if n_objects is not None and whole_number("n_objects", n_objects) > MAX_OBJECTS:
            raise ValueError(f"{n_objects:,} objects are over the limit of {MAX_OBJECTS:,}")
        whole_number("search_every", search_every)
        return cls(float(threshold), n_objects, motion and checked_motion(motion))

    @property
    def benefit(self) -> float:
        """The nats in favour of a doubtful thing: from a low threshold, and a known number."""
        return -min(self.threshold, 0) + _KNOWN * bool(self.n_objects)

    def first_motion(self, size: float, stride: float) -> Motion:
        """The user's; or a loose guess, in proportion to the objects' size."""
        motion = self.motion or Motion(
            acceleration=0.04 * size,
            drift=0.02 * size,
            jitter=0.5 * stride,
            speed=0.15 * size,
            persistence=0.95,
            growth=0.02,
            turn=5.0,
            p_jump=_P_JUMP,
        )
        if self.n_objects is None:
            return motion
        return replace(motion, p_leave=0.0, p_jump=motion.p_jump or _P_JUMP)
