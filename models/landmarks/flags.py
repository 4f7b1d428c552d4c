"""The flags of `compjax train landmarks`."""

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


@command("compjax.models.landmarks.commands", train)
class LandmarksFlags(Flags):
    """Learn to find an object and its points.

    A CSV table has a row for each object, with `file`, and NAME_x and NAME_y for each point. A
    point that is hidden or unlabelled has empty cells.
    """

    table: Annotated[Path, typer.Argument(metavar="TABLE", help=f"The points: {FORMATS}.")]
    out: Out
    folder: Folder = None
    split: Split = None
    front_end: FrontEndName = None
    rotations: ChosenRotations = None
    mirror: ChosenMirror = None
    swap: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Two points that trade places in a mirror. May repeat."),
    ] = None
    background: Photos = None
    kind: Annotated[str, typer.Option(help="What a parse calls the object.")] = "object"
    part_size: Annotated[
        float | None, typer.Option(help="For a lone point, the side in pixels of what it marks.")
    ] = None
    tolerance: Annotated[
        float | None,
        typer.Option(
            help="A point's probability is that of lying within so many pixels. "
            "[default: three median errors]"
        ),
    ] = None
    seed: Seed = 0
    quiet: Quiet = False
