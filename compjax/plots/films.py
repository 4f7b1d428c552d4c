"""Pictures of tracks."""

import numpy as np
from jaxtyping import UInt8
from matplotlib import colormaps
from matplotlib.axes import Axes
from PIL import Image, ImageDraw

from compjax.plots.canvas import axes, backdrop
from compjax.scenes import Tracks
from compjax.templates.images import Picture

_MOST_NAMED = 10
_STRIP = 0.25  # The height of the plot of probabilities, as a share of that of the paths.
_TRAIL = 25  # Frames.


def tracks(found: Tracks, frame: Picture | None = None, *, ax: Axes | None = None) -> Axes:
    """Each track's path, and below that its chance of being visible in each frame.

    A path begins at a dot, and is dotted where its object is hidden.

    Args:
        found: The result of `track`.
        frame: A picture to draw the paths over.
        ax: Where to draw the paths; by default, on a new figure.

    Returns:
        Those axes. The probabilities are on the first of its `child_axes`.
    """
    rows, columns = found.shape
    ax = axes(ax, (6, min(6 * rows / columns, 8) * (1 + _STRIP) + 0.6))
    if frame is not None:
        ax.imshow(backdrop(frame))
    ax.set(
        xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5), aspect="equal", xticks=[], yticks=[]
    )
    ax.set_anchor("N")
    strip = ax.inset_axes((0, -_STRIP - 0.03, 1, _STRIP))
    strip.set(
        xlim=(0, max(found.n_frames - 1, 1)),
        ylim=(-0.05, 1.05),
        xlabel="frame",
        ylabel="P(visible)",
    )
    for index, track in enumerate(found):
        color, (y, x) = _color(index), track.centers.T
        ax.plot(x, y, ":", color=color, linewidth=1)
        ax.plot(
            np.where(track.probability > 0.5, x, np.nan),
            y,
            color=color,
            linewidth=1.5,
            label=f"{track.kind} {index + 1}",
        )
        first = np.isfinite(x).argmax()
        ax.plot(x[first], y[first], "o", color=color)
        strip.plot(track.probability, color=color, linewidth=1.2)
    if 0 < len(found) <= _MOST_NAMED:
        for text in ax.legend(fontsize=8).get_texts():
            text.set_parse_math(False)
    return ax


def drawn_frame(found: Tracks, index: int, frame: np.ndarray) -> UInt8[np.ndarray, "row column 3"]:
    """One frame with each object's trail and label, and if it is visible its outline and points."""
    levels = np.atleast_3d(frame)
    in_range = levels.shape[-1] == 3 and levels.min() >= 0 and levels.max() <= 1
    image = Image.fromarray(np.uint8(255 * (levels if in_range else backdrop(frame)) + 0.5))
    pen = ImageDraw.Draw(image)
    for number, track in enumerate(found):
        if (node := track.nodes[index]) is None:
            continue
        color = tuple(round(255 * x) for x in _color(number))
        trail = track.nodes[max(index - _TRAIL, 0) : index + 1]
        pen.line([x.center[::-1] for x in trail if x], color)
        if node.present:
            pen.polygon(node.corners[:, ::-1].ravel().tolist(), outline=color, width=2)
            for _, part in node.walk():
                if part.present and not part.parts:
                    pen.circle(part.center[::-1], 2, color)
        label = f"{number + 1}: {track.probability[index]:.2f}"
        corner = max(node.box[1], 0), max(node.box[0] - 13, 0)
        pen.text(corner, label, color, stroke_width=1, stroke_fill="black")
    return np.asarray(image)


def _color(index: int) -> tuple[float, ...]:
    return colormaps["tab10"]((index + 1) % 10)[:3]  # Orange first, as objects are in a parse.
