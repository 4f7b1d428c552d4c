"""The flags of the commands that apply, judge or show a model."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from compjax.commands.flags import (
    FORMATS,
    ChosenMirror,
    ChosenRotations,
    Flags,
    FrontEndName,
    ModelFile,
    Quiet,
    Resume,
    Seed,
    Sources,
    Split,
    command,
)

_BOX = "[FILE:]TOP,LEFT,HEIGHT,WIDTH"

Scales = Annotated[
    str | None, typer.Option(help="Sizes to look for, such as 1,1.2. [default: the model's]")
]
Angles = Annotated[
    str | None,
    typer.Option(
        help="Degrees anticlockwise to look at: a list such as -10,0,10, a range as 0:360:10, or "
        "any. [default: the model's]"
    ),
]
Mirrored = Annotated[
    bool | None,
    typer.Option("--mirror/--no-mirror", help="Look for mirror images. [default: the model's]"),
]
Threshold = Annotated[float, typer.Option(help="The least score of an object.")]
OverlayFolder = Annotated[
    Path | None, typer.Option(help="A folder for each picture with what was found in it.")
]
MaskFolder = Annotated[
    Path | None,
    typer.Option(help="A folder for each picture's label image, in which k is its kth object."),
]


class Layout(StrEnum):
    """The kinds of table."""

    csv = "csv"
    mot = "mot"
    deeplabcut = "deeplabcut"


@command("compjax.cli.apply")
class ClassifyFlags(Flags):
    """Give each image its most probable label, and that label's probability."""

    model_file: ModelFile
    sources: Sources
    out: Annotated[Path | None, typer.Option(help="A CSV file. [default: standard output]")] = None
    resume: Resume = False
    quiet: Quiet = False


@command("compjax.cli.apply")
class ParseFlags(Flags):
    """Find the objects and their parts in each picture, as JSON Lines, CSV or COCO results."""

    model_file: ModelFile
    sources: Sources
    out: Annotated[
        Path | None, typer.Option(help="A file for the results. [default: standard output]")
    ] = None
    format: Annotated[
        Literal["jsonl", "csv", "coco"] | None,
        typer.Option(help="[default: csv if --out ends in .csv, or else jsonl]"),
    ] = None
    annotations: Annotated[
        Path | None, typer.Option(help="For --format coco: the COCO file whose ids to use.")
    ] = None
    overlays: OverlayFolder = None
    masks: MaskFolder = None
    scales: Scales = None
    rotations: Angles = None
    mirror: Mirrored = None
    threshold: Threshold = 0.0
    n_objects: Annotated[
        int | None, typer.Option(min=0, help="The number of objects in each picture, if known.")
    ] = None
    probabilities: Annotated[
        bool,
        typer.Option(
            "--probabilities",
            help="Add each node's probability, by MCMC. Slow. A detector from boxes needs none.",
        ),
    ] = False
    seed: Seed = 0
    resume: Resume = False
    quiet: Quiet = False


@command("compjax.cli.find")
class FindFlags(Flags):
    """Find and count everything that is like a few boxes, as CSV."""

    sources: Sources
    like: Annotated[
        list[str],
        typer.Option(
            metavar=_BOX,
            help="An example, in pixels of FILE or else of the first picture. Repeat it for more.",
        ),
    ]
    unlike: Annotated[
        list[str] | None,
        typer.Option(metavar=_BOX, help="Something else, which should not be found. May repeat."),
    ] = None
    out: Annotated[Path | None, typer.Option(help="A CSV file. [default: standard output]")] = None
    overlays: OverlayFolder = None
    masks: MaskFolder = None
    save_model: Annotated[
        Path | None, typer.Option(help="Keep the detector, for parse and evaluate.")
    ] = None
    kind: Annotated[str, typer.Option(help="What the table calls the objects.")] = "object"
    front_end: FrontEndName = None
    rotations: ChosenRotations = None
    mirror: ChosenMirror = None
    scales: Scales = None
    threshold: Threshold = 0.0
    seed: Seed = 0
    resume: Resume = False
    quiet: Quiet = False


@command("compjax.cli.track")
class TrackFlags(Flags):
    """Follow a model's objects, or one marked box, through a video."""

    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="[MODEL] VIDEO",
            help="A model, unless there is --box; and a video, a stack or a folder.",
        ),
    ]
    box: Annotated[
        str | None,
        typer.Option(
            metavar="TOP,LEFT,HEIGHT,WIDTH", help="The object in the first frame that is tracked."
        ),
    ] = None
    span: Annotated[
        str | None,
        typer.Option(
            "--frames",
            metavar="FIRST:END",
            help="Only these frames, from 0 and without END. Either may be left out.",
        ),
    ] = None
    out: Annotated[Path | None, typer.Option(help="The table. [default: standard output]")] = None
    layout: Annotated[
        Layout,
        typer.Option(
            "--format", case_sensitive=False, help="Ours, MOTChallenge's or DeepLabCut's."
        ),
    ] = Layout.csv
    video: Annotated[
        Path | None, typer.Option(help="Also write the film with its tracks drawn.")
    ] = None
    plot: Annotated[Path | None, typer.Option(help="Also draw the paths and probabilities.")] = None
    n_objects: Annotated[int | None, typer.Option(min=1, help="How many there are, if known.")] = (
        None
    )
    front_end: FrontEndName = None
    scales: Scales = None
    rotations: Angles = None
    mirror: Mirrored = None
    threshold: Threshold = 0.0
    resume: Resume = False
    quiet: Quiet = False


@command("compjax.cli.evaluate")
class EvaluateFlags(Flags):
    """Measure a model on labelled pictures, and draw its worst mistakes."""

    model_file: ModelFile
    annotations: Annotated[
        Path,
        typer.Argument(
            metavar="ANNOTATIONS",
            help=f"The truth: {FORMATS}. For a classifier or an inspector, also a folder of class "
            "folders. For an atlas, the segmentations of --images.",
        ),
    ]
    folder: Annotated[
        Path | None,
        typer.Option("--images", help="Where the pictures are. [default: beside the annotations]"),
    ] = None
    split: Split = None
    out: Annotated[Path | None, typer.Option(help="Also write the table of figures, as CSV.")] = (
        None
    )
    plot: Annotated[
        Path | None,
        typer.Option(help="The sheet of worst mistakes. [default: MODEL.mistakes.png, here]"),
    ] = None
    overlap: Annotated[
        float | None,
        typer.Option(
            help="For boxes: the least intersection over union of a match. [default: 0.5]"
        ),
    ] = None
    within: Annotated[
        float | None,
        typer.Option(
            help="For points: how near, in pixels. [default: a tenth of the object's size, or "
            "if it is less, half the gap between neighbouring points]"
        ),
    ] = None
    scales: Scales = None
    rotations: Angles = None
    mirror: Mirrored = None
    threshold: Threshold = 0.0
    quiet: Quiet = False


@command("compjax.cli.show")
class ShowFlags(Flags):
    """Say what a model file holds."""

    model_file: ModelFile
    plot: Annotated[
        Path | None, typer.Option("--plot", "--out", help="Also draw the model to this file.")
    ] = None
