"""Estimating a motion's noises from smoothed paths, by the Kalman filter's marginal likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from compjax.core.compiling import stage
from compjax.inference.tracking.kalman import initial_state, kalman_update, measurement_noise
from compjax.inference.tracking.state import Grid
from compjax.scenes.writing.motion import Motion, predict

_NOISES = ("acceleration", "drift", "jitter", "speed", "growth", "turn")
_PIECES, _LENGTH = 32, 48  # So many frames fix a handful of numbers, however long the film is.
_STEPS, _LEARNING_RATE = 120, 0.15  # Of Adam. Together they bound how far a log-noise can move.
_PRIOR_SPREAD = 2.0  # Of the logarithm of each noise, about the first guess.
_PRIOR_FRAMES = 10  # What the first guess at the chances of hiding and showing is worth.
_LEAST_JITTER = 0.3  # Cells: about what rounding to the lattice adds.


def learn_motion(
    guess: Motion,
    grid: Grid,
    paths: Sequence[tuple[np.ndarray, ...]],
    elapsed: Sequence[Float[np.ndarray, " frame"]] | None = None,
) -> Motion:
    """The maximum a posteriori motion, given some paths.

    Args:
        guess: The middle of a weak prior.
        grid: The lattice of poses.
        paths: For each object from its first detection to its last: its pose in each frame,
            whether it was seen there, and the chance that it is visible.
        elapsed: For each path, the time before each of its frames. By default they are even.

    Returns:
        The guess, with new noises, persistence and chances of hiding and showing.
    """
    pieces = [
        (number, slice(start, min(start + _LENGTH, len(poses))))
        for number, (poses, *_) in enumerate(paths)
        for start in range(0, len(poses) - 1, _LENGTH)
    ]
    if not pieces:
        return guess
    poses, seen = np.zeros((_PIECES, _LENGTH, 4)), np.zeros((_PIECES, _LENGTH), bool)
    intervals = np.ones((_PIECES, _LENGTH))
    every = -(-len(pieces) // _PIECES)
    for row, (number, frames) in enumerate(pieces[::every]):
        own, detected, chances = (x[frames] for x in paths[number])
        poses[row, : len(own)], seen[row, : len(own)] = own, detected & (chances > 0.5)
        if elapsed:
            intervals[row, : len(own)] = elapsed[number][frames]

    # The expected numbers of changes in visibility, from one frame to the next.
    before = np.concatenate([chances[:-1] for *_, chances in paths])
    after = np.concatenate([chances[1:] for *_, chances in paths])
    hides = before @ (1 - after) + _PRIOR_FRAMES * guess.p_hide
    shows = (1 - before) @ after + _PRIOR_FRAMES * guess.p_show
    return replace(
        jax.tree.map(float, _fit_noises(guess, grid, poses, seen, intervals)),
        p_hide=float(hides / (before.sum() + _PRIOR_FRAMES)),
        p_show=float(shows / ((1 - before).sum() + _PRIOR_FRAMES)),
    )


@stage("loops")
def _fit_noises(
    guess: Motion, grid: Grid, poses: Array, seen: Bool[Array, "piece frame"], elapsed: Array
) -> Motion:
    """Gradient ascent through the Kalman filter.

    It varies the log of each noise and the logit of the persistence, each less that of the guess.
    """

    def motion_of(free: Array) -> Motion:
        noises: Any = {
            x: getattr(guess, x) * jnp.exp(y) for x, y in zip(_NOISES, free, strict=False)
        }
        noises["jitter"] = jnp.hypot(noises["jitter"], _LEAST_JITTER * grid.steps[0])
        odds = jax.scipy.special.logit(guess.persistence) + free[-1]
        return replace(guess, **noises | {"persistence": jax.nn.sigmoid(odds)})

    def loss(free: Array) -> Array:
        each = jax.vmap(partial(_log_likelihood, motion_of(free), grid))(poses, seen, elapsed)
        return jnp.square(free / _PRIOR_SPREAD).sum() / 2 - each.sum()

    optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS), b2=0.9)

    def descend(_: int, state: Any) -> Any:
        free, moments = state
        updates, moments = optimiser.update(jax.grad(loss)(free), moments)
        return free + updates, moments

    start = jnp.zeros(len(_NOISES) + 1)
    return motion_of(jax.lax.fori_loop(0, _STEPS, descend, (start, optimiser.init(start)))[0])


def _log_likelihood(
    motion: Motion, grid: Grid, poses: Array, seen: Array, elapsed: Array
) -> Float[Array, ""]:
    """The sum of the innovations' log-densities along one piece, after its first detection."""

    def step(state: Any, frame: tuple[Array, Array, Array]) -> Any:
        (started, *law), (pose, visible, interval) = state, frame
        noise, steps = measurement_noise(motion, grid, pose)
        predicted = predict(motion, law[0], law[1], interval)
        log_kernel, widths, *updated = kalman_update(*predicted, pose, noise)
        law = [
            jnp.where(started, jnp.where(visible, new, old), first)
            for new, old, first in zip(
                updated, predicted, initial_state(motion, pose, noise), strict=True
            )
        ]
        log_density = log_kernel - jnp.sum(jnp.log(widths), where=steps > 0)
        return (started | visible, *law), jnp.where(started & visible, log_density, 0)

    start = (jnp.array(False), *initial_state(motion, poses[0], jnp.ones(4)))
    return jax.lax.scan(step, start, (poses, seen, elapsed))[1].sum()
