"""Resampling a group's templates at a further pose, such as that of a level or of a part.

A *frame* is the size of the window that holds them. Their centre may lie between pixels, by a
fraction called the *phase*. The small constants keep rounding from deciding exact ties.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.matching import weighted_unit
from compjax.core.poses import transform
from compjax.core.warp import warp
from compjax.front_ends.orientations import turn_channels
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.writing.tables import Group
from compjax.templates.projection import centred_bank
from compjax.templates.scoring import Posed


def frame_of(group: Group, zoom: float, turned: bool) -> tuple[int, ...]:
    """The size of a window that holds any template of a group, at any pose up to `zoom`."""
    bank = centred_bank(group.evidence.poses)
    half = np.maximum(bank.centers[0] + 0.5, bank.frame - bank.centers[0] - 0.5)
    if turned or group.zoom is not None:
        half = np.full(2, np.hypot(*half))
    return tuple(math.ceil(2 * side * zoom * (group.zoom or 1) - 1e-6) for side in half)


def first_pixel(phase: Array, frame: tuple[int, ...]) -> Int[Array, " 2"]:
    """Where a frame begins, from the pixel that its centre is `phase` past."""
    return jnp.ceil(phase - jnp.array(frame) / 2 - 1e-4).astype(int)


def repose(
    evidence: Any,
    posed: Posed,
    matrix: Array,
    phase: Array,
    frame: tuple[int, ...],
    orientations: int,
) -> Posed:
    """One terminal's templates under a further `matrix`, centred and of norm 1 again.

    Args:
        evidence: Its `CorrelationEvidence`.
        posed: Its templates at their fine poses.
        matrix: A scale and a rotation, perhaps with a mirroring.
        phase: How far past a pixel their centre lies. `first_pixel` places the frame by it.
        frame: The rows and columns of the result.
        orientations: How many channels are orientations, which turn with the template.
    """
    bank, channels = centred_bank(evidence.poses), posed.filters.shape[-1]
    offsets = (
        jnp.moveaxis(jnp.indices(frame), 0, -1) + (first_pixel(phase, frame) - phase)[None, None]
    )
    # The inverse of a similarity is its transpose over its squared scale.
    inverse = matrix.T / jnp.abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0])
    points = transform(inverse, offsets) + bank.centers[:1, None]
    nearest = jnp.floor(points + 0.5 + 1e-4)
    inside = ((nearest >= 0) & (nearest < np.array(bank.frame)[None, None])).all(axis=-1)

    def sampled(values: Array, at: Array) -> Array:
        found = warp(jnp.moveaxis(values, (2, 3), (0, 1)), at[..., 0], at[..., 1])
        return jnp.moveaxis(found, (0, 1), (2, 3))

    old_weights = posed.footprints[..., None]
    weights = sampled(old_weights, nearest) * inside[None, None, :, :, None]
    pattern = sampled(posed.filters / jnp.where(old_weights > 0, old_weights, 1), points)
    if orientations:  # Colours may follow them.
        pattern = pattern.at[..., :orientations].set(
            turn_channels(pattern[..., :orientations], matrix)
        )
    axes = (2, 3, 4)
    area = weights.sum(axes, keepdims=True)
    filters = weights * weighted_unit(pattern, weights, axes)

    growth = area[..., 0, 0, 0] / old_weights.sum(axes)
    if not evidence.has_measured_sizes:
        return Posed(filters, weights[..., 0], posed.sizes * growth)
    # Photographs look alike at all scales, so a measured n holds until the pixels run out.
    values = jnp.maximum(posed.sizes, channels * old_weights.sum(axes)) * growth
    return Posed(filters, weights[..., 0], jnp.minimum(posed.sizes, values))


def window_corners(
    group: Group, lattice: Lattice, level: Array, places: Array, frame: tuple[int, ...]
) -> tuple[Float[Array, " 2"], Int[Array, "place 2"]]:
    """The phase of a level's posed templates, and the first pixel of their frame at some cells."""
    offset = centred_bank(group.evidence.poses).centers[:1] % 1
    anchor = lattice.in_picture(level, offset) / lattice.stride + (0.5 / lattice.stride - 0.5)
    phase = anchor[0] - jnp.floor(anchor[0] + 1e-3)
    steps = transform(lattice.levels.matrix[level], places)
    nearest = jnp.floor(steps + anchor - phase[None] + 0.5 + 1e-3).astype(int)
    return phase, nearest + first_pixel(phase, frame)[None]
