"""A film's frames with its tracks drawn on them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from compjax.figures.canvas import backdrop
from compjax.figures.colors import point_color, track_color
from compjax.scenes import Node, Tracks
from compjax.scenes.results.tracks import point_names, probability_of_part

_TRAIL = 25  # Frames.
_DOUBT = 8  # A track's label asks about a swap for so many frames.
_LINE, _MOST_LEGEND = (
    12,
    0.4,
)  # A line's pixels; and the share of the frame that the legend may take.
_LONGEST_NAME = 20

_Present = list[tuple[int, Node, float]]


def drawn_frames(
    found: Tracks, frames: Iterable[np.ndarray]
) -> Iterator[UInt8[np.ndarray, "row column 3"]]:
    """Frames with each object's trail, label and box, its points, and a legend of their colours.

    A point is a disc if it is likelier than not, and otherwise a ring. One that is hidden has none.
    """
    names, swaps = point_names(found), [x.swaps() for x in found]
    for index, (frame, present) in enumerate(zip(frames, found.by_frame(), strict=True)):
        levels = np.atleast_3d(frame)
        in_range = levels.shape[-1] == 3 and levels.min() >= 0 and levels.max() <= 1
        image = Image.fromarray(np.uint8(255 * (levels if in_range else backdrop(frame)) + 0.5))
        pen = ImageDraw.Draw(image, "RGBA")
        _legend(pen, image.size, present, names)
        for number, node, probability in present:
            color = _bytes(track_color(number))
            trail = found[number].nodes[max(index - _TRAIL, 0) : index + 1]
            pen.line([x.center[::-1] for x in trail if x], color)
            if node.present:
                pen.polygon(node.corners[:, ::-1].ravel().tolist(), outline=color, width=2)
                _points(pen, node, probability, names)
            doubt = any(index - x in swaps[number] for x in range(_DOUBT))
            corner = max(node.box[1], 0), max(node.box[0] - _LINE - 1, 0)
            label = f"{number + 1}: {probability:.2f}" + " swap?" * doubt
            pen.text(corner, label, color, stroke_width=1, stroke_fill="black")
        yield np.asarray(image)


def _points(pen: Any, node: Node, probability: float, names: list[str]) -> None:
    radius = np.clip(np.sqrt(node.box[2] * node.box[3]) / 60, 2, 5)
    for index, part in enumerate(map(node.parts.get, names)):
        color = _bytes(point_color(index, len(names)))
        for _, leaf in part.walk() if part else ():
            if leaf.present and not leaf.parts:
                fill = color if probability_of_part(leaf, probability) > 0.5 else None
                pen.circle(leaf.center[::-1], radius, fill, color)


def _legend(pen: Any, size: tuple[int, int], present: _Present, names: list[str]) -> None:
    """Along the foot of the frame, as many names as have room: the tracks' and then the points'."""
    keys = [(f"{x.kind} {number + 1}", track_color(number)) for number, x, _ in present]
    keys += [(name, point_color(index, len(names))) for index, name in enumerate(names)]
    (width, height), line, left, placed = size, 0, 2.0, []
    for name, color in keys:
        text = " ".join(name.split())[:_LONGEST_NAME]
        length = _LINE + pen.textlength(text) + 6
        if left + length > width:
            line, left = line + 1, 2.0
        if (line + 1) * _LINE > _MOST_LEGEND * height:
            break
        placed.append((line, left, text, _bytes(color)))
        left += length
    top = height - _LINE * (placed[-1][0] + 1 if placed else 0)
    pen.rectangle((0, top, width, height), (0, 0, 0, 110))
    for line, left, text, fill in placed:
        pen.circle((left + 4, top + (line + 0.5) * _LINE), 3, fill)
        pen.text((left + _LINE - 1, top + line * _LINE), text, "white")


def _bytes(color: tuple[float, ...]) -> tuple[int, ...]:
    return tuple(round(255 * x) for x in color)
