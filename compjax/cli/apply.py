"""`compjax classify` and `compjax parse`."""

import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from compjax.cli.arguments import (
    Mirror,
    ModelFile,
    Quiet,
    Rotations,
    Seed,
    Sources,
    load_model,
    parse_numbers,
    parse_rotations,
)
from compjax.cli.destinations import InUse, check_destinations
from compjax.cli.output import text_output, valid_text, write_picture, write_tables
from compjax.cli.streaming import ImageStream
from compjax.inference.scenes.parsing import parse_batch
from compjax.io.folders import is_overlay
from compjax.models import Classifier, Reader, SceneModel
from compjax.models.parts import search_options
from compjax.scenes import Parse
from compjax.templates import ImageError

_PICTURES_AT_ONCE = 16


def classify(
    model_file: ModelFile,
    sources: Sources,
    out: Annotated[Path | None, typer.Option(help="A CSV file. [default: standard output]")] = None,
    quiet: Quiet = False,
) -> None:
    """Give each image its most probable label, and that label's probability."""
    check_destinations(out, inputs=[model_file, *sources])
    model = load_model(model_file, Classifier)
    first = model.model[0] if isinstance(model.model, tuple) else None
    color = first is not None and first.channels == 3
    images = ImageStream(sources, first.poses.ndim if first else 2, color, quiet=quiet)

    def table(names: list[str], probabilities: np.ndarray) -> dict[str, Any]:
        labels = [model.classes[best] for best in probabilities.argmax(axis=1)]
        return {"file": names, "label": labels, "probability": probabilities.max(axis=1).tolist()}

    write_tables(out, (table(names, x) for names, _, x in images.results(model.predict_proba)))
    images.finish()


def parse(
    model_file: ModelFile,
    sources: Sources,
    out: Annotated[
        Path | None, typer.Option(help="A JSON Lines file. [default: standard output]")
    ] = None,
    overlays: Annotated[
        Path | None, typer.Option(help="A folder for each parse drawn over its picture.")
    ] = None,
    scales: Annotated[
        str | None, typer.Option(help="Sizes to look for, such as 1,1.2. [default: the model's]")
    ] = None,
    threshold: Annotated[float, typer.Option(help="The least score of an object.")] = 0.0,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add each node's probability, by MCMC. Slow.")
    ] = False,
    seed: Seed = 0,
    quiet: Quiet = False,
    rotations: Rotations = "0",
    mirror: Mirror = False,
    n_objects: Annotated[
        int | None, typer.Option(min=0, help="The number of objects in each picture, if known.")
    ] = None,
) -> None:
    """Find the objects and their parts in each picture: a line of JSON for each."""
    sources = _without_overlays(sources)
    check_destinations(out, overlays and overlays / ".parse.png", inputs=[model_file, *sources])
    if probabilities and threshold:
        raise ValueError("--threshold does not go with --probabilities")
    model = load_model(model_file, SceneModel, Reader)
    sizes = parse_numbers("--scales", scales) if scales else None
    if sizes is not None and not (sizes and all(0 < size < np.inf for size in sizes)):
        raise ValueError(f"--scales {scales!r} must be sizes above 0")
    if not np.isfinite(threshold):
        raise ValueError(f"--threshold must be a finite number, not {threshold}")

    options: Any = {
        "rotations": parse_rotations(rotations),
        "mirror": mirror,
        "n_objects": n_objects,
    }
    batches = isinstance(model, SceneModel) and not probabilities

    def parse_one(picture: np.ndarray) -> Parse:
        if probabilities and isinstance(model, SceneModel):  # A reader always gives them.
            key = jax.random.key(seed)
            return model.posterior(key, picture, sizes, progress=False, **options).parse
        return model.parse(picture, sizes, threshold=threshold, **options)

    def parse_block(block: list[np.ndarray]) -> list[Parse]:
        if batches:
            with suppress(ValueError):  # Taken one at a time, the faulty picture shows itself.
                search = search_options(model, sizes, threshold, **options)
                return parse_batch(model.grammar, block, **search)
        return [_blaming(index, parse_one, picture) for index, picture in enumerate(block)]

    pictures = ImageStream(sources, block_length=_PICTURES_AT_ONCE if batches else 1, quiet=quiet)
    parsed = (x for block in pictures.results(parse_block) for x in zip(*block, strict=True))
    drawn: Counter[str] = Counter()
    in_use = InUse([model_file, out, *sources] if overlays else [])
    with text_output(out) as stream:
        for name, picture, found in parsed:
            record = {"file": valid_text(name), **found.to_dict()}
            print(json.dumps(record), file=stream, flush=True)
            if overlays:
                overlay = overlays / _overlay_name(name, drawn)
                with pictures.drawing(overlay):
                    in_use.check(overlay)
                    write_picture(overlay, found.draw(picture))
    pictures.finish()


def _blaming(index: int, parse_one: Callable[[np.ndarray], Parse], picture: np.ndarray) -> Parse:
    try:
        return parse_one(picture)
    except ValueError as error:
        raise ImageError(index, str(error)) from error


def _without_overlays(sources: list[Path]) -> list[Path]:
    """A pattern such as *.png also matches what an earlier run drew of those same pictures."""
    stems = {_overlay_stem(source.name) for source in sources}
    return [x for x in sources if not (x.name.rpartition(".parse")[0] in stems and is_overlay(x))]


def _overlay_stem(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", Path(name).name).rstrip("_")


def _overlay_name(name: str, drawn: Counter[str]) -> str:
    """Pictures of one name in different folders must not draw over each other."""
    stem = _overlay_stem(name)
    drawn[stem.casefold()] += 1
    count = drawn[stem.casefold()]
    return f"{stem}.parse.png" if count == 1 else f"{stem}.parse{count}.png"
