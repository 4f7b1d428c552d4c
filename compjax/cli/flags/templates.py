"""The flags of `compjax demo`, `fit` and `align`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from compjax.commands.flags import (
    Flags,
    Mirror,
    ModelFile,
    Quiet,
    Resume,
    Rotations,
    Seed,
    Sources,
    command,
)

_FORMATS = "a .npy, .tif, .mrc, .mrcs, .nii or .nii.gz file"
SavedTemplates = Annotated[
    Path | None, typer.Option(help=f"Also write the templates to {_FORMATS}.")
]
SavedAligned = Annotated[
    Path | None, typer.Option(help=f"Also write the aligned images to {_FORMATS}.")
]
Devices = Annotated[
    str | None,
    typer.Option(
        metavar="N|all", help="Share the images among devices; without a GPU or TPU, among cores."
    ),
]
Distributed = Annotated[
    bool, typer.Option("--distributed", help="Join the other processes of a Slurm job or TPU pod.")
]
Coordinator = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS:PORT", help="Join processes by hand: where the first listens."),
]
Processes = Annotated[int | None, typer.Option(min=1, help="With --coordinator: how many in all.")]
ProcessId = Annotated[
    int | None, typer.Option(min=0, help="With --coordinator: which this is, from 0.")
]


@command("compjax.cli.demo")
class DemoFlags(Flags):
    """Learn bending templates from built-in digits that are shifted, tilted, resized and noisy."""

    out: Annotated[Path, typer.Option(help="A folder for the results.")] = Path("compjax-demo")
    seed: Seed = 0
    quiet: Quiet = False


@command("compjax.cli.templates")
class FitFlags(Flags):
    """Learn templates from unaligned images."""

    sources: Sources
    out: Annotated[Path, typer.Option(help="Where to save the model.")]
    templates: Annotated[
        int | None, typer.Option(help="How many to learn. [default: 16, fewer for few images]")
    ] = None
    shape: Annotated[
        str | None,
        typer.Option(
            help="A template's rows x columns, such as 15x18; one number for series, three for "
            "volumes. [default: three quarters of the smallest image]"
        ),
    ] = None
    scales: Annotated[str, typer.Option(help="Such as 0.9,1,1.1.")] = "1"
    rotations: Rotations = "0"
    subpixel: Annotated[int, typer.Option(help="Places a pixel; 2 adds half-pixel shifts.")] = 1
    mask: Annotated[
        Path | None,
        typer.Option(
            help="disc, or a picture of the template's shape that is white where it counts."
        ),
    ] = None
    learn_masks: Annotated[
        bool, typer.Option("--learn-masks", help="Learn how much each pixel should count.")
    ] = False
    front_end: Annotated[
        Literal["whiten", "gradients"] | None, typer.Option(help="Match these, and not the pixels.")
    ] = None
    natural: Annotated[
        bool, typer.Option("--natural", help="Score against photographs, and not white noise.")
    ] = False
    color: Annotated[bool, typer.Option("--color", help="Read pictures as RGB.")] = False
    restarts: Annotated[int, typer.Option(help="Starts to try; the best is kept.")] = 1
    max_steps: Annotated[int, typer.Option(help="The most EM steps from a start.")] = 100
    seed: Seed = 0
    plot: Annotated[Path | None, typer.Option(help="Also draw the templates to this file.")] = None
    quiet: Quiet = False
    batch_size: Annotated[
        int | None, typer.Option(help="Use stepwise EM, with this many images a step.")
    ] = None
    stream: Annotated[
        bool | None, typer.Option(help="Read the images at each step. [default: if they are large]")
    ] = None
    checkpoint: Annotated[
        Path | None, typer.Option(help="Keep each step in this file, and carry on from it.")
    ] = None
    devices: Devices = None
    distributed: Distributed = False
    coordinator: Coordinator = None
    processes: Processes = None
    process_id: ProcessId = None
    save_templates: SavedTemplates = None
    save_aligned: SavedAligned = None
    mirror: Mirror = False
    deform: Annotated[bool, typer.Option("--deform", help="Let the templates bend.")] = False
    stiffness: Annotated[
        float | None, typer.Option(help="How hard they are to bend. [default: from the images]")
    ] = None


@command("compjax.cli.templates")
class AlignFlags(Flags):
    """Find each image's template, pose and score."""

    model_file: ModelFile
    sources: Sources
    out: Annotated[Path | None, typer.Option(help="A CSV file. [default: standard output]")] = None
    plot: Annotated[
        Path | None, typer.Option(help="Also draw the first images and their crops to this file.")
    ] = None
    quiet: Quiet = False
    save_templates: SavedTemplates = None
    save_aligned: SavedAligned = None
    resume: Resume = False
