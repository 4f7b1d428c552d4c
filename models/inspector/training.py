"""Learning an inspector from good pictures."""

import hashlib
import sys
import warnings
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from compjax.core.images import ImageError, Images
from compjax.core.randomness import host_generator
from compjax.front_ends.base import AbstractFrontEnd, Recipe, Sample, has_color
from compjax.front_ends.registry import FrontEndOption, is_fitted
from compjax.inference.fit import FitWarning
from compjax.io.progress import progress_bar
from compjax.io.validation import size_text
from compjax.models.inspector.layouts import fit_layouts
from compjax.models.inspector.levels import Levels
from compjax.models.inspector.model import Inspector
from compjax.models.inspector.parts import CELLS, Basis, described, without_places
from compjax.models.inspector.posing import View, fit_frame
from compjax.models.inspector.settings import Settings
from compjax.models.inspector.threshold import FALSE_ALARMS, checked_rate, odd_ones, pictures_needed
from compjax.models.marked_pictures import checked_pictures, front_ends_for

_MOST_LAYOUTS = 24  # Each pair of them is compared. Further pictures only set the threshold.
_LEAST_SIDE = 8  # In pixels.
_RECIPE = Recipe(stride=8, whitening="fixed", patches=CELLS)
_WITHOUT_LAYOUT = Settings(amount_share=0.9)  # Only amounts can then show that a part is gone.
_LONE = Settings(amount_power=1.2)  # Only amounts that are far off then count.


def fit_inspector(
    key: PRNGKeyArray,
    pictures: Images,
    *,
    false_alarms: float | None = None,
    any_angle: bool | None = None,
    front_end: FrontEndOption = None,
    progress: bool = True,
) -> Inspector:
    """Learn what good pictures of an object or a surface look like, with no marks.

    Args:
        key: The source of randomness.
        pictures: From one to a few dozen, with every kind of good one among them. Each should show
            another item. Copies count once.
        false_alarms: The share of good pictures that may be called faulty; by default 0.05. It
            warns if you ask for less than so few pictures can promise.
        any_angle: Whether the object may be turned by more than 20 degrees. By default it may, if
            some of the good ones are.
        front_end: A name or a function as `inference.fit_front_end` takes, or a front end. By
            default it is DINOv2, if its weights can be had.
        progress: Show a progress bar, and at the end what it can promise, on standard error.

    Returns:
        The model. Its `inspect` judges a picture.

    Raises:
        ValueError: A picture is unusable. The message says which.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> *good, scratched = rng.random((5, 1, 128)) + 0.2 * rng.random((5, 128, 128))  # Brushed.
        >>> inspector = models.fit_inspector(jax.random.key(0), good, front_end="gradients")
        >>> scratched[60:62, 40:90] = 0
        >>> inspector.inspect(scratched).faulty
        True
    """
    rng = host_generator(key)
    rate = checked_rate(FALSE_ALARMS if false_alarms is None else false_alarms)
    checked = _checked(pictures, front_end)
    distinct = _distinct(checked)
    order = rng.permutation(distinct) if len(distinct) > _MOST_LAYOUTS else distinct
    kept, rest = np.split(order, [_MOST_LAYOUTS])
    color = has_color(checked)
    front = front_ends_for(front_end, color)[0]
    color &= front.color

    with progress_bar(desc="good pictures", total=len(order) + 1, show=progress) as bar:
        views = [View.of(checked[i], color) for i in kept]
        frame, places = fit_frame(views, any_angle)
        settings = _LONE if len(kept) == 1 else Settings() if frame.edges.any() else _WITHOUT_LAYOUT
        framed = list(map(frame.pixels, views, places))
        frames = [pixels for pixels, _ in framed]
        front, levels = _fitted(front, is_fitted(front_end), frames), Levels.of(frames)
        parts = []
        for pixels, seen in framed:
            parts.append(described(front, levels.applied(pixels), seen, settings))
            bar.update()
        basis = Basis.of(rng, parts, without_places(rng, front, frame.shape))
        layouts, held_out = fit_layouts(rng, list(map(basis.shortened, parts)), settings)
        bar.update()
        model = Inspector(front, color, levels, frame, basis, layouts, jnp.ones(1), rate, np.inf)
        scores = np.zeros(len(checked), np.float32)
        scores[kept] = held_out
        for index in rest:
            scores[index] = model.inspect(checked[index]).score
            bar.update()
    model = replace(model, good_scores=jnp.asarray(scores[distinct])).with_false_alarms(rate)
    if false_alarms is not None:
        warn_if_unpromised(model)
    if (odd := np.array(distinct)[odd_ones(scores[distinct])]).size:
        cause = f"good pictures that are unlike the rest raise the threshold, here {len(odd)}"
        warnings.warn(f"{cause}; check them, the first in image {odd[0]}", FitWarning, stacklevel=2)
    if progress:
        print(model, file=sys.stderr)
    return model


def warn_if_unpromised(model: Inspector) -> None:
    """Say how many good pictures its rate of false alarms would take."""
    if model.promised_false_alarms > model.false_alarms:
        needed = pictures_needed(model.false_alarms)
        warnings.warn(f"{model}; that rate takes {needed:,} pictures", FitWarning, stacklevel=3)


def _checked(pictures: Images, front_end: FrontEndOption) -> list[np.ndarray]:
    checked = checked_pictures(pictures, front_end)
    for index, picture in enumerate(checked):
        if min(picture.shape[:2]) < _LEAST_SIDE:
            size = size_text(picture.shape[:2])
            raise ImageError(index, f"{size} is under {_LEAST_SIDE} pixels a side")
        if (picture == picture[0, 0]).all():
            raise ImageError(index, "it is blank, so it is no good example")
    return checked


def _distinct(pictures: list[np.ndarray]) -> np.ndarray:
    """The first of each set of copies, which would otherwise vouch for one another."""
    digests = [hashlib.sha256(x.tobytes()).hexdigest() for x in pictures]
    return np.sort(np.unique(digests, return_index=True)[1])


def _fitted(front: AbstractFrontEnd, is_ready: bool, frames: list[np.ndarray]) -> AbstractFrontEnd:
    """A network's own tokens are used, so it has nothing to learn."""
    if front.is_pretrained:
        return front.sized(_RECIPE)
    return front if is_ready else front.sized(_RECIPE).fitted(Sample.of(frames), _RECIPE)
