"""A multi-Bernoulli filter. It takes detections with their log-ratios, and knows no pictures.

Each object has a *slot* with a few *hypotheses*: that it is visible at one detection, or hidden. A
hypothesis carries a Kalman filter for its pose and velocity, and those that reach one detection are
merged by moment matching. So the sums are exact forward sums if every hypothesis has room, and a
detection says all that there is to know of the state. Objects compete for detections
(`association.py`), and a detection that none claims starts a new object (`births.py`).
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.nn import logsumexp
from jaxtyping import Array, ArrayLike, Float

from compjax.core.compiling import stage
from compjax.core.logs import IMPOSSIBLE, safe_log
from compjax.core.matching import einsum
from compjax.core.pytrees import take
from compjax.inference.tracking.association import associate, sum_by_site
from compjax.inference.tracking.births import log_vacancy, with_births
from compjax.inference.tracking.kalman import initial_state, kalman_update, measurement_noise
from compjax.inference.tracking.state import HIDDEN, UNLISTED, Beliefs, Detections, Grid, Trace
from compjax.scenes.writing.motion import Motion, predict

_P_FLIP = 1e-3  # That an object turns into its mirror image: about 7 nats of evidence pay for it.
_P_EXIT = 0.5  # That one which is predicted outside the frame has gone. It may yet come back.
_P_BEHIND = 0.9  # That one is unseen where another covers it: it is behind, or the two have merged.
_COVERED = 0.7  # With this share of its box under another's, an object counts as covered.


@stage("loops")
def filter_step(
    motion: Motion,
    grid: Grid,
    beliefs: Beliefs,
    detections: Detections,
    elapsed: Float[ArrayLike, ""] = 1.0,
) -> tuple[Beliefs, Trace]:
    """One frame of the filter: predict, associate, update, and start new objects.

    Args:
        motion: The state equation.
        grid: The lattice of poses.
        beliefs: Those after the frame before.
        detections: Those of the new frame.
        elapsed: The time between the two, in usual intervals.

    Returns:
        The beliefs after this frame, and its trace.
    """
    mean, covariance = predict(motion, beliefs.mean, beliefs.covariance, elapsed)
    predicted = beliefs._replace(mean=mean, covariance=covariance)
    log_birth = detections.log_birth + log_vacancy(grid, predicted, detections)
    detections = detections._replace(log_birth=log_birth)
    cover = _cover(grid, predicted)
    transitions = jax.vmap(partial(_transitions, motion, grid, detections))(predicted, cover)

    log_detected = logsumexp(jnp.logaddexp(transitions.near, transitions.jump), axis=1)
    log_missed = logsumexp(jnp.hstack([transitions.missed, transitions.leave]), axis=1)
    by_site = jax.vmap(lambda prior: sum_by_site(prior + detections.log_ratio, detections.site))
    log_births = by_site(log_birth[None])[0]
    log_free, log_unclaimed = associate(by_site(log_detected) - log_missed[:, None], log_births)

    evidence = jnp.maximum(detections.log_ratio[None] + log_free[:, detections.site], IMPOSSIBLE)
    update = jax.vmap(partial(_update, motion, grid, detections))
    updated, ancestors = update(predicted, transitions, log_detected, evidence)
    beliefs, born, crowded = with_births(
        motion, grid, updated, detections, log_births, log_unclaimed
    )
    return beliefs, Trace(
        weights=jnp.exp(jnp.column_stack([beliefs.log_weight, beliefs.log_gone])),
        ancestors=ancestors,
        detection=beliefs.detection,
        center=beliefs.mean[..., :2, 0],
        born=born,
        crowded=crowded,
    )


@stage("loops")
def filter_frames(
    motion: Motion,
    grid: Grid,
    beliefs: Beliefs,
    film: Detections,
    elapsed: Float[ArrayLike, " #frame"] = 1.0,
) -> tuple[Beliefs, Trace]:
    """`filter_step` along a leading axis of frames."""
    frames = film, jnp.broadcast_to(elapsed, len(film.site))
    return jax.lax.scan(lambda state, x: filter_step(motion, grid, state, *x), beliefs, frames)


class _Transitions(NamedTuple):
    """For one slot, the joint log-probability of each hypothesis and what it does next.

    Attributes:
        near: It moves to a detection by the state equation.
        jump: It turns up at a detection from anywhere, as after a cut.
        missed: It is at no detection. First each hypothesis is hidden, and then each is unlisted.
        leave: It is gone. The last entry is for an object that had gone already.
    """

    near: Float[Array, "hypothesis detection"]
    jump: Float[Array, "hypothesis detection"]
    missed: Float[Array, " 2*hypothesis"]
    leave: Float[Array, " state"]


def _cover(grid: Grid, predicted: Beliefs) -> Float[Array, "slot hypothesis"]:
    """From 0 to 1, how far each hypothesis lies under the likeliest place of a visible other."""
    visible = jnp.exp(predicted.log_weight) * (predicted.detection != HIDDEN)
    poses = predicted.mean[..., 0]
    others = poses[jnp.arange(len(poses)), visible.argmax(axis=1)]
    own, other = jnp.exp(poses[:, :, None, 2:3]), jnp.exp(others[None, None, :, 2:3])
    gaps = jnp.abs(poses[:, :, None, :2] - others[None, None, :, :2])
    shared = own + other - gaps / (grid.reach[None, None, None] + 1e-9)
    shares = jnp.clip(shared / 2, 0, jnp.minimum(own, other)) / own
    presence = visible.sum(axis=1)[None] * (1 - jnp.eye(len(poses))) * (grid.radius > 0)
    return jnp.max(jnp.minimum(shares.prod(axis=-1) / _COVERED, 1) * presence[:, None], axis=-1)


def _transitions(
    motion: Motion, grid: Grid, detections: Detections, slot: Beliefs, cover: Array
) -> _Transitions:
    def log_move(mean: Array, covariance: Array, pose: Array) -> Array:
        noise, steps = measurement_noise(motion, grid, pose)
        log_kernel, widths, *_ = kalman_update(mean, covariance, pose, noise)
        # A density times a step is a probability, until the law is narrower than the step.
        return log_kernel + jnp.sum(jnp.log(jnp.minimum(steps / widths, 1)), where=steps > 0)

    all_pairs = jax.vmap(jax.vmap(log_move, (None, None, 0)), (0, 0, None))
    flipped = slot.mirrored[:, None] != detections.mirrored[None]
    log_moves = all_pairs(slot.mean, slot.covariance, detections.pose) + jnp.log(_P_FLIP) * flipped

    was_visible, center = slot.detection != HIDDEN, slot.mean[:, :2, 0]
    outside = ((center < -0.5) | (center > grid.shape[None] - 0.5)).any(axis=1)
    p_leave = jnp.where(
        outside & (motion.p_leave > 0), _P_EXIT, motion.p_leave * ~was_visible * (1 - cover)
    )
    p_visible = jnp.where(was_visible, 1 - motion.p_hide, motion.p_show) * (1 - _P_BEHIND * cover)
    survives = slot.log_weight + safe_log(1 - p_leave)
    same_kind = slot.kind[:, None] == detections.kind[None]
    shows = jnp.where(same_kind, (survives + safe_log(p_visible))[:, None], IMPOSSIBLE)
    p_missed = jnp.append(1 - p_visible, p_visible * grid.p_unlisted)
    transitions = _Transitions(
        near=shows + safe_log(1 - motion.p_jump) + log_moves,
        jump=shows + safe_log(motion.p_jump) - jnp.log(grid.n_poses),
        missed=jnp.tile(survives, 2) + safe_log(p_missed),
        leave=jnp.append(slot.log_weight + safe_log(p_leave), slot.log_gone),
    )
    return jax.tree.map(lambda x: jnp.maximum(x, IMPOSSIBLE), transitions)


def _update(
    motion: Motion,
    grid: Grid,
    detections: Detections,
    slot: Beliefs,
    transitions: _Transitions,
    log_detected: Float[Array, " detection"],
    evidence: Float[Array, " detection"],
) -> tuple[Beliefs, Float[Array, "state before"]]:
    """The measurement update of one slot, pruned to its likeliest hypotheses; and their ancestors.

    The candidates are one for each detection, and two for each old hypothesis that is missed.
    """
    capacity, n_detections = transitions.near.shape
    candidates = jnp.concatenate([log_detected + evidence, transitions.missed])
    log_weight, picked = jax.lax.top_k(candidates, capacity)
    detected, row = picked < n_detections, jnp.minimum(picked, n_detections - 1)
    is_unlisted, parent = jnp.divmod(jnp.maximum(picked - n_detections, 0), capacity)

    def merged(row: Array) -> tuple[Array, Array, Array]:
        """Moment matching over all the ways to reach one detection. A jump starts afresh."""
        pose = detections.pose[row]
        ways = jnp.stack([transitions.near[:, row], transitions.jump[:, row]])
        shares = jax.nn.softmax(ways, (0, 1))
        noise, _ = measurement_noise(motion, grid, pose)
        moved = jax.vmap(kalman_update, (0, 0, None, None))(slot.mean, slot.covariance, pose, noise)
        fresh_mean, fresh_covariance = initial_state(motion, pose, noise)
        means = jnp.concatenate([moved.mean, fresh_mean[None]])
        covariances = jnp.concatenate([moved.covariance, fresh_covariance[None]])
        weights = jnp.append(shares[0], shares[1].sum())
        mean = einsum("h,hai->ai", weights, means)
        apart = means - mean[None]
        second_moments = covariances + apart[..., None] * apart[..., None, :]
        return mean, einsum("h,haij->aij", weights, second_moments), shares.sum(axis=0)

    def either(if_detected: Array, if_missed: Array) -> Array:
        return jax.vmap(jnp.where)(detected, if_detected, if_missed)

    mean, covariance, ancestors = jax.vmap(merged)(row)
    # `take` indexes every field, and `log_gone` has no axis of hypotheses.
    coasting = take(slot._replace(log_gone=slot.log_weight), parent)
    log_weights = jax.nn.log_softmax(jnp.append(log_weight, logsumexp(transitions.leave)))
    log_weights = jnp.maximum(log_weights, IMPOSSIBLE)
    beliefs = Beliefs(
        log_weight=log_weights[:-1],
        log_gone=log_weights[-1],
        detection=jnp.where(detected, row, jnp.where(is_unlisted, UNLISTED, HIDDEN)),
        mean=either(mean, coasting.mean),
        covariance=either(covariance, coasting.covariance),
        mirrored=either(detections.mirrored[row], coasting.mirrored),
        kind=either(detections.kind[row], coasting.kind),
    )
    ancestors = jnp.pad(either(ancestors, jax.nn.one_hot(parent, capacity)), [(0, 0), (0, 1)])
    return beliefs, jnp.vstack([ancestors, jax.nn.softmax(transitions.leave)])
