"""Learning templates: the calls that users make, and in `_fit_sets` the steps of a fit."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from compjax.core.images import Images, indexable
from compjax.core.randomness import host_generator
from compjax.front_ends.base import AbstractFrontEnd
from compjax.front_ends.registry import FrontEndOption, channels_for
from compjax.inference.devices import Devices, device_mesh, is_first_process
from compjax.inference.fit import Fit, FitWarning, Status
from compjax.inference.templates.calibration import background_cells, calibrate_on_cells
from compjax.inference.templates.checkpoints import (
    checkpoint_file,
    model_settings,
    start_settings,
    starting_states,
)
from compjax.inference.templates.corpus import Corpus
from compjax.inference.templates.em import EMPTY
from compjax.inference.templates.initial import initial_model, voxel_axes_of
from compjax.inference.templates.masks import learn_masks
from compjax.inference.templates.runs import run_em
from compjax.inference.templates.settings import (
    EMSettings,
    Settings,
)
from compjax.inference.templates.starts import Seeder
from compjax.io.atomic import PathLike
from compjax.io.progress import progress_bar
from compjax.io.validation import check_key
from compjax.templates.mixture import TemplateMixture, reordered
from compjax.templates.scans import in_frame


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
            of `io.read_images` serve too. Scans are brought to the voxels of a typical one.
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
            size and tilt of its images; and from 8,192 images up, goes on by EM on mini-batches.
            "random" is white noise, as in Zhang's thesis. An array gives the templates to start
            from.
        restarts: The number of starts. The fit with the highest objective is returned.
        max_steps: The most EM steps to take from each start.
        tolerance: Stop when a step gains less than this share of the objective.
        keep_history: Keep the model of every step in the result's `history`.
        progress: Show a progress bar on standard error.
        batch_size: Use stepwise EM, in which a step looks at this many images, drawn at random.
            The objective is then a running estimate, which may fall.
        stream: Read the images afresh at each step, a block at a time, and never hold them all.
            By default they stream if they come to more than 256 MiB after any front end; or on
            accelerators, to more than an eighth of their memory.
        devices: Share the images among "all" of JAX's devices, that many, or a list of them.
            After `jax.distributed.initialize`, every process must make the same call.
        checkpoint: A file that holds the fit's state after each step. If it exists, the fit
            carries on from it. Other images or settings are refused, but `max_steps` may grow.
        mirror: Let a template be reversed: along its last axis, or for scans from left to right.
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

    Examples:
        >>> key, (digits, labels) = jax.random.key(0), cj.datasets.digits()
        >>> images = cj.datasets.scatter(key, digits[:100])
        >>> model = inference.fit_templates(key, images, 5, (22, 22)).model
        >>> model.templates.shape, model.align(images).center.shape
        ((5, 22, 22), (100, 2))
    """
    settings = Settings.from_keywords(locals())
    (fit,) = _fit_sets([check_key(key)], [images], settings, name_sets=False)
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

    Examples:
        >>> key, (digits, labels) = jax.random.key(0), cj.datasets.digits()
        >>> sets = [digits[labels == digit][:40] for digit in range(10)]
        >>> fits = inference.fit_template_mixtures(key, sets, n_templates=2, shape=(20, 20))
        >>> len(fits), fits[7].model.templates.shape
        (10, (2, 20, 20))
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
    keywords = defaults | options | {"n_templates": n_templates, "shape": shape}
    return _fit_sets(list(keys), image_sets, Settings.from_keywords(keywords), name_sets=True)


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
    em = EMSettings(max_steps=max_steps, tolerance=tolerance, keep_history=keep_history)
    em.check()
    arrays = indexable(images, model.poses.ndim, model.image_channels)
    corpus = Corpus(model, [arrays], [0], device_mesh(devices), stream)
    corpus.prepare(progress)
    start = replace(model, front_end=None)
    file = checkpoint_file(checkpoint, corpus, (), em, model_settings(start))
    states = starting_states(file, max_steps, lambda: {0: start})
    (fit,) = run_em(states, corpus, em, None, file, progress and is_first_process(corpus.mesh))
    for message in _troubles(fit, len(arrays)):
        warnings.warn(message, FitWarning, stacklevel=2)
    return _finished(fit, model.front_end)


def _fit_sets(
    keys: Sequence[PRNGKeyArray], image_sets: Sequence[Images], settings: Settings, name_sets: bool
) -> list[Fit[TemplateMixture]]:
    """The steps of a fit, for every restart of every set at once. Each set gives its best fit.

    If `name_sets`, a warning says which set it is about.
    """
    poses, em, run = settings.poses, settings.em, settings.run

    # 1. Check the settings, and bring any scans to one frame.
    settings.check()
    channels = channels_for(settings.model.front_end)
    sets = [indexable(images, poses.grid.ndim, channels) for images in image_sets]
    voxel_axes = voxel_axes_of(settings, sets)
    sets = [in_frame(images, voxel_axes) for images in sets]

    # 2. Build the initial model. A background that cannot serve is better found before the fit.
    like = initial_model(settings, sets, voxel_axes)
    mesh = device_mesh(run.devices)
    is_natural = settings.model.null == "natural"
    background = background_cells(like, settings.model.background) if is_natural else None

    # 3. Pack the images. Each restart is a fit of its own, and its owner is the set it learns from.
    owners = np.repeat(range(len(sets)), settings.starts.restarts).tolist()
    corpus = Corpus(like, sets, owners, mesh, stream=False if poses.learns_masks else run.stream)
    corpus.prepare(run.progress)

    # 4. Find starts, unless a checkpoint holds fits that are under way.
    progress = run.progress and is_first_process(mesh)
    seeder = Seeder(corpus, [int(host_generator(key).integers(2**63)) for key in keys])
    file = checkpoint_file(run.checkpoint, corpus, seeder.seeds, em, start_settings(settings))
    states = starting_states(file, em.max_steps, lambda: seeder.starts(keys, settings, progress))

    # 5. Run EM.
    fits = run_em(states, corpus, em, seeder, file, progress)

    # 6. Finish each set's best restart: its masks, the order of its templates, and its null.
    results = []
    for owner, images in enumerate(sets):
        restarts = [fit for fit, its in zip(fits, owners, strict=True) if its == owner]
        best = max(restarts, key=lambda fit: np.nan_to_num(fit.objective[-1], nan=-np.inf))
        if poses.learns_masks and best.status in (Status.CONVERGED, Status.MAX_STEPS):
            alone = replace(corpus, sets=[images]) if len(sets) > 1 else corpus
            with progress_bar(desc="masks", total=em.max_steps, show=progress) as bar:
                best = learn_masks(best, alone.whole.batches, em.max_steps, bar)
        best = _finished(best, like.front_end)
        if background is not None:
            best = replace(best, model=calibrate_on_cells(best.model, background))
        for message in _troubles(best, len(images)):
            warnings.warn(f"set {owner}: " * name_sets + message, FitWarning, stacklevel=3)
        results.append(best)
    return results


def _finished(
    fit: Fit[TemplateMixture], front_end: AbstractFrontEnd | None
) -> Fit[TemplateMixture]:
    """The fit with its heaviest templates first, and the front end that EM had no need of."""
    order = np.argsort(-np.asarray(fit.model.weights), kind="stable")
    model, *history = (
        replace(reordered(x, order), front_end=front_end) for x in (fit.model, *fit.history)
    )
    return replace(fit, model=model, history=tuple(history))


def _troubles(fit: Fit[TemplateMixture], n_images: int) -> Iterator[str]:
    """The warnings that a finished fit calls for."""
    if fit.status in (Status.NOT_FINITE, Status.NOT_MONOTONE):
        what = "fell" if fit.status == Status.NOT_MONOTONE else "was not finite"
        yield (
            f"the objective {what} at step {fit.steps + 1}, so the model before it was kept; "
            "try float64, or the gaussian null"
        )
    weights = np.asarray(fit.model.weights)
    counts = weights * (n_images + len(weights)) - 1  # Less the prior's one image a template.
    empty = np.sum(counts < EMPTY)
    if empty and fit.converged:
        yield f"{empty} of {len(weights)} templates explain no image; ask for fewer"
