"""Learning templates: the calls that users make."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from compjax.inference.devices import Devices, device_mesh
from compjax.inference.fit import Fit, FitWarning, Status
from compjax.inference.templates.checkpoints import model_settings
from compjax.inference.templates.corpus import Corpus
from compjax.inference.templates.em import EMPTY
from compjax.inference.templates.front_ends import FrontEndOption
from compjax.inference.templates.recipe import Recipe, finished
from compjax.inference.templates.runs import Run
from compjax.io.atomic import PathLike
from compjax.io.validation import check_key
from compjax.templates.images import Images, indexable
from compjax.templates.mixture import TemplateMixture


def fit_templates(
    key: PRNGKeyArray,
    images: Images,
    n_templates: int,
    shape: Sequence[int],
    *,
    scales: Sequence[float] = (1.0,),
    rotations: Sequence[float] | Literal["any"] = (0.0,),
    subpixel: int = 1,
    mask: ArrayLike | Literal["disc", "learn"] | None = None,
    front_end: FrontEndOption = None,
    law: Literal["exponential", "beta"] = "exponential",
    null: Literal["gaussian", "sphere", "natural"] = "gaussian",
    background: Images | None = None,
    start: Literal["search", "random"] | ArrayLike = "search",
    restarts: int = 1,
    max_steps: int = 100,
    tolerance: float = 1e-5,
    keep_history: bool = False,
    progress: bool = True,
    batch_size: int | None = None,
    stream: bool | None = None,
    devices: Devices = None,
    checkpoint: PathLike | None = None,
    mirror: bool = False,
    deform: bool = False,
    stiffness: float | None = None,
    overhang: int | Sequence[int] | None = None,
    register: bool | None = None,
) -> Fit[TemplateMixture]:
    """Learn a `TemplateMixture` from unaligned images, by EM over templates and poses.

    Args:
        key: The source of randomness.
        images: An array with a leading batch axis, or a list of arrays of different sizes.
            One axis more than `shape` has is channels. Tensors, PIL images, paths and the result
            of `io.read_images` serve too.
        n_templates: How many templates to learn.
        shape: The size of a template, with one, two or three sides. The template shifts to
            every place where it fits in an image, give or take `overhang`. A scale or a rotation
            at which it fits nowhere in some image gets a `FitWarning`.
        scales: Sizes of a template pixel, in image pixels: 2 is a template half as fine.
        rotations: Degrees anticlockwise, in the plane of the last two spatial axes. "any" is the
            whole circle, and makes "disc" the default mask.
        subpixel: Places a pixel along each axis: 2 adds half-pixel shifts.
        mask: True on the pixels of `shape` that belong to a template, or "disc". "learn" gives each
            template a weight for every pixel, by gradient ascent after EM.
        front_end: Match templates with a front end's cells, and not with the pixels: a name or a
            function as `fit_front_end` takes, or its result. `shape` then counts cells.
        law: The family of p(s), the law of a window's correlation with its template.
        null: p0(s). "gaussian" is bounded, and so the safer objective; "sphere" is exact.
            "natural" fits under the first, and then calls `calibrate`.
        background: Photographs without the object, for the front end and the natural null; by
            default, the built-in ones.
        start: "search" tries windows and averages of the images, each centred and at the middle
            size and tilt of its images. "random" is white noise, as in Zhang's thesis. An array
            gives the templates to start from.
        restarts: The number of starts. The fit with the highest objective is returned.
        max_steps: The most EM steps to take from each start.
        tolerance: Stop when a step gains less than this share of the objective.
        keep_history: Keep the model of every step in the result's `history`.
        progress: Show a progress bar on standard error.
        batch_size: Use stepwise EM, in which a step looks at this many images, drawn at random.
            The objective is then a running estimate, which may fall.
        stream: Read the images afresh at each step, a block at a time, and never hold them all.
            By default they stream if they come to more than 256 MiB, after any front end.
        devices: Share the images among "all" of JAX's devices, that many, or a list of them.
            After `jax.distributed.initialize`, every process must make the same call.
        checkpoint: A file that holds the fit's state after each step. If it exists, the fit
            carries on from it. Other images or settings are refused, but `max_steps` may grow.
        mirror: Let a template be reversed along its last axis.
        deform: Let it bend, by a B-spline field for each image.
        stiffness: How hard it is to bend: 2 suits handwriting, and four times as much halves
            the moves. By default it is chosen from the images, before EM.
        overhang: How many pixels it may reach past an image's edge. By default a quarter of its
            side, up to 4; but none from a random start, or where an unposed template fills the
            images.
        register: Score an image at its best few poses, refined past the grid, and not by the sum
            over the whole grid. That favours no scale, and is far faster for large templates in
            many poses. It is the default where the search meets several scales or rotations, and
            no mask is learned.

    Returns:
        The fit, with templates in order of falling weight. Its `objective` is the sum of the
        images' log-ratios and a weak log-prior, over the number of images. It never falls.

    Raises:
        ValueError: A setting or an image is unusable. The message names it.
    """
    settings = {name: value for name, value in locals().items() if name not in ("key", "images")}
    check_key(key)
    recipe = Recipe(**settings)
    arrays = indexable(images, recipe.grid.ndim)
    (fit,) = recipe.fit([key], [arrays])
    _warn_of_trouble(fit, len(arrays))
    return fit


def fit_template_mixtures(
    key: PRNGKeyArray,
    image_sets: Sequence[Images],
    n_templates: int,
    shape: Sequence[int],
    **options: Any,
) -> list[Fit[TemplateMixture]]:
    """`fit_templates` for each of several sets of images, all stepping in one compiled call.

    Args:
        key: A key for each set, or one that `jax.random.split` turns into those.
        image_sets: Classes, folds or separate data sets. They may differ in their number of images
            and in the sizes of those, but not in channels.
        n_templates: How many templates to learn from each.
        shape: The size of a template.
        options: Those of `fit_templates`. One checkpoint holds all the fits.

    Returns:
        For each set, the fit that `fit_templates` gives with that set's key, up to rounding.
    """
    if len(image_sets) == 0:
        raise ValueError("there are no sets of images")
    several = jax.random.key_data(check_key(key)).ndim > 1
    keys = key if several else jax.random.split(key, len(image_sets))
    if len(keys) != len(image_sets):
        raise ValueError(f"there are {len(keys)} keys for {len(image_sets)} sets of images")
    defaults = fit_templates.__kwdefaults__ or {}
    if unknown := options.keys() - defaults:
        raise TypeError(f"fit_templates has no option {', '.join(sorted(unknown))}")
    recipe = Recipe(n_templates, shape, **defaults | options)
    sets = [indexable(images, recipe.grid.ndim) for images in image_sets]
    fits = recipe.fit(list(keys), sets)
    for index, (fit, images) in enumerate(zip(fits, sets, strict=True)):
        _warn_of_trouble(fit, len(images), f"set {index}: ")
    return fits


def refine_templates(
    model: TemplateMixture,
    images: Images,
    *,
    max_steps: int = 100,
    tolerance: float = 1e-5,
    keep_history: bool = False,
    progress: bool = True,
    stream: bool | None = None,
    devices: Devices = None,
    checkpoint: PathLike | None = None,
) -> Fit[TemplateMixture]:
    """Carry EM on from a model, with no search and no reseeding.

    Args:
        model: Where to start.
        images: As for `fit_templates`.
        max_steps: The most EM steps to take.
        tolerance: Stop when a step gains less than this share of the objective.
        keep_history: Keep the model of every step in the result's `history`.
        progress: Show a progress bar on standard error.
        stream: Read the images afresh at each step; by default, if they are large.
        devices: Share the images among "all" of JAX's devices, that many, or a list of them.
        checkpoint: A file that holds the fit's state after each step, and is resumed if it exists.

    Returns:
        The fit, with templates in order of falling weight.
    """
    arrays = indexable(images, model.poses.ndim, model.image_channels)
    corpus = Corpus(model, [arrays], [0], device_mesh(devices), stream)
    run = Run(corpus, (), max_steps, tolerance, keep_history, progress, checkpoint)
    bare = replace(model, front_end=None)
    (fit,) = run.fits(lambda: {0: bare}, model_settings(bare))
    _warn_of_trouble(fit, len(arrays))
    return finished(fit, model.front_end)


def _warn_of_trouble(fit: Fit[TemplateMixture], n_images: int, whose: str = "") -> None:
    if fit.status in (Status.NOT_FINITE, Status.NOT_MONOTONE):
        what = "fell" if fit.status == Status.NOT_MONOTONE else "was not finite"
        message = (
            f"the objective {what} at step {fit.steps + 1}, so the model before it was kept; "
            "try float64, or the gaussian null"
        )
        warnings.warn(whose + message, FitWarning, stacklevel=3)
    weights = np.asarray(fit.model.weights)
    empty = np.sum(weights * (n_images + len(weights)) - 1 < EMPTY)
    if empty and fit.converged:
        message = f"{empty} of {len(weights)} templates explain no image; ask for fewer"
        warnings.warn(whose + message, FitWarning, stacklevel=3)
