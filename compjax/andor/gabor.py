"""From grey pictures to bits: where a short oriented line or edge stands out."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from compjax.core.chunking import chunk_length, spans
from compjax.core.images import Images, check_images, indexable
from compjax.io.validation import whole_number
from compjax.templates.image_sizes import check_alignable
from compjax.templates.poses import PoseGrid

# The cost of the filters grows with their number, and with the square of their wavelength.
MAX_ORIENTATIONS = 64
MAX_WAVELENGTH = 64

_SIGMA = 0.4  # Of the envelope, in wavelengths.


def gabor_sketches(
    images: Images,
    *,
    orientations: int = 8,
    wavelength: float = 7.0,
    cell: int = 2,
    threshold: float = 0.5,
) -> Bool[np.ndarray, "image row column orientation"] | list[Bool[np.ndarray, "..."]]:
    """Turn grey images into bits, by thresholding their Gabor energy on a grid of cells.

    Gain, offset and polarity do not matter.

    Args:
        images: Grey images: an array with a leading batch axis, or a list of any sizes.
        orientations: How many. Bit j is a line at 180 * j / orientations degrees, anticlockwise.
        wavelength: In pixels: two or three times the width of the strokes to be found.
        cell: The side of a cell in pixels. A bit is on if any of its pixels passes.
        threshold: The least amplitude, in standard deviations of the image.

    Returns:
        Bits of shape (rows of cells, columns of cells, orientations) for each image. They come as
        one array if the images have one size, and otherwise as a list.
    """
    if whole_number("orientations", orientations) > MAX_ORIENTATIONS:
        raise ValueError(f"orientations must be at most {MAX_ORIENTATIONS}, not {orientations}")
    if not 2 < wavelength <= MAX_WAVELENGTH:
        raise ValueError(f"wavelength must be above 2 and at most {MAX_WAVELENGTH}: {wavelength}")
    if not threshold > 0:
        raise ValueError(f"threshold must be positive, not {threshold}")
    whole_number("cell", cell)
    # The first check refuses mistaken layouts, and the second colour.
    checked: Any = check_images(check_images(indexable(images, 2, 1), 2), 2, channels=1)
    check_alignable(checked, PoseGrid((2, 2)))
    filters = _filters(orientations, wavelength)

    def sketch(stack: Sequence[np.ndarray]) -> np.ndarray:
        size = chunk_length(4 * orientations * stack[0].size)  # Two responses, and their energy.
        blocks = (_standardised(stack[span]) for span in spans(len(stack), size))
        return np.concatenate([_sketch(block, filters, threshold, cell) for block in blocks])

    if len({image.shape for image in checked}) == 1:
        return sketch(checked)
    return [sketch([image])[0] for image in checked]


def _standardised(images: Sequence[np.ndarray]) -> Float[np.ndarray, "image row column 1"]:
    stack = np.array(images, np.float64)
    stack -= stack[:, :1, :1].copy()  # A flat image becomes exactly 0.
    deviation = stack.std(axis=(1, 2), keepdims=True)
    return (stack / np.where(deviation > 0, deviation, 1)).astype(np.float32)


def _filters(orientations: int, wavelength: float) -> Float[np.ndarray, "row column 1 filter"]:
    """The even filters and then the odd. A grating of amplitude 1 gives a pair an energy near 1."""
    sigma = _SIGMA * wavelength
    radius = math.ceil(2.5 * sigma)
    rows, columns = np.mgrid[-radius : radius + 1, -radius : radius + 1][..., None]
    angles = np.pi * np.arange(orientations) / orientations
    across = rows * np.cos(angles) + columns * np.sin(angles)
    envelope = np.exp(-(rows**2 + columns**2) / (2 * sigma**2))
    envelope /= envelope.sum()
    waves = np.exp(2j * np.pi * across / wavelength)
    filters = 2 * envelope * (waves - (envelope * waves).sum(axis=(0, 1)))
    return np.concatenate([filters.real, filters.imag], axis=-1)[:, :, None].astype(np.float32)


@partial(jax.jit, static_argnames="cell")
def _sketch(images: Array, filters: Array, threshold: float, cell: int) -> Bool[Array, "..."]:
    margin = (len(filters) // 2,) * 2
    padded = jnp.pad(images, [(0, 0), margin, margin, (0, 0)], mode="edge")
    layout = ("NHWC", "HWIO", "NHWC")
    responses = jax.lax.conv_general_dilated(
        padded, filters, (1, 1), "VALID", dimension_numbers=layout, precision="highest"
    )
    passes = jnp.hypot(*jnp.split(responses, 2, axis=-1)) > threshold
    window = (1, *(min(cell, side) for side in images.shape[1:3]), 1)
    padding = [(0, -side % step) for side, step in zip(passes.shape, window, strict=True)]
    return jax.lax.reduce_window(passes, False, jax.lax.max, window, window, padding)
