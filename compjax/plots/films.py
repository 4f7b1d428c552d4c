"""The plot of tracks: the paths of objects or of their points, and each one's probability."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from compjax.core.images import Picture
from compjax.figures.canvas import axes, backdrop
from compjax.figures.colors import point_color, track_color
from compjax.scenes import Track, Tracks
from compjax.scenes.results.tracks import point_names, probability_of_part

_MOST_NAMED, _MOST_ROWS = 24, 48
_STRIP = 0.25  # The height of the plot of probabilities, as a share of that of the paths.
_ROW_INCHES = 0.13


class _Series(NamedTuple):
    """One point of one track, in the frames of its stay."""

    track: int
    point: int
    places: Float[np.ndarray, "stay 2"]
    probability: Float[np.ndarray, " stay"]


def tracks(
    found: Tracks, frame: Picture | None = None, *, first_frame: int = 0, ax: Axes | None = None
) -> Axes:
    """Each track's path, and below that its chance of being visible in each frame.

    A path begins at a dot, and is dotted where its object is hidden. A triangle marks a frame at
    which a track may have been swapped. Landmarks also get a path for each point, and a row that
    is as dark as the point is probable.

    Args:
        found: The result of `track`.
        frame: A picture to draw the paths over.
        first_frame: The number to give the first frame, if the film is a piece of a longer one.
        ax: Where to draw the paths; by default, on a new figure.

    Returns:
        Those axes. The probabilities are on its `child_axes`: the tracks', and then any points'.
    """
    (rows, columns), names = found.shape, point_names(found, graded=True)
    series = [x for index, own in enumerate(found) for x in _series(index, own, names)]
    height, shown = min(6 * rows / columns, 8), series[:_MOST_ROWS]
    below = _ROW_INCHES * len(shown)
    ax = axes(ax, (7.8 if names else 7.2, height * (1 + _STRIP) + below + 0.8))
    if frame is not None:
        ax.imshow(backdrop(frame))
    ax.set(
        xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5), aspect="equal", xticks=[], yticks=[]
    )
    ax.set_anchor("N")
    span = first_frame - 0.5, first_frame + max(found.n_frames, 1) - 0.5
    strip = ax.inset_axes((0, -_STRIP - 0.03, 1, _STRIP))
    strip.set(xlim=span, ylim=(-0.05, 1.05), ylabel="P(visible)")
    keys = {}
    for index, track in enumerate(found):
        ax.plot(*track.trimmed().centers.T[::-1], ":", color=track_color(index), linewidth=1)
        keys[f"{track.kind} {index + 1}"] = _path(
            ax, track.trimmed().centers, track.stay_probability, track_color(index), 1.5
        )
        _probability(strip, track, first_frame, track_color(index))
    for own in series:
        keys[f"{names[own.point]} "] = _path(
            ax, own.places, own.probability, point_color(own.point, len(names)), 0.8
        )
    if series:
        strip.set(xticklabels=[])
        strip = ax.inset_axes((0, -_STRIP - 0.06 - below / height, 1, below / height))
        _rows(strip, found, shown, names, span)
    strip.set(xlabel="frame")
    if 0 < len(keys) <= _MOST_NAMED:
        legend = ax.legend(
            keys.values(),
            map(str, range(len(keys))),
            fontsize=7,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
        for text, name in zip(legend.get_texts(), keys, strict=True):
            text.set(text=name, parse_math=False)
    return ax


def _series(index: int, track: Track, names: list[str]) -> list[_Series]:
    found = []
    for point, name in enumerate(names):
        parts = [node and node.parts.get(name) for node in track.stay_nodes]
        places = np.array([x.center if x else (np.nan, np.nan) for x in parts])
        chances = map(probability_of_part, parts, track.stay_probability)
        found.append(_Series(index, point, places, np.array(list(chances))))
    return found


def _path(ax: Axes, places: np.ndarray, probability: np.ndarray, color: Any, width: float) -> Any:
    """Draw it where it is probable, and return its line for the legend."""
    y, x = places.T
    (line,) = ax.plot(np.where(probability > 0.5, x, np.nan), y, color=color, linewidth=width)
    first = np.flatnonzero(np.isfinite(x) & (probability > 0.5))[:1]
    ax.plot(x[first], y[first], "o", color=color, markersize=4 * width)
    return line


def _probability(strip: Axes, track: Track, first_frame: int, color: Any) -> None:
    # The line rises from 0 in the frame before the stay, and falls to it in the frame after.
    before, after = min(track.n_before, 1), min(track.n_after, 1)
    frames = first_frame + np.arange(track.stay.start - before, track.stay.stop + after)
    strip.plot(frames, np.pad(track.stay_probability, (before, after)), color=color, linewidth=1.2)
    if swaps := track.swaps():
        strip.scatter(
            first_frame + np.array(list(swaps)), list(swaps.values()), 25, color=color, marker="^"
        )


def _rows(ax: Axes, found: Tracks, series: list[_Series], names: list[str], span: Any) -> None:
    image = np.ones((len(series), found.n_frames, 3), np.float32)
    for row, own in zip(image, series, strict=True):
        stay, color = found[own.track].stay, np.array(point_color(own.point, len(names)))
        row[stay.start : stay.stop] -= own.probability[:, None] * (1 - 0.85 * color)
    ax.imshow(
        image.clip(0, 1),
        aspect="auto",
        extent=(span[0], span[1], len(series) - 0.5, -0.5),
        interpolation="nearest",
    )
    labels = [names[x.point] + f" {x.track + 1}" * (len(found) > 1) for x in series]
    ax.set_yticks(range(len(series)), labels, fontsize=7, parse_math=False)
    ax.set(ylabel="P(point)")
