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

MAX_IMAGE_VALUES = 2**26
MAX_ALIGNED_VALUES = 2**22
_CHECK_BLOCK_VALUES = 2**22


class ImageError(ValueError):
    """One image is at fault. `index` and `cause` let a caller name it in its own way."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(int(index), cause)
        self.index, self.cause = int(index), cause

    def __str__(self) -> str:
        return f"image {self.index}: {self.cause}"


class SetImageError(ImageError):
    """One image of one of several sets is at fault. `owner` is the position of that set."""

    def __init__(self, index: int, cause: str, owner: int = 0) -> None:
        super().__init__(index, cause)
        self.owner = int(owner)

    def __str__(self) -> str:
        return f"set {self.owner}, {super().__str__()}"


def check_images(images: Images, ndim: int, channels: int | None = None) -> CheckedImages:
    """Refuse all but finite images with `ndim` spatial axes, and give each a channel axis.

    Nothing is copied. Under `jit` the values are unknown, and only shapes are checked.
    """
    if isinstance(images, str) or not hasattr(images, "__len__"):
        raise TypeError("images must be an array or a list of arrays; compjax.io reads files")
    if len(images) == 0:
        raise ValueError("there are no images")
    if isinstance(images, Sequence):
        return [
            _check_stack(np.asarray(image)[None], index, ndim, channels)[0]
            for index, image in enumerate(images)
        ]
    stack: Any = images if isinstance(images, jax.core.Tracer) else np.asarray(images)
    if stack.ndim == ndim:
        raise ValueError(
            f"images has shape {stack.shape}, but needs a batch axis before its {ndim} "
            "spatial ones; pass a single image as [image]"
        )
    return _check_stack(stack, 0, ndim, channels)


def check_room(images: CheckedImages, grid: PoseGrid, stride: int = 1) -> None:
    """Refuse an image of cells in which no pose of `grid` fits, or that is too large to align."""
    extents = np.concatenate([bank.extents for bank in banks(grid)])
    sizes, first = np.unique(image_sizes(images), axis=0, return_index=True)
    for index, size in sorted(zip(first, sizes, strict=True), key=lambda pair: pair[0]):
        text = size_text(size * stride)
        if size.prod() * images[0].shape[-1] > MAX_ALIGNED_VALUES:
            limit = f"{MAX_ALIGNED_VALUES:,} values"
            raise ImageError(index, f"{text} is over the limit of {limit}; shrink it")
        if not (extents <= size).all(axis=1).any():
            least = size_text(min(extents, key=np.prod) * stride)
            raise ImageError(
                index, f"at {text} it is smaller than the template, which needs {least}"
            )


def as_grey(images: Images) -> Any:
    """2-D images with the mean of their channels in place of them, as an array or a list."""

    def grey(x: Any) -> Any:
        return x[..., 0] if x.shape[-1] == 1 else x.mean(axis=-1)

    checked = check_images(images, 2)
    return list(map(grey, checked)) if isinstance(checked, list) else grey(checked)


def image_sizes(images: CheckedImages) -> Int[np.ndarray, "image axis"]:
    """The spatial size of each image."""
    if isinstance(images, list):
        return np.array([image.shape[:-1] for image in images])
    return np.broadcast_to(images.shape[1:-1], (len(images), images.ndim - 2))


def _check_stack(stack: np.ndarray, first: int, ndim: int, channels: int | None) -> np.ndarray:
    if stack.dtype.kind in "cOSUMm":
        raise ImageError(first, f"its pixels are {stack.dtype}, not real numbers")
    if stack.ndim - 1 not in (ndim, ndim + 1) or stack.size == 0:
        raise ImageError(first, f"shape {stack.shape[1:]} is not that of a {ndim}-D image")
    if stack.ndim - 1 == ndim:
        stack = stack[..., None]
    if channels not in (None, stack.shape[-1]):
        raise ImageError(first, f"it has {stack.shape[-1]} channels, where {channels} are expected")
    values = stack.size // len(stack)
    if values > MAX_IMAGE_VALUES:
        size = size_text(stack.shape[1:-1])
        raise ImageError(first, f"{size} is over the limit of {MAX_IMAGE_VALUES:,} values")

    if isinstance(stack, np.ndarray) and stack.dtype.kind not in "biu":
        block = max(_CHECK_BLOCK_VALUES // values, 1)
        for start in range(0, len(stack), block):
            finite = np.isfinite(stack[start : start + block]).reshape(-1, values).all(axis=1)
            if not finite.all():
                raise ImageError(first + start + finite.argmin(), "it has NaN or infinite pixels")
    return stack
