"""Lines round objects, and the legend that says what their colours mean."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.lines import Line2D
from matplotlib.path import Path

_SEGMENTS_AT_ONCE = 10_000  # Matplotlib's renderer overflows on a path that is much longer.
_LEGEND_COLUMNS = 4


def box_outlines(
    ax: Axes, boxes: Float[ArrayLike, "box 4"], color: str, width: Any = 1.5, dashes: str = "-"
) -> None:
    """Draw some (top, left, height, width)."""
    own = np.reshape(boxes, (-1, 1, 4))
    corners = own[..., :2] + own[..., 2:] * [(0, 0), (0, 1), (1, 1), (1, 0)] - 0.5
    style: Any = {"edgecolors": color, "linewidths": width, "linestyles": dashes, "zorder": 2}
    ax.add_collection(PolyCollection(list(corners[..., ::-1]), facecolors="none", **style))


def mask_outlines(
    ax: Axes, masks: Int[np.ndarray, "row column"], color: str, width: float = 1.2
) -> None:
    """Draw the edges between the pixels of a label image that differ. Outside it all is 0."""
    segments = np.vstack([_level_edges(masks)[..., ::-1], _level_edges(masks.T)])
    paths = [
        Path(some.reshape(-1, 2), np.tile([Path.MOVETO, Path.LINETO], len(some)))
        for some in np.array_split(segments, len(segments) // _SEGMENTS_AT_ONCE + 1)
    ]
    style: Any = {"edgecolors": color, "linewidths": width, "capstyle": "round"}
    ax.add_collection(PathCollection(paths, facecolors="none", **style), autolim=False)


def legend_below(ax: Axes, keys: Mapping[str, tuple[str, Any]]) -> None:
    """Name each colour and style of line, under the picture."""
    lines = [Line2D([], [], color=color, linestyle=dashes, lw=2) for color, dashes in keys.values()]
    legend = ax.legend(
        lines,
        list(map(str, range(len(keys)))),  # Matplotlib may drop a name such as _other.
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=1.2,
        ncols=_LEGEND_COLUMNS,
        fontsize=9,
        frameon=False,
    )
    for text, name in zip(legend.get_texts(), keys, strict=True):
        text.set(text=name, parse_math=False)


def _level_edges(masks: Int[np.ndarray, "row column"]) -> Float[np.ndarray, "segment end 2"]:
    """The (row, column) of the ends of each run of edges between one row and the next."""
    padded = np.pad(masks, 1)
    is_edge = padded[1:] != padded[:-1]
    return np.argwhere(is_edge[:, 1:] != is_edge[:, :-1]).reshape(-1, 2, 2) - 0.5
