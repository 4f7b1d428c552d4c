"""From the posterior of a point's state to a few places, each with a calibrated probability."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Complex, Float
from scipy.special import expit, logit

from compjax.inference.voting.points.maps import Spots
from compjax.io.schema import check_finite, check_range, check_shapes
from compjax.io.storage import storable

MODES = 3  # For each point. A film may prefer another to the best.
# The priors on the weights of `Modes.cues`, and of `Figures.cues`.
POINT_WEIGHTS = np.array([-1.0, 0.6, 2.0, 0.0], np.float32)
OBJECT_WEIGHTS = np.array([-7.0, 4.0, 8.0, -9.0], np.float32)

_WIDTH = 1.6  # Of a mode, in cells.
_APART = 3.0  # In cells. Spots so near to a mode belong to it.


class Modes(NamedTuple):
    """Where each point may be, likeliest first, in its object's units.

    Attributes:
        heights: That of the map at each.
        gaps: From each to every spot.
        posterior: That of the spots, of which those of the better modes have none.
    """

    places: Complex[np.ndarray, "object point mode"]
    heights: Float[np.ndarray, "object point mode"]
    gaps: Float[np.ndarray, "object point mode spot"]
    posterior: Float[np.ndarray, "object point mode spot"]

    @classmethod
    def of(
        cls, spots: Spots, posterior: Float[np.ndarray, "object point spot"], cell: float
    ) -> "Modes":
        """Take the spot with the most mass about it, and the mean there; then the next."""
        between = np.abs(spots.places[..., None] - spots.places[..., None, :])
        kernel, found = np.exp(-((between / (_WIDTH * cell)) ** 2)), []
        for _ in range(MODES):
            masses = kernel * (posterior[..., None, :] + 1e-30)
            best = masses.sum(axis=-1).argmax(axis=-1)[..., None, None]
            weights = np.take_along_axis(masses, best, axis=-2)[..., 0, :]
            place, height = (np.average(x, -1, weights) for x in spots)
            gaps = np.abs(spots.places - place[..., None])
            found.append((place, height, gaps, posterior))
            posterior = posterior * (gaps > _APART * cell)
        return cls(*(np.stack(x, axis=2) for x in zip(*found, strict=True)))

    def spreads(self, cell: float) -> Float[np.ndarray, "object point mode"]:
        """The root-mean-square distance of each from its point, if that is visible."""
        return np.sqrt(np.average(self.gaps**2, -1, self.posterior + 1e-30) + cell**2 / 2)

    def cues(
        self, tolerance: Float[np.ndarray, " object"], cell: float
    ) -> Float[np.ndarray, "object point mode 4"]:
        """What the log-odds of being within `tolerance` are linear in.

        They are the posterior's own, the height, and the same for the object's other points.
        """
        near = expit((tolerance[:, None, None, None] - self.gaps) / (0.35 * cell))
        own = logit(np.sum(near * self.posterior, axis=-1).clip(1e-4, 0.995))
        others = self.heights[..., :1].mean(axis=1, keepdims=True)
        return np.stack(np.broadcast_arrays(1.0, own, self.heights, others), axis=-1)


@storable("chances")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Chances:
    """What the cues of objects and of points mean, as held-out marks have shown.

    Attributes:
        usual: The strength of an object under the rough look, and under the fine one.
        of_objects: From `Figures.cues` to the log-odds of being an object.
        of_points: From `Modes.cues` to those of being visible, and within `tolerance` pixels.
        biases: What each point adds to the latter.
        ceiling: No point is surer. So many objects as were judged cannot show that none errs.
    """

    usual: Float[Array, " 2"] | np.ndarray
    of_objects: Float[Array, " 4"] | np.ndarray
    of_points: Float[Array, " 4"] | np.ndarray
    biases: Float[Array, " point"] | np.ndarray
    tolerance: float
    ceiling: float

    def of_modes(
        self, modes: Modes, units: Float[np.ndarray, " object"], cell: float
    ) -> Float[np.ndarray, "object point mode"]:
        """The probability of each mode, for objects whose units have so many pixels."""
        cues = modes.cues(self.tolerance / units, cell)
        chances = self.ceiling * expit(
            cues @ np.asarray(self.of_points) + np.asarray(self.biases)[:, None]
        )
        # The best was calibrated. The others share what it leaves, as far as they deserve.
        left = (1 - chances[..., :1]) / np.maximum(
            chances[..., 1:].sum(axis=-1, keepdims=True) + 1e-9, 1
        )
        return np.concatenate([chances[..., :1], chances[..., 1:] * left], axis=-1)

    def _check_stored(self) -> None:
        check_finite(self)
        check_shapes(self, usual=(2,), of_objects=(4,), of_points=(4,))
        check_range("ceiling", self.ceiling, 0, 1)
        check_range("usual and tolerance", np.append(self.usual, self.tolerance), 1e-6, 1e6)
