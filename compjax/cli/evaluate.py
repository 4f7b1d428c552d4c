"""`compjax evaluate`: the usual figure for a kind of model, and its worst mistakes."""

from pathlib import Path
from typing import Annotated

import typer

from compjax.cli.searching import (
    Angles,
    Mirrored,
    Scales,
    Threshold,
    load_ready,
    search_flags,
)
from compjax.commands.arguments import ModelFile, Quiet
from compjax.commands.destinations import check_picture_name
from compjax.commands.evaluation import SEARCH_FLAGS, Evaluation
from compjax.commands.labelled import FORMATS, Split
from compjax.commands.output import note, write_picture, write_rows
from compjax.commands.registry import judge
from compjax.figures.mistakes import mistake_sheet
from compjax.io.cells import valid_text


def evaluate(
    model_file: ModelFile,
    annotations: Annotated[
        Path,
        typer.Argument(
            metavar="ANNOTATIONS",
            help=f"The truth: {FORMATS}. For a classifier, also a folder of class folders. For an "
            "atlas, the segmentations of --images.",
        ),
    ],
    folder: Annotated[
        Path | None,
        typer.Option("--images", help="Where the pictures are. [default: beside the annotations]"),
    ] = None,
    split: Split = None,
    out: Annotated[
        Path | None, typer.Option(help="Also write the table of figures, as CSV.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(help="The sheet of worst mistakes. [default: MODEL.mistakes.png, here]"),
    ] = None,
    overlap: Annotated[
        float | None,
        typer.Option(
            help="For boxes: the least intersection over union of a match. [default: 0.5]"
        ),
    ] = None,
    within: Annotated[
        float | None,
        typer.Option(
            help="For points: how near, in pixels. [default: a tenth of the object's size, or "
            "if it is less, half the gap between neighbouring points]"
        ),
    ] = None,
    scales: Scales = None,
    rotations: Angles = None,
    mirror: Mirrored = None,
    threshold: Threshold = 0.0,
    quiet: Quiet = False,
) -> None:
    """Measure a model on labelled pictures, and draw its worst mistakes."""
    plot = plot or Path(f"{model_file.stem}.mistakes.png")
    check_picture_name(plot)
    if overlap is not None and not 0 < overlap <= 1:
        raise ValueError(f"--overlap must be above 0 and at most 1, not {overlap:g}")
    if within is not None and not within > 0:
        raise ValueError(f"--within must be a distance above 0, not {within:g}")
    search = search_flags(scales, rotations, mirror, threshold)
    model = load_ready(model_file, *sorted(judge.registry.keys() - {object}, key=str, reverse=True))
    flags = dict(zip(SEARCH_FLAGS, (scales, rotations, mirror, threshold or None), strict=True))
    flags |= {"--split": split, "--overlap": overlap, "--within": within}
    flags = {flag: value for flag, value in flags.items() if value is not None}
    job = Evaluation(model_file, annotations, folder, flags, search, (out, plot), quiet)
    report = judge(model, job)

    print(report, flush=True)
    if out:
        cells = ([None if x != x else x for x in row] for row in report.rows)  # NaN is left blank.
        write_rows(out, [report.header, *cells])
    names, title = list(map(valid_text, report.names)), "\n".join(report.summary[:2])
    write_picture(plot, mistake_sheet(report.mistakes, report.pictures, names, title))
    note(f"{plot}: the worst mistakes" if report.mistakes else f"{plot}: no mistakes to show")
