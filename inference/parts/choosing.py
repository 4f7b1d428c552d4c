"""The front end for some marked pictures: fitted to them, and chosen by cross-validation."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from compjax.front_ends.dinov2 import Dinov2
from compjax.front_ends.function import AnyFrontEnd, FunctionFrontEnd, as_pytree
from compjax.inference.parts.tiles import Cells, Gallery
from compjax.inference.parts.training import Plan, TrainingSet, two_at_a_time
from compjax.inference.templates.front_ends import (
    KINDS,
    FrontEndOption,
    check_kind,
    has_color,
    whitened,
    whitening_of,
)
from compjax.templates import FrontEnd

_SAMPLES_PER_CELL = 4  # Along a side. More would change a cell little, and cost their square.
_PICTURES_TO_WHITEN = 32  # Enough for a covariance, and each costs a forward pass.
_TRIAL_ROUNDS = 2  # One fewer than in training, since every candidate pays for them.
# Which side of an edge is the darker says less about a kind of thing than that there is an edge.
_POLARITY = 0.5


def is_pretrained(option: FrontEndOption) -> bool:
    """Whether a front end is a network, each of whose cells knows its surroundings already."""
    return option == "dinov2" or isinstance(getattr(option, "function", None), Dinov2)


def stride_for(option: FrontEndOption, cell: float) -> int:
    """The side of a cell near `cell` pixels that the front end can have."""
    if option is not None:
        check_kind(option)
    if isinstance(option, AnyFrontEnd):
        return option.stride
    shrink = _shrink(cell)
    return max(round(cell / shrink), 1) * shrink


def choose_front_end(
    rng: np.random.Generator,
    option: FrontEndOption,
    gallery: Gallery,
    trial: Plan,
    stride: int,
    channels: int,
) -> tuple[AnyFrontEnd, dict[str, float]]:
    """The front end that was asked for, or else the built-in one with the least held-out loss.

    Args:
        rng: The source of randomness.
        option: A front end, its name or its function; or None to choose.
        gallery: The pictures, on which it is whitened.
        trial: A small plan to compare the candidates on.
        stride: From `stride_for`.
        channels: The most channels that a function's features are projected on.

    Returns:
        The front end, and the loss of each candidate if there was a choice.
    """
    if isinstance(option, AnyFrontEnd):
        return option, {}
    if option is not None and (callable(option) or option not in KINDS):
        return _function_front_end(option, gallery, trial, stride, channels), {}
    if option is not None:
        plain = _plain(option, stride)
        return _channel_whitened(plain, gallery.cells(plain, trial.backdrop, trial.side)), {}

    # All but one of the candidates are channels of the fullest, which is worked out only once.
    fullest, bandpass = (_plain(name, stride) for name in ("color gradients", "bandpass"))
    seen, logs = two_at_a_time(lambda x: TrainingSet.of(trial, gallery, x), [fullest, bandpass])
    gradients, colors = np.split(np.eye(fullest.channels, dtype="f"), [fullest.orientations], 1)
    picks = {"gradients": gradients, "pixels": colors.mean(axis=1, keepdims=True)}
    if has_color(gallery.pictures):
        picks |= {"color": colors, "color gradients": np.hstack([gradients, colors])}
    seed = rng.integers(2**32)

    def cross_validate(name: str) -> tuple[AnyFrontEnd, float]:
        training_set = seen.mixed(picks[name]) if name in picks else logs
        front = _channel_whitened(_plain(name, stride), training_set.backdrop)
        own = np.random.default_rng(seed)
        training_set = (
            training_set if front.whitening is None else training_set.mixed(_mixing(front))
        )
        losses = [training_set.train(own, x, _TRIAL_ROUNDS).odds.loss for x in trial.specs.values()]
        return front, float(np.mean(losses))

    found = two_at_a_time(cross_validate, [*picks, "bandpass"])
    return min(found, key=lambda pair: pair[1])[0], {front.name: loss for front, loss in found}


def _shrink(cell: float) -> int:
    return max(round(cell / _SAMPLES_PER_CELL), 1)


def _plain(name: str, stride: int) -> FrontEnd:
    """A built-in front end, unwhitened. Its identity filter shares the whitened one's program."""
    shrink = max(x for x in range(1, _shrink(stride) + 1) if stride % x == 0)
    front = replace(KINDS[name].front, stride=stride, blur=stride / 8, shrink=shrink)
    identity = jnp.asarray(np.eye(front.channels)[:, None, None])
    return replace(front, whitening=identity if front.channels > 1 else None)


def _channel_whitened(plain: FrontEnd, cells: Cells) -> FrontEnd:
    """The front end with its channels whitened. The SVMs allow for neighbouring cells."""
    if plain.channels == 1:
        return plain
    mixing = _mixing(whitened(plain, list(cells), 1, KINDS[plain.name].floor))
    # Each direction of gradient is blended with its opposite, and each colour with itself.
    count = plain.orientations
    directions, colors = np.arange(count), np.arange(count, len(mixing))
    opposite = np.concatenate([np.roll(directions, count // 2), colors])
    mixing = ((1 + _POLARITY) * mixing + (1 - _POLARITY) * mixing[:, opposite]) / 2
    return replace(plain, whitening=jnp.asarray(mixing[:, None, None]))


def _mixing(front: FrontEnd) -> Float[np.ndarray, "channel channel"]:
    return np.asarray(front.whitening)[:, 0, 0]


def _function_front_end(
    option: Any, gallery: Gallery, plan: Plan, stride: int, channels: int
) -> AnyFrontEnd:
    color = option == "dinov2" or has_color(gallery.pictures)
    if option == "dinov2":
        cell_areas = np.abs(np.linalg.det(plan.views.matrix))
        cells = np.median(gallery.sizes[plan.views.picture].prod(axis=1) / cell_areas)
        # A patch may span two cells, before small objects call for more patches than usual.
        function = Dinov2.pretrained(int(np.clip(cells / 4, Dinov2.tokens, 4 * Dinov2.tokens)))
    else:
        function = as_pytree(option)
    used = np.unique(np.concatenate([plan.views.picture, plan.backdrop.picture]))
    maps = [gallery.features(function, color, x) for x in used[:_PICTURES_TO_WHITEN].tolist()]
    return FunctionFrontEnd(function, *whitening_of(maps, channels), stride, color)
