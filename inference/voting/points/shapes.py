"""The mean shape of some points, and the pose of an object from its points: weighted Procrustes.

A place is a complex number here, row + i column, so that a pose is a factor and a shift.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Complex, Float

from compjax.core.boxes import centered
from compjax.core.mipmap import Frames
from compjax.io.schema import check_finite, check_range, check_shapes
from compjax.io.storage import storable


class Alignment(NamedTuple):
    """Poses: a place in an object's units is mirrored if at all, times `factor`, plus `center`."""

    center: Complex[np.ndarray, "*object"]
    factor: Complex[np.ndarray, "*object"]
    mirrored: Bool[np.ndarray, "*object"]

    def in_picture(self, own: Complex[np.ndarray, "*object point"]) -> np.ndarray:
        """Where some places of each object lie."""
        flipped = np.where(self.mirrored[..., None], own.conj(), own)
        return self.center[..., None] + self.factor[..., None] * flipped

    def in_object(self, places: Complex[np.ndarray, "*object point"]) -> np.ndarray:
        """The inverse of `in_picture`."""
        flipped = (places - self.center[..., None]) / self.factor[..., None]
        return np.where(self.mirrored[..., None], flipped.conj(), flipped)

    def then(self, outer: "Alignment") -> "Alignment":
        """Poses that are given in the units of some others, in the picture."""
        factor = outer.factor * np.where(outer.mirrored, self.factor.conj(), self.factor)
        center = outer.in_picture(self.center[..., None])[..., 0]
        return Alignment(center, factor, self.mirrored != outer.mirrored)

    @property
    def squares(self) -> Float[np.ndarray, "*object 4"]:
        """The upright boxes that reach a unit to each side."""
        return centered(as_pairs(self.center), 2 * np.abs(self.factor)[..., None])

    def frames(self, step: float) -> Frames:
        """Windows whose steps are so many of each object's units."""
        axes = self.in_picture(step * np.array([1, 1j])) - self.center[:, None]
        return Frames(as_pairs(self.center), as_pairs(axes).swapaxes(1, 2))


@storable("shape")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Shape:
    """Where the points usually lie. In its units, nearly all of them are within 1 along each axis.

    Attributes:
        variances: Of each point about its mean, along one axis.
        unit: Its length in the pixels of a usual picture.
        stiffness: The prior precision of an object's log-size, and of its angle in radians.
        partners: For each point, the one whose name it takes in a mirror.
        turns: Whether objects have any angle.
        mirror: Whether they may be mirrored.
    """

    mean: Float[np.ndarray, "point 2"]
    variances: Float[np.ndarray, " point"]
    unit: float
    stiffness: tuple[float, ...] = field(metadata={"static": True})
    partners: tuple[int, ...] = field(metadata={"static": True})
    turns: bool = field(metadata={"static": True})
    mirror: bool = field(metadata={"static": True})

    def renamed(self, values: np.ndarray, mirrored: Bool[np.ndarray, "*object"]) -> np.ndarray:
        """Values by object and point, with partners traded in the mirrored objects."""
        traded = np.take(values, self.partners, axis=mirrored.ndim)
        return np.where(
            mirrored.reshape(mirrored.shape + (1,) * (values.ndim - mirrored.ndim)), traded, values
        )

    def aligned(
        self,
        places: Complex[np.ndarray, "*object point"],
        certainty: Float[np.ndarray, "*object point"],
        prior: Alignment,
    ) -> Alignment:
        """The poses that fit some points, which have the shape's own names.

        Where the points say little, size and angle stay near the `prior`'s. Its mirroring is kept.
        """
        weights = (certainty + 1e-9) / np.asarray(self.variances)
        mean = as_complex(self.mean)
        mean = np.where(prior.mirrored[..., None], mean.conj(), mean)
        places = np.where(certainty > 0, places, prior.in_picture(as_complex(self.mean)))
        own, seen = (np.average(x, -1, weights, keepdims=True) for x in (mean, places))
        precision = np.sum(weights * np.abs(mean - own) ** 2, axis=-1) + 1e-9
        free = np.sum(weights * (mean - own).conj() * (places - seen), axis=-1) / precision
        change = np.log(free / prior.factor + 1e-9)
        growth, turn = (precision / (precision + x) for x in self.stiffness)
        factor = prior.factor * np.exp(growth * change.real + 1j * turn * change.imag)
        return Alignment(seen[..., 0] - factor * own[..., 0], factor, prior.mirrored)

    def _check_stored(self) -> None:
        check_finite(self)
        count = len(self.partners)
        check_shapes(self, mean=(count, 2), variances=(count,), stiffness=(2,))
        check_range("variances and unit", np.append(self.variances, self.unit), 1e-9, 1e9)
        if sorted(self.partners) != list(range(count)):
            raise ValueError("partners must name each point once")


def as_complex(pairs: Any) -> Complex[np.ndarray, "*place"]:
    """Rows and columns as complex numbers."""
    own = np.asarray(pairs, float)
    return own[..., 0] + 1j * own[..., 1]


def as_pairs(places: Complex[np.ndarray, "*place"]) -> Float[np.ndarray, "*place 2"]:
    """Complex numbers as rows and columns."""
    return np.stack([places.real, places.imag], axis=-1)
