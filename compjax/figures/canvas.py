"""What all the pictures share: where they are drawn, and how small images are laid out."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib import patheffects
from matplotlib.axes import Axes

from compjax.core.images import Picture, one_picture
from compjax.io.conversion import as_image

ACCENT = "#e4572e"
TRUTH = "#3fd0ff"  # For what a user marked. It is told from orange by every kind of colour vision.
HALO = [patheffects.withStroke(linewidth=2, foreground="black", alpha=0.8)]

_GAP, _CAPTION = 0.12, 0.3  # The room between cells and for a caption, in a cell's shorter side.
_SERIES_ASPECT = 0.55  # The height of a series' cell, over its width.
_MOST_PANELS = 6  # More channels side by side would each be too small to see.
_MOST_CELL_CHANNELS = 16  # A longer last axis is not taken for a front end's channels.
_LEFT_OUT = (0.75, 0.85, 1.0)  # Pale blue, for the pixels that a learned mask leaves out.
_STROKE_PIXELS = 7  # The side of a cell that is drawn as strokes.


def axes(ax: Axes | None, size: tuple[float, float] = (5, 3.2)) -> Axes:
    """`ax`, or the axes of a new figure of `size` inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Only now, since importing it chooses a backend.

    return pyplot.figure(figsize=size, layout="constrained").add_subplot()


def as_picture(image: ArrayLike, ndim: int) -> np.ndarray:
    """An image with `ndim` spatial axes in a form that can be drawn, stretched over 0..1.

    A series keeps its channels as columns. A volume shows its three middle slices. Three channels
    are colour, a few others stand side by side, and of many the largest is shown.
    """
    image = np.asarray(image, np.float64)
    image = image.reshape(*image.shape[:ndim], -1)
    span = np.ptp(image)
    image = (image - image.min()) / span if span else np.full_like(image, 0.5)
    if ndim == 1:
        return image
    if ndim == 3:
        image = _side_by_side([image.take(image.shape[axis] // 2, axis) for axis in range(3)])
    if image.shape[-1] > _MOST_PANELS:
        image = image.max(axis=-1, keepdims=True)
    if image.shape[-1] != 3:
        image = _side_by_side(np.split(image, image.shape[-1], axis=-1)).repeat(3, axis=-1)
    return image


def backdrop(image: Picture) -> np.ndarray:
    """A caller's picture, ready to be drawn over. It may be one of cells, as a grammar samples."""
    masked: Any = image
    pixels = as_image(
        masked.filled(np.ma.median(masked) or 0) if np.ma.is_masked(masked) else image
    )
    may_be_cells = pixels.ndim == 3 and pixels.shape[-1] <= _MOST_CELL_CHANNELS
    return as_picture(one_picture(pixels, pixels.shape[-1] if may_be_cells else None), 2)


def as_strokes(template: Float[np.ndarray, "row column direction"]) -> np.ndarray:
    """A template of gradient channels as a picture: in each cell, the edges that it expects."""
    angles = 2 * np.pi * np.arange(template.shape[-1]) / template.shape[-1]
    down, right = np.indices((_STROKE_PIXELS,) * 2)[..., None] - (_STROKE_PIXELS - 1) / 2
    strokes = np.exp(-((down * np.sin(angles) + right * np.cos(angles)) ** 2))
    cells = np.einsum("rcd,yxd->rycx", np.maximum(template, 0) ** 2, strokes)
    return as_picture(np.sqrt(cells).reshape(np.multiply(template.shape[:2], _STROKE_PIXELS)), 2)


def template_pictures(model: Any) -> list[np.ndarray]:
    """Each template of a mixture or a terminal's evidence, tinted where a mask leaves it out.

    Evidence that has no templates, such as a function, has one blank picture.
    """
    if not hasattr(model, "templates"):
        return [as_picture(np.zeros((2, 2)), 2)]
    stack, front_end = np.asarray(model.templates), getattr(model, "front_end", None)
    ndim = model.poses.ndim if hasattr(model, "poses") else min(stack.ndim - 1, 2)
    stack, oriented = (
        stack.reshape(*stack.shape[: 1 + ndim], -1),
        front_end and front_end.orientations,
    )
    if (masks := getattr(model, "masks", None)) is not None:
        masks = np.asarray(masks)[..., None]
        masks = masks / masks.max(axis=tuple(range(1, masks.ndim)), keepdims=True)
        stack = stack * masks
    pictures = [as_strokes(x[..., :oriented]) if oriented else as_picture(x, ndim) for x in stack]
    if masks is not None and ndim == 2 and stack.shape[-1] in (1, 3):
        return [m * x + (1 - m) * _LEFT_OUT for m, x in zip(masks, pictures, strict=True)]
    return pictures


def _side_by_side(panels: Sequence[np.ndarray]) -> np.ndarray:
    height = max(len(panel) for panel in panels)
    padded = [np.pad(x, [(0, height - len(x)), (0, 1), (0, 0)], constant_values=1) for x in panels]
    return np.hstack(padded)[:, :-1]


class Sheet:
    """A grid of cells one unit wide, each showing one result of `as_picture`."""

    def __init__(
        self, ax: Axes | None, rows: int, columns: int, like: np.ndarray, captions: bool = False
    ) -> None:
        self.height = _SERIES_ASPECT if like.ndim == 2 else like.shape[0] / like.shape[1]
        gap = _GAP * min(self.height, 1)
        self.pitch = np.array(
            [1 + gap, self.height + gap + captions * _CAPTION * min(self.height, 1)]
        )
        width, height = self.pitch * (columns, rows)
        inches = min(0.85 / min(self.height, 1), 11 / width, 14 / height)
        self.ax = axes(ax, (max(width * inches, 2) + 0.3, height * inches + 0.4))
        self.ax.set(xlim=(-gap, width), ylim=(height, -gap), aspect="equal", autoscale_on=False)
        self.ax.set(xticks=[], yticks=[], frame_on=False)

    def draw(
        self, row: int, column: int, picture: np.ndarray, caption: str = ""
    ) -> Float[np.ndarray, "2 2"]:
        """Fill a cell. Returns the (x, y) of the picture's first corner and of its last."""
        origin = self.pitch * (column, row)
        size = np.array([1, self.height])
        if caption:
            x, y = origin + size * (0.5, 1.04)
            self.ax.text(x, y, caption, ha="center", va="top", size=8, parse_math=False)
        if picture.ndim == 2:
            x = origin[0] + (np.arange(len(picture)) + 0.5) / len(picture)
            self.ax.fill_between(origin[0] + [0, 1], origin[1], origin[1] + size[1], color="0.95")
            self.ax.plot(x, origin[1] + size[1] * (0.95 - 0.9 * picture), color="0.1", linewidth=1)
            return np.array([origin, origin + size])
        pixels = np.array(picture.shape[1::-1])
        filled = pixels * (size / pixels).min()
        corners = origin + (size - filled) / 2 + [(0, 0), filled]
        (left, top), (right, bottom) = corners
        self.ax.imshow(picture, extent=(left, right, bottom, top), interpolation="nearest")
        return corners

    def draw_rows(self, rows: Sequence[Sequence[np.ndarray]]) -> None:
        """Fill the cells row by row. A row may be short."""
        for row, pictures in enumerate(rows):
            for column, picture in enumerate(pictures):
                self.draw(row, column, picture)

    def label_rows(self, labels: Iterable[object], **style: Any) -> None:
        """Write a label to the left of each row."""
        texts = list(map(str, labels))
        middles = np.arange(len(texts)) * self.pitch[1] + self.height / 2
        self.ax.set_yticks(middles, texts, **style)
        self.ax.tick_params(length=0)


def contact_sheet(
    ax: Axes | None,
    pictures: Sequence[np.ndarray],
    columns: int,
    captions: Sequence[str] = (),
    like: np.ndarray | None = None,
) -> Axes:
    """Pictures in reading order, in cells of the shape of `like`; by default, that of the first."""
    rows = math.ceil(len(pictures) / columns)
    sheet = Sheet(ax, rows, columns, pictures[0] if like is None else like, bool(captions))
    for index, picture in enumerate(pictures):
        sheet.draw(*divmod(index, columns), picture, captions[index] if captions else "")
    return sheet.ax


def even_columns(count: int, most: int) -> int:
    """Up to `most` columns, so many that `count` cells fill the fewest rows evenly."""
    return math.ceil(count / math.ceil(count / most))


def weight_captions(weights: ArrayLike) -> list[str]:
    """The index and the weight of each template of a mixture."""
    return [f"#{index}  {weight:.1%}" for index, weight in enumerate(np.ravel(weights).tolist())]
