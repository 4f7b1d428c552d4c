"""Held-out images for a classifier with few examples, and what their scores say."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from compjax.core.compiling import stage
from compjax.core.warp import warp
from compjax.models.classifier.temperature import RIVALS, fit_temperature, losses_at

_MOST_HELD_OUT = 256  # Accuracy is then known to 3 points at worst.
_COPIES = 64  # Disturbed ones, which stand in if no example can be held out.
# A change must make the held-out labels this many nats likelier, and gain over its standard error.
_LEAST_GAIN = 2.0
_TEMPERATURES = np.geomspace(1e-3, 10, 128)

# The usual temperature of exemplars, over the spread of all the best classes' scores, and over that
# of the wrong ones. Measured on digits, letters, faces and plankton, from one to five a class.
_SHARE_OF_SPREAD, _SHARE_OF_WRONG_SPREAD = 0.43, 0.68
_FEWEST_RIVALS = 5
_USUAL_TEMPERATURE = 0.13

# Standard deviations of a copy's displacement in sides, of its log light, and of its noise. What
# lies on a plain ground varies most in shape, and a photograph in its light.
_DISTURBANCES = {"object": (0.04, 0.0, 0.02), "photograph": (0.01, 1.0, 0.005)}
_DISTURBANCE_KNOTS = 4


class Folds(NamedTuple):
    """The images that are held out.

    Attributes:
        examples: Which of the examples they are.
        truth: Their classes.
        hidden: The example of each class that each may not be matched with, or -1. It is None
            where no class has two, and disturbed copies stand in.
    """

    examples: Int[np.ndarray, " image"]
    truth: Int[np.ndarray, " image"]
    hidden: Int[np.ndarray, "image class"] | None


def make_folds(rng: np.random.Generator, counts: Sequence[int]) -> Folds:
    """Leave out one example of every class at a time, so that the true class has no handicap."""
    sizes = np.array(counts)
    classes = np.repeat(np.arange(len(sizes)), sizes)
    if sizes.max() == 1:
        copied = np.resize(rng.permutation(classes), _COPIES)
        return Folds(copied, copied, None)
    slots = np.concatenate([np.arange(size) for size in sizes])
    # The classes take turns, since all are taken to be equally likely.
    order = np.argsort(slots + rng.random(len(slots)))
    held = order[sizes[classes[order]] > 1][:_MOST_HELD_OUT]
    return Folds(held, classes[held], np.where(sizes > 1, slots[held, None] % sizes, -1))


def disturbed(
    key: PRNGKeyArray, frames: Float[np.ndarray, "image form row column plane"], is_object: bool
) -> Float[Array, "image form row column plane"]:
    """Framed pictures under a smooth random warp, uneven light and noise."""
    return _disturbed(key, frames, *_DISTURBANCES["object" if is_object else "photograph"])


@stage("glue")
def _disturbed(key: PRNGKeyArray, frames: Array, shift: float, light: float, noise: float) -> Array:
    count, _, *size, _ = frames.shape
    first, second = jax.random.split(key)
    knots = jax.random.normal(first, (3, count, _DISTURBANCE_KNOTS, _DISTURBANCE_KNOTS))
    fields = jax.image.resize(knots, (3, count, *size), "cubic")
    points = np.indices(size)[:, None] + shift * max(size) * fields[:2]
    warped = jnp.moveaxis(jax.vmap(warp)(jnp.moveaxis(frames, 1, 3), *points), 3, 1)
    lit = warped * jnp.exp(light * fields[2])[:, None, :, :, None]
    lit = lit / jnp.maximum(lit.max(axis=(2, 3, 4), keepdims=True), 1e-6)
    return lit + noise * jax.random.normal(second, frames.shape)


def log_losses(
    scores: Float[np.ndarray, "image class"], truth: Int[np.ndarray, " image"]
) -> Float[np.ndarray, " image"]:
    """Each image's negative log-probability of its class, at the best temperature."""
    # Allowing for one mistake more than was seen keeps a lucky run from a temperature of 0.
    usual_margin = np.mean(scores.max(axis=1) - scores.mean(axis=1))
    one_mistake = usual_margin / scores.shape[1] / _TEMPERATURES
    losses = losses_at(_TEMPERATURES, scores, truth)
    return losses[np.argmin(losses.sum(axis=1) + one_mistake)]


def leaves_room(losses: Float[np.ndarray, " image"]) -> bool:
    """Whether any other losses could be `is_better` than these."""
    return bool(losses.sum() > _LEAST_GAIN)


def is_better(losses: Float[np.ndarray, " image"], than: Float[np.ndarray, " image"]) -> bool:
    """Whether the gain on the same images is more than chance would give."""
    gains = than - losses
    return bool(gains.sum() > max(_LEAST_GAIN, gains.std() * np.sqrt(len(gains))))


def temperature_of(
    scores: Float[np.ndarray, "image class"], folds: Folds, counts: Sequence[int]
) -> float:
    """The temperature for the scores of held-out images, with `counts` examples in the classes."""
    if folds.hidden is None:  # A copy is far too like its own class, but not like the others.
        wrong = np.sort(scores, axis=1)[:, -RIVALS:-1]
        spread = wrong.std(axis=1).mean() if len(counts) >= _FEWEST_RIVALS else 0
        return float(_SHARE_OF_WRONG_SPREAD * spread or _USUAL_TEMPERATURE)
    each = float(np.median(np.array(counts)[folds.truth]))
    return fit_temperature(scores, folds.truth, each - 1, each, _SHARE_OF_SPREAD)
