"""The fields of a template mixture, for the functions that its methods are built from."""

import math
from dataclasses import dataclass, field

from jaxtyping import Array, Float

from compjax.front_ends.function import AnyFrontEnd
from compjax.io.conversion import Channels
from compjax.templates.bending import Bending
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
    front_end: AnyFrontEnd | None = None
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
    def image_channels(self) -> Channels:
        """How many channels an image must have. A front end takes any number."""
        if self.front_end is None:
            return self.channels
        return "color" if self.front_end.color else None

    @property
    def stride(self) -> int:
        """The side of a template's cell, in pixels at scale 1."""
        return self.front_end.stride if self.front_end else 1
