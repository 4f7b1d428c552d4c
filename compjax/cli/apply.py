"""`compjax classify` and `compjax parse`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from compjax import plots
from compjax.cli import results
from compjax.cli.flags.applying import ClassifyFlags, ParseFlags
from compjax.cli.object_table import measure_table, object_table, point_probabilities
from compjax.cli.searching import (
    OBJECT_MODELS,
    ObjectModel,
    kind_names,
    parse_all,
    parse_stream,
    point_names,
    search_flags,
    sees_color,
)
from compjax.commands.arguments import load_ready
from compjax.commands.destinations import check_destinations
from compjax.commands.output import name_from
from compjax.commands.picture_outputs import PictureOutputs, outputs_in, without_results
from compjax.commands.resuming import resumable
from compjax.commands.streaming import ImageStream
from compjax.models import Classifier, Landmarks, Reader, SceneModel
from compjax.models.classifier.model import image_form
from compjax.scenes import Parse, Terminal


def classify(flags: ClassifyFlags) -> None:
    """`compjax classify`."""
    inputs = [flags.model_file, *flags.sources]
    check_destinations(flags.out, inputs=inputs)
    model = load_ready(flags.model_file, Classifier)
    with resumable(flags.context, flags.out, inputs) as run:
        ndim, color = image_form(model)
        images = ImageStream(flags.sources, ndim, color, quiet=flags.quiet, run=run)
        for names, _, probabilities in images.results(model.predict_proba):
            labels = [model.classes[best] for best in probabilities.argmax(axis=1)]
            chances = probabilities.max(axis=1).tolist()
            files = [name_from(flags.out, name) for name in names]
            run.write_rows({"file": files, "label": labels, "probability": chances})
    images.finish()


def parse(flags: ParseFlags) -> None:
    """`compjax parse`."""
    out, format, probabilities = flags.out, flags.format, flags.probabilities
    sources = without_results(flags.sources)
    inputs = [flags.model_file, flags.annotations, *sources]
    check_destinations(out, *outputs_in(flags.overlays, flags.masks), inputs=inputs)
    if probabilities and flags.threshold:
        raise ValueError("--threshold does not go with --probabilities")
    if flags.annotations and format != "coco":
        raise ValueError("--annotations gives the ids for --format coco, and goes only with that")
    model = load_ready(flags.model_file, *OBJECT_MODELS, Reader)
    options: Any = search_flags(flags.scales, flags.rotations, flags.mirror, flags.threshold)
    options["n_objects"] = flags.n_objects
    kinds, points = kind_names(model), point_names(model)
    ids = results.CocoIds.read(flags.annotations, kinds, points)

    def parses(pictures: ImageStream) -> results.Parses:
        files = PictureOutputs(flags.overlays, flags.masks, pictures, [*inputs, out])
        for name, picture, found in _parsed(model, pictures, options, probabilities, flags.seed):
            yield name, picture, found
            files.write(name, picture, found, partial(plots.parse, found, kinds=kinds))

    with resumable(flags.context, out, inputs) as run:
        pictures = ImageStream(sources, 2, sees_color(model), 1, flags.quiet, run)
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
