"""The fields of a template mixture, for the functions that its methods and EM are built from."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.core.compiling import stage
from compjax.core.matching import unit
from compjax.front_ends.base import AbstractFrontEnd
from compjax.io.conversion import Channels
from compjax.templates.bending import Bending, Spline
from compjax.templates.flat import Flat
from compjax.templates.laws import Law
from compjax.templates.poses import PoseGrid


@dataclass(frozen=True, eq=False)
class MixtureParameters:
    """The base of `TemplateMixture`, which describes these fields."""

    templates: Float[Array, "template *shape"]
    weights: Float[Array, " template"]
    scale_weights: Float[Array, "template scale"]
    rotation_weights: Float[Array, "template rotation"]
    law: Law
    poses: PoseGrid = field(metadata={"static": True})
    null: str = field(default="gaussian", metadata={"static": True})
    null_sizes: Float[Array, "template pose"] | None = None
    masks: Float[Array, "template *shape"] | None = None
    front_end: AbstractFrontEnd | None = None
    flat: Flat | None = None
    bending: Bending | None = None

    @property
    def pixels(self) -> Float[Array, "template *shape channel"]:
        """The templates with a channel axis, even if there is one channel."""
        return self.templates.reshape(len(self.templates), *self.poses.shape, -1)

    @property
    def channels(self) -> int:
        """The number of values a pixel."""
        return math.prod(self.templates.shape[1 + self.poses.ndim :])

    @property
    def spline(self) -> Spline:
        """That of the templates' fields; if they are rigid, one with the fewest knots."""
        if self.bending is None:
            return Spline(self.poses.shape, (1,) * self.poses.ndim)
        return Spline(self.poses.shape, self.bending.intervals, self.bending.kernel)

    @property
    def image_channels(self) -> Channels:
        """How many channels an image must have. A front end takes any number."""
        if self.front_end is None:
            return self.channels
        return "color" if self.front_end.color else None

    @property
    def stride(self) -> int:
        """The side of a template's cell, in pixels at scale 1."""
        return self.front_end.stride if self.front_end else 1


class Estimates(NamedTuple):
    """A pose search's part of an M-step: new templates, and the sums that decide all the rest.

    Attributes:
        templates: Each centred and of norm 1.
        counts: The expected number of images in each pose of the grid.
        statistics: The sums of the law's statistics of the correlation.
        flat: Those of the flat component's statistics, if it took part.
    """

    templates: Float[Array, "template *shape"]
    counts: Float[Array, "pose template"]
    statistics: Float[Array, "template statistic"]
    flat: Float[Array, " statistic"] | None = None


@stage("glue", ("poses",))
def normalise_templates(
    templates: Float[Array, "template *shape"], poses: PoseGrid
) -> Float[Array, "template *shape"]:
    """Each template centred and of norm 1 over the mask, and 0 outside it."""
    values = templates.reshape(len(templates), -1)
    inside = np.repeat(poses.support.ravel(), values.shape[1] // poses.support.size)
    return unit(values, inside[None]).reshape(templates.shape)


def scale_each(factors: Float[Array, " template"], templates: Array) -> Array:
    """Each template times its own factor."""
    return jax.vmap(jnp.multiply)(factors, templates)
