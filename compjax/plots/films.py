"""Pictures of tracks."""

from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import UInt8
from matplotlib import colormaps
from matplotlib.axes import Axes
from PIL import Image, ImageDraw

from compjax.core.images import Picture
from compjax.figures.canvas import axes, backdrop
from compjax.scenes import Node, Tracks

_MOST_NAMED = 10
_STRIP = 0.25  # The height of the plot of probabilities, as a share of that of the paths.
_TRAIL = 25  # Frames.


def tracks(
    found: Tracks, frame: Picture | None = None, *, first_frame: int = 0, ax: Axes | None = None
) -> Axes:
    """Each track's path, and below that its chance of being visible in each frame.

    A path begins at a dot, and is dotted where its object is hidden.

    Args:
        found: The result of `track`.
        frame: A picture to draw the paths over.
        first_frame: The number to give the first frame, if the film is a piece of a longer one.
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
        xlim=(first_frame, first_frame + max(found.n_frames - 1, 1)),
        ylim=(-0.05, 1.05),
        xlabel="frame",
        ylabel="P(visible)",
    )
    for index, track in enumerate(found):
        color, (y, x) = _color(index), track.trimmed().centers.T
        ax.plot(x, y, ":", color=color, linewidth=1)
        ax.plot(
            np.where(track.stay_probability > 0.5, x, np.nan),
            y,
            color=color,
            linewidth=1.5,
            label=f"{track.kind} {index + 1}",
        )
        first = np.flatnonzero(np.isfinite(x))[:1]
        ax.plot(x[first], y[first], "o", color=color)
        # The line rises from 0 in the frame before the stay, and falls to it in the frame after.
        before, after = min(track.n_before, 1), min(track.n_after, 1)
        frames = first_frame + np.arange(track.stay.start - before, track.stay.stop + after)
        strip.plot(
            frames, np.pad(track.stay_probability, (before, after)), color=color, linewidth=1.2
        )
    if 0 < len(found) <= _MOST_NAMED:
        for text in ax.legend(fontsize=8).get_texts():
            text.set_parse_math(False)
    return ax


def drawn_frames(
    found: Tracks, frames: Iterable[np.ndarray]
) -> Iterator[UInt8[np.ndarray, "row column 3"]]:
    """Frames with each object's trail and label, and if it is visible its outline and points."""
    for index, (frame, present) in enumerate(zip(frames, found.by_frame(), strict=True)):
        yield _drawn_frame(found, index, frame, present)


def _drawn_frame(
    found: Tracks, index: int, frame: np.ndarray, present: list[tuple[int, Node, float]]
) -> UInt8[np.ndarray, "row column 3"]:
    levels = np.atleast_3d(frame)
    in_range = levels.shape[-1] == 3 and levels.min() >= 0 and levels.max() <= 1
    image = Image.fromarray(np.uint8(255 * (levels if in_range else backdrop(frame)) + 0.5))
    pen = ImageDraw.Draw(image)
    for number, node, probability in present:
        color = tuple(round(255 * x) for x in _color(number))
        trail = found[number].nodes[max(index - _TRAIL, 0) : index + 1]
        pen.line([x.center[::-1] for x in trail if x], color)
        if node.present:
            pen.polygon(node.corners[:, ::-1].ravel().tolist(), outline=color, width=2)
            for _, part in node.walk():
                if part.present and not part.parts:
                    pen.circle(part.center[::-1], 2, color)
        label = f"{number + 1}: {probability:.2f}"
        corner = max(node.box[1], 0), max(node.box[0] - 13, 0)
        pen.text(corner, label, color, stroke_width=1, stroke_fill="black")
    return np.asarray(image)


def _color(index: int) -> tuple[float, ...]:
    return colormaps["tab10"]((index + 1) % 10)[:3]  # Orange first, as objects are in a parse.
