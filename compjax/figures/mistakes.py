"""Results beside the truth: a sheet of a model's mistakes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import ArrayLike, Float, Int
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from compjax.figures.canvas import ACCENT, HALO, TRUTH, as_picture
from compjax.figures.outlines import box_outlines

_COLUMNS, _PANEL_INCHES = 4, 2.6
_CONTEXT = 1.8  # The side of a panel, over that of what it is about.
_CAPTION_LETTERS = 38


@dataclass(frozen=True, eq=False)
class Marks:
    """What a model found in a picture, or what is truly there.

    Attributes:
        boxes: As (top, left, height, width).
        points: As (row, column), in the same order in both. NaN is not drawn.
        regions: A label for each pixel, whose edges are drawn.
    """

    boxes: Float[ArrayLike, "box 4"] = field(default_factory=lambda: np.zeros((0, 4)))
    points: Float[ArrayLike, "point 2"] = field(default_factory=lambda: np.zeros((0, 2)))
    regions: Int[np.ndarray, "row column"] | None = None


@dataclass(frozen=True, eq=False)
class Mistake:
    """One panel of a sheet.

    Attributes:
        image: Which of the pictures it is in.
        caption: What went wrong.
        found: The model's marks.
        truth: The true ones.
        focus: The box to look at, or None for the whole picture. If it is a mark, it is drawn bold.
        point_names: What to write beside each true point.
    """

    image: int
    caption: str
    found: Marks = field(default_factory=Marks)
    truth: Marks = field(default_factory=Marks)
    focus: Float[ArrayLike, " 4"] | None = None
    point_names: Sequence[str] = ()


def mistake_sheet(
    mistakes: Sequence[Mistake], pictures: Sequence[np.ndarray], names: Sequence[str], title: str
) -> Axes:
    """A new figure with a panel for each mistake: the truth in blue, and the model's in orange."""
    from matplotlib import pyplot  # Only now, since importing it chooses a backend.

    rows = max(math.ceil(len(mistakes) / _COLUMNS), 1)
    size = (_COLUMNS * _PANEL_INCHES, rows * (_PANEL_INCHES + 0.4) + 0.9)
    figure, grid = pyplot.subplots(rows, _COLUMNS, figsize=size, layout="constrained")
    figure.suptitle(title if mistakes else f"{title}\nNo mistakes.", size=11, parse_math=False)
    for ax in grid.flat:
        ax.set_axis_off()
    for ax, mistake in zip(grid.flat, mistakes, strict=False):
        _panel(ax, mistake, pictures[mistake.image])
        caption, name = mistake.caption, names[mistake.image]
        lines = [_shortened(line) for line in (*caption.splitlines(), name)]
        ax.set_title("\n".join(lines), size=8.5, parse_math=False)
    if any(ax.collections or ax.lines for ax in grid.flat):
        keys = [Line2D([], [], color=color, linewidth=3) for color in (TRUTH, ACCENT)]
        figure.legend(
            keys, ["labelled", "found"], loc="outside lower center", ncols=2, frameon=False
        )
    return grid.flat[0]


def _panel(ax: Axes, mistake: Mistake, image: np.ndarray) -> None:
    picture = as_picture(image, 2)
    ax.imshow(picture)
    ax.set_autoscale_on(False)
    if mistake.focus is not None:
        (top, bottom), (left, right) = _window(np.asarray(mistake.focus), picture.shape[:2])
        ax.set(xlim=(left, right), ylim=(bottom, top))
    found, truth = np.asarray(mistake.found.points), np.asarray(mistake.truth.points)
    for pair in zip(found, truth, strict=False):
        ax.plot(*np.transpose(pair)[::-1], color="white", linewidth=0.8, path_effects=HALO)
    for marks, color in ((mistake.truth, TRUTH), (mistake.found, ACCENT)):
        if np.size(marks.boxes):
            boxes = np.reshape(marks.boxes, (-1, 4))
            is_subject = [np.array_equal(box, mistake.focus) for box in boxes]  # type: ignore[arg-type]
            box_outlines(ax, boxes, color, np.where(is_subject, 3, 0.9))
        if np.size(marks.points):
            ax.plot(*np.transpose(marks.points)[::-1], "o", color=color, mec="black", mew=0.5, ms=5)
        if marks.regions is not None and np.ptp(marks.regions):
            for label in np.unique(marks.regions)[1:]:
                ax.contour(marks.regions == label, [0.5], colors=color, linewidths=1.2)
    for name, (row, column) in zip(mistake.point_names, truth, strict=False):
        style = {"color": "white", "size": 7, "path_effects": HALO, "parse_math": False}
        text = ax.annotate(name, (column, row), (4, 3), textcoords="offset points", **style)  # type: ignore[arg-type]
        text.set_in_layout(False)


def _window(box: np.ndarray, shape: tuple[int, ...]) -> Float[np.ndarray, "axis 2"]:
    """The limits of a square around a box, moved and cut to lie in the picture."""
    sides = np.minimum(_CONTEXT * max(box[2:].max(), 1), shape)
    starts = np.clip(box[:2] + (box[2:] - sides) / 2, 0, shape - sides) - 0.5
    return np.column_stack([starts, starts + sides])


def _shortened(line: str) -> str:
    half = _CAPTION_LETTERS // 2
    return line if len(line) <= _CAPTION_LETTERS else f"{line[:half]}\u2026{line[1 - half :]}"
