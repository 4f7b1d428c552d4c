"""The flags of `compjax train detector`."""

from pathlib import Path
from typing import Annotated

import typer

from compjax.commands.flags import (
    FORMATS,
    ChosenMirror,
    ChosenRotations,
    Flags,
    Folder,
    FrontEndName,
    Out,
    Photos,
    Quiet,
    Seed,
    Split,
    command,
    train,
)


@command("compjax.models.detector.commands", train)
class DetectorFlags(Flags):
    """Learn to find objects, from whole pictures with boxes or masks, or from crops."""

    out: Out
    sources: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[CROPS]...", help="Pictures that the object fills, or their folder."
        ),
    ] = None
    annotations: Annotated[
        Path | None, typer.Option(help=f"Whole pictures with boxes or masks: {FORMATS}.")
    ] = None
    folder: Folder = None
    split: Split = None
    labels: Annotated[
        list[str] | None, typer.Option("--label", help="Learn only this class. May repeat.")
    ] = None
    exhaustive: Annotated[
        bool | None,
        typer.Option(
            "--exhaustive/--not-exhaustive",
            help="Whether every object has its box. By default it has, unless the table denies it.",
        ),
    ] = None
    front_end: FrontEndName = None
    rotations: ChosenRotations = None
    mirror: ChosenMirror = None
    background: Photos = None
    kind: Annotated[
        str, typer.Option(help="What a parse calls the object, in place of any labels.")
    ] = "object"
    parts: Annotated[int, typer.Option(help="For crops: how many parts the object has.")] = 6
    seed: Seed = 0
    quiet: Quiet = False
