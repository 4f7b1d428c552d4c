"""What the detector and the landmarks learn from: pictures, regions to ignore, and front ends."""

import warnings
from collections.abc import Sequence

import numpy as np
from jaxtyping import ArrayLike, Float

from compjax import datasets
from compjax.core.images import ImageError, Images, check_images
from compjax.front_ends.base import AbstractFrontEnd, Recipe
from compjax.front_ends.registry import FrontEndOption, channels_for, is_fitted, resolve
from compjax.inference.fit import FitWarning
from compjax.inference.templates.front_ends import naming_background
from compjax.io.pretrained import DownloadError


def checked_pictures(images: Images, front_end: FrontEndOption) -> list[np.ndarray]:
    """Pictures with a last axis of channels, in colour unless the front end is grey."""
    channels = "color" if front_end is None else channels_for(front_end)
    return [np.asarray(x) for x in check_images(images, 2, channels)]


def checked_background(background: Images | None, front_end: FrontEndOption) -> list[np.ndarray]:
    """The same for pictures without the object; by default the built-in photographs."""
    with naming_background():
        return checked_pictures(datasets.photos() if background is None else background, front_end)


def checked_regions(
    ignore: Sequence[ArrayLike] | None, n_pictures: int
) -> list[Float[np.ndarray, "region 4"]]:
    """A user's boxes to ignore in each picture."""
    if ignore is None:
        return [np.zeros((0, 4))] * n_pictures
    if isinstance(ignore, str) or len(ignore) != n_pictures:
        raise ValueError(f"ignore must hold a list of boxes for each of the {n_pictures} pictures")
    regions = []
    for index, given in enumerate(ignore):
        own = np.asarray(given, float)
        own = own.reshape(-1, 4) if own.size in (0, 4) else own
        if own.shape[1:] != (4,) or not np.isfinite(own).all() or (own[:, 2:] < 0).any():
            cause = "its boxes to ignore must each be a finite top, left, height and width"
            raise ImageError(index, f"{cause}, in an array of shape (n, 4)")
        regions.append(own)
    return regions


def front_ends_for(option: FrontEndOption, color: bool) -> list[AbstractFrontEnd]:
    """The one that was asked for; or DINOv2, if its weights can be had, and fine cells alone."""
    if option is not None:
        front = resolve(option, color)
        return [front if is_fitted(option) else front.sized(Recipe(1))]
    built_in = resolve("color gradients" if color else "gradients")
    try:
        return [resolve("dinov2").sized(Recipe(1)), built_in]
    except DownloadError as error:
        warnings.warn(
            f"learning with the built-in front end alone: {error}", FitWarning, stacklevel=3
        )
        return [built_in]
