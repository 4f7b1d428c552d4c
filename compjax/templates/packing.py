"""Packing images into a few padded shapes, in chunks that fit the device's cache."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Int

from compjax.core.chunking import padded_length, spans
from compjax.core.compiling import runs_at_once
from compjax.core.hardware import chunk_values, on_cpu
from compjax.core.images import CheckedImages, ImageError, image_sizes
from compjax.io.validation import size_text
from compjax.templates.batches import BLOCK, Batch
from compjax.templates.pose_search import pose_search
from compjax.templates.poses import PoseGrid

MAX_WORKSPACE = 2**28  # Numbers for one image, which is 1 GiB of float32.

_CPU_VALUES = 2**22  # The most in a chunk, which then stays in the cache.
_CPU_IMAGES, _ACCELERATOR_IMAGES = 256, 2**14  # Longer chunks are no faster.
_FEWEST_SLOTS = 16  # An accelerator takes no less time for a shorter chunk.
# Images share a shape if none is padded more than this many times. Fewer shapes compile less, and
# waste more arithmetic.
_MAX_PADDING = 4
_RUN_VALUES = 2**18  # A stack is copied so much at a time, to keep temporary arrays small.
_CHEAP_SHIFTS = 32  # The step to which shifts are rounded where they cost little.


def pack(
    images: CheckedImages,
    grid: PoseGrid,
    n_templates: int,
    mesh: Mesh | None = None,
    counts: Sequence[int] | None = None,
    *,
    tight: bool = True,
) -> tuple[Batch, ...]:
    """Group images of like size into batches, for `n_templates` templates on `grid`.

    Sizes and counts are rounded up to a few values, so that new data seldom compiles anew.
    With `counts`, the images are that many sets one after another, and every field of a batch
    gains a first axis for the set. If `tight`, and the grid's search gains by it, images that are
    all of one size keep it, which repays its compilation over the many steps of a fit. Each image
    is mirrored out to the grid's overhang.
    """
    sizes = image_sizes(images) + 2 * grid.margins
    tight = tight and pose_search(grid).pads_tightly
    if tight and len(images) > 1 and (sizes == sizes[0]).all():
        groups = [(np.arange(len(images)), tuple(sizes[0].tolist()))]
    else:
        groups = _group_by_size(sizes, grid)
    channels, batches = images[0].shape[-1], []
    for members, size in groups:
        workspace = pose_search(grid).workspace(size, channels, grid, n_templates)
        if workspace > MAX_WORKSPACE:
            largest = members[sizes[members].prod(axis=1).argmax()]
            text = size_text(sizes[largest] - 2 * grid.margins)
            raise ImageError(
                largest,
                f"at {text} it needs {workspace:,} numbers for these "
                f"templates and poses, over the limit of {MAX_WORKSPACE:,}; shrink or crop it",
            )
        sets = np.split(members, np.searchsorted(members, np.cumsum(counts or [])[:-1]))
        indices = _slots(sets, chunk_length(size, channels, grid, n_templates, mesh), mesh)
        indices = indices if counts else indices[0]
        batches.append(_batch(images, sizes, indices, size, grid.margins, mesh))
    return tuple(batches)


def chunk_length(
    size: tuple[int, ...], channels: int, grid: PoseGrid, n_templates: int, mesh: Mesh | None
) -> int:
    """How many images of `size` one device should score at once."""
    most = _CPU_IMAGES if on_cpu(mesh) else _ACCELERATOR_IMAGES
    each = pose_search(grid).workspace(size, channels, grid, n_templates)
    fitting = chunk_values(_CPU_VALUES, mesh) / each
    return 2 ** int(math.log2(np.clip(fitting, 1, most)))


def _group_by_size(sizes: np.ndarray, grid: PoseGrid) -> list[tuple[np.ndarray, tuple[int, ...]]]:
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
        (np.flatnonzero(group_of[kinds] == group), _slot_size(box, grid))
        for group, box in enumerate(boxes)
    ]


def _slot_size(size: np.ndarray, grid: PoseGrid) -> tuple[int, ...]:
    """The cost follows how far a template can shift, so that is what is rounded."""
    shifts = size - grid.shape
    steps = np.where(shifts <= 4, 4, 8)
    if not (pose_search(grid).pads_tightly or grid.projects):
        steps = np.minimum(grid.shape, _CHEAP_SHIFTS)
    return tuple(np.add(grid.shape, list(map(_round_up, shifts, steps))).tolist())


def _round_up(count: int, least_step: int) -> int:
    """The next number with three significant bits that is a multiple of `least_step`."""
    step = max(least_step, 2 ** (int(count).bit_length() - 3))
    return int(-(-count // step) * step)


def _slots(
    sets: Sequence[np.ndarray], chunk: int, mesh: Mesh | None
) -> Int[np.ndarray, "set chunk image"]:
    """The image in each slot, or -1. A device takes a run of slots from every chunk."""
    most, n_devices = max(map(len, sets)), 1 if mesh is None else mesh.size
    if not on_cpu(mesh):  # Its chunks are too long to be padded.
        chunk = min(chunk, padded_length(-(-most // n_devices), _FEWEST_SLOTS))
    elif len(sets) * n_devices > 1:  # Short chunks leave no device idle, and no small set padded.
        chunk = min(chunk, padded_length(-(-most // n_devices)))
    chunk *= n_devices
    # Only a CPU goes in blocks. Where sets go side by side, spare chunks cannot be skipped.
    n_chunks = _round_up(-(-most // chunk), BLOCK if len(sets) == 1 and on_cpu(mesh) else 1)
    slots = np.full((len(sets), n_chunks * chunk), -1, np.int32)
    for row, members in zip(slots, sets, strict=True):
        row[: len(members)] = members
    return slots.reshape(len(sets), -1, chunk)


def _batch(
    images: CheckedImages,
    sizes: np.ndarray,
    indices: Int[np.ndarray, "*set chunk image"],
    size: tuple[int, ...],
    margins: np.ndarray,
    mesh: Mesh | None,
) -> Batch:
    rest = (np.where(indices[..., None] >= 0, sizes[indices], 0).astype(np.int32), indices)
    slot = (*size, images[0].shape[-1])
    overhang = [(0, 0), *((margin, margin) for margin in margins.tolist()), (0, 0)]
    if isinstance(images, jax.Array) and runs_at_once(images):
        images = np.asarray(images)  # Padding on the device would compile for each size and count.
    if isinstance(images, jax.Array):
        images = jnp.pad(images, overhang, "symmetric")
        full = zip((indices.size, *slot), images.shape, strict=True)
        pixels = jnp.pad(images, [(0, whole - side) for whole, side in full])
        return Batch(pixels.reshape(*indices.shape, *slot), *jax.device_put(rest))

    dtypes = {image.dtype for image in images} if isinstance(images, list) else {images.dtype}

    def fill(part: Any) -> np.ndarray:
        own = indices[part[: indices.ndim]]
        return _pixels(images, own, slot, overhang, np.result_type(*dtypes))

    if mesh is None:
        return Batch(*jax.device_put((fill(()), *rest)))
    # Each process fills only the slots of its own devices, but knows which image lies in any.
    by_image = NamedSharding(mesh, PartitionSpec(*[None] * (indices.ndim - 1), mesh.axis_names))
    whole = NamedSharding(mesh, PartitionSpec())
    shards = jax.make_array_from_callback((*indices.shape, *slot), by_image, fill)
    true_sizes, slots = (jax.make_array_from_callback(x.shape, whole, x.__getitem__) for x in rest)
    return Batch(shards, true_sizes, slots, mesh)


def _pixels(
    images: CheckedImages,
    indices: np.ndarray,
    slot: tuple[int, ...],
    overhang: list[tuple[int, int]],
    dtype: np.dtype,
) -> np.ndarray:
    """The images at `indices`, each in the first corner of a slot."""
    exact = np.can_cast(dtype, jnp.result_type(float))
    pixels = np.zeros((indices.size, *slot), dtype if exact else jnp.result_type(float))
    filled = np.flatnonzero(indices >= 0)
    # A stack is copied in runs, which are fast and need little room; a list goes one by one.
    run = 1 if isinstance(images, list) else max(_RUN_VALUES // math.prod(slot), 1)
    for span in spans(len(filled), run):
        slots = filled[span]
        members = indices.flat[slots]
        stack: Any = images[members[0]][None] if isinstance(images, list) else images[members]
        stack = np.pad(stack, overhang, "symmetric") if np.any(overhang) else stack
        corners: tuple[Any, ...] = (slots, *map(slice, stack.shape[1:]))
        pixels[corners] = stack if exact else _stretched(stack)
    return pixels.reshape(*indices.shape, *slot)


def _stretched(stack: np.ndarray) -> np.ndarray:
    """Each image over 0..1, which keeps its contrast when it is rounded to a narrower type."""
    axes = tuple(range(1, stack.ndim))
    stack = stack.astype(np.float64) - stack.min(axes, keepdims=True)
    span = stack.max(axes, keepdims=True)
    return stack / np.where(span > 0, span, 1)
