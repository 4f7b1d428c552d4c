"""Packing images into a few padded shapes, in chunks that fit the device's cache."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

from compjax.templates.images import CheckedImages, ImageError, image_sizes
from compjax.templates.matching import MAX_WINDOW_WIDTH
from compjax.templates.poses import PoseGrid, size_text
from compjax.templates.projection import banks

MAX_WORKSPACE = 2**28

_CPU_WORKSPACE = 2**22
_ACCELERATOR_WORKSPACE = 2**27
_MAX_PADDING = 4


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Batch:
    """Images padded to one size. Indexing every field along the first axis gives one chunk.

    Attributes:
        pixels: The images as (chunk, image, *size, channel), each in the first corner of its slot.
        sizes: Their true sizes; 0 for a slot that only fills the batch up.
        indices: Their positions in the caller's sequence; -1 for such a slot.
    """

    pixels: Real[Array, "... channel"]
    sizes: Int[Array, "*chunk image axis"]
    indices: Int[Array, "*chunk image"]

    def standardised(self) -> Float[Array, "*size channel image"]:
        """One chunk's images with the batch axis last, each centred and free of its gain."""
        x = jnp.moveaxis(self.pixels, 0, -1).astype(float)
        inside = jnp.ones(x.shape, bool)
        for axis, side in enumerate(self.sizes.T):
            inside &= jax.lax.broadcasted_iota(side.dtype, x.shape, axis) < side.reshape(
                *[1] * (x.ndim - 1), -1
            )
        axes = tuple(range(x.ndim - 1))
        x = jnp.where(inside, x - x[(slice(1),) * len(axes)], 0)
        largest = jax.lax.stop_gradient(jnp.abs(x).max(axes, keepdims=True))
        x /= jnp.where(largest > 0, largest, 1)
        mean = x.sum(axes, keepdims=True) / jnp.maximum(inside.sum(axes, keepdims=True), 1)
        return jnp.where(inside, x - mean, 0)


def map_chunks(function: Callable[[Batch], Any], batch: Batch) -> Any:
    """`function`'s results for each slot of `batch`, computed a chunk at a time."""
    results = jax.lax.map(lambda chunk: _unless_empty(function, chunk), batch)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), results)


def sum_chunks(function: Callable[[Batch], Any], batch: Batch) -> Any:
    """The sum of `function`'s results over the chunks of `batch`."""

    def add(total: Any, chunk: Batch) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, _unless_empty(function, chunk)), None

    return jax.lax.scan(add, _zeros(function, jax.tree.map(lambda x: x[0], batch)), batch)[0]


def in_order(batches: Sequence[Batch], results: Sequence[Any], count: int) -> Any:
    """Join the results for each slot of each batch into results for the caller's `count` images."""
    indices = [batch.indices.ravel() for batch in batches]
    traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((indices, results)))
    xp: Any = jnp if traced else np  # NumPy spares a compilation for each new count of images.
    slots = xp.argsort(xp.concatenate(indices))[-count:]
    return jax.device_put(jax.tree.map(lambda *parts: xp.concatenate(parts)[slots], *results))


def _unless_empty(function: Callable[[Batch], Any], chunk: Batch) -> Any:
    return jax.lax.cond(chunk.indices[0] >= 0, function, lambda x: _zeros(function, x), chunk)


def _zeros(function: Callable[[Batch], Any], chunk: Batch) -> Any:
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, chunk))


def pack(images: CheckedImages, grid: PoseGrid, n_templates: int) -> tuple[Batch, ...]:
    """Group images of like size into batches, for `n_templates` templates on `grid`.

    Sizes and counts are rounded up to a few values, so that new data seldom compiles anew.
    """
    sizes = image_sizes(images)
    if len(images) > 1 and (sizes == sizes[0]).all():
        groups = [(np.arange(len(images)), tuple(sizes[0].tolist()))]
    else:
        groups = _group_by_size(sizes)
    channels = images[0].shape[-1]
    batches = []
    for members, size in groups:
        workspace = _workspace(size, channels, grid, n_templates)
        if workspace > MAX_WORKSPACE:
            largest = members[sizes[members].prod(axis=1).argmax()]
            raise ImageError(
                largest,
                f"at {size_text(sizes[largest])} it needs {workspace:,} numbers for these "
                f"templates and poses, over the limit of {MAX_WORKSPACE:,}; shrink or crop it",
            )
        batches.append(_batch(images, sizes, members, size, _chunk_length(workspace)))
    return tuple(batches)


def _group_by_size(sizes: np.ndarray) -> list[tuple[np.ndarray, tuple[int, ...]]]:
    """Largest first, each group takes every image that it would not pad out of proportion."""
    distinct, kinds = np.unique(sizes, axis=0, return_inverse=True)
    group_of = np.zeros(len(distinct), int)
    boxes: list[np.ndarray] = []
    for kind in np.argsort(-distinct.prod(axis=1), kind="stable"):
        size = distinct[kind]
        fits = [np.maximum(box, size).prod() <= _MAX_PADDING * size.prod() for box in boxes]
        group_of[kind] = group = fits.index(True) if any(fits) else len(boxes)
        boxes[group : group + 1] = [np.maximum(boxes[group], size) if any(fits) else size]
    return [
        (np.flatnonzero(group_of[kinds] == group), tuple(_round_up(side, 4) for side in box))
        for group, box in enumerate(boxes)
    ]


def _round_up(count: int, least_step: int) -> int:
    """The next number with three significant bits that is a multiple of `least_step`."""
    step = max(least_step, 2 ** (int(count).bit_length() - 3))
    return int(-(-count // step) * step)


def _workspace(size: tuple[int, ...], channels: int, grid: PoseGrid, n_templates: int) -> int:
    """About how many numbers scoring one image holds at once: its scores and its windows."""
    total = 0
    for bank in banks(grid):
        scores = len(bank.extents) * (n_templates + 2)
        width = math.prod(bank.frame[1:])
        if width > MAX_WINDOW_WIDTH:
            total += math.prod(size) * scores * (channels + 2)
        else:
            windows = 2 * (channels + 2) * width
            total += size[0] * math.prod(bank.places(size)[1:]) * (scores + windows)
    return total


def _chunk_length(workspace: int) -> int:
    budget = _CPU_WORKSPACE if jax.default_backend() == "cpu" else _ACCELERATOR_WORKSPACE
    return 2 ** int(np.clip(math.log2(budget / workspace), 0, 8))


def _batch(
    images: CheckedImages, sizes: np.ndarray, members: np.ndarray, size: tuple[int, ...], chunk: int
) -> Batch:
    slots = chunk * _round_up(-(-len(members) // chunk), 8)
    indices = np.pad(members, (0, slots - len(members)), constant_values=-1)
    true_sizes = np.where(indices[:, None] >= 0, sizes[indices], 0)
    shape = (slots, *size, images[0].shape[-1])
    if isinstance(images, jax.Array):
        padding = [(0, full - side) for full, side in zip(shape, images.shape, strict=True)]
        pixels: Array | np.ndarray = jnp.pad(images, padding)
    else:
        dtype = np.result_type(*{images[index].dtype for index in members})
        exact = np.can_cast(dtype, jnp.result_type(float))
        pixels = np.zeros(shape, dtype if exact else jnp.result_type(float))
        for slot, index in enumerate(members):
            image = images[index]
            pixels[slot][tuple(map(slice, image.shape))] = image if exact else _stretched(image)
    fields = (pixels, true_sizes.astype(np.int32), indices.astype(np.int32))
    return Batch(*(jax.device_put(x.reshape(-1, chunk, *x.shape[1:])) for x in fields))


def _stretched(image: np.ndarray) -> np.ndarray:
    """The image over 0..1, which keeps its contrast when it is rounded to a narrower type."""
    image = image.astype(np.float64) - float(image.min())
    return image / (image.max() or 1)
