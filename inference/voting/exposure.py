"""Bringing pictures to one range of brightness, whatever their gain, dirt or emptiness."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float
from scipy import ndimage

from compjax.core.images import as_rgb
from compjax.core.mipmap import halved
from compjax.io.schema import check_range
from compjax.io.storage import storable

_CLEAN = 12  # A picture whose range is so many times its noise is as far from empty as any.
_UNBOUNDED = 1e6
_SLACK = 1.2
_HEADROOM = 1.0  # Beyond the range, for the peaks of small things.


@storable("exposure")
@jax.tree_util.register_static
@dataclass(frozen=True)
class Exposure:
    """The ranges that some pictures had. By default, any range is believed.

    Attributes:
        level: Where their median lay in their range.
        least: A range under so many times the noise is an empty picture's, and is not stretched.
        most: A range over so many times the noise may be that of dirt.
        most_of_spread: It is, if it is also over so many times the spread of most pixels.
    """

    level: float = 0.0
    least: float = 0.0
    most: float = _UNBOUNDED
    most_of_spread: float = _UNBOUNDED

    @classmethod
    def of(cls, pictures: Sequence[np.ndarray], smallest: float) -> Self:
        """That of some checked pictures, whose objects have sides from `smallest` up."""
        levels = [_levels(as_rgb(np.asarray(x, float)), smallest) for x in pictures]
        low, middle, high, noise, spread = np.transpose(levels)
        span = np.maximum(high - low, 1e-300)
        to_noise, to_spread = (span / np.maximum(x, span / _UNBOUNDED) for x in (noise, spread))
        return cls(
            level=float(np.median((middle - low) / span)),
            least=float(min(to_noise.min() / _SLACK, _CLEAN)),
            most=float(_SLACK * to_noise.max()),
            most_of_spread=float(_SLACK * to_spread.max()),
        )

    def levelled(
        self, picture: np.ndarray, color: bool, smallest: float = 8.0
    ) -> Float[np.ndarray, "row column 3"]:
        """A picture stretched over about 0..1.

        Args:
            picture: Checked pixels.
            color: Whether to keep its colour.
            smallest: The side of the smallest object. Specks under it do not set the range.
        """
        pixels = as_rgb(np.asarray(picture, np.result_type(picture, np.float32)))
        pixels = pixels if color else pixels.mean(axis=-1, keepdims=True).repeat(3, axis=-1)
        low, middle, high, noise, spread = _levels(pixels, smallest)
        most = max(self.most * noise, self.most_of_spread * spread) or np.inf
        span = max(min(high - low, most), self.least * noise)
        if span == high - low > 0:
            stretched = (pixels - low) / span
        else:
            stretched = (pixels - middle) / (span or np.ptp(pixels) or 1) + self.level
        return stretched.clip(-_HEADROOM, 1 + _HEADROOM).astype(np.float32)

    def _check_stored(self) -> None:
        check_range("level", self.level, 0, 1)
        check_range("a range", (self.least, self.most, self.most_of_spread), 0, 2 * _UNBOUNDED)


def _levels(pixels: np.ndarray, smallest: float) -> tuple[Any, ...]:
    """Without specks, the least, median and greatest value; the noise; and the spread of most."""
    blocks, rows = pixels, pixels[:: len(pixels) // 32 + 1]
    for _ in range(int(np.clip(math.log2(smallest / 2), 0, 2))):
        blocks = halved(blocks)
    blocks = ndimage.median_filter(blocks, (3, 3, 1), mode="mirror")
    noise = np.median(np.abs(np.diff(rows, axis=1, prepend=rows[:, :1])))
    middle = np.median(blocks)
    return blocks.min(), middle, blocks.max(), noise, np.quantile(np.abs(blocks - middle), 0.9)
