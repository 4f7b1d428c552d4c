"""The state equation: how an object's pose and visibility pass from one frame to the next.

Each of four axes has a value and a velocity: row, column, log-scale and angle in degrees.
"""

from dataclasses import dataclass, fields

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from compjax.core.pytrees import is_traced

ROW, COLUMN, LOG_SCALE, ANGLE = range(4)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Motion:
    """How objects move. Lengths are pixels, time is frames, and each noise is a standard deviation.

    If a film's frames are unevenly spaced, the unit of time is the median interval between them.

    Attributes:
        acceleration: The noise in each step of the velocity.
        drift: That in each step of the place, beyond what the velocity explains.
        jitter: That of where an object is seen, about where it is. It does not build up.
        speed: That of a new object's velocity.
        persistence: The share of its velocity that an object keeps from frame to frame.
        growth: The noise in each step of the logarithm of its scale.
        turn: That in each step of its angle, in degrees.
        p_hide: The chance that a visible object is hidden in the next frame.
        p_show: That a hidden one is visible.
        p_leave: That a hidden one has gone for good. If it is above 0, so has one out of the frame.
        p_jump: That one turns up anywhere at all, as after a cut.
        part_persistence: The share of a part's offset from its usual place in its whole that it
            keeps from frame to frame. At 0, each frame has its parts afresh.
    """

    acceleration: float = 0.1
    drift: float = 0.0
    jitter: float = 0.0
    speed: float = 1.0
    persistence: float = 1.0
    growth: float = 0.0
    turn: float = 0.0
    p_hide: float = 0.02
    p_show: float = 0.2
    p_leave: float = 0.02
    p_jump: float = 0.0
    part_persistence: float = 0.9

    def __repr__(self) -> str:
        shown = {x.name: getattr(self, x.name) for x in fields(self)}
        if is_traced(self):
            return "Motion(traced)"
        return f"Motion({', '.join(f'{name}={float(x):.3g}' for name, x in shown.items())})"


def is_lasting(motion: Motion) -> bool:
    """Whether an object is always somewhere: it never leaves, and may turn up anywhere."""
    return (motion.p_leave == 0) & (motion.p_jump > 0)


def predict(
    motion: Motion,
    mean: Float[Array, "*batch 4 2"],
    covariance: Float[Array, "*batch 4 2 2"],
    elapsed: Float[ArrayLike, ""] = 1.0,
) -> tuple[Array, Array]:
    """Kalman's prediction: the law of each axis's value and velocity in the next frame.

    Args:
        motion: The state equation.
        mean: The value and the velocity along each axis.
        covariance: Theirs.
        elapsed: The time until that frame, in usual intervals between frames.

    Returns:
        The same two for the next frame.
    """

    def per_axis(*values: ArrayLike) -> Array:
        return jnp.broadcast_to(jnp.array(values, float), mean.shape[:-1])

    kept = jnp.power(motion.persistence, elapsed)
    # The way gone for each unit of the old velocity, which fades meanwhile.
    travel = elapsed * jnp.power(motion.persistence, (elapsed + 1) / 2)
    velocity_noise = elapsed * per_axis(motion.acceleration, motion.acceleration, 0, 0) ** 2
    value_noise = elapsed * per_axis(motion.drift, motion.drift, motion.growth, motion.turn) ** 2
    # The velocity changes first, and the value then moves by it.
    value, velocity = mean[..., 0] + travel * mean[..., 1], kept * mean[..., 1]
    of_value, of_both, of_velocity = (covariance[..., *x] for x in ((0, 0), (0, 1), (1, 1)))
    velocity_variance = kept**2 * of_velocity + velocity_noise
    move_variance = travel**2 * of_velocity + elapsed**2 * velocity_noise
    value_variance = of_value + 2 * (travel * of_both) + move_variance + value_noise
    cross = kept * of_both + (travel * kept * of_velocity + elapsed * velocity_noise)
    rows = [jnp.stack(row, -1) for row in ((value_variance, cross), (cross, velocity_variance))]
    return jnp.stack([value, velocity], -1), jnp.stack(rows, -2)


def expected_poses(
    motion: Motion, mean: Float[np.ndarray, "*batch 4 2"], elapsed: float
) -> Float[np.ndarray, "*batch 4"]:
    """The values that `predict` expects, worked out on the host."""
    travel = elapsed * motion.persistence ** ((elapsed + 1) / 2)
    return mean[..., 0] + travel * mean[..., 1]


def checked_motion(motion: Motion) -> Motion:
    """A user's motion with floats in it, or an error that names the faulty field."""
    if not isinstance(motion, Motion):
        raise TypeError(f"motion must be a scenes.Motion, not a {type(motion).__name__}")
    for name, value in vars(motion).items():
        is_share = name.endswith("persistence") or name.startswith("p_")
        if np.ndim(value) or not 0 <= value <= (1 if is_share else np.finfo(np.float32).max):
            allowed = "from 0 to 1" if is_share else "a finite number from 0 up"
            raise ValueError(f"a motion's {name} must be {allowed}, not {value}")
    return jax.tree.map(float, motion)


def pose_difference(first: Float[Array, "*batch 4"], second: Float[Array, "*batch 4"]) -> Array:
    """The first pose less the second, with the angle the shorter way round."""
    gap = first - second
    return gap.at[..., ANGLE].set((gap[..., ANGLE] + 180) % 360 - 180)
