"""How many objects a picture holds, and how sure that is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import ArrayLike, Float

_TAIL = 0.05  # The chance that is left out on each side of the interval.
_ROUNDING = 1e-9  # Of the transforms, which must not decide a tie with the tail.


@dataclass(frozen=True)
class Count:
    """The number of objects in a picture.

    Attributes:
        mean: The expected number.
        low: The least number of a 90% interval.
        high: Its greatest.
    """

    mean: float
    low: int
    high: int

    @classmethod
    def of(cls, probabilities: Float[ArrayLike, " object"] | Sequence[float]) -> Self:
        """Count objects that are each there or not, independently.

        Args:
            probabilities: That of each object.

        Returns:
            Their sum, and the exact 5% and 95% quantiles of the number that are there.

        Examples:
            >>> cj.scenes.Count.of([1.0, 0.99, 0.5, 0.5])
            Count(3.0, probably 2 to 4)
        """
        chances = np.asarray(probabilities, float).ravel()
        if not ((chances >= 0) & (chances <= 1)).all():
            raise ValueError("probabilities must be from 0 to 1")
        at_most = _law_of_sum(chances).cumsum()
        low, high = np.searchsorted(at_most, [_TAIL - _ROUNDING, 1 - _TAIL - _ROUNDING])
        return cls(float(chances.sum()), int(low), int(high))

    def __repr__(self) -> str:
        return f"Count({self.mean:.1f}, probably {self.low} to {self.high})"


def _law_of_sum(chances: Float[np.ndarray, " object"]) -> Float[np.ndarray, " count"]:
    """The chance of each count. Convolving in pairs takes n log² n steps, and not n²."""
    padded = np.pad(chances, (0, 2 ** len(chances).bit_length() - len(chances)))
    laws = np.column_stack([1 - padded, padded])
    while len(laws) > 1:
        length = 2 * laws.shape[1] - 1
        spectra = np.fft.rfft(laws, length)
        laws = np.fft.irfft(spectra[::2] * spectra[1::2], length)
    return laws[0].clip(0)
