"""Track initiation: a site that no object claims starts a new one, in a free slot."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from compjax.core.logs import IMPOSSIBLE, possible
from compjax.core.pytrees import take
from compjax.inference.tracking.kalman import initial_state, measurement_noise
from compjax.inference.tracking.state import HIDDEN, LEAST_EXISTENCE, Beliefs, Detections, Grid
from compjax.scenes.writing.motion import Motion, is_lasting

_LEAST_VACANCY = 1e-6  # About what float32 can tell from 0 in a sum of weights.


def log_vacancy(
    grid: Grid, predicted: Beliefs, detections: Detections
) -> Float[Array, " detection"]:
    """The log-probability that no visible object is predicted within a radius of each detection.

    It discounts births: a detection on top of an object is that object, in a sudden new pose.
    """
    pose = detections.pose
    gaps = predicted.mean[:, :, None, :2, 0] - pose[None, None, :, :2]
    near = jnp.linalg.norm(gaps, axis=-1) < grid.radius * jnp.exp(pose[None, None, :, 2])
    visible = jnp.exp(predicted.log_weight) * (predicted.detection != HIDDEN)
    occupied = jnp.sum(visible[..., None] * near, axis=(0, 1))
    return jnp.log(jnp.maximum(1 - occupied, _LEAST_VACANCY))


def with_births(
    motion: Motion,
    grid: Grid,
    beliefs: Beliefs,
    detections: Detections,
    log_births: Float[Array, " site"],
    log_unclaimed: Float[Array, " site"],
) -> tuple[Beliefs, Bool[Array, " slot"], Bool[Array, ""]]:
    """Give the free slots to the likeliest new objects.

    Args:
        motion: The state equation.
        grid: The lattice of poses.
        beliefs: The existing objects, updated by this frame.
        detections: This frame's.
        log_births: The log-odds of a new object at each site, with its evidence.
        log_unclaimed: The log-probability that no existing object is there.

    Returns:
        The beliefs with the new objects, `Trace.born` and `Trace.crowded`.
    """
    capacity = beliefs.log_weight.shape[1]
    log_odds = log_births + log_unclaimed
    sites, free = jnp.argsort(-log_odds), beliefs.log_gone > np.log1p(-LEAST_EXISTENCE)
    is_new = jnp.where(is_lasting(motion), possible(log_odds), log_odds > np.log(LEAST_EXISTENCE))
    n_new, rank = is_new.sum(), jnp.cumsum(free) - 1
    born = free & (rank < n_new)

    def state_at(pose: Array) -> tuple[Array, Array]:
        noise, _ = measurement_noise(motion, grid, pose)
        return initial_state(motion, pose, noise)

    def newborn(site: Array) -> Beliefs:
        """One slot, with a hypothesis for each of the site's best detections."""
        at_site = detections.site == site
        each = detections.log_birth + detections.log_ratio + log_unclaimed[site]
        each = jnp.pad(
            jnp.where(at_site, each, IMPOSSIBLE), (0, capacity), constant_values=IMPOSSIBLE
        )
        log_weight, row = jax.lax.top_k(each, capacity)
        # An object that cannot leave is known to be there. If it is not seen, it is hidden.
        hidden = (jnp.arange(capacity) == capacity - 1) & is_lasting(motion)
        log_gone = jnp.where(hidden.any(), IMPOSSIBLE, 0)
        log_weights = jax.nn.log_softmax(jnp.append(jnp.where(hidden, 0, log_weight), log_gone))
        row = jnp.where(hidden | ~possible(log_weight), row[0], row)
        chosen = take(detections, row)
        mean, covariance = jax.vmap(state_at)(chosen.pose)
        log_weights, row = jnp.maximum(log_weights, IMPOSSIBLE), jnp.where(hidden, HIDDEN, row)
        return Beliefs(
            log_weight=log_weights[:-1],
            log_gone=log_weights[-1],
            detection=row,
            mean=mean,
            covariance=covariance,
            mirrored=chosen.mirrored,
            kind=chosen.kind,
        )

    new = jax.vmap(newborn)(sites.take(rank, mode="clip"))
    beliefs = jax.tree.map(lambda x, y: jax.vmap(jnp.where)(born, x, y), new, beliefs)
    return beliefs, born, jnp.sum(log_odds > 0) > free.sum()
