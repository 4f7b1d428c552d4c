"""The flags of `compjax train classifier`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from compjax.commands.flags import (
    Flags,
    Folder,
    FrontEndName,
    Mirror,
    Out,
    Quiet,
    Seed,
    Split,
    command,
    train,
)


@command("compjax.models.classifier.commands", train)
class ClassifierFlags(Flags):
    """Learn to tell classes apart. Each subfolder's name is a label."""

    classes: Annotated[
        Path,
        typer.Argument(
            help="A folder with a subfolder for each class, or a table with `file` and `label`."
        ),
    ]
    out: Out
    folder: Folder = None
    split: Split = None
    method: Annotated[
        Literal["exemplars", "whole"],
        typer.Option(help="Bend each example, or fit a mixture of whole templates to each class."),
    ] = "exemplars"
    front_end: FrontEndName = None
    rotations: Annotated[
        str | None, typer.Option(help="The angles that an example may have: -10,0,10, or any.")
    ] = None
    mirror: Mirror = False
    templates: Annotated[
        int | None, typer.Option(help="For --method whole: how many templates a class has.")
    ] = None
    shape: Annotated[str | None, typer.Option(help="Their size, such as 15x18.")] = None
    scales: Annotated[str | None, typer.Option(help="Their scales, such as 0.9,1,1.1.")] = None
    seed: Seed = 0
    quiet: Quiet = False
