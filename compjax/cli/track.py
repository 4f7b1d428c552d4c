"""`compjax track`."""

import re
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from compjax import io, models, plots
from compjax.cli.searching import (
    OBJECT_MODELS,
    Angles,
    Mirrored,
    Scales,
    Threshold,
    load_ready,
    point_names,
    search_flags,
    sees_color,
)
from compjax.cli.track_store import TrackStore
from compjax.cli.track_tables import Layout, table_text
from compjax.commands.arguments import FrontEndName, Quiet, fit_options, parse_box
from compjax.commands.destinations import check_destinations, check_picture_name
from compjax.commands.output import counted, note, text_output, write_picture
from compjax.commands.resuming import Resume, resumable
from compjax.io.video.writer import check_video_name, write_video
from compjax.plots.drawn_films import drawn_frames
from compjax.scenes import Grammar

_SHOWN_SWAPS = 5


def track(
    context: typer.Context,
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
            metavar="TOP,LEFT,HEIGHT,WIDTH", help="The object in the first frame that is tracked."
        ),
    ] = None,
    span: Annotated[
        str | None,
        typer.Option(
            "--frames",
            metavar="FIRST:END",
            help="Only these frames, from 0 and without END. Either may be left out.",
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
    resume: Resume = False,
    quiet: Quiet = False,
) -> None:
    """Follow a model's objects, or one marked box, through a video."""
    if len(files) != (2 if box is None else 1):
        raise ValueError("track takes a model and a video, or else a video and --box")
    check_destinations(out, video, plot, inputs=files)
    check_picture_name(plot)
    if video:
        check_video_name(video)
    search: Any = search_flags(scales, rotations, mirror, threshold) | {"n_objects": n_objects}
    search = {name: value for name, value in search.items() if value or name == "mirror"}
    if box is None and front_end:
        raise ValueError("--front-end goes with --box; a model has its own")
    model = None if box else load_ready(files[0], *OBJECT_MODELS, models.Tracker, Grammar)
    if search and not isinstance(model, (*OBJECT_MODELS, Grammar)):
        flag = next(iter(search)).replace("_", "-")
        raise ValueError(f"--{flag} is for a detector or landmarks, and not for one marked object")

    color = model is None or sees_color(model)
    film = io.read_frames(files[-1], color=color)
    chosen = _parse_span(span or ":", files[-1], len(film))
    frames = film[chosen]
    if model is None:
        marked = parse_box("--box", box or "", str(files[0]), frames[0].shape[:2])
        model = models.fit_tracker(
            jax.random.key(0), frames[0], marked, **fit_options(front_end, None, None)
        )
    follow: Any = partial(model.track, progress=not quiet, **search)
    as_text = partial(table_text, layout=layout, first=chosen.start, points=point_names(model))

    store = None
    try:
        with resumable(context, out, files, beside=video or plot) as run:
            store = TrackStore(run, len(frames))
            with store:
                found = follow(frames, store=store if out or video or plot else None)
            for text in as_text(found):
                run.write(text)
            if plot:
                write_picture(plot, plots.tracks(found, frames[0], first_frame=chosen.start))
            if video:
                shown = frames if color else io.read_frames(files[-1], color=True)[chosen]
                write_video(video, drawn_frames(found, shown), shown)
    except KeyboardInterrupt:
        if out and store and store.n_finished:
            path, finished = run.partial_table, frames[: store.n_finished]
            so_far = counted(len(finished), "frame")
            note(f"{path}: writing the tracks of {so_far}")
            if out.is_file():  # It may be private, and so may its successor.
                path.touch(0o600)
            with text_output(path) as file:
                file.writelines(as_text(follow(finished, store=store)))
        raise
    print(f"{counted(len(found), 'track')} in {counted(len(frames), 'frame')}", file=sys.stderr)
    doubts = [
        (chosen.start + frame, index + 1, chance)
        for index, x in enumerate(found)
        for frame, chance in x.swaps().items()
    ]
    if doubts:
        worst = sorted(sorted(doubts, key=lambda x: -x[2])[:_SHOWN_SWAPS])
        listed = ", ".join(f"frame {a} (track {b}, {c:.0%})" for a, b, c in worst)
        print(f"{counted(len(doubts), 'possible swap')}; check first {listed}", file=sys.stderr)


def _parse_span(text: str, film: Path, n_frames: int) -> slice:
    """FIRST:END, which must hold a frame of the film. An END beyond the film is the film's end."""
    if not (match := re.fullmatch(r"\s*(\d*)\s*:\s*(\d*)\s*", text)):
        raise ValueError(f"--frames {text!r} is not FIRST:END, such as 100:250, 100: or :250")
    first, end = int(match[1] or 0), min(int(match[2] or n_frames), n_frames)
    if first >= end:
        raise ValueError(f"{film}: --frames {text} holds none of its {counted(n_frames, 'frame')}")
    return slice(first, end)
