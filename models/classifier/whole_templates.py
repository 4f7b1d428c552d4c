"""The thesis's classifier: a mixture of whole templates for each class, fitted by EM."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from compjax import inference
from compjax.core.chunking import spans
from compjax.core.images import Arrays
from compjax.templates import ImageError, TemplateMixture
from compjax.templates.scans import in_one_frame

_IMAGES_PER_TEMPLATE = 8  # A mean of fewer is mostly noise.
_MOST_TEMPLATES = 8  # As in the thesis.


def fit_whole_templates(
    keys: Sequence[PRNGKeyArray],
    images: Arrays,
    groups: list[list[np.ndarray]],
    ndim: int,
    n_templates: int | None = None,
    shape: Sequence[int] | None = None,
    overhang: Any = 0,
    **options: Any,
) -> list[tuple[TemplateMixture, ...]]:
    """Several classifiers' mixtures, fitted together.

    Args:
        keys: One for each classifier.
        images: All that any of them learns from.
        groups: For each classifier, the indices of each class's images.
        ndim: The number of spatial axes.
        n_templates: How many a class has, or None to go by the smallest class.
        shape: Their size, or None for seven eighths of the smallest image.
        overhang: 0 by default, as a wrong class's template would slide off what tells it apart.
        **options: For `inference.fit_templates`.

    Returns:
        For each classifier, a mixture for each class.
    """
    images = in_one_frame(images, ndim)
    if shape is None:
        smallest = np.min([np.shape(image)[:ndim] for image in images], axis=0)
        shape = (smallest * 7 // 8).tolist()
    if n_templates is None:
        fewest = min(map(len, groups[0]))
        n_templates = int(np.clip(fewest // _IMAGES_PER_TEMPLATE, 1, _MOST_TEMPLATES))
    n_classes = len(groups[0])
    each = [jax.random.fold_in(key, code) for key in keys for code in range(n_classes)]
    flat = [group for own in groups for group in own]
    counts = np.minimum([len(group) for group in flat], n_templates)
    if options.get("checkpoint") and counts.min() < counts.max():
        raise ValueError(f"with a checkpoint, n_templates can be at most {counts.min()}")
    mixtures: dict[int, TemplateMixture] = {}
    for count in np.unique(counts).tolist():  # Groups with as many templates are fitted together.
        alike = np.flatnonzero(counts == count).tolist()
        sets = [[images[index] for index in flat[own].tolist()] for own in alike]
        own_keys = jnp.stack([each[own] for own in alike])
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*explain no image", inference.FitWarning)
                fits = inference.fit_template_mixtures(
                    own_keys, sets, count, shape, overhang=overhang, **options
                )
        except ImageError as error:
            group = flat[alike[getattr(error, "owner", 0)]]
            raise ImageError(group[error.index], error.cause) from None
        mixtures |= {own: fit.model for own, fit in zip(alike, fits, strict=True)}
    in_order = tuple(mixtures[own] for own in range(len(flat)))
    return [in_order[span] for span in spans(len(flat), n_classes)]
