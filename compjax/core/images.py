"""Checking the images that a caller hands in. Every public call that takes any comes here."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, ArrayLike, Int
from PIL import Image

from compjax.io.conversion import Channels, as_image, as_images
from compjax.io.sources import NamedImages
from compjax.io.validation import size_text

Picture = ArrayLike | Image.Image | str | os.PathLike[str]
# Once `indexable` has been applied: an array, or a sequence of them that may be lazy.
Arrays = np.ndarray | Array | Sequence[ArrayLike]
Images = Arrays | Iterable[Picture] | NamedImages | str | os.PathLike[str]
CheckedImages = np.ndarray | Array | list[np.ndarray]

# Limits that turn a mistaken argument into an error, before it exhausts the memory.
MAX_IMAGE_VALUES = 2**26
MAX_SCAN_PIXELS = 2**26
MAX_SCAN_SCALES = 64

_CHECK_BLOCK_VALUES = 2**22  # A stack is checked in blocks, since it may be mapped from a file.
# Where no model says how many channels there are, a shape must. An axis this short is colour,
_MOST_COLORS = 4
# and a last axis up to this long is spectral bands, if it is far shorter than the others.
_MOST_BANDS = 31


class ImageError(ValueError):
    """An error in one image of several. Its attributes let a caller name the image in its own way.

    Attributes:
        index: The image's position among those that were passed.
        cause: What is wrong with it.
    """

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


def indexable(images: Images, ndim: int, channels: Channels = None) -> Arrays:
    """One or more images as an array or a sequence of arrays, with their pixels still unchecked."""
    arrays = as_images(images, ndim, channels)
    if not isinstance(arrays, Sequence) and arrays.ndim <= ndim:
        raise ValueError(
            f"images has shape {arrays.shape}, but needs a batch axis before its {ndim} "
            "spatial ones; pass a single image as [image]"
        )
    if len(arrays) == 0:
        raise ValueError("there are no images")
    return arrays


def check_images(images: Images, ndim: int, channels: Channels = None) -> CheckedImages:
    """Refuse all but finite images with `ndim` spatial axes, and give each a channel axis.

    No array is copied. Under `jit` the values are unknown, and only shapes are checked.

    Args:
        images: Anything that `io.conversion.as_images` takes.
        ndim: The number of spatial axes.
        channels: How many there must be. With no number, a layout that looks mistaken is refused.
    """
    arrays: Any = indexable(images, ndim, channels)
    channels = None if channels == "color" else channels
    if isinstance(arrays, Sequence):
        return [
            _check_stack(np.asarray(image)[None], index, ndim, channels)[0]
            for index, image in enumerate(arrays)
        ]
    if channels is None and ndim == 2 and _is_color_picture(arrays.shape):
        raise ValueError(
            f"images has shape {arrays.shape}, which is one colour picture and not a stack with a "
            "batch axis first; pass a single image as [image]"
        )
    return _check_stack(arrays, 0, ndim, channels)


def check_picture(
    picture: Picture, scales: Sequence[float], *, channels: Channels = None
) -> tuple[np.ndarray, list[float]]:
    """A picture with a channel axis and its scales as a list, or an error that says why not.

    Args:
        picture: Anything that `io.conversion.as_image` takes, or a batch of one.
        scales: The sizes of object to look for.
        channels: The model's `image_channels`.
    """
    pixels, sizes = one_picture(picture, channels), np.ravel(np.asarray(scales, float))
    if not 0 < len(sizes) <= MAX_SCAN_SCALES or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise ValueError(f"scales must be 1 to {MAX_SCAN_SCALES} numbers above 0, not {scales}")
    if pixels.shape[0] * pixels.shape[1] / min(*sizes, 1) ** 2 > MAX_SCAN_PIXELS:
        raise ValueError(
            f"at scale {min(*sizes, 1):g} a picture of {size_text(pixels.shape[:2])} is over the "
            f"limit of {MAX_SCAN_PIXELS:,} pixels"
        )
    if not np.isfinite(pixels).all():
        raise ValueError("the picture has NaN or infinite pixels")
    return pixels, list(dict.fromkeys(sizes.tolist()))


def check_maskable_picture(
    picture: Picture, scales: Sequence[float], channels: Channels
) -> np.ndarray:
    """`check_picture`, for a call that honours a mask."""
    return keeping_masks(lambda x: check_picture(x, scales, channels=channels)[0], picture)


def keeping_masks(check: Callable[[Any], Any], images: Any) -> Any:
    """The result of a check that refuses masked arrays, with the masks of `images` put back on."""
    if np.ma.is_masked(images):
        checked = check(images.filled(0))
        return np.ma.masked_array(checked, np.ma.getmaskarray(images).reshape(checked.shape))
    if not isinstance(images, list | tuple) or not any(map(np.ma.is_masked, images)):
        return check(images)
    checked = check([x.filled(0) if np.ma.is_masked(x) else x for x in images])
    if not isinstance(checked, list):  # One picture, as a batch of one or as a list of its rows.
        return keeping_masks(check, np.ma.stack(images))
    pairs = zip(checked, images, strict=True)
    return [keeping_masks(lambda _, own=own: own, given) for own, given in pairs]  # type: ignore[misc]


def one_picture(picture: Picture, channels: Channels = None) -> np.ndarray:
    """`check_picture` for the layout alone. A last axis of `channels` is taken on trust."""
    try:
        pixels = np.asarray(as_image(picture, 2, channels))
    except FileNotFoundError as error:
        raise ValueError(
            f"{error.filename}: no such file; a picture is an array, a PIL image, or a path that "
            "compjax.io.read_image can read"
        ) from error
    if pixels.ndim > 2 and len(pixels) == 1 and not _ends_in_channels(pixels.shape, channels):
        return one_picture(pixels[0], channels)
    if pixels.ndim < 2 or not pixels.size or pixels.dtype.kind not in "biuf":
        raise ValueError(
            f"a picture has rows and columns of real numbers, not shape {pixels.shape} of "
            f"{pixels.dtype}"
        )
    if pixels.ndim == 2 or _ends_in_channels(pixels.shape, channels):
        return np.atleast_3d(pixels)
    batch = f"a batch of {len(pixels)} pictures; pass one at a time"
    if pixels.ndim == 3 and len(pixels) <= _MOST_COLORS:
        batch = f"channels first, which np.moveaxis(picture, 0, -1) mends; or {batch}"
    raise ValueError(
        f"a picture is (rows, columns) or (rows, columns, channels), but shape {pixels.shape} "
        f"looks like {batch}"
    )


def is_one_picture(shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape is one picture, and no stack of them."""
    return len(shape) == 2 or (len(shape) == 3 and _ends_in_channels(shape, None))


def as_grey(images: Images) -> Any:
    """2-D images with the mean of their channels in place of them, as an array or a list."""

    def grey(x: Any) -> Any:
        return x[..., 0] if x.shape[-1] == 1 else x.mean(axis=-1)

    checked = check_images(images, 2)
    return list(map(grey, checked)) if isinstance(checked, list) else grey(checked)


def as_seen(images: Images, color: bool) -> Any:
    """2-D images as a front end takes them: `as_grey`, or with red, green and blue last."""
    if not color:
        return as_grey(images)
    checked = check_images(images, 2, "color")
    return list(map(as_rgb, checked)) if isinstance(checked, list) else as_rgb(checked)


def as_rgb(pixels: Any) -> Any:
    """Pixels with a last axis of three. Alpha is dropped, and other counts of channels are grey."""
    if pixels.shape[-1] in (3, 4):
        return pixels[..., :3]
    return pixels.mean(axis=-1, keepdims=True).repeat(3, axis=-1)


def image_sizes(images: CheckedImages) -> Int[np.ndarray, "image axis"]:
    """The spatial size of each image."""
    if isinstance(images, list):
        return np.array([image.shape[:-1] for image in images])
    return np.broadcast_to(images.shape[1:-1], (len(images), images.ndim - 2))


def check_channels_last(shape: tuple[int, ...], index: int = 0) -> None:
    """Refuse an image whose first axis is as short as colour is, and whose last is not."""
    if _has_channels_first(shape):
        raise ImageError(index, f"its shape is {shape}{layout_hint(shape)}")


def layout_hint(shape: tuple[int, ...]) -> str:
    """What to add to an error about an image of `shape`, if its layout may be to blame."""
    if _has_channels_first(shape):
        return "; if it has channels first, move them last, as np.moveaxis(images, 1, -1) does"
    if len(shape) == 3 and shape[1] <= _MOST_COLORS < shape[0] and shape[2] == 1:
        return "; if this is one colour picture with no batch axis, pass it as [image]"
    if len(shape) == 3 and not _ends_in_channels(shape, None):
        return "; if it is a batch of pictures, pass it without the list or axis around it"
    return ""


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    return shape[0] <= _MOST_COLORS < shape[-1]


def _is_color_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] <= _MOST_COLORS < min(shape[:2])


def _ends_in_channels(shape: tuple[int, ...], channels: Channels) -> bool:
    """Whether `shape` is that of one picture with its channels last."""
    most = max(_MOST_COLORS, min(_MOST_BANDS, shape[0] // 2, shape[1] // 2))
    return len(shape) == 3 and (shape[2] == channels or shape[2] <= most)


def _check_layout(shape: tuple[int, ...], index: int, ndim: int, channels: int | None) -> None:
    """`shape` is that of one image, with a channel axis."""
    if channels not in (None, shape[-1]):
        cause = f"it has {shape[-1]} channels, where {channels} are expected"
        raise ImageError(index, cause + layout_hint(shape))
    if channels is None:
        check_channels_last(shape, index)
    if channels is None and ndim == 2 and not _ends_in_channels(shape, None):
        cause = (
            f"shape {shape} looks like a batch of {shape[0]} pictures, not one with channels last"
        )
        raise ImageError(index, cause)


def _check_stack(stack: np.ndarray, first: int, ndim: int, channels: int | None) -> np.ndarray:
    if stack.dtype.kind in "cOSUMm":
        raise ImageError(first, f"its pixels are {stack.dtype}, not real numbers")
    if stack.ndim - 1 not in (ndim, ndim + 1) or stack.size == 0:
        hint = "; has it a batch axis too many?" * (stack.ndim - 1 > ndim + 1)
        raise ImageError(first, f"shape {stack.shape[1:]} is not that of a {ndim}-D image{hint}")
    if stack.ndim - 1 == ndim:
        stack = stack[..., None]
    _check_layout(stack.shape[1:], first, ndim, channels)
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
