"""`compjax track`."""

import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

import jax

from compjax import io, models, plots
from compjax.cli.flags.applying import TrackFlags
from compjax.cli.searching import (
    OBJECT_MODELS,
    point_names,
    search_flags,
    sees_color,
)
from compjax.cli.track_store import TrackStore
from compjax.cli.track_tables import table_text
from compjax.commands.arguments import fit_options, load_ready, parse_box
from compjax.commands.console import note
from compjax.commands.destinations import check_destinations, check_picture_name
from compjax.commands.output import counted, text_output, write_picture
from compjax.commands.resuming import resumable
from compjax.io.video.writer import check_video_name, write_video
from compjax.plots.drawn_films import drawn_frames
from compjax.scenes import Grammar

_SHOWN_SWAPS = 5


def track(flags: TrackFlags) -> None:
    """`compjax track`."""
    files, out, video, plot = flags.files, flags.out, flags.video, flags.plot
    if len(files) != (2 if flags.box is None else 1):
        raise ValueError("track takes a model and a video, or else a video and --box")
    check_destinations(out, video, plot, inputs=files)
    check_picture_name(plot)
    if video:
        check_video_name(video)
    search: Any = search_flags(flags.scales, flags.rotations, flags.mirror, flags.threshold)
    search["n_objects"] = flags.n_objects
    search = {name: value for name, value in search.items() if value or name == "mirror"}
    if flags.box is None and flags.front_end:
        raise ValueError("--front-end goes with --box; a model has its own")
    model = None if flags.box else load_ready(files[0], *OBJECT_MODELS, models.Tracker, Grammar)
    if search and not isinstance(model, (*OBJECT_MODELS, Grammar)):
        flag = next(iter(search)).replace("_", "-")
        raise ValueError(f"--{flag} is for a detector or landmarks, and not for one marked object")

    color = model is None or sees_color(model)
    film = io.read_frames(files[-1], color=color)
    chosen = _parse_span(flags.span or ":", files[-1], len(film))
    frames = film[chosen]
    if model is None:
        marked = parse_box("--box", flags.box or "", str(files[0]), frames[0].shape[:2])
        model = models.fit_tracker(
            jax.random.key(0), frames[0], marked, **fit_options(flags.front_end, None, None)
        )
    follow: Any = partial(model.track, progress=not flags.quiet, **search)
    as_text = partial(
        table_text, layout=flags.layout, first=chosen.start, points=point_names(model)
    )

    store = None
    try:
        with resumable(flags.context, out, files, beside=video or plot) as run:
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
