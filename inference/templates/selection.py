"""Choosing the number of templates by held-out likelihood."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from compjax.core.chunking import chunk_length, spans
from compjax.core.images import ImageError, Images, SetImageError, indexable
from compjax.front_ends.registry import channels_for
from compjax.inference.fit import Fit, FitWarning
from compjax.inference.templates.fitting import fit_template_mixtures, fit_templates
from compjax.io.atomic import PathLike
from compjax.io.lazy import subset
from compjax.io.validation import check_key, whole_number
from compjax.templates.mixture import TemplateMixture


@dataclass(frozen=True, eq=False)
class TemplateCount:
    """How well each number of templates explained images that it had not seen.

    Attributes:
        best: The smallest count within one standard error of the highest `held_out`.
        fit: That many templates, fitted to all the images.
        counts: The counts that were tried.
        held_out: For each, the mean log-ratio of the held-out images.
        errors: For each, the standard error of its difference from the highest.
    """

    best: int
    fit: Fit[TemplateMixture]
    counts: tuple[int, ...]
    held_out: Float[np.ndarray, " count"]
    errors: Float[np.ndarray, " count"]

    def __repr__(self) -> str:
        table = ", ".join(f"{n}: {x:.4g}" for n, x in zip(self.counts, self.held_out, strict=True))
        return f"TemplateCount(best {self.best}; held out {table})"


def choose_n_templates(
    key: PRNGKeyArray,
    images: Images,
    counts: Sequence[int],
    shape: Sequence[int],
    *,
    folds: int = 3,
    **options: Any,
) -> TemplateCount:
    """Cross-validate `fit_templates` for each of `counts`, and fit the best to all the images.

    The folds of a count are fitted together.

    Args:
        key: The source of randomness.
        images: An array with a leading batch axis, a list of images of any sizes, or a path.
        counts: The numbers of templates to try.
        shape: The size of a template.
        folds: The number of folds, 2 or more.
        **options: For `fit_templates`. A `checkpoint` is that of the last fit, and each count keeps
            its own beside it.

    Returns:
        The best count, its fit to all the images, and each count's held-out log-ratio.
    """
    check_key(key)
    images = indexable(images, len(shape), channels_for(options.get("front_end")))
    counts = tuple(sorted({whole_number("each count", count) for count in counts}))
    fold_of = np.asarray(jax.random.permutation(key, len(images))) % whole_number("folds", folds, 2)
    fewest = len(images) - np.bincount(fold_of).max()
    if not counts or counts[-1] > fewest or folds > len(images):
        raise ValueError(
            f"{len(images)} images in {folds} folds allow counts from 1 to {fewest}, not {counts}"
        )
    scores = np.zeros((len(counts), len(images)))
    seen = [subset(images, np.flatnonzero(fold_of != fold)) for fold in range(folds)]
    keys = jax.vmap(partial(jax.random.fold_in, key))(np.arange(folds))
    at_once = chunk_length(np.size(images[0]) // 64)  # It bounds memory, so may pass the cache.
    for row, count in enumerate(counts):
        own = options | {"checkpoint": _checkpoint_of(count, options.get("checkpoint"))}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*explain no image", FitWarning)
            try:
                fits = fit_template_mixtures(keys, seen, count, shape, **own)
            except SetImageError as error:
                index = np.flatnonzero(fold_of != error.owner)[error.index]
                raise ImageError(index, error.cause) from None
        for fold, fit in enumerate(fits):
            unseen = np.flatnonzero(fold_of == fold)
            for span in spans(len(unseen), at_once):
                scores[row, unseen[span]] = fit.model.log_ratio(list(subset(images, unseen[span])))

    held_out = scores.mean(axis=1)
    errors = (scores - scores[held_out.argmax()]).std(axis=1) / np.sqrt(len(images) - 1)
    best = counts[np.argmax(held_out + errors >= held_out.max())]
    fit = fit_templates(key, images, best, shape, **options)
    return TemplateCount(best, fit, counts, held_out, errors)


def _checkpoint_of(count: int, path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).with_stem(f"{Path(path).stem}-{count}")
