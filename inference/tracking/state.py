"""The arrays that pass between the detector, the filter and the smoother."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from compjax.core.logs import IMPOSSIBLE

# In place of a detection's row. An unlisted object is visible, but too faint to be detected.
HIDDEN, UNLISTED = -1, -2
LEAST_EXISTENCE = 1e-3  # Below this probability, an object gives up its slot, or gets none.
MAX_OBJECTS = 512  # At once. A slot is used again after its object has left.
FIRST_SLOTS = 8  # They double when they run out, and each number is compiled.


def check_room(n_objects: int) -> None:
    """Refuse a frame with more objects than the filter can follow."""
    if n_objects > MAX_OBJECTS:
        raise ValueError(f"the film has over {MAX_OBJECTS} objects at once; raise the threshold")


class Detections(NamedTuple):
    """One frame's detections: the poses at which it may show an object.

    Spare rows have an impossible `log_ratio`.

    Attributes:
        pose: The measurement: row, column, log-scale and degrees.
        kind: The symbol of its root.
        log_ratio: The evidence for an object there, summed over its layouts.
        log_birth: The prior log-odds of a new object there, or `IMPOSSIBLE`.
        site: Rival detections of one thing share this number, which is below the number of rows.
            At most one object is associated with a site.
    """

    pose: Float[Array, "detection 4"]
    mirrored: Bool[Array, " detection"]
    kind: Int[Array, " detection"]
    log_ratio: Float[Array, " detection"]
    log_birth: Float[Array, " detection"]
    site: Int[Array, " detection"]

    @classmethod
    def none(cls, capacity: int) -> Any:
        """A frame of `capacity` spare rows, on the host."""
        fields: Any = {
            "pose": np.zeros((capacity, 4)),
            "mirrored": np.zeros(capacity, bool),
            "kind": np.zeros(capacity, np.int32),
            "log_ratio": np.full(capacity, IMPOSSIBLE),
            "log_birth": np.full(capacity, IMPOSSIBLE),
            "site": np.zeros(capacity, np.int32),
        }
        return cls(**fields)


class Grid(NamedTuple):
    """The measurement space: the lattice of poses on which detections lie.

    Attributes:
        steps: The distance between neighbours along each axis; for a place, at scale 1. It is 0
            along an axis that is not searched.
        shape: The rows and columns of a frame.
        n_poses: How many poses there are in a frame.
        p_unlisted: The probability that a visible object is at none of the detections.
        radius: About that of an object at scale 1, in pixels.
        aspect: Its height over its width.
    """

    steps: Float[Array, " 4"]
    shape: Float[Array, " 2"]
    n_poses: Float[Array, ""]
    p_unlisted: float = 0.0
    radius: float = 0.0
    aspect: float = 1.0

    @property
    def reach(self) -> Any:
        """From an object's middle to its sides, down and across."""
        return self.radius * self.aspect ** np.array([0.5, -0.5])


class Beliefs(NamedTuple):
    """The filter's state: a *slot* for each object, with a Gaussian mixture of *hypotheses*.

    Attributes:
        log_weight: The log-probability of each hypothesis. With `log_gone`, a slot's add up to 1.
        log_gone: The log-probability that the slot holds no object: it has left, or never was.
        detection: The row of the detection at which a hypothesis is visible; or else `HIDDEN` or
            `UNLISTED`.
        mean: The value and the velocity along each axis of the pose.
        covariance: That of those two. The axes are independent.
    """

    log_weight: Float[Array, "slot hypothesis"]
    log_gone: Float[Array, " slot"]
    detection: Int[Array, "slot hypothesis"]
    mean: Float[Array, "slot hypothesis 4 2"]
    covariance: Float[Array, "slot hypothesis 4 2 2"]
    mirrored: Bool[Array, "slot hypothesis"]
    kind: Int[Array, "slot hypothesis"]

    @classmethod
    def empty(cls, slots: int, hypotheses: int) -> Any:
        """Beliefs with no objects, on the host."""
        shape = (slots, hypotheses)
        fields: Any = {
            "log_weight": np.full(shape, IMPOSSIBLE, float),
            "log_gone": np.zeros(slots),
            "detection": np.full(shape, HIDDEN, np.int32),
            "mean": np.zeros((*shape, 4, 2)),
            "covariance": np.zeros((*shape, 4, 2, 2)),
            "mirrored": np.zeros(shape, bool),
            "kind": np.zeros(shape, np.int32),
        }
        return cls(**fields)


class Trace(NamedTuple):
    """What the smoother needs of one frame. A slot's states are its hypotheses, and then "gone".

    Attributes:
        weights: The filtered probability of each state.
        ancestors: The backward kernel: given each state, the probability of each in the frame
            before.
        detection: That of each hypothesis, as in `Beliefs`.
        center: The mean row and column of each hypothesis.
        born: Whether the slot has just been given to a new object.
        crowded: Whether some new object found no slot.
    """

    weights: Float[Array, "slot state"]
    ancestors: Float[Array, "slot state before"]
    detection: Int[Array, "slot hypothesis"]
    center: Float[Array, "slot hypothesis 2"]
    born: Bool[Array, " slot"]
    crowded: Bool[Array, ""]
