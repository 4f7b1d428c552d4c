"""Learning templates: the host's side of EM."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray
from tqdm import tqdm

from compjax.inference.fit import Fit, FitWarning, Status
from compjax.inference.templates.calibration import calibrate, fit_front_end
from compjax.inference.templates.masks import learn_masks
from compjax.inference.templates.search import MAX_ROUNDS, Search
from compjax.inference.templates.step import em_step, has_exact_step
from compjax.templates.batches import Batch, pack
from compjax.templates.front_end import FrontEnd
from compjax.templates.images import Images, check_images
from compjax.templates.laws import BetaLaw, ExponentialLaw, Law
from compjax.templates.mixture import TemplateMixture, reordered
from compjax.templates.poses import PoseGrid, whole_number
from compjax.templates.sampling import host_generator

_EMPTY = 0.5
_RESEED_EVERY = 3
_MAX_RESEEDS = 3


def fit_templates(
    key: PRNGKeyArray,
    images: Images,
    n_templates: int,
    shape: Sequence[int],
    *,
    scales: Sequence[float] = (1.0,),
    rotations: Sequence[float] = (0.0,),
    subpixel: int = 1,
    mask: ArrayLike | Literal["learn"] | None = None,
    front_end: FrontEnd | Literal["whiten", "gradients"] | None = None,
    law: Literal["exponential", "beta"] = "exponential",
    null: Literal["gaussian", "sphere", "natural"] = "gaussian",
    background: Images | None = None,
    start: Literal["search", "random"] | ArrayLike = "search",
    restarts: int = 1,
    max_steps: int = 100,
    tolerance: float = 1e-5,
    keep_history: bool = False,
    progress: bool = True,
) -> Fit[TemplateMixture]:
    """Learn a `TemplateMixture` from unaligned images, by EM over templates and poses.

    Args:
        key: The source of randomness.
        images: An array with a leading batch axis, or a list of arrays of different sizes.
            One axis more than `shape` has is channels.
        n_templates: How many templates to learn.
        shape: The size of a template, with one, two or three sides. The template shifts to
            every place where it fits wholly inside an image.
        scales: Sizes of a template pixel, in image pixels: 2 is a template half as fine.
        rotations: Degrees anticlockwise, in the plane of the last two spatial axes.
        subpixel: Places a pixel along each axis: 2 adds half-pixel shifts.
        mask: True on the pixels of `shape` that belong to a template. "learn" gives each template
            a weight for every pixel, by gradient ascent after EM.
        front_end: Match templates with whitened grey levels or with oriented gradients, and not
            with the pixels. With a `FrontEnd` whose stride is over 1, `shape` counts its cells.
        law: The family of p(s), the law of a window's correlation with its template.
        null: p0(s). "gaussian" is bounded, and so the safer objective; "sphere" is exact.
            "natural" fits under the first, and then calls `calibrate`.
        background: Photographs without the object, for the front end and the natural null; by
            default, the built-in ones.
        start: "search" tries windows and averages of the images. "random" is white noise, as in
            Zhang's thesis. An array gives the templates to start from.
        restarts: The number of starts. The fit with the highest objective is returned.
        max_steps: The most EM steps to take from each start.
        tolerance: Stop when a step gains less than this share of the objective.
        keep_history: Keep the model of every step in the result's `history`.
        progress: Show a progress bar on standard error.

    Returns:
        The fit, with templates in order of falling weight. Its `objective` is the sum of the
        images' log-ratios and a weak log-prior, over the number of images. It never falls.

    Raises:
        ValueError: A setting or an image is unusable. The message names it.
    """
    learns_masks = isinstance(mask, str) and mask == "learn"
    sides, sizes, angles = (tuple(np.ravel(x).tolist()) for x in (shape, scales, rotations))
    grid = PoseGrid(sides, sizes, angles, subpixel, None if learns_masks else mask)
    whole_number("restarts", restarts)
    _check_stopping(max_steps, tolerance)
    if grid.ndim != 2 and (front_end or null == "natural"):
        raise ValueError("front ends and the natural null are for 2-D images")
    checked = check_images(images, grid.ndim)
    if whole_number("n_templates", n_templates) > len(checked):
        raise ValueError(f"{n_templates} templates are more than the {len(checked)} images")
    front = fit_front_end(front_end, background) if isinstance(front_end, str) else front_end
    if front is None:
        channels = np.shape(images[0])[grid.ndim :]
    else:
        channels = (front.channels,) * (front.channels > 1)

    def begin(key: PRNGKeyArray) -> TemplateMixture:
        templates = _first_templates(key, start, (n_templates, *grid.shape, *channels))
        white = "gaussian" if null == "natural" else null
        return TemplateMixture.from_templates(templates, grid, _first_law(law), white)

    keys = jax.random.split(key, restarts)
    cells = replace(begin(keys[0]), front_end=front).features(checked)
    batches = pack(cells, grid, n_templates)
    bars = partial(tqdm, leave=False, disable=not progress)
    fits = []
    for start_key in keys:
        model = begin(start_key)
        search = Search.on(host_generator(start_key), model, cells, batches)
        if isinstance(start, str) and start == "search":
            with bars(desc="start", total=MAX_ROUNDS) as bar:
                model = search.start(model, bar.update)
        with bars(desc="EM", total=max_steps) as bar:
            fits.append(_climb(model, batches, search, max_steps, tolerance, keep_history, bar))

    best = max(fits, key=lambda fit: np.nan_to_num(fit.objective[-1], nan=-np.inf))
    _warn_of_trouble(best, len(checked))
    if learns_masks and best.status in (Status.CONVERGED, Status.MAX_STEPS):
        with bars(desc="masks", total=max_steps) as bar:
            best = learn_masks(best, batches, max_steps, bar)
    best = _finished(best, front)
    return replace(best, model=calibrate(best.model, background)) if null == "natural" else best


def refine_templates(
    model: TemplateMixture,
    images: Images,
    *,
    max_steps: int = 100,
    tolerance: float = 1e-5,
    keep_history: bool = False,
    progress: bool = True,
) -> Fit[TemplateMixture]:
    """Carry EM on from `model`, with no search and no reseeding. See `fit_templates`."""
    _check_stopping(max_steps, tolerance)
    batches, bare = model.pack(images), replace(model, front_end=None)
    with tqdm(desc="EM", total=max_steps, leave=False, disable=not progress) as bar:
        fit = _climb(bare, batches, None, max_steps, tolerance, keep_history, bar)
    _warn_of_trouble(fit, len(images))
    return _finished(fit, model.front_end)


def _check_stopping(max_steps: int, tolerance: float) -> None:
    whole_number("max_steps", max_steps, least=0)
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more, not {tolerance}")


def _first_templates(key: PRNGKeyArray, start: object, shape: tuple[int, ...]) -> ArrayLike:
    if isinstance(start, str):
        if start not in ("search", "random"):
            raise ValueError(f'start must be "search", "random" or an array, not {start!r}')
        return jax.random.normal(key, shape)
    templates = np.asarray(start, float)
    if templates.shape != shape or not np.isfinite(templates).all():
        raise ValueError(f"start must be a finite array of shape {shape}")
    return templates


def _first_law(name: str) -> Law:
    if name == "exponential":
        return ExponentialLaw(jnp.asarray(3.0))
    if name == "beta":
        return BetaLaw(jnp.asarray(5.0), jnp.asarray(1.0))
    raise ValueError(f'law must be "exponential" or "beta", not {name!r}')


def _climb(
    model: TemplateMixture,
    batches: Sequence[Batch],
    search: Search | None,
    max_steps: int,
    tolerance: float,
    keep_history: bool,
    bar: tqdm,
) -> Fit[TemplateMixture]:
    """Step until the objective stops rising. A model is kept only once it has been scored."""
    step_from = partial(em_step, batches=batches, exact=has_exact_step(model))
    proposal, info = step_from(model)
    trace, history = [float(info.objective)], [model] * keep_history
    status, reseeds = Status.MAX_STEPS, 0
    for step in range(1, max_steps + 1):
        following, info = step_from(proposal)
        gain = float(info.objective) - trace[-1]
        settled = gain <= tolerance * abs(trace[-1])
        empty = np.min(np.asarray(info.counts)) < _EMPTY
        if search and empty and reseeds < _MAX_RESEEDS and (settled or step % _RESEED_EVERY == 0):
            reseeds += 1
            rival = search.improve(proposal)
            rivals_following, rivals_info = step_from(rival)
            if rivals_info.objective > info.objective + info.rounding:
                proposal, following, info = rival, rivals_following, rivals_info
                gain, settled = float(info.objective) - trace[-1], False

        if not np.isfinite(gain):
            status = Status.NOT_FINITE
            break
        if gain < 0:
            status = Status.CONVERGED if -gain <= info.rounding else Status.NOT_MONOTONE
            break
        model, proposal = proposal, following
        trace.append(float(info.objective))
        history += [model] * keep_history
        bar.set_postfix(objective=f"{trace[-1]:.6g}", refresh=False)
        bar.update()
        if settled:
            status = Status.CONVERGED
            break
    return Fit(model, np.array(trace), len(trace) - 1, status, tuple(history))


def _warn_of_trouble(fit: Fit[TemplateMixture], n_images: int) -> None:
    if fit.status in (Status.NOT_FINITE, Status.NOT_MONOTONE):
        what = "fell" if fit.status == Status.NOT_MONOTONE else "was not finite"
        message = (
            f"the objective {what} at step {fit.steps + 1}, so the model before it was kept; "
            "try float64, or the gaussian null"
        )
        warnings.warn(message, FitWarning, stacklevel=3)
    weights = np.asarray(fit.model.weights)
    empty = np.sum(weights * (n_images + len(weights)) - 1 < _EMPTY)
    if empty and fit.converged:
        message = f"{empty} of {len(weights)} templates explain no image; ask for fewer"
        warnings.warn(message, FitWarning, stacklevel=3)


def _finished(fit: Fit[TemplateMixture], front_end: FrontEnd | None) -> Fit[TemplateMixture]:
    """The fit with its heaviest templates first, and the front end that EM had no need of."""
    order = np.argsort(-np.asarray(fit.model.weights), kind="stable")
    model, *history = (
        replace(reordered(x, order), front_end=front_end) for x in (fit.model, *fit.history)
    )
    return replace(fit, model=model, history=tuple(history))
