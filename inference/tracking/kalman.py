"""The measurement model, and Kalman's update under it. The prediction is `scenes.motion.predict`.

A detection measures the value along each axis of a pose, and never its velocity.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.inference.tracking.state import Grid
from compjax.scenes.writing.motion import Motion, pose_difference

# Real motion has sudden starts and turns, so innovations follow Student's law and not Gauss's.
_DEGREES_OF_FREEDOM = 4.0
_ROUNDING = 1 / 12  # The variance of rounding, in steps squared.
_UNMEASURED = 1e6  # The variance along an axis that is not searched, so that its gain is about 0.


class KalmanUpdate(NamedTuple):
    """The result of one measurement.

    Attributes:
        log_kernel: The log-density of the innovation, before it is divided by the `widths`.
        widths: The normaliser along each axis: sqrt(2 pi) times the innovation's scale.
        mean: The updated value and velocity along each axis.
        covariance: Their updated covariance.
    """

    log_kernel: Float[Array, ""]
    widths: Float[Array, " 4"]
    mean: Float[Array, "4 2"]
    covariance: Float[Array, "4 2 2"]


def measurement_noise(motion: Motion, grid: Grid, pose: Float[Array, " 4"]) -> tuple[Array, Array]:
    """The variance of a detection along each axis, and the lattice's steps at its scale."""
    steps = grid.steps * jnp.exp(pose[2] * np.array([1, 1, 0, 0]))
    jitter = jnp.array([motion.jitter, motion.jitter, 0, 0], float)
    variance = jitter**2 + _ROUNDING * steps**2 * np.array([0, 0, 1, 1])
    return jnp.where(steps > 0, variance, _UNMEASURED), steps


def kalman_update(
    mean: Float[Array, "4 2"], covariance: Float[Array, "4 2 2"], pose: Array, noise: Array
) -> KalmanUpdate:
    """Condition a predicted state on one measured `pose`, whose variances are `noise`.

    The moments are updated as for Gaussian noise. The likelihood is Student's: one bivariate law
    for the place, and one law each for the scale and the angle.
    """
    innovation = pose_difference(pose, mean[:, 0])
    variance = jnp.maximum(covariance[:, 0, 0] + noise, jnp.finfo(innovation.dtype).eps)
    gain = covariance[:, 0] / variance[:, None]
    # The predicted angle is first taken to within half a turn of the measured one.
    new_mean = mean.at[:, 0].set(pose - innovation) + gain * innovation[:, None]
    new_covariance = covariance - gain[:, :, None] * covariance[:, None, 0]
    squares, nu = innovation**2 / variance, _DEGREES_OF_FREEDOM
    of_place = -(nu + 2) / 2 * jnp.log1p(squares[:2].sum() / nu)
    log_kernel = of_place - (nu + 1) / 2 * jnp.log1p(squares[2:] / nu).sum()
    return KalmanUpdate(log_kernel, jnp.sqrt(2 * jnp.pi * variance), new_mean, new_covariance)


def initial_state(motion: Motion, pose: Float[Array, " 4"], noise: Array) -> tuple[Array, Array]:
    """The mean and covariance of an object after its first detection. Its mean velocity is 0."""
    speed = jnp.array([motion.speed, motion.speed, 0, 0], float)
    mean = jnp.column_stack([pose, 0 * pose])
    return mean, jax.vmap(jnp.diag)(jnp.column_stack([noise, speed**2]))
