"""The ROC curve of a score."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import ArrayLike, Float

# Scores that are equal on paper differ by about this much once logs are added in float64.
ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Curve:
    """An ROC curve: a test's error rates at each threshold, from the strictest to the most lenient.

    The test says "object" when its score is at least the threshold. Point 0 accepts nothing.
    Straight lines join the points, so a tie counts half.

    Attributes:
        thresholds: The threshold at each point, falling from infinity.
        false_alarm: P(accept | no object).
        miss: P(reject | object). It is summed by itself, as 1 - detection would lose it.
        area_above: P(a scene without the object outscores a scene with it), which is 1 - AUC.
    """

    thresholds: Float[np.ndarray, " point"]
    false_alarm: Float[np.ndarray, " point"]
    miss: Float[np.ndarray, " point"]
    area_above: float

    @classmethod
    def from_scores(cls, present: Float[ArrayLike, " a"], absent: Float[ArrayLike, " b"]) -> Self:
        """Build the empirical ROC curve of any scores.

        Args:
            present: The scores of examples with the object. A higher score means "object".
            absent: The scores of examples without it.

        Returns:
            The curve, with a point for each distinct score after point 0.
        """
        samples = [np.ravel(np.asarray(scores, np.float64)) for scores in (present, absent)]
        for name, scores in zip(("present", "absent"), samples, strict=True):
            if not scores.size or np.isnan(scores).any():
                raise ValueError(f"{name} must hold one or more scores, and no NaN")
        has_object = np.repeat([1.0, 0.0], [scores.size for scores in samples])
        return cls._from_masses(np.concatenate(samples), has_object, 1 - has_object, rounding=0)

    @classmethod
    def _from_masses(
        cls,
        scores: Float[np.ndarray, "*outcome"],
        present: Float[np.ndarray, "*outcome"],
        absent: Float[np.ndarray, "*outcome"],
        rounding: float = ROUNDING,
    ) -> Self:
        """The curve of outcomes with these weights. No sum in it has a negative term."""
        order = np.argsort(-scores, axis=None)
        scores = scores.ravel()[order]
        starts = np.flatnonzero(np.r_[True, scores[1:] < lowest_tie(scores[:-1], rounding)])
        present, absent = (np.add.reduceat(x.ravel()[order], starts) for x in (present, absent))
        accepted = np.r_[0, np.cumsum(absent)]
        rejected = np.r_[np.cumsum(present[::-1])[::-1], 0]
        miss = rejected / rejected[0]
        area = absent / accepted[-1] @ (miss[:-1] + miss[1:]) / 2
        thresholds = np.r_[np.inf, np.minimum.reduceat(scores, starts)]
        return cls(thresholds, accepted / accepted[-1], miss, float(area))

    @property
    def detection(self) -> Float[np.ndarray, " point"]:
        """P(accept | object)."""
        return 1 - self.miss

    def threshold(self, miss: float) -> float:
        """Find the threshold for a miss rate.

        Args:
            miss: The highest P(reject | object) to allow, in 0..1.

        Returns:
            The strictest threshold that misses the object with probability `miss` at most.
        """
        if not 0 <= miss <= 1:
            raise ValueError(f"miss must lie in 0..1, not {miss}")
        return float(self.thresholds[np.argmax(self.miss <= miss)])

    def __repr__(self) -> str:
        return f"Curve({len(self.miss)} points, area above {self.area_above:.6g})"


def lowest_tie(scores: Float[ArrayLike, "*shape"], rounding: float = ROUNDING) -> np.ndarray:
    """The least score that counts as equal to each of `scores`."""
    size = np.nan_to_num(np.abs(scores), posinf=0)
    return np.asarray(scores) - rounding * np.maximum(size, 1)
