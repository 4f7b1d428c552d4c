"""From framed pictures to the cells that are matched."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.core.compiling import stage
from compjax.front_ends.function import AnyFrontEnd
from compjax.models.classifier.exemplars.matching import blurred, centred_grid, unit_length
from compjax.templates import FrontEnd

_AT_ONCE = 32  # Images. One length of block means one compiled program.
# Contrast is measured within this share of a side, and this share of its mean is added to it, so
# that noise in a flat area is not magnified.
_CONTRAST_RADIUS, _CONTRAST_FLOOR = 1 / 16, 0.1


def features(
    front_end: AnyFrontEnd, frames: Float[np.ndarray, "image form row column plane"]
) -> Float[np.ndarray, "image form cell_row cell_column channel"]:
    """What a front end makes of framed pictures, which are in colour if it is."""
    pictures = frames if front_end.color else frames[..., 0]
    if not isinstance(front_end, FrontEnd):
        return front_end(pictures)
    return np.concatenate([front_end(x) for x in blocks(pictures, _AT_ONCE)])[: len(frames)]


def cells_of(
    front_end: AnyFrontEnd,
    found: Float[np.ndarray, "image form _ _ feature"],
    objects: Float[np.ndarray, "image form _ _ plane"] | None,
    shape: tuple[int, ...],
    disc: bool,
) -> Float[np.ndarray, "image form row column channel"]:
    """Cells on a grid of `shape`, with length 1.

    Args:
        front_end: That which made `found`.
        found: The result of `features`.
        objects: The frames, if they hold objects on a plain ground. Their ink is one more channel,
            since edges alone do not say which side is the object.
        shape: The rows and columns of a template.
        disc: Keep only the inscribed disc, which is all that every angle shows.
    """
    levels_contrast = isinstance(front_end, FrontEnd) and front_end.log
    found_blocks = blocks(found, _AT_ONCE)
    frames = [None] * len(found_blocks) if objects is None else blocks(objects, _AT_ONCE)
    pairs = zip(found_blocks, frames, strict=True)
    cells = [_cells(*pair, shape, levels_contrast, disc) for pair in pairs]
    return np.concatenate(cells)[: len(found)]


def blocks(values: np.ndarray, count: int) -> np.ndarray:
    """Blocks of one length, for one program. The last is filled from the start."""
    return np.resize(values, (-(-len(values) // count), count, *values.shape[1:]))


@stage("glue", static=("shape", "levels_contrast", "disc"))
def _cells(
    found: Array, objects: Array | None, shape: tuple[int, ...], levels_contrast: bool, disc: bool
) -> Array:
    def on_grid(x: Array) -> Array:
        return unit_length(jax.image.resize(x, (*x.shape[:2], *shape, x.shape[-1]), "linear"))

    cells = on_grid(found)
    if levels_contrast:  # Otherwise the edge of a shadow outweighs all the rest.
        energy = blurred(jnp.square(cells).sum(-1, keepdims=True), _CONTRAST_RADIUS * max(shape))
        cells = unit_length(cells / jnp.sqrt(energy + _CONTRAST_FLOOR / math.prod(shape)))
    if objects is not None:
        corners = objects[:, :, [0, 0, -1, -1], [0, -1, 0, -1]]
        ground = jnp.median(corners, axis=2)[:, :, None, None]
        ink = jnp.abs(objects - ground).max(axis=-1, keepdims=True)
        cells = jnp.concatenate([cells, on_grid(ink)], axis=-1)
    if disc:
        inside = np.hypot(*centred_grid(shape)[1]) <= max(shape) / 2
        cells = cells * inside.reshape(1, 1, *shape, 1)
    return unit_length(cells)
