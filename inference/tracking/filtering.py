"""The filter and the smoother. They take arrays of log-ratios, and know no pictures.

Each object has a *slot* with a few *hypotheses*: that it is visible at one sighting, or hidden. A
hypothesis carries a Kalman filter for its pose and velocity, and those that reach one sighting are
merged by their moments. So the sums are exact forward-backward sums if every hypothesis has room,
and a sighting says all that there is to know of the state. Objects compete for sightings by loopy
belief propagation, and one that nobody takes starts a new object: a multi-Bernoulli filter.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from jaxtyping import Array, Bool, Float, Int

from compjax.scenes.motion import Motion, is_lasting, pose_difference, predict
from compjax.scenes.overlap import take
from compjax.scenes.tables import possible, safe_log
from compjax.templates.compiling import stage
from compjax.templates.matching import einsum
from compjax.templates.scoring import IMPOSSIBLE

HIDDEN, UNLISTED = -1, -2  # The latter is visible, but too faint to be among the sightings.
LEAST_EXISTENCE = 1e-3  # Below this chance, an object gives up its slot, or gets none.

# Real motion has sudden starts and turns, so innovations follow Student's law and not Gauss's.
DEGREES_OF_FREEDOM = 4.0
_ROUNDING = 1 / 12  # The variance of rounding, in steps squared.
_UNMEASURED = 1e6  # The variance along an axis that is not searched.
_P_FLIP = 1e-3  # That an object turns into its mirror image.
_P_EXIT = 0.5  # That one which is expected outside the frame has gone.
_LEAST_VACANCY = 1e-6  # About what float32 can tell from 0 in a sum of weights.
_PROPAGATIONS = 8


class Sightings(NamedTuple):
    """Where objects may be in one frame. Spare rows have an impossible `log_ratio`.

    Attributes:
        pose: Row, column, log-scale and degrees.
        kind: Its root's symbol.
        log_ratio: The evidence for an object there, summed over its layouts.
        log_birth: The prior log-odds of a new object there, or `IMPOSSIBLE`.
        site: Rival sightings of one thing share this number, which is below the number of rows.
    """

    pose: Float[Array, "sighting 4"]
    mirrored: Bool[Array, " sighting"]
    kind: Int[Array, " sighting"]
    log_ratio: Float[Array, " sighting"]
    log_birth: Float[Array, " sighting"]
    site: Int[Array, " sighting"]

    @classmethod
    def none(cls, room: int) -> Any:
        """A frame in which nothing is seen."""
        zeros, never = np.zeros(room, np.int32), np.full(room, IMPOSSIBLE)
        return cls(*(np.zeros((room, 4)), zeros > 0, zeros, never, never.copy(), zeros.copy()))  # type: ignore[arg-type]


class Grid(NamedTuple):
    """The poses that sightings are drawn from.

    Attributes:
        steps: The distance between neighbours along each axis; for a place, at scale 1.
        shape: The rows and columns of a frame.
        n_poses: How many poses there are in a frame.
        p_unlisted: The chance that a visible object is at none of the sightings.
        radius: About that of an object at scale 1, in pixels.
    """

    steps: Float[Array, " 4"]
    shape: Float[Array, " 2"]
    n_poses: Float[Array, ""]
    p_unlisted: float = 0.0
    radius: float = 0.0


class Beliefs(NamedTuple):
    """Each slot's hypotheses. With `log_gone`, their weights add up to 1.

    Attributes:
        log_gone: That the slot holds no object: it has left, or never was.
        sighting: The row of `Sightings` at which a hypothesis is visible; `HIDDEN` or `UNLISTED`.
        mean: Its value and velocity along each axis of the pose.
    """

    log_weight: Float[Array, "slot hypothesis"]
    log_gone: Float[Array, " slot"]
    sighting: Int[Array, "slot hypothesis"]
    mean: Float[Array, "slot hypothesis 4 2"]
    covariance: Float[Array, "slot hypothesis 4 2 2"]
    mirrored: Bool[Array, "slot hypothesis"]
    kind: Int[Array, "slot hypothesis"]

    @classmethod
    def empty(cls, slots: int, hypotheses: int) -> Any:
        """With no objects."""
        shape, zeros = (slots, hypotheses), np.zeros((slots, hypotheses), np.int32)
        kalman = np.zeros((*shape, 4, 2)), np.zeros((*shape, 4, 2, 2))
        fields: Any = (
            zeros + IMPOSSIBLE,
            np.zeros(slots),
            zeros + HIDDEN,
            *kalman,
            zeros > 0,
            zeros,
        )
        return cls(*fields)


class Trace(NamedTuple):
    """What the smoother needs of one frame. A slot's states are its hypotheses, and then "gone".

    Attributes:
        weights: The filter's probability of each state.
        ancestors: Given each, that of each state in the frame before.
        born: Whether the slot has just been given to a new object.
        crowded: Whether some new object found no slot.
    """

    weights: Float[Array, "slot state"]
    ancestors: Float[Array, "slot state before"]
    sighting: Int[Array, "slot hypothesis"]
    center: Float[Array, "slot hypothesis 2"]
    born: Bool[Array, " slot"]
    crowded: Bool[Array, ""]


@stage("loops")
def filter_step(
    motion: Motion, grid: Grid, beliefs: Beliefs, seen: Sightings
) -> tuple[Beliefs, Trace]:
    """Predict, share out the sightings, and update.

    Args:
        motion: The state equation.
        grid: The lattice of poses.
        beliefs: Those after the frame before.
        seen: The new frame.

    Returns:
        The beliefs after this frame, and its trace.
    """
    mean, covariance = predict(motion, beliefs.mean, beliefs.covariance)
    predicted = beliefs._replace(mean=mean, covariance=covariance)
    seen = seen._replace(log_birth=seen.log_birth + _log_vacancy(grid, predicted, seen))
    moves = jax.vmap(lambda own: _moves(motion, grid, own, seen))(predicted)

    log_taken = logsumexp(jnp.logaddexp(moves.near, moves.jump), axis=1)
    log_missed = logsumexp(jnp.hstack([moves.unseen, moves.leave]), axis=1)
    by_site = jax.vmap(lambda x: _sum_by_site(x + seen.log_ratio, seen.site))
    log_births = by_site(seen.log_birth[None])[0]
    log_free, log_unclaimed = _associate(by_site(log_taken) - log_missed[:, None], log_births)

    evidence = jnp.maximum(seen.log_ratio[None] + log_free[:, seen.site], IMPOSSIBLE)
    updated, ancestors = jax.vmap(lambda *own: _update(motion, grid, seen, *own))(
        predicted, moves, log_taken, evidence
    )
    beliefs, born, crowded = _with_births(motion, grid, updated, seen, log_births, log_unclaimed)
    weights = jnp.exp(jnp.column_stack([beliefs.log_weight, beliefs.log_gone]))
    return beliefs, Trace(
        weights, ancestors, beliefs.sighting, beliefs.mean[..., :2, 0], born, crowded
    )


@stage("loops")
def filter_frames(
    motion: Motion, grid: Grid, beliefs: Beliefs, film: Sightings
) -> tuple[Beliefs, Trace]:
    """`filter_step` along a leading axis of frames."""
    return jax.lax.scan(lambda own, seen: filter_step(motion, grid, own, seen), beliefs, film)


@stage("glue")
def smooth_frames(
    after: Float[Array, "slot state"], is_last: Bool[Array, " slot"], traces: Trace, real: Array
) -> tuple[tuple[Array, Array], Float[Array, "frame slot state"]]:
    """The backward pass: the probability of each state, given the whole film.

    Args:
        after: That for the last of these frames, as the frames after them give it.
        is_last: The slots whose object has no later frame, for which the filter's word is final.
        traces: Those of some frames.
        real: Which of them are not padding.

    Returns:
        `after` and `is_last` for the frames before these, and the probabilities.
    """

    def step(carry: tuple[Array, Array], frame: tuple[Trace, Array]) -> Any:
        trace, real = frame
        smoothed = jnp.where(carry[1][:, None], trace.weights, carry[0])
        return (einsum("sn,snb->sb", smoothed, trace.ancestors), trace.born | ~real), smoothed

    return jax.lax.scan(step, (after, is_last), (traces, real), reverse=True)


def sighting_noise(motion: Motion, grid: Grid, pose: Float[Array, " 4"]) -> tuple[Array, Array]:
    """The variance of a sighting along each axis, and the lattice's steps there."""
    steps = grid.steps * jnp.exp(pose[2] * np.array([1, 1, 0, 0]))
    jitter = jnp.array([motion.jitter, motion.jitter, 0, 0], float)
    variance = jitter**2 + _ROUNDING * steps**2 * np.array([0, 0, 1, 1])
    return jnp.where(steps > 0, variance, _UNMEASURED), steps


def innovation(
    mean: Float[Array, "4 2"], covariance: Float[Array, "4 2 2"], pose: Array, noise: Array
) -> tuple[Array, Array, Array, Array]:
    """Kalman's update for one sighting.

    Returns:
        The log-density of the sighting, times the width of its law along each axis; those widths;
        and the new mean and covariance.
    """
    gap = pose_difference(pose, mean[:, 0])
    variance = jnp.maximum(covariance[:, 0, 0] + noise, jnp.finfo(gap.dtype).eps)
    gain = covariance[:, 0] / variance[:, None]
    moved = mean.at[:, 0].set(pose - gap) + gain * gap[:, None]
    narrowed = covariance - gain[:, :, None] * covariance[:, None, 0]
    squares, nu = gap**2 / variance, DEGREES_OF_FREEDOM
    place = -(nu + 2) / 2 * jnp.log1p(squares[:2].sum() / nu)
    log_kernel = place - (nu + 1) / 2 * jnp.log1p(squares[2:] / nu).sum()
    return log_kernel, jnp.sqrt(2 * jnp.pi * variance), moved, narrowed


def first_sight(motion: Motion, pose: Float[Array, " 4"], noise: Array) -> tuple[Array, Array]:
    """The mean and covariance of an object that has just been seen, and not before."""
    speed = jnp.array([motion.speed, motion.speed, 0, 0], float)
    return jnp.column_stack([pose, 0 * pose]), jax.vmap(jnp.diag)(
        jnp.column_stack([noise, speed**2])
    )


class _Moves(NamedTuple):
    """For one slot: the log-probability of each hypothesis, and of what it does next."""

    near: Float[Array, "hypothesis sighting"]
    jump: Float[Array, "hypothesis sighting"]
    unseen: Float[Array, " 2*hypothesis"]  # Each one hidden, and then each one unlisted.
    leave: Float[Array, " state"]


def _moves(motion: Motion, grid: Grid, own: Beliefs, seen: Sightings) -> _Moves:
    def log_step(mean: Array, covariance: Array, pose: Array) -> Array:
        noise, steps = sighting_noise(motion, grid, pose)
        log_kernel, widths, *_ = innovation(mean, covariance, pose, noise)
        # A density times a step is a probability, until the law is narrower than the step.
        return log_kernel + jnp.sum(jnp.log(jnp.minimum(steps / widths, 1)), where=steps > 0)

    each = jax.vmap(jax.vmap(log_step, (None, None, 0)), (0, 0, None))
    flipped = own.mirrored[:, None] != seen.mirrored[None]
    log_steps = each(own.mean, own.covariance, seen.pose) + jnp.log(_P_FLIP) * flipped

    was_visible, center = own.sighting != HIDDEN, own.mean[:, :2, 0]
    outside = ((center < -0.5) | (center > grid.shape[None] - 0.5)).any(axis=1)
    p_leave = jnp.where(outside & (motion.p_leave > 0), _P_EXIT, motion.p_leave * ~was_visible)
    p_visible = jnp.where(was_visible, 1 - motion.p_hide, motion.p_show)
    stays = own.log_weight + safe_log(1 - p_leave)
    shows = jnp.where(
        own.kind[:, None] == seen.kind[None], (stays + safe_log(p_visible))[:, None], IMPOSSIBLE
    )
    moves = _Moves(
        shows + safe_log(1 - motion.p_jump) + log_steps,
        shows + safe_log(motion.p_jump) - jnp.log(grid.n_poses),
        jnp.tile(stays, 2) + safe_log(jnp.append(1 - p_visible, p_visible * grid.p_unlisted)),
        jnp.append(own.log_weight + safe_log(p_leave), own.log_gone),
    )
    return jax.tree.map(lambda x: jnp.maximum(x, IMPOSSIBLE), moves)


def _log_vacancy(grid: Grid, predicted: Beliefs, seen: Sightings) -> Float[Array, " sighting"]:
    """No object comes into being on top of another. That is the other, in a sudden new pose."""
    gaps = predicted.mean[:, :, None, :2, 0] - seen.pose[None, None, :, :2]
    near = jnp.linalg.norm(gaps, axis=-1) < grid.radius * jnp.exp(seen.pose[None, None, :, 2])
    visible = jnp.exp(predicted.log_weight) * (predicted.sighting != HIDDEN)
    occupied = jnp.sum(visible[..., None] * near, axis=(0, 1))
    return jnp.log(jnp.maximum(1 - occupied, _LEAST_VACANCY))


def _sum_by_site(log_values: Float[Array, " sighting"], site: Array) -> Float[Array, " site"]:
    top = jnp.maximum(jax.ops.segment_max(log_values, site, len(site)), IMPOSSIBLE)
    return top + safe_log(jax.ops.segment_sum(jnp.exp(log_values - top[site]), site, len(site)))


def _associate(log_odds: Float[Array, "slot site"], log_births: Array) -> tuple[Array, Array]:
    """Belief propagation for "each site shows at most one object" (Williams and Lau, 2014).

    Args:
        log_odds: Of each object being at each site, against its being at none.
        log_births: Of a new object at each.

    Returns:
        What each site's rivals leave of it for each object; and what all leave for a new one.
    """

    def of_others(values: Array, axis: int) -> Array:
        """The log-sum of all but each, without subtracting numbers that are hundreds of nats."""
        is_top = jax.nn.one_hot(values.argmax(axis), values.shape[axis], axis=axis) > 0
        total = logsumexp(values, axis, keepdims=True)
        rest = logsumexp(jnp.where(is_top, IMPOSSIBLE, values), axis, keepdims=True)
        share = jnp.minimum(jnp.exp(values - total), 0.5)
        return jnp.where(is_top, rest, total + jnp.log1p(-share))

    log_vacant = jax.nn.softplus(log_births)[None]

    def exchange(_: int, messages: tuple[Array, Array]) -> tuple[Array, Array]:
        claims = log_odds - jax.nn.softplus(of_others(log_odds + messages[0], 1))
        return -jnp.logaddexp(log_vacant, of_others(claims, 0)), claims

    start = jnp.broadcast_to(-log_vacant, log_odds.shape), log_odds
    log_free, claims = jax.lax.fori_loop(0, _PROPAGATIONS, exchange, start)
    return log_free, -jax.nn.softplus(logsumexp(claims, axis=0))


def _update(
    motion: Motion,
    grid: Grid,
    seen: Sightings,
    own: Beliefs,
    moves: _Moves,
    log_taken: Array,
    evidence: Array,
) -> tuple[Beliefs, Float[Array, "state before"]]:
    """One slot's likeliest hypotheses: one for each sighting, and two for each that goes unseen."""
    room, n_sightings = moves.near.shape
    log_weight, picked = jax.lax.top_k(jnp.concatenate([log_taken + evidence, moves.unseen]), room)
    visible, row = picked < n_sightings, jnp.minimum(picked, n_sightings - 1)
    is_faint, hiding = jnp.divmod(jnp.maximum(picked - n_sightings, 0), room)

    def merged(row: Array) -> tuple[Array, Array, Array]:
        pose, shares = (
            seen.pose[row],
            jax.nn.softmax(jnp.stack([moves.near[:, row], moves.jump[:, row]]), (0, 1)),
        )
        noise, _ = sighting_noise(motion, grid, pose)
        *_, means, covariances = jax.vmap(innovation, (0, 0, None, None))(
            own.mean, own.covariance, pose, noise
        )
        means, covariances = (
            jnp.concatenate([x, y[None]])
            for x, y in zip((means, covariances), first_sight(motion, pose, noise), strict=True)
        )
        weights = jnp.append(shares[0], shares[1].sum())
        mean = einsum("h,hai->ai", weights, means)
        apart = means - mean[None]
        covariance = einsum(
            "h,haij->aij", weights, covariances + apart[..., None] * apart[..., None, :]
        )
        return mean, covariance, shares.sum(axis=0)

    def either(if_seen: Array, if_hidden: Array) -> Array:
        return jax.vmap(jnp.where)(visible, if_seen, if_hidden)

    (mean, covariance, ancestors), before = (
        jax.vmap(merged)(row),
        take(own._replace(log_gone=own.log_weight), hiding),
    )
    log_weights = jax.nn.log_softmax(jnp.append(log_weight, logsumexp(moves.leave)))
    log_weights = jnp.maximum(log_weights, IMPOSSIBLE)
    beliefs = Beliefs(
        log_weights[:-1],
        log_weights[-1],
        jnp.where(visible, row, jnp.where(is_faint, UNLISTED, HIDDEN)),
        either(mean, before.mean),
        either(covariance, before.covariance),
        either(seen.mirrored[row], before.mirrored),
        either(seen.kind[row], before.kind),
    )
    ancestors = jnp.pad(either(ancestors, jax.nn.one_hot(hiding, room)), [(0, 0), (0, 1)])
    return beliefs, jnp.vstack([ancestors, jax.nn.softmax(moves.leave)])


def _with_births(
    motion: Motion,
    grid: Grid,
    beliefs: Beliefs,
    seen: Sightings,
    log_births: Array,
    log_unclaimed: Array,
) -> tuple[Beliefs, Array, Array]:
    """Free slots go to the likeliest new objects. Also gives `Trace.born` and `Trace.crowded`."""
    room = beliefs.log_weight.shape[1]
    log_odds = log_births + log_unclaimed
    sites, free = jnp.argsort(-log_odds), beliefs.log_gone > np.log1p(-LEAST_EXISTENCE)
    is_new = jnp.where(is_lasting(motion), possible(log_odds), log_odds > np.log(LEAST_EXISTENCE))
    n_new, rank = is_new.sum(), jnp.cumsum(free) - 1
    born = free & (rank < n_new)

    def newborn(site: Array) -> Beliefs:
        each = jnp.where(
            seen.site == site, seen.log_birth + seen.log_ratio + log_unclaimed[site], IMPOSSIBLE
        )
        log_weight, row = jax.lax.top_k(jnp.pad(each, (0, room), constant_values=IMPOSSIBLE), room)
        # An object that cannot leave is known to be there. If it is not seen, it is hidden.
        hidden = (jnp.arange(room) == room - 1) & is_lasting(motion)
        log_gone = jnp.where(hidden.any(), IMPOSSIBLE, 0)
        log_weights = jax.nn.log_softmax(jnp.append(jnp.where(hidden, 0, log_weight), log_gone))
        row = jnp.where(hidden | ~possible(log_weight), row[0], row)
        own = take(seen, row)
        mean, covariance = jax.vmap(
            lambda x: first_sight(motion, x, sighting_noise(motion, grid, x)[0])
        )(own.pose)
        log_weights, row = jnp.maximum(log_weights, IMPOSSIBLE), jnp.where(hidden, HIDDEN, row)
        return Beliefs(
            log_weights[:-1], log_weights[-1], row, mean, covariance, own.mirrored, own.kind
        )

    new = jax.vmap(newborn)(sites.take(rank, mode="clip"))
    beliefs = jax.tree.map(lambda x, y: jax.vmap(jnp.where)(born, x, y), new, beliefs)
    return beliefs, born, jnp.sum(log_odds > 0) > free.sum()
