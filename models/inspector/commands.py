"""The inspector on the command line."""

import sys
from functools import partial
from typing import Any

import numpy as np

from compjax import io, models
from compjax.commands.arguments import load_ready
from compjax.commands.destinations import check_destinations
from compjax.commands.output import counted, name_from
from compjax.commands.picture_outputs import PictureOutputs, outputs_in, without_results
from compjax.commands.registry import describe, draw, judge
from compjax.commands.resuming import resumable
from compjax.commands.streaming import ImageStream
from compjax.commands.training import fit_and_save
from compjax.io.annotations.columns import BOX_COLUMNS
from compjax.io.folders import INSPECTION
from compjax.models.inspector import Inspection, Inspector, plots
from compjax.models.inspector.evaluation import evaluate_inspector
from compjax.models.inspector.flags import InspectFlags, InspectorFlags
from compjax.models.inspector.training import warn_if_unpromised
from compjax.models.inspector.truth import good_rows
from compjax.templates import ImageError

describe.register(Inspector, str)
draw.register(Inspector, plots.layouts)
judge.register(Inspector, evaluate_inspector)


def inspector(flags: InspectorFlags) -> None:
    """`compjax train inspector`."""
    check_destinations(flags.out, inputs=flags.sources)
    names: Any
    pictures: Any
    if len(flags.sources) == 1 and flags.sources[0].suffix.lower() in (".csv", ".tsv"):
        names, pictures, inputs = good_rows(flags.sources[0], flags.folder, flags.split)
        check_destinations(flags.out, inputs=inputs)
    elif flags.folder or flags.split:
        raise ValueError("--images and --split go with one table")
    else:
        names, pictures = io.read_images(without_results(flags.sources), color=True)
    options = {x: getattr(flags, x) for x in ("false_alarms", "any_angle", "front_end")}
    options["progress"] = not flags.quiet
    fit_and_save(models.fit_inspector, flags.out, flags.seed, names, pictures, **options)


def inspect(flags: InspectFlags) -> None:
    """`compjax inspect`."""
    sources = without_results(flags.sources)
    inputs = [flags.model_file, *sources]
    check_destinations(flags.out, *outputs_in(flags.overlays, None), inputs=inputs)
    model = load_ready(flags.model_file, Inspector)
    if flags.false_alarms is not None:
        model = model.with_false_alarms(flags.false_alarms)
        warn_if_unpromised(model)
    with resumable(flags.context, flags.out, inputs) as run:
        stream = ImageStream(sources, 2, True, 1, flags.quiet, run)
        files = PictureOutputs(flags.overlays, None, stream, [*inputs, flags.out], INSPECTION)
        for (name,), (picture,), report in stream.results(partial(_inspected, model)):
            stream.counts["faulty"] += report.faulty
            row = {"file": name_from(flags.out, name), **_cells(report)}
            run.write_rows({column: [cell] for column, cell in row.items()})
            files.write(name, picture, None, partial(plots.inspection, report))
    print(
        f"{stream.counts['faulty']:,} faulty of {counted(stream.done, 'picture')}", file=sys.stderr
    )
    stream.finish()


def _inspected(model: Inspector, pictures: list[np.ndarray]) -> Inspection:
    try:
        return model.inspect(pictures[0])
    except ValueError as error:
        raise ImageError(0, str(error)) from error


def _cells(report: Inspection) -> dict[str, Any]:
    """The verdict, and the gravest finding. With its `label` corrected, `evaluate` reads it."""
    cells: dict[str, Any] = {
        "label": "faulty" if report.faulty else "good",
        "faulty": int(report.faulty),
    }
    cells |= {"score": report.score, "threshold": report.threshold}
    cells |= {"findings": len(report.findings), **dict.fromkeys(["kind", *BOX_COLUMNS])}
    for first in report.findings[:1]:
        box = (round(x, 2) for x in first.box)
        cells |= {"kind": first.kind, **dict(zip(BOX_COLUMNS, box, strict=True))}
    return cells
