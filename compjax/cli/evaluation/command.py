"""The command itself, which reads what suits the model and writes the report."""

from pathlib import Path
from typing import Annotated

import typer

from compjax.cli.arguments import ModelFile, Quiet
from compjax.cli.destinations import check_destinations, check_picture_name
from compjax.cli.evaluation.boxes import evaluate_boxes
from compjax.cli.evaluation.labels import evaluate_classes, evaluate_regions, evaluate_texts
from compjax.cli.evaluation.points import evaluate_points
from compjax.cli.labelled import FORMATS, Split, note, read_classes, read_rows
from compjax.cli.output import write_picture, write_rows
from compjax.cli.searching import (
    Angles,
    Mirrored,
    Scales,
    Threshold,
    load_ready,
    point_names,
    search_flags,
    sees_color,
    spatial_axes_of,
)
from compjax.io.annotations.rows import files_behind
from compjax.io.cells import valid_text
from compjax.models import Atlas, Classifier, Reader, SceneModel
from compjax.plots.mistakes import mistake_sheet

_SEARCH = ("--scales", "--rotations", "--mirror", "--threshold", "--split")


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
            help="For points: how near, in pixels. [default: a tenth of the object's size]"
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
    options = search_flags(scales, rotations, mirror, threshold)
    model = load_ready(model_file, SceneModel, Classifier, Reader, Atlas)
    given = dict(zip(_SEARCH, (scales, rotations, mirror, threshold or None, split), strict=True))
    given |= {"--overlap": overlap, "--within": within}

    def check(what: str, flags: tuple[str, ...], inputs: list[Path]) -> None:
        """Refuse a flag that this kind of model has no use for, and an output that is an input."""
        for flag, value in given.items():
            if value is not None and flag not in flags:
                raise ValueError(f"{model_file}: holds {what}, and {flag} does not go with that")
        check_destinations(out, plot, inputs=[model_file, *inputs])

    if isinstance(model, Atlas):
        if folder is None:
            raise ValueError(f"{model_file}: holds an atlas; name the images with --images")
        check("an atlas", (), [annotations, folder])
        report = evaluate_regions(model, annotations, folder, quiet)
    elif isinstance(model, Classifier):
        examples = read_classes(
            annotations, folder, split, sees_color(model), spatial_axes_of(model)
        )
        check("a classifier", ("--split",), examples.inputs)
        report = evaluate_classes(model, annotations, examples)
    else:
        rows = read_rows(annotations, folder, split)
        if isinstance(model, Reader):
            check("a reader", _SEARCH, files_behind(rows))
            report = evaluate_texts(model, rows, options, quiet)
        elif point_names(model):
            check("landmarks", (*_SEARCH, "--within"), files_behind(rows))
            report = evaluate_points(model, rows, options, within, quiet)
        else:
            check("a detector", (*_SEARCH, "--overlap"), files_behind(rows))
            report = evaluate_boxes(model, rows, options, overlap or 0.5, quiet)

    print(report, flush=True)
    if out:
        cells = ([None if x != x else x for x in row] for row in report.rows)  # NaN is left blank.
        write_rows(out, [report.header, *cells])
    names, title = list(map(valid_text, report.names)), "\n".join(report.summary[:2])
    write_picture(plot, mistake_sheet(report.mistakes, report.pictures, names, title))
    note(f"{plot}: the worst mistakes" if report.mistakes else f"{plot}: no mistakes to show")
