"""Bringing pictures to the good ones' brightness and contrast, whatever their units and faults."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax
import numpy as np

from compjax.io.schema import check_range
from compjax.io.storage import storable

_SPECKS, _FAULTS = 0.0005, 0.03  # The shares of a picture that each may take, at either end.
_LEAST_SPAN = 0.2  # If all but the ends lie within less of the range, the object is in those ends.
_SAMPLES = 2**17


@storable("inspection_levels")
@jax.tree_util.register_static
@dataclass(frozen=True)
class Levels:
    """The values `low` and `high` that a `share` of the pixels should lie below, and above."""

    share: float = _SPECKS
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def of(cls, pictures: Sequence[np.ndarray]) -> Self:
        """Those under which some good pictures fill about 0..1."""
        low, high = np.median([_ends(cls().applied(x), _FAULTS) for x in pictures], axis=0).tolist()
        return cls(_FAULTS, low, high) if high - low > _LEAST_SPAN else cls()

    def applied(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels at these levels, in float32."""
        low, high = _ends(pixels, self.share)
        span = high - low or float(pixels.max()) - float(pixels.min()) or 1.0
        shifted = np.subtract(pixels, low, dtype=np.result_type(pixels, np.float32))
        return (shifted / span * (self.high - self.low) + self.low).clip(-1, 2).astype(np.float32)

    def _check_stored(self) -> None:
        check_range("share", self.share, 0, 0.5)
        check_range("a level", (self.low, self.high), -1, 2)


def _ends(pixels: np.ndarray, share: float) -> list[float]:
    step = int((pixels.size / _SAMPLES) ** 0.5) + 1
    return np.quantile(pixels[::step, ::step].astype(float), [share, 1 - share]).tolist()
