"""The tables of `compjax track`: ours, MOTChallenge's and DeepLabCut's."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from compjax.cli.flags.applying import Layout
from compjax.cli.object_table import in_pixels, object_table
from compjax.io.cells import csv_line
from compjax.scenes import Node, Tracks
from compjax.scenes.results.tracks import point_names, probability_of_part

_LINES_AT_ONCE = 256
_LEAST_SWAP = 1e-4
_CENTER = "center"  # The one body part of an object that has no parts.
# With no number at all in its first row, pandas would take that row for part of the header.
_ABSENT = [None, None, 0]


def table_text(
    found: Tracks, layout: Layout, first: int = 0, points: Sequence[str] = ()
) -> Iterator[str]:
    """A table, some lines at a time.

    Args:
        found: The tracks.
        layout: Whose table it is.
        first: The number in the whole film of their first frame.
        points: The model's parts, which get columns even if there is no track.
    """
    roles = point_names(found) or list(points)
    lines: Iterator[str]
    if layout == Layout.csv:
        lines = map(csv_line, _our_rows(found, first, roles))
    elif layout == Layout.mot:
        lines = map(csv_line, _mot_rows(found, first))
    else:
        lines = _deeplabcut_lines(found, first, roles)
    while text := "".join(itertools.islice(lines, _LINES_AT_ONCE)):
        yield text


def _our_rows(found: Tracks, first: int, roles: list[str]) -> Iterator[Sequence[Any]]:
    """A row for each object in each frame, and only its number and time for a frame with none."""
    swaps, graded = [x.swaps(_LEAST_SWAP) for x in found], point_names(found, graded=True)
    for frame, present in enumerate(found.by_frame()):
        columns = object_table("", [node for _, node, _ in present], roles)
        del columns["file"]
        columns["p_swap"] = [swaps[index].get(frame, 0.0) for index, _, _ in present] or [None]
        for role in graded:
            each = [
                probability_of_part(node.parts.get(role), chance) for _, node, chance in present
            ]
            columns[f"{role}_probability"] = each or [None]
        if frame == 0:
            yield ["frame", "time", "track", "probability", *columns]
        # As text, since six digits would not tell the frames of an hour's film apart.
        time = None if found.times is None else f"{found.times[frame]:.6f}"
        tracks: list[Any] = [(index + 1, probability) for index, _, probability in present]
        for track, *cells in zip(tracks or [(None, None)], *columns.values(), strict=True):
            yield [first + frame, time, *track, *cells]


def _mot_rows(found: Tracks, first: int) -> Iterator[list[Any]]:
    """MOTChallenge lists only what is visible, and counts frames and pixels from 1."""
    for frame, present in enumerate(found.by_frame(), start=first + 1):
        for index, node, probability in present:
            top, left, height, width = in_pixels(*np.add(node.box, (1, 1, 0, 0)))
            if probability > 0.5:
                yield [frame, index + 1, left, top, width, height, probability, -1, -1, -1]


def _deeplabcut_lines(found: Tracks, first: int, roles: list[str]) -> Iterator[str]:
    """With several tracks it has a row of individuals. With none, one that is never seen."""
    is_bare = any(node and not node.parts for track in found for node in track.stay_nodes)
    roles = list(dict.fromkeys(roles + [_CENTER] * (is_bare or not roles)))
    individuals = [f"individual{index + 1}" for index in range(max(len(found), 1))]
    columns = list(itertools.product(individuals, roles, ("x", "y", "likelihood")))
    yield csv_line(["scorer", *["compjax"] * len(columns)])
    for level, title in enumerate(["individuals", "bodyparts", "coords"]):
        if level or len(found) > 1:
            yield csv_line([title, *(column[level] for column in columns)])

    # In a long film most of a row is individuals that are not there, so that text is made once.
    absent = _continued(_ABSENT * len(roles))
    for frame, present in enumerate(found.by_frame(), start=first):
        line, n_written = [str(frame)], 0
        for index, node, probability in present:
            line += [absent * (index - n_written), _continued(_points(node, probability, roles))]
            n_written = index + 1
        yield "".join([*line, absent * (len(individuals) - n_written), "\n"])


def _points(node: Node, probability: float, roles: list[str]) -> list[Any]:
    """The x, y and likelihood of each role."""
    cells: list[Any] = []
    for part in map((node.parts or {_CENTER: node}).get, roles):
        likelihood = (
            probability * node.present if part is node else probability_of_part(part, probability)
        )
        cells += [*in_pixels(*part.center[::-1]), likelihood] if part else _ABSENT
    return cells


def _continued(cells: list[Any]) -> str:
    """Cells as they follow others in a line."""
    return "," + csv_line(cells).removesuffix("\n")
