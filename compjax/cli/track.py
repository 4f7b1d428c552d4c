"""`compjax track`."""

import sys
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from compjax import io, models, plots
from compjax.cli.arguments import FrontEndName, Quiet, fit_options, parse_box
from compjax.cli.destinations import check_destinations, check_picture_name
from compjax.cli.object_table import object_table
from compjax.cli.output import counted, write_picture, write_rows, write_tables
from compjax.cli.searching import (
    Angles,
    Mirrored,
    Scales,
    Threshold,
    load_ready,
    search_flags,
    sees_color,
)
from compjax.io.video import USUAL_RATE, check_video_name, write_video
from compjax.plots.films import drawn_frame
from compjax.scenes import Grammar, Node, Tracks


class Layout(StrEnum):
    """The kinds of table."""

    csv = "csv"
    mot = "mot"
    deeplabcut = "deeplabcut"


def track(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="[MODEL] VIDEO",
            help="A model, unless there is --box; and a video, a stack or a folder.",
        ),
    ],
    box: Annotated[
        str | None,
        typer.Option(
            metavar="TOP,LEFT,HEIGHT,WIDTH", help="The object in the first frame, in pixels."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The table. [default: standard output]")] = None,
    layout: Annotated[
        Layout,
        typer.Option(
            "--format", case_sensitive=False, help="Ours, MOTChallenge's or DeepLabCut's."
        ),
    ] = Layout.csv,
    video: Annotated[
        Path | None, typer.Option(help="Also write the film with its tracks drawn.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Also draw the paths and probabilities.")
    ] = None,
    n_objects: Annotated[
        int | None, typer.Option(min=1, help="How many there are, if known.")
    ] = None,
    front_end: FrontEndName = None,
    scales: Scales = None,
    rotations: Angles = None,
    mirror: Mirrored = None,
    threshold: Threshold = 0.0,
    quiet: Quiet = False,
) -> None:
    """Follow a model's objects, or one marked box, through a video."""
    if len(files) != (2 if box is None else 1):
        raise ValueError("track takes a model and a video, or else a video and --box")
    check_destinations(out, video, plot, inputs=files)
    check_picture_name(plot)
    if video:
        check_video_name(video)
    search = search_flags(scales, rotations, mirror, threshold) | {"n_objects": n_objects}
    search = {name: value for name, value in search.items() if value or name == "mirror"}
    if box is None and front_end:
        raise ValueError("--front-end goes with --box; a model has its own")
    model = None if box else load_ready(files[0], models.SceneModel, models.Tracker, Grammar)
    if search and not isinstance(model, models.SceneModel | Grammar):
        flag = next(iter(search)).replace("_", "-")
        raise ValueError(f"--{flag} is for a detector or landmarks, and not for one marked object")

    color = model is None or sees_color(model)
    frames = io.read_frames(files[-1], color=color)
    if model is None:
        marked = parse_box("--box", box or "", str(files[0]), frames[0].shape[:2])
        model = models.fit_tracker(
            jax.random.key(0), frames[0], marked, **fit_options(front_end, None, False)
        )
    found = model.track(frames, progress=not quiet, **search)

    if layout == Layout.csv:
        write_tables(out, _tables(found))
    else:
        write_rows(out, _mot_rows(found) if layout == Layout.mot else _deeplabcut_rows(found))
    print(f"{counted(len(found), 'track')} in {counted(len(frames), 'frame')}", file=sys.stderr)
    if plot:
        write_picture(plot, plots.tracks(found, frames[0]))
    if video:
        shown = enumerate(frames if color else io.read_frames(files[-1], color=True))
        write_video(video, (drawn_frame(found, *x) for x in shown), frames.rate or USUAL_RATE)


def _in_frame(found: Tracks, frame: int) -> list[tuple[int, Node, float]]:
    """The number from 1, the node and the probability of each track that is there."""
    own = (
        (number, x.nodes[frame], x.probability[frame]) for number, x in enumerate(found, start=1)
    )
    return [(number, node, float(chance)) for number, node, chance in own if node]


def _roles(found: Tracks) -> list[str]:
    return list(
        dict.fromkeys(role for x in found for node in x.nodes if node for role in node.parts)
    )


def _tables(found: Tracks) -> Iterator[dict[str, Sequence[Any]]]:
    """A row for each object in each frame, and a row of only its number for a frame with none."""
    roles = _roles(found)
    for frame in range(found.n_frames):
        present = _in_frame(found, frame)
        numbers, nodes, chances = zip(*present, strict=True) if present else ([None], [], [None])
        columns = object_table("", nodes, roles)
        del columns["file"]
        yield {"frame": [frame] * len(numbers), "track": numbers, "probability": chances, **columns}


def _mot_rows(found: Tracks) -> Iterator[list[Any]]:
    """MOTChallenge lists only what is visible, and counts frames and pixels from 1."""
    for frame in range(found.n_frames):
        for number, node, chance in _in_frame(found, frame):
            top, left, height, width = (round(x, 2) for x in node.box)
            if chance > 0.5:
                yield [frame + 1, number, left + 1, top + 1, width, height, chance, -1, -1, -1]


def _deeplabcut_rows(found: Tracks) -> Iterator[list[Any]]:
    """With several tracks it has a row of individuals. An object without parts is its centre."""
    is_bare = any(node and not node.parts for own in found for node in own.nodes)
    roles = _roles(found) + ["center"] * is_bare
    columns = [
        (n, role, x) for n in range(len(found)) for role in roles for x in ("x", "y", "likelihood")
    ]
    yield ["scorer", *["compjax"] * len(columns)]
    if len(found) > 1:
        yield ["individuals", *(f"individual{number + 1}" for number, _, _ in columns)]
    yield ["bodyparts", *(role for _, role, _ in columns)]
    yield ["coords", *(name for _, _, name in columns)]
    for frame in range(found.n_frames):
        cells: list[Any] = [frame]
        for own in found:
            node = own.nodes[frame]
            for part in (node and (node.parts or {"center": node}).get(role) for role in roles):
                if part:
                    x, y = np.round(part.center[::-1], 2).tolist()
                    cells += [x, y, float(own.probability[frame] * part.present)]
                else:
                    cells += [None] * 3
        yield cells
