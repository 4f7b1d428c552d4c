"""Where a line of text lies in a picture, and the view in which it is level and of one size."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from PIL import Image
from scipy import ndimage

from compjax.core.poses import rotation_matrix

# A step longer than this many pitches spans a gap between groups of characters.
LONGEST_STEP = 1.4

_OVERSAMPLING = 1.5  # A picture is shrunk to this many pixels for each of the view's.
_FADE = 0.5  # In heights: how fast a view fades past the picture's border.
_STEEPEST = 25.0  # Degrees. A fit that is steeper has followed false characters.

Points = Float[np.ndarray, "point 2"]


@dataclass(frozen=True)
class Gauge:
    """The size at which characters are looked at, in the pixels of a view.

    Attributes:
        height: That of a capital.
        pitch: The step from one character to the next.
        window: The cells of a character's template.
        view: The rows and columns of a view.
    """

    height: float
    pitch: float
    window: tuple[int, int]
    view: tuple[int, int]


STRIDE = 2
# Finding covers whole pictures, and so is coarse. Reading needs the detail of each character.
FINDING = Gauge(height=12, pitch=8, window=(9, 5), view=(32, 144))
READING = Gauge(height=20, pitch=14, window=(13, 9), view=(48, 256))


@dataclass(frozen=True)
class Line:
    """The pose of a string, in a picture's pixels.

    Attributes:
        center: Row and column.
        height: That of a capital.
        pitch: The step from one character to the next.
        angle: Degrees anticlockwise.
        slant: How far an upright stroke leans, as a share of its height.
        light: Whether the ink is lighter than its ground.
    """

    center: tuple[float, ...]
    height: float
    pitch: float
    angle: float = 0.0
    slant: float = 0.0
    light: bool = False

    def axes(self, gauge: Gauge) -> Float[np.ndarray, "2 2"]:
        """The matrix that takes a step in the view to one in the picture."""
        sizes = [self.height / gauge.height, self.pitch / gauge.pitch]
        return rotation_matrix(self.angle, 2) @ np.array([[1, 0], [self.slant, 1]]) * sizes

    def in_picture(self, gauge: Gauge, points: ArrayLike) -> Points:
        """Where points of the view lie in the picture."""
        middle = (np.array(gauge.view) - 1) / 2
        return (np.asarray(points) - middle) @ self.axes(gauge).T + self.center

    def in_view(self, gauge: Gauge, points: Points) -> Points:
        """Where points of the picture lie in the view."""
        middle = (np.array(gauge.view) - 1) / 2
        return (points - self.center) @ np.linalg.inv(self.axes(gauge)).T + middle

    def shifted(self, gauge: Gauge, pixels: float) -> Self:
        """The same line, moved down and to the right by some pixels of its view."""
        center = self.center + self.axes(gauge) @ (pixels, pixels)
        return replace(self, center=tuple(center.tolist()))

    def view(
        self, gauge: Gauge, picture: Float[np.ndarray, "row column"]
    ) -> Float[np.ndarray, "view_row view_column"]:
        """The line as dark ink, level and at the gauge's size."""
        corners = self.in_picture(gauge, np.indices((2, 2)).reshape(2, -1).T * gauge.view)
        first = np.clip(corners.min(axis=0) - 2, 0, np.subtract(picture.shape, 1)).astype(int)
        last = np.clip(corners.max(axis=0) + 3, first + 1, picture.shape).astype(int)
        piece, axes = picture[*map(slice, first, last)], self.axes(gauge)
        # Shrinking first averages the pixels that interpolation alone would step over.
        steps = np.maximum(np.linalg.norm(axes, axis=1) / _OVERSAMPLING, 1)
        rows, columns = np.ceil(piece.shape / steps).astype(int).tolist()
        shrunk = Image.fromarray(piece).resize((columns, rows), Image.Resampling.BILINEAR)
        zoom = np.divide((rows, columns), piece.shape)
        origin = (self.in_picture(gauge, (0, 0)) - first + 0.5) * zoom - 0.5
        level = ndimage.affine_transform(
            np.asarray(shrunk), zoom[:, None] * axes, origin, gauge.view, order=1, mode="nearest"
        )
        # Past the border, its last pixels would go on as streaks that look like a frame.
        at = np.tensordot(axes, np.indices(gauge.view), 1).T + self.in_picture(gauge, (0, 0))
        beyond = np.maximum(np.maximum(-at, at + 1 - picture.shape), 0).T
        level -= piece.mean()
        level *= np.exp(-(beyond[0] + beyond[1]) / (_FADE * self.height))
        return -level if self.light else level

    def through(self, centers: Points) -> Self:
        """The line of this height that fits the centres of some characters, left to right."""
        if len(centers) < 2:
            return replace(self, center=tuple(centers[0].tolist()))
        first, second = np.triu_indices(len(centers), 1)
        down, right = (centers[second] - centers[first]).T
        # The Theil-Sen estimate, so that one false character at an end does not turn the line.
        angle = np.clip(np.median(np.degrees(np.arctan2(-down, right))), -_STEEPEST, _STEEPEST)
        turn = rotation_matrix(angle, 2)
        rows, columns = (centers @ turn).T
        center = turn @ [np.median(rows), (columns[0] + columns[-1]) / 2]
        steps = np.diff(columns)
        steps = steps[steps < LONGEST_STEP * self.pitch]
        pitch = np.median(steps) if len(steps) > 1 else self.pitch
        return replace(self, center=tuple(center.tolist()), pitch=float(pitch), angle=float(angle))


@dataclass(frozen=True, eq=False)
class Aligned:
    """A picture of a known text, with its line and the centre of each character."""

    picture: Float[np.ndarray, "row column"]
    text: str
    line: Line
    centers: Points
