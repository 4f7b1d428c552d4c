"""How well landmarks do on the marks that they had not seen."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from compjax.inference.fit import FitWarning
from compjax.inference.voting.learning.points.fitting import Fitted
from compjax.io.storage import storable

_POOR = 0.5


@storable("point_quality")
@dataclass(frozen=True)
class PointQuality:
    """Each object is judged by what was learned without it, and if there are many, its picture.

    Attributes:
        n_objects: How many were judged.
        recall: The share of them that were found at the default threshold.
        n_false: The number of other things that were.
        placed: The share of the labelled points within the tolerance, on objects with a candidate.
        median_error: Of those points, in pixels.
        held_out: False if there was only one object, which was then judged on itself.
    """

    n_objects: int
    recall: float
    n_false: int
    placed: float
    median_error: float
    held_out: bool

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        """That of a fit."""
        scores, errors, _, n_false = fitted.judged
        errors = errors[np.isfinite(errors)]
        placed = float(np.mean(errors <= fitted.placer.chances.tolerance))
        return cls(
            len(scores),
            float(np.mean(scores > 0)),
            n_false,
            placed,
            float(np.median(errors)),
            fitted.held_out,
        )

    def check(self) -> None:
        """Warn of a model that misses most of what it was not shown."""
        if self.held_out and min(self.recall, self.placed) < _POOR:
            advice = "check that the points are (row, column) and on the same things, or mark more"
            warnings.warn(f"the model {self}, so do not trust it; {advice}", FitWarning, 3)

    def __str__(self) -> str:
        if not self.held_out:
            return "one object, so none to hold out"
        return (
            f"finds {round(self.recall * self.n_objects):,} of {self.n_objects:,} held-out objects "
            f"and {self.n_false:,} false, with {self.placed:.0%} of points within its tolerance "
            f"(median error {self.median_error:.1f} px)"
        )
