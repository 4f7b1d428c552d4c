"""Carrying marks from the picture as it was marked to the picture as it is."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Shaped

from compjax.io.samples import swaps_axes, upright
from compjax.io.validation import size_text

Size = tuple[int, int]

# Some tools measure from the picture's corner, where a pixel's centre is half a pixel in.
HALF_PIXEL = 0.5


@dataclass(frozen=True)
class Frame:
    """How a picture's marks map to its pixels.

    Attributes:
        marked: The height and width at which it was marked.
        size: Those that it has.
        orientation: Its EXIF orientation if the marks were made without it, and otherwise 1.
    """

    marked: Size
    size: Size
    orientation: int = 1

    @classmethod
    def between(cls, marked: Size, size: Size, orientation: int = 1) -> Self:
        """The frame of marks made at one size, on a picture with this size and orientation."""
        if same_aspect(marked, size):
            return cls(marked, size)
        if swaps_axes(orientation) and same_aspect(marked[::-1], size):
            return cls(marked, size, orientation)
        raise ValueError(
            f"marked at a height and width of {size_text(marked)}, but the picture is "
            f"{size_text(size)}, which is another aspect"
        )

    @property
    def scale(self) -> float:
        """By how much lengths grow."""
        return float(np.sqrt(np.prod(self.size) / np.prod(self.marked)))

    def corners(self, places: Float[np.ndarray, "*place 2"]) -> Float[np.ndarray, "*place 2"]:
        """Some (row, column) that are measured from the picture's corner."""
        if self._is_unchanged:
            return places
        marked = np.array(self.marked)
        if swaps_axes(self.orientation):
            places, marked = places[..., ::-1], marked[::-1]
        # The pixel that comes to the top left tells which axes are reversed.
        first_pixel = upright(np.indices((2, 2)).transpose(1, 2, 0), self.orientation)[0, 0]
        is_reversed = first_pixel[::-1] if swaps_axes(self.orientation) else first_pixel
        return np.where(is_reversed, marked - places, places) * (self.size / marked)

    def points(self, points: Float[np.ndarray, "point 2"]) -> Float[np.ndarray, "point 2"]:
        """Some (row, column) of pixel centres. One outside the picture becomes NaN."""
        if not self._is_unchanged:
            points = self.corners(points + HALF_PIXEL) - HALF_PIXEL
        outside = (points < -HALF_PIXEL) | (points > np.subtract(self.size, HALF_PIXEL))
        return np.where(outside.any(axis=1, keepdims=True), np.nan, points)

    def boxes(self, boxes: Float[np.ndarray, "box 4"]) -> Float[np.ndarray, "box 4"]:
        """Some (top, left, height, width)."""
        if self._is_unchanged:
            return boxes
        first, last = self.corners(boxes[:, :2]), self.corners(boxes[:, :2] + boxes[:, 2:])
        return np.hstack([np.minimum(first, last), np.abs(last - first)])

    def image(self, labels: Shaped[np.ndarray, "row column"]) -> Shaped[np.ndarray, "_row _column"]:
        """An image of the marked size. Each pixel takes the value that lies under its centre."""
        if self._is_unchanged:
            return labels
        turned = upright(labels, self.orientation)
        rows, columns = (
            ((np.arange(new) + HALF_PIXEL) * old / new).astype(int)
            for old, new in zip(turned.shape, self.size, strict=True)
        )
        return turned[np.ix_(rows, columns)]

    @property
    def _is_unchanged(self) -> bool:
        return self.marked == self.size and self.orientation == 1


def same_aspect(one: Size, other: Size) -> bool:
    """Whether one size is the other scaled, with its sides rounded to whole pixels in any way."""
    (height, width), (other_height, other_width) = one, other
    return abs(height * other_width - width * other_height) <= max(*one, *other)
