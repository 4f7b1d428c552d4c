"""From framed pictures to the cells that are matched."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.core.compiling import stage
from compjax.front_ends.base import AbstractFrontEnd
from compjax.models.classifier.exemplars.matching import (
    Matching,
    blurred,
    centred_grid,
    unit_length,
)


def features(
    front_end: AbstractFrontEnd, frames: Float[np.ndarray, "image form row column plane"]
) -> Float[np.ndarray, "image form cell_row cell_column channel"]:
    """What a front end makes of framed pictures, which are in colour if it is."""
    planes = frames if front_end.color else frames[..., :1]
    if front_end.is_local and len(frames) == 1:  # A lone picture would compile its own program.
        planes = planes.repeat(2, axis=0)
    return front_end.of_planes(planes)[: len(frames)]


@stage("glue", static=("shape", "levels_contrast", "disc", "matching"))
def cells_of(
    found: Float[Array, "image form _ _ feature"],
    objects: Float[Array, "image form _ _ plane"] | None,
    shape: tuple[int, ...],
    levels_contrast: bool,
    disc: bool,
    matching: Matching,
) -> Float[Array, "image form row column channel"]:
    """Cells on a grid of `shape`, with length 1.

    Args:
        found: The result of `features`.
        objects: The frames, if they hold objects on a plain ground. Their ink is one more channel,
            since edges alone do not say which side is the object.
        shape: The rows and columns of a template.
        levels_contrast: Divide by the local contrast, or a shadow's edge outweighs all the rest.
        disc: Keep only the inscribed disc, which is all that every angle shows.
        matching: The settings.
    """

    def on_grid(x: Array) -> Array:
        return unit_length(jax.image.resize(x, (*x.shape[:2], *shape, x.shape[-1]), "linear"))

    cells = on_grid(found)
    if levels_contrast:
        radius = matching.contrast_radius * max(shape)
        energy = blurred(jnp.square(cells).sum(-1, keepdims=True), radius)
        cells = unit_length(cells / jnp.sqrt(energy + matching.contrast_floor / math.prod(shape)))
    if objects is not None:
        corners = objects[:, :, [0, 0, -1, -1], [0, -1, 0, -1]]
        ground = jnp.median(corners, axis=2)[:, :, None, None]
        ink = jnp.abs(objects - ground).max(axis=-1, keepdims=True)
        cells = jnp.concatenate([cells, on_grid(ink)], axis=-1)
    if disc:
        inside = np.hypot(*centred_grid(shape)[1]) <= max(shape) / 2
        cells = cells * inside.reshape(1, 1, *shape, 1)
    return unit_length(cells)
