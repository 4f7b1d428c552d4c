"""The front end for some marked pictures: fitted to them, and chosen by cross-validation."""

from typing import Any

import numpy as np

from compjax.front_ends.base import USUAL_PATCHES, AbstractFrontEnd, Recipe, Sample, has_color
from compjax.front_ends.registry import FrontEndOption, build, is_fitted, resolve
from compjax.inference.parts.tiles import Gallery
from compjax.inference.parts.training import Plan, TrainingSet, two_at_a_time

_SAMPLES_PER_CELL = 4  # Along a side. More would change a cell little, and cost their square.
_PICTURES_TO_WHITEN = 32  # Enough for a covariance, and each costs a forward pass.
_TRIAL_ROUNDS = 2  # One fewer than in training, since every candidate pays for them.


def stride_for(option: FrontEndOption, cell: float) -> int:
    """The side of a cell near `cell` pixels that the front end can have."""
    if is_fitted(option):
        return resolve(option).stride
    shrink = _shrink(cell)
    return max(round(cell / shrink), 1) * shrink


def choose_front_end(
    rng: np.random.Generator,
    option: FrontEndOption,
    gallery: Gallery,
    trial: Plan,
    stride: int,
    channels: int,
) -> tuple[AbstractFrontEnd, dict[str, float]]:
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
    used = np.unique(np.concatenate([trial.views.picture, trial.backdrop.picture]))
    sample = Sample(
        has_color(gallery.pictures),
        lambda front: list(gallery.cells(front, trial.backdrop, trial.side)),
        lambda front: [gallery.features(front, x) for x in used[:_PICTURES_TO_WHITEN].tolist()],
    )
    recipe = _recipe(gallery, trial, stride, channels)
    if option is not None:
        return build(option, sample, recipe), {}

    # All but one of the candidates are channels of the fullest, which is worked out only once.
    fullest, bandpass = (resolve(name).sized(recipe) for name in ("color gradients", "bandpass"))
    seen, logs = two_at_a_time(lambda x: TrainingSet.of(trial, gallery, x), [fullest, bandpass])
    gradients, colors = np.split(np.eye(fullest.channels, dtype="f"), [fullest.orientations], 1)
    picks = {"gradients": gradients, "pixels": colors.mean(axis=1, keepdims=True)}
    if sample.color:
        picks |= {"color": colors, "color gradients": np.hstack([gradients, colors])}
    seed = rng.integers(2**32)

    def cross_validate(name: str) -> tuple[AbstractFrontEnd, float]:
        training_set = seen.mixed(picks[name]) if name in picks else logs
        backdrop, own = list(training_set.backdrop), np.random.default_rng(seed)
        front: Any = build(name, sample._replace(cells=lambda _: backdrop), recipe)
        if front.whitening is not None:  # It only mixes channels, so the cells can be reused.
            training_set = training_set.mixed(np.asarray(front.whitening)[:, 0, 0])
        losses = [training_set.train(own, x, _TRIAL_ROUNDS).odds.loss for x in trial.specs.values()]
        return front, float(np.mean(losses))

    found = two_at_a_time(cross_validate, [*picks, "bandpass"])
    return min(found, key=lambda pair: pair[1])[0], {front.name: loss for front, loss in found}


def _shrink(cell: float) -> int:
    return max(round(cell / _SAMPLES_PER_CELL), 1)


def _recipe(gallery: Gallery, plan: Plan, stride: int, channels: int) -> Recipe:
    """Only channels are whitened, since the SVMs allow for neighbouring cells."""
    shrink = max(x for x in range(1, _shrink(stride) + 1) if stride % x == 0)
    cell_areas = np.abs(np.linalg.det(plan.views.matrix))
    cells = np.median(gallery.sizes[plan.views.picture].prod(axis=1) / cell_areas)
    # A patch may span two cells, before small objects call for more patches than usual.
    patches = int(np.clip(cells / 4, USUAL_PATCHES, 4 * USUAL_PATCHES))
    return Recipe(stride, stride / 8, shrink, "channels", channels=channels, patches=patches)
