"""Turning what users hold into arrays: PIL images, paths, tensors and results of `read_images`."""

import os
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, Literal

import jax
import numpy as np
from PIL import ExifTags, Image

from compjax.io.geometry import Scan
from compjax.io.lazy import LazySequence
from compjax.io.pictures import pixels_of
from compjax.io.sources import NamedImages, read_images
from compjax.io.validation import refuse_masks

# How many channels a model's images have. With "color" any number will do, as with None, but the
# model sees colour, so pictures must not lose theirs on the way in.
Channels = int | Literal["color"] | None

# The modes whose numbers are the brightness that a viewer shows.
_PLAIN_MODES = frozenset({"L", "RGB", "I", "F", "I;16", "I;16B", "I;16L"})


def as_array(value: Any) -> Any:
    """A NumPy array, from anything that is like one. A tracer or a scan stays as it is."""
    if isinstance(value, jax.core.Tracer | Scan):
        return value
    refuse_masks(value)
    if hasattr(value, "detach"):  # PyTorch converts no tensor that has a gradient or is on a GPU.
        value = value.detach().cpu()
    return np.asarray(value)


def as_image(image: Any, ndim: int = 2, channels: Channels = None) -> Any:
    """One image as an array, unchecked. A source that holds several gives their stack.

    Args:
        image: An array, a tensor, a PIL image, a path, or what `read_images` returned.
        ndim: The number of spatial axes.
        channels: How many the model has, if that is known. With 3 or "color", pictures are read in
            colour, and with 1 in grey. Otherwise a file is grey, and a PIL image keeps its colour.
    """
    channels = 3 if channels == "color" else channels
    if isinstance(image, Image.Image):
        return _from_pillow(image, channels)
    is_list = isinstance(image, Sequence) and len(image) > 0
    if _is_source(image) or (is_list and (_is_source(image[0]) or np.ndim(image[0]) >= ndim)):
        images = as_images(image, ndim, channels)
        if len(images) == 1:
            return as_array(images[0])
        if _is_source(image) or any(x.shape != images[0].shape for x in images):
            raise ValueError(f"this is a batch of {len(images)} images; pass one at a time")
        return np.stack(images)
    return as_array(image)


def as_images(images: Any, ndim: int = 2, channels: Channels = None) -> Any:
    """Images as one array or a sequence of arrays, unchecked. Files are read only on demand.

    Args:
        images: A stack, what `read_images` takes or returns, or an iterable of what `as_image`
            takes.
        ndim: The number of spatial axes.
        channels: See `as_image`. By default the first image decides for all.
    """
    channels = 3 if channels == "color" else channels
    if isinstance(images, NamedImages):
        return images.images
    if isinstance(images, str | os.PathLike):
        return read_images(images, ndim=ndim, color=channels == 3, lazy=True).images
    if isinstance(images, Image.Image):
        images = [images]
    elif isinstance(images, Iterator):
        images = list(images)
    elif isinstance(images, Mapping | Set | bytes) or not hasattr(images, "__len__"):
        raise TypeError(f"images must be an array, a list or a path, not a {type(images).__name__}")
    if not isinstance(images, Sequence):
        images = as_array(images)
        if images.ndim != 1 or images.dtype.kind not in "OU":
            return images
        images = list(images)  # A column of a table, which holds paths or whole images.
    return _converted(images, ndim, channels) if len(images) else images


def as_labels(labels: Any) -> list[Any]:
    """Labels as plain Python values: two tensors that hold one number are two keys of a dict."""

    def plain(label: Any) -> Any:
        if isinstance(label, tuple) and any(hasattr(x, "__array__") for x in label):
            return tuple(map(plain, label))
        if hasattr(label, "__array__") and as_array(label).size == 1:
            return as_array(label).item()
        return label

    return list(map(plain, as_array(labels) if hasattr(labels, "__array__") else labels))


def _is_source(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | NamedImages | Image.Image)


def _converted(images: Sequence[Any], ndim: int, channels: int | None) -> Any:
    if isinstance(images, list | tuple):
        refuse_masks(images)
        if all(isinstance(image, np.ndarray) for image in images):
            return images
        if all(isinstance(image, str | os.PathLike) for image in images):
            return read_images(images, ndim=ndim, color=channels == 3, lazy=True).images
    if channels is None:
        (channels,) = as_image(images[0], ndim).shape[ndim : ndim + 1] or (1,)
    return LazySequence(lambda index: as_image(images[index], ndim, channels), range(len(images)))


def _from_pillow(image: Image.Image, channels: int | None) -> np.ndarray:
    """Its own numbers where those are right, so that it scores as `np.asarray` of it does."""
    bands = len(image.getbands())
    upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    plain = image.mode in _PLAIN_MODES and upright and not image.has_transparency_data
    if (plain and channels in (None, bands)) or channels == bands not in (1, 3):
        return np.asarray(image)
    has_color = image.mode in ("P", "PA") or Image.getmodebase(image.mode) != "L"
    return pixels_of(image, color=has_color if channels is None else channels == 3)
