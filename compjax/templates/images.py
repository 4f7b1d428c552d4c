"""Checking the images that a caller hands in."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from compjax.templates.poses import PoseGrid, size_text
from compjax.templates.projection import banks

Images = np.ndarray | Array | Sequence[ArrayLike]
CheckedImages = np.ndarray | Array | list[np.ndarray]

MAX_IMAGE_VALUES = 2**22
_CHECK_BLOCK_VALUES = 2**22


class ImageError(ValueError):
    """One image is at fault. `index` and `cause` let a caller name it in its own way."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(int(index), cause)
        self.index, self.cause = int(index), cause

    def __str__(self) -> str:
        return f"image {self.index}: {self.cause}"


def check_images(images: Images, grid: PoseGrid, channels: int | None = None) -> CheckedImages:
    """Refuse what templates on `grid` cannot be matched with, and give each image a channel axis.

    Nothing is copied. Under `jit` the values are unknown, and only shapes are checked.
    """
    if isinstance(images, str) or not hasattr(images, "__len__"):
        raise TypeError("images must be an array or a list of arrays; compjax.io reads files")
    if len(images) == 0:
        raise ValueError("there are no images")
    if isinstance(images, Sequence):
        first = _check_stack(np.asarray(images[0])[None], 0, grid, channels)
        return [
            _check_stack(np.asarray(image)[None], index, grid, first.shape[-1])[0]
            for index, image in enumerate(images)
        ]
    stack: Any = images if isinstance(images, jax.core.Tracer) else np.asarray(images)
    if stack.ndim == grid.ndim:
        raise ValueError(
            f"images has shape {stack.shape}, but needs a batch axis before its {grid.ndim} "
            "spatial ones; pass a single image as [image]"
        )
    return _check_stack(stack, 0, grid, channels)


def image_sizes(images: CheckedImages) -> Int[np.ndarray, "image axis"]:
    """The spatial size of each image."""
    if isinstance(images, list):
        return np.array([image.shape[:-1] for image in images])
    return np.broadcast_to(images.shape[1:-1], (len(images), images.ndim - 2))


def _check_stack(stack: np.ndarray, first: int, grid: PoseGrid, channels: int | None) -> np.ndarray:
    if stack.dtype.kind in "cOSUMm":
        raise ImageError(first, f"its pixels are {stack.dtype}, not real numbers")
    if stack.ndim - 1 not in (grid.ndim, grid.ndim + 1) or stack.size == 0:
        raise ImageError(first, f"shape {stack.shape[1:]} is not that of a {grid.ndim}-D image")
    if stack.ndim - 1 == grid.ndim:
        stack = stack[..., None]
    if channels not in (None, stack.shape[-1]):
        raise ImageError(first, f"it has {stack.shape[-1]} channels, where {channels} are expected")

    size, values = stack.shape[1:-1], stack.size // len(stack)
    if values > MAX_IMAGE_VALUES:
        raise ImageError(
            first, f"{size_text(size)} is over the limit of {MAX_IMAGE_VALUES:,} values; shrink it"
        )
    if not any((bank.extents <= size).all(axis=-1).any() for bank in banks(grid)):
        least = min((extent for bank in banks(grid) for extent in bank.extents), key=np.prod)
        raise ImageError(
            first,
            f"at {size_text(size)} it is smaller than the template, which needs {size_text(least)}",
        )

    if isinstance(stack, np.ndarray) and stack.dtype.kind not in "biu":
        block = _CHECK_BLOCK_VALUES // values
        for start in range(0, len(stack), block):
            finite = np.isfinite(stack[start : start + block]).reshape(-1, values).all(axis=1)
            if not finite.all():
                raise ImageError(first + start + finite.argmin(), "it has NaN or infinite pixels")
    return stack
