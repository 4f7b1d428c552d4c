"""The flags of `compjax train inspector` and `compjax inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from compjax.commands.flags import (
    FRONT_END_NAMES,
    Flags,
    Folder,
    ModelFile,
    Out,
    Quiet,
    Resume,
    Seed,
    Sources,
    Split,
    command,
    train,
)

_RATE = "The share of good pictures that may be called faulty."


@command("compjax.models.inspector.commands", train)
class InspectorFlags(Flags):
    """Learn what good pictures look like, from those alone."""

    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="GOOD...",
            help="A folder, picture files or stacks; or a CSV table, of which the rows count whose "
            "`label` is good.",
        ),
    ]
    out: Out
    false_alarms: Annotated[float | None, typer.Option(help=f"{_RATE} [default: 0.05]")] = None
    any_angle: Annotated[
        bool | None,
        typer.Option(
            "--any-angle/--upright",
            help="Whether the object may be turned by more than 20 degrees. [default: if some of "
            "the good ones are]",
        ),
    ] = None
    front_end: Annotated[
        str | None, typer.Option("--front-end", help=f"One of {FRONT_END_NAMES}. [default: dinov2]")
    ] = None
    folder: Folder = None
    split: Split = None
    seed: Seed = 0
    quiet: Quiet = False


@command("compjax.models.inspector.commands")
class InspectFlags(Flags):
    """Say which pictures are faulty, and where, as CSV."""

    model_file: ModelFile
    sources: Sources
    out: Annotated[Path | None, typer.Option(help="The table. [default: standard output]")] = None
    overlays: Annotated[
        Path | None, typer.Option(help="A folder for each picture with its findings drawn on it.")
    ] = None
    false_alarms: Annotated[
        float | None, typer.Option(help=f"{_RATE} [default: that of the model]")
    ] = None
    resume: Resume = False
    quiet: Quiet = False
