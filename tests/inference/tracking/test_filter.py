"""The filter and the smoother against sums over every path on a tiny lattice."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special

from compjax.core.logs import IMPOSSIBLE
from compjax.inference.tracking.filtering import filter_frames
from compjax.inference.tracking.noise import learn_motion
from compjax.inference.tracking.smoothing import smooth_frames, smoothed_paths
from compjax.inference.tracking.state import HIDDEN, Beliefs, Detections, Grid
from compjax.scenes import Motion
from compjax.scenes.writing.motion import predict

CELLS, FRAMES, ROOM = np.indices((2, 2)).reshape(2, -1).T + 3.0, 5, 24
GRID = Grid(np.array([1.0, 1, 0, 0]), np.array([9.0, 9]), np.array(81.0))
LOG_RATIOS = 2 * np.random.default_rng(0).normal(size=(FRAMES, len(CELLS)))
GONE = len(CELLS) + 1
UNSEEN = GONE - 1


def film():
    """Every cell is a detection of one site. Only the first frame may start an object."""
    zeros = np.zeros(LOG_RATIOS.shape, np.int32)
    poses = np.tile(np.pad(CELLS, [(0, 0), (0, 2)]), (FRAMES, 1, 1))
    log_births = np.where(np.arange(FRAMES)[:, None] == 0, 0.0 * zeros, IMPOSSIBLE)
    return Detections(poses, zeros > 0, zeros, LOG_RATIOS, log_births, zeros)


def log_path(motion, path):
    """By the joint Gaussian of all the places, with no recursion."""
    if path[0] == GONE or path[0] == UNSEEN:
        return 0.0 if set(path) == {GONE} else -np.inf
    total, steps = LOG_RATIOS[0, path[0]], np.arange(FRAMES)
    lags = np.subtract.outer(steps, steps)
    velocity = np.tril(float(motion.persistence) ** np.abs(lags)) * np.where(
        steps, motion.acceleration, motion.speed
    )
    moved = np.cumsum(velocity * (steps > 0)[:, None], axis=0)
    covariance = moved @ moved.T + motion.drift**2 * np.minimum.outer(steps, steps)
    for t, (before, now) in enumerate(itertools.pairwise(path), start=1):
        shows = motion.p_show if before == UNSEEN else 1 - motion.p_hide
        leaves = {GONE: 1, UNSEEN: motion.p_leave}.get(before, 0)
        chance = leaves if now == GONE else (1 - leaves) * (1 - shows if now == UNSEEN else shows)
        if chance == 0:
            return -np.inf
        total += np.log(chance)
        if now < UNSEEN:
            seen = [i for i in range(1, t) if path[i] < UNSEEN]
            gain = np.linalg.solve(covariance[seen][:, seen], covariance[seen, t])
            mean = CELLS[path[0]] + gain @ (CELLS[[path[i] for i in seen]] - CELLS[path[0]])
            variance = covariance[t, t] - gain @ covariance[seen, t]
            student = (1 + np.sum((CELLS[now] - mean) ** 2) / variance / 4) ** -3
            total += np.log(student / (2 * np.pi * variance)) + LOG_RATIOS[t, now]
    return total


def exact(motion, length):
    """The chance of each state in each of the first frames, given those."""
    paths = np.array(list(itertools.product(range(GONE + 1), repeat=length)))
    weights = special.softmax([log_path(motion, tuple(path)) for path in paths.tolist()])
    return np.array([np.bincount(states, weights, GONE + 1) for states in paths.T])


def by_state(weights, detection):
    states = np.append(np.where(detection == HIDDEN, UNSEEN, detection), [GONE])
    return np.bincount(states, weights, GONE + 1)


@pytest.mark.parametrize(
    ("velocity", "tolerance"),
    [({"acceleration": 0.0, "speed": 0.0}, 1e-5), ({"acceleration": 0.3, "speed": 0.5}, 5e-3)],
    ids=["a random walk is exact", "velocities are merged by their moments"],
)
def test_forward_and_backward_sums(velocity, tolerance):
    motion = Motion(drift=0.8, persistence=0.8, p_hide=0.3, p_show=0.4, p_leave=0.2, **velocity)
    _, traces = filter_frames(motion, GRID, Beliefs.empty(1, ROOM), film())
    _, smoothed = smooth_frames(
        np.zeros((1, ROOM + 1)), np.ones(1, bool), traces, np.ones(FRAMES, bool)
    )
    traces, smoothed = jax.device_get((traces, smoothed))
    whole = exact(motion, FRAMES)
    assert whole[2, UNSEEN] > 0.02  # Hiding plays a part.
    for t in range(FRAMES):
        forward = exact(motion, t + 1)[-1] if t < FRAMES - 1 else whole[-1]
        np.testing.assert_allclose(
            by_state(traces.weights[t, 0], traces.detection[t, 0]), forward, atol=tolerance
        )
        np.testing.assert_allclose(
            by_state(smoothed[t, 0], traces.detection[t, 0]), whole[t], atol=tolerance
        )


def test_two_objects_do_not_share_a_detection():
    """Both expect it alike, so each has it with a chance of a half, however strong it is."""
    poses = np.zeros((2, 2, 4))
    poses[0, :, 1], poses[1, :, 1] = (2, 6), 4
    log_ratios, log_births = (
        np.array([[50, 50], [90, IMPOSSIBLE]]),
        np.array([[0, 0], [IMPOSSIBLE] * 2]),
    )
    zeros = np.zeros((2, 2), np.int32)
    frames = Detections(
        poses, zeros > 0, zeros, log_ratios, log_births, zeros + np.arange(2, dtype=np.int32)
    )
    beliefs, _ = filter_frames(Motion(drift=2.0), GRID, Beliefs.empty(2, 4), frames)
    visible = np.sum(np.exp(beliefs.log_weight) * (beliefs.detection != HIDDEN), axis=1)
    np.testing.assert_allclose(visible, 0.5, atol=1e-3)


def test_the_noise_is_learned_from_paths():
    rng, paths = np.random.default_rng(0), []
    for _ in range(8):
        places = rng.normal(0, 0.4, (192, 2)).cumsum(axis=0).cumsum(axis=0) + rng.normal(
            0, 2, (192, 2)
        )
        seen = np.arange(192) % 24 < 20
        paths.append((np.pad(places, [(0, 0), (0, 2)]), seen, seen * 1.0))
    guess = Motion(
        acceleration=1.5, drift=0.5, jitter=0.5, speed=3.0, persistence=0.9, growth=0.1, turn=1.0
    )
    found = learn_motion(guess, GRID, paths)
    # Student's scale is about 0.85 of the deviation of Gaussian errors.
    assert found.acceleration == pytest.approx(0.85 * 0.4, rel=0.2)
    assert found.jitter == pytest.approx(0.85 * 2, rel=0.2)
    assert (found.p_hide, found.p_show) == pytest.approx((1 / 20, 1 / 4), rel=0.15)


def test_a_sudden_move_is_not_a_new_object_on_top_of_the_old():
    poses, zeros = np.zeros((2, 1, 4)), np.zeros((2, 1), np.int32)
    poses[1, 0, 1] = 6
    frames = Detections(poses, zeros > 0, zeros, zeros + 50.0, zeros - 5.0, zeros)
    motion, start = Motion(drift=0.1, speed=0.1), Beliefs.empty(2, 4)
    for radius, n_objects in ((0.0, 2), (8.0, 1)):
        beliefs, _ = filter_frames(motion, GRID._replace(radius=radius), start, frames)
        assert np.sum(1 - np.exp(beliefs.log_gone)) == pytest.approx(n_objects, abs=0.1)


def test_a_long_interval_predicts_as_that_many_frames_do():
    motion, rng = Motion(acceleration=0.0, drift=0.5, persistence=0.98), np.random.default_rng(0)
    root = rng.normal(size=(4, 2, 2))
    start = stepped = rng.normal(size=(4, 2)), root @ root.swapaxes(1, 2)
    for _ in range(6):
        stepped = predict(motion, *stepped)
    for at_once, expected in zip(predict(motion, *start, 6.0), stepped, strict=True):
        np.testing.assert_allclose(at_once, expected, rtol=5e-3, atol=5e-3)


@pytest.mark.slow
def test_lost_objects_do_not_crowd_out_new_ones():
    frames = [Detections.none(1) for _ in range(3)]
    for index, frame in enumerate(frames):
        frame.pose[0, :2], frame.log_ratio[0], frame.log_birth[0] = 300 * index, 50, 0
    grid = GRID._replace(shape=np.array([900.0, 900]))
    paths = smoothed_paths(frames, np.ones(3), Motion(drift=0.1), grid, slots=2)
    assert sorted(path.first for path in paths) == [0, 1, 2]
