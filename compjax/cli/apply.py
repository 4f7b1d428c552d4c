"""`compjax classify` and `compjax parse`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
import numpy as np
import typer

from compjax import plots
from compjax.cli import results
from compjax.cli.object_table import measure_table, object_table, point_probabilities
from compjax.cli.searching import (
    OBJECT_MODELS,
    Angles,
    MaskFolder,
    Mirrored,
    ObjectModel,
    OverlayFolder,
    Scales,
    Threshold,
    kind_names,
    load_ready,
    parse_all,
    parse_stream,
    point_names,
    search_flags,
    sees_color,
)
from compjax.commands.arguments import ModelFile, Quiet, Seed, Sources
from compjax.commands.destinations import check_destinations
from compjax.commands.output import name_from
from compjax.commands.picture_outputs import PictureOutputs, outputs_in, without_results
from compjax.commands.resuming import Resume, resumable
from compjax.commands.streaming import ImageStream
from compjax.models import Classifier, Landmarks, Reader, SceneModel
from compjax.models.classifier.model import image_form
from compjax.scenes import Parse, Terminal


def classify(
    context: typer.Context,
    model_file: ModelFile,
    sources: Sources,
    out: Annotated[Path | None, typer.Option(help="A CSV file. [default: standard output]")] = None,
    resume: Resume = False,
    quiet: Quiet = False,
) -> None:
    """Give each image its most probable label, and that label's probability."""
    inputs = [model_file, *sources]
    check_destinations(out, inputs=inputs)
    model = load_ready(model_file, Classifier)
    with resumable(context, out, inputs) as run:
        ndim, color = image_form(model)
        images = ImageStream(sources, ndim, color, quiet=quiet, run=run)
        for names, _, probabilities in images.results(model.predict_proba):
            labels = [model.classes[best] for best in probabilities.argmax(axis=1)]
            chances = probabilities.max(axis=1).tolist()
            files = [name_from(out, name) for name in names]
            run.write_rows({"file": files, "label": labels, "probability": chances})
    images.finish()


def parse(
    context: typer.Context,
    model_file: ModelFile,
    sources: Sources,
    out: Annotated[
        Path | None, typer.Option(help="A file for the results. [default: standard output]")
    ] = None,
    format: Annotated[
        Literal["jsonl", "csv", "coco"] | None,
        typer.Option(help="[default: csv if --out ends in .csv, or else jsonl]"),
    ] = None,
    annotations: Annotated[
        Path | None, typer.Option(help="For --format coco: the COCO file whose ids to use.")
    ] = None,
    overlays: OverlayFolder = None,
    masks: MaskFolder = None,
    scales: Scales = None,
    rotations: Angles = None,
    mirror: Mirrored = None,
    threshold: Threshold = 0.0,
    n_objects: Annotated[
        int | None, typer.Option(min=0, help="The number of objects in each picture, if known.")
    ] = None,
    probabilities: Annotated[
        bool,
        typer.Option(
            "--probabilities",
            help="Add each node's probability, by MCMC. Slow. A detector from boxes needs none.",
        ),
    ] = False,
    seed: Seed = 0,
    resume: Resume = False,
    quiet: Quiet = False,
) -> None:
    """Find the objects and their parts in each picture, as JSON Lines, CSV or COCO results."""
    sources = without_results(sources)
    inputs = [model_file, annotations, *sources]
    check_destinations(out, *outputs_in(overlays, masks), inputs=inputs)
    if probabilities and threshold:
        raise ValueError("--threshold does not go with --probabilities")
    if annotations and format != "coco":
        raise ValueError("--annotations gives the ids for --format coco, and goes only with that")
    model = load_ready(model_file, *OBJECT_MODELS, Reader)
    options: Any = search_flags(scales, rotations, mirror, threshold) | {"n_objects": n_objects}
    kinds, points = kind_names(model), point_names(model)
    ids = results.CocoIds.read(annotations, kinds, points)

    def parses(pictures: ImageStream) -> results.Parses:
        files = PictureOutputs(overlays, masks, pictures, [*inputs, out])
        for name, picture, found in _parsed(model, pictures, options, probabilities, seed):
            yield name, picture, found
            files.write(name, picture, found, partial(plots.parse, found, kinds=kinds))

    with resumable(context, out, inputs) as run:
        pictures = ImageStream(sources, 2, sees_color(model), 1, quiet, run)
        if format == "coco":
            results.write_coco(pictures, parses(pictures), ids, points)
        elif format == "csv" or (format is None and out and out.suffix.lower() == ".csv"):
            extras = _extra_columns(model, probabilities)
            for name, picture, found in parses(pictures):
                table = object_table(name_from(out, name), found.objects, points, extras)
                graded = point_probabilities(found.objects, points * isinstance(model, Landmarks))
                run.write_rows(table | measure_table(found, picture) | graded)
        else:
            results.write_lines(run, parses(pictures))
    pictures.finish()


def _parsed(
    model: ObjectModel | Reader, pictures: ImageStream, options: Any, probabilities: bool, seed: int
) -> Iterator[tuple[str, np.ndarray, Parse]]:
    if probabilities and not isinstance(model, Reader):  # A reader always gives them.
        key, sampling = jax.random.key(seed), options | {"progress": False}
        return parse_stream(pictures, lambda _, x: model.posterior(key, x, **sampling).parse)
    return parse_all(model, pictures, options)


def _extra_columns(model: ObjectModel | Reader, probabilities: bool) -> list[str]:
    """What stands beside the score."""
    kinds = model.grammar.kinds.values() if isinstance(model, SceneModel | Reader) else ()
    reads = any(isinstance(x, Terminal) and x.texts for x in kinds)
    return ["text"] * reads + ["probability"] * (probabilities or isinstance(model, Reader))
