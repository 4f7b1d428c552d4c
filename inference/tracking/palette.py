"""The colours within one marked object's outline, against those around it.

They hold an object that bends or tumbles, which its templates then hardly match.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy import ndimage
from scipy.special import expit

from compjax.core.mipmap import grid
from compjax.core.poses import rotation_matrix
from compjax.inference.voting.looks import INNER, SIDE
from compjax.inference.voting.outlines import POINTS, outline_by_color

_BINS, _GREY_BINS = 16, 32
_AROUND = 2.5  # The surroundings reach to so many times the box.
_SAMPLES = 2 * POINTS
_RATE = 0.04  # A frame's weight.
_EVEN = 0.7  # The share of the usual contrast that speaks neither for the object nor against it.
_EXCESS = 0.5
_SMOOTHING = 0.5  # In bins.


class Palette(NamedTuple):
    """Histograms of colour over the range from `low` to `high`.

    Attributes:
        usual: The mean `chances` within the object's box, and around it.
    """

    low: float
    high: float
    inside: Float[np.ndarray, " bin"]
    outside: Float[np.ndarray, " bin"]
    usual: Float[np.ndarray, " 2"]

    @classmethod
    def of(cls, picture: np.ndarray, center: np.ndarray, form: np.ndarray) -> Self:
        """From the frame in which the object was marked."""
        blank = cls(
            float(picture.min()), float(picture.max()), np.zeros(1), np.zeros(1), np.zeros(2)
        )
        return blank._mixed(picture, center, form, 1.0)

    def updated(
        self, picture: np.ndarray, center: np.ndarray, form: np.ndarray, weight: float
    ) -> Self:
        """One step of stepwise EM. `weight` is the chance that the box holds the object."""
        return self._mixed(picture, center, form, _RATE * weight)

    def evidence(
        self,
        picture: np.ndarray,
        centers: Float[np.ndarray, "square 2"],
        form: np.ndarray,
        shape: tuple[int, int],
        side: int,
    ) -> Float[np.ndarray, "square side side"]:
        """About 0 for a box with the usual colours, and lower the fewer it has.

        The boxes have `shape` cells, and lie about the far corner of each cell of some squares.
        """
        steps = grid(2 * side) / 2 / shape
        chances = self._chances(self._bins(_sampled(picture, centers, form, steps)))
        cells = chances.reshape(len(centers), side, 2, side, 2).mean(axis=(2, 4))
        means = ndimage.uniform_filter(cells, (1, *shape), mode="nearest", origin=(0, -1, -1))
        wider = ndimage.uniform_filter(
            cells, (1, 2 * shape[0], 2 * shape[1]), mode="nearest", origin=(0, -1, -1)
        )
        (own, around), ring = self.usual, (4 * wider - means) / 3
        # More of its colours than are usual, within the box or around it, are something else's.
        excess = np.maximum(means - own, 0) + np.maximum(ring - around, 0)
        return np.minimum(means, own) - self.usual @ [_EVEN, 1 - _EVEN] - _EXCESS * excess

    def _mixed(
        self, picture: np.ndarray, center: np.ndarray, form: np.ndarray, rate: float
    ) -> Self:
        near, far = (grid(_SAMPLES) / _SAMPLES * x for x in (SIDE / INNER, _AROUND))
        in_box, far = np.abs(near).max(axis=1) < 0.5, far[np.abs(far).max(axis=1) > 0.55]
        colors, others = (_sampled(picture, center[None], form, x)[0] for x in (near, far))
        small = self._levelled(colors).reshape(POINTS, 2, POINTS, 2, -1).mean(axis=(1, 3))
        within = expit(outline_by_color(small)).repeat(2, 0).repeat(2, 1).ravel() * in_box
        own, other = self._bins(colors), self._bins(others)
        inside, outside = (
            _histogram(own, within, picture.shape[2]),
            _histogram(other, None, picture.shape[2]),
        )
        mixed = self._replace(
            inside=self.inside + rate * (inside - self.inside),
            outside=self.outside + rate * (outside - self.outside),
        )
        judge = self if rate < 1 else mixed
        usual = np.array([judge._chances(own[in_box]).mean(), judge._chances(other).mean()])
        return mixed._replace(usual=self.usual + min(3 * rate, 1) * (usual - self.usual))

    def _levelled(self, colors: np.ndarray) -> np.ndarray:
        return (colors.astype(float) - self.low) / (self.high - self.low or 1)

    def _bins(self, colors: np.ndarray) -> np.ndarray:
        count = _BINS if colors.shape[-1] > 1 else _GREY_BINS
        levels = np.clip(count * self._levelled(colors), 0, count - 1).astype(int)
        return levels @ count ** np.arange(colors.shape[-1])

    def _chances(self, bins: np.ndarray) -> np.ndarray:
        """That a pixel is the object's."""
        return (self.inside / (self.inside + self.outside + 1e-5))[bins]


def _sampled(
    picture: np.ndarray, centers: np.ndarray, form: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """The nearest pixels to some steps from each centre, in units of the object's box."""
    offsets = steps @ (rotation_matrix(float(form[2]), 2) * np.exp(form[:2])).T
    rows, columns = (
        np.clip(centers[:, x, None] + offsets[:, x] + 0.5, 0, picture.shape[x] - 1).astype(int)
        for x in (0, 1)
    )
    return picture[rows, columns]


def _histogram(bins: np.ndarray, weights: np.ndarray | None, channels: int) -> np.ndarray:
    shape = (_BINS if channels > 1 else _GREY_BINS,) * channels
    counts = np.bincount(bins, weights, np.prod(shape)).reshape(shape).astype(float)
    return ndimage.gaussian_filter(counts, _SMOOTHING).ravel() / (counts.sum() + 1e-9)
