"""Writing beside the objects of a picture, where it covers neither them nor other writing."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from scipy import ndimage

from compjax.figures.canvas import HALO

# Places are cells of a grid over the axes, each a printer's point wide, so that the work does not
# grow with the picture's pixels.
_REACH = 3  # How far a caption may lie from its object, in heights of a line.
_CLEARANCE = 3  # In points. It also allows for a layout that later shrinks the axes a little.
_MOST_NUMBERS = 1000  # Each takes some milliseconds to draw, and few more would find room.
_DIGIT_HEIGHT, _DIGIT_WIDTH = 0.8, 0.64  # As shares of the font's size.


def number_objects(
    ax: Axes, masks: Int[np.ndarray, "row column"], size: float, notes: Sequence[str] = ()
) -> None:
    """Write each number of a label image beside its pixels, or leave it out if there is no room.

    One that lies as near to another object gets a line to its own. Call this last, since it needs
    the size that the layout gives the axes.

    Args:
        ax: Axes that show the picture.
        masks: Its label image. The first objects choose their places first.
        size: The font's, in points.
        notes: What to write after each number, where that fits too.
    """
    if not masks.any():
        return
    step = _pixels_per_point(ax)
    margin = round(size) + _CLEARANCE + 2  # A caption may stand just outside the picture.
    inside = _resampled(masks, step)
    grid, outside = np.pad(inside, margin), ~np.pad(np.ones(inside.shape, bool), margin)
    taken, beside, leaders = grid > 0, _plainly_beside(grid), []

    def in_picture(cell: np.ndarray) -> np.ndarray:
        return ((cell - margin + 0.5) * step - 0.5)[::-1]

    for number, extent in enumerate(ndimage.find_objects(grid, _MOST_NUMBERS), start=1):
        captions = [*(f"{number}: {x}" for x in notes[number - 1 : number]), str(number)]
        for caption in captions if extent else ():
            room = _room_for(caption, size)
            window = _widened(extent, room // 2 + _REACH * round(size))
            own, is_plain = grid[window] == number, beside[window] == number
            doubts = size * ~is_plain + size * outside[window]
            if (place := _best_place(own, taken[window], room, doubts)) is None:
                continue
            origin = np.array([x.start for x in window])
            covered = _widened([slice(x, x + 1) for x in origin + place], room // 2)
            taken[covered] = True
            if not is_plain[*place]:
                leaders.append([in_picture(origin + x) for x in (place, _leader_end(own, place))])
            x, y = in_picture(origin + place)
            text = ax.text(x, y, caption, size=size, color="white", parse_math=False)
            text.set(ha="center", va="center_baseline", path_effects=HALO)
            text.set_in_layout(bool(outside[covered].any()))
            break
    if leaders:
        lines = LineCollection(leaders, colors="white", linewidths=0.5, clip_on=False)
        lines.set_path_effects([patheffects.withStroke(linewidth=1.2, foreground="black")])
        ax.add_collection(lines, autolim=False)


def _widened(extent: Sequence[slice], by: Int[np.ndarray, " 2"]) -> tuple[slice, ...]:
    return tuple(slice(max(x.start - n, 0), x.stop + n) for x, n in zip(extent, by, strict=True))


def _plainly_beside(grid: Int[np.ndarray, "row column"]) -> Int[np.ndarray, "row column"]:
    """The object that is nearest to each cell and to all those around it, or else 0."""
    places = ndimage.distance_transform_edt(grid == 0, return_distances=False, return_indices=True)
    nearest = grid[*places]
    return nearest * (ndimage.morphological_gradient(nearest, 2 * _CLEARANCE + 1) == 0)


def _leader_end(own: Bool[np.ndarray, "row column"], start: np.ndarray) -> Int[np.ndarray, " 2"]:
    """The nearest cell that is well inside the outline, which may be a neighbour's too."""
    depth = ndimage.distance_transform_edt(own)
    cells = np.argwhere(depth >= min(_CLEARANCE, depth.max()))
    return cells[np.square(cells - start).sum(axis=1).argmin()]


def _pixels_per_point(ax: Axes) -> float:
    figure = ax.get_figure(root=True)
    assert figure is not None
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    ax.apply_aspect()
    return abs(np.ptp(ax.get_xlim())) / ax.bbox.width * figure.dpi / 72


def _resampled(masks: Int[np.ndarray, "row column"], step: float) -> Int[np.ndarray, "_r _c"]:
    """On cells of `step` pixels. An object that is smaller than a cell still takes one."""
    rows, columns = (
        np.minimum((np.arange(np.ceil(side / step)) + 0.5) * step, side - 1).astype(int)
        for side in masks.shape
    )
    grid = masks[np.ix_(rows, columns)]
    if step > 1:
        pixels = np.nonzero(masks)
        grid[*(np.divide(pixels, step).astype(int))] = masks[pixels]
    return grid


def _room_for(caption: str, size: float) -> Int[np.ndarray, " 2"]:
    """Its rows and columns of cells, which are odd so that one is in the middle."""
    height, width = _DIGIT_HEIGHT * size, _DIGIT_WIDTH * size * len(caption)
    if not caption.isdecimal():  # Measuring thousands of numbers would be slow.
        font, height = FontProperties(size=size), size
        width = text_to_path.get_text_width_height_descent(caption, font, ismath=False)[0]
    return np.ceil([height + _CLEARANCE, width + _CLEARANCE]).astype(int) | 1


def _best_place(
    own: Bool[np.ndarray, "row column"],
    taken: Bool[np.ndarray, "row column"],
    room: Int[np.ndarray, " 2"],
    doubts: np.ndarray,
) -> Int[np.ndarray, " 2"] | None:
    """The middle of the free place that is nearest to the cells `own`, with `doubts` added."""
    blocked = ndimage.maximum_filter(taken, room, mode="constant", cval=True)
    if blocked.all():
        return None
    middle = np.reshape(ndimage.center_of_mass(own), (2, 1, 1))
    # Of the many places that touch an outline, one near its middle is the least ambiguous.
    cost = ndimage.distance_transform_edt(~own) + 0.05 * np.hypot(*np.indices(own.shape) - middle)
    return np.array(np.unravel_index(np.where(blocked, np.inf, cost + doubts).argmin(), own.shape))
