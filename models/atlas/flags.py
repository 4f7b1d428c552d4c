"""The flags of `compjax train atlas` and `compjax segment`."""

from pathlib import Path
from typing import Annotated

import typer

from compjax.commands.flags import (
    Flags,
    Mirror,
    ModelFile,
    Out,
    Quiet,
    Resume,
    Rotations,
    Seed,
    Sources,
    command,
    train,
)

_ENDINGS = ".nii.gz, .nii, .mrc, .npy, .png, .tif, .tiff"


@command("compjax.models.atlas.commands", train)
class AtlasFlags(Flags):
    """Learn to label the pixels of volumes or pictures, from some that are labelled."""

    sources: Sources
    labels: Annotated[
        list[Path],
        typer.Option(help="A folder or file of segmentations, named like the images. May repeat."),
    ]
    out: Out
    templates: Annotated[int, typer.Option(help="How many to learn.")] = 1
    scales: Annotated[str, typer.Option(help="Such as 0.9,1,1.1.")] = "1"
    rotations: Rotations = "0"
    mirror: Mirror = False
    volumes: Annotated[
        bool, typer.Option("--volumes", help="Read arrays, or a lone file, as volumes.")
    ] = False
    seed: Seed = 0
    quiet: Quiet = False


@command("compjax.models.atlas.commands")
class SegmentFlags(Flags):
    """Label each pixel of each image with an atlas. NIfTI in gives NIfTI out, in the same place."""

    model_file: ModelFile
    sources: Sources
    out: Annotated[
        Path,
        typer.Option(help=f"A folder; or for one image, a file that ends in {_ENDINGS}."),
    ]
    resume: Resume = False
    quiet: Quiet = False
