"""`compjax classify` and `compjax parse`."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated

import jax
import typer
from tqdm import tqdm

from compjax import io
from compjax.cli.arguments import ModelFile, Quiet, Seed, Sources, load_model, naming, parse_numbers
from compjax.cli.output import check_destination, text_output, write_picture, write_table
from compjax.models import Classifier, Reader, SceneModel


def classify(
    model_file: ModelFile,
    sources: Sources,
    out: Annotated[Path | None, typer.Option(help="A CSV file. [default: standard output]")] = None,
) -> None:
    """Give each image its most probable label, and that label's probability."""
    check_destination(out, inputs=[model_file, *sources])
    model = load_model(model_file, Classifier)
    first = model.model[0] if isinstance(model.model, tuple) else None
    color = first is not None and first.channels == 3
    names, images = io.read_images(sources, ndim=first.poses.ndim if first else 2, color=color)
    with naming(names):
        probabilities = model.predict_proba(images)
    labels = [model.classes[best] for best in probabilities.argmax(axis=1)]
    surest = probabilities.max(axis=1).tolist()
    write_table(out, {"file": names, "label": labels, "probability": surest})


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
) -> None:
    """Find the objects and their parts in each picture: a line of JSON for each."""
    check_destination(out, inputs=[model_file, *sources])
    check_destination(overlays and overlays / "picture.parse.png")
    if probabilities and threshold:
        raise ValueError("--threshold does not go with --probabilities")
    model = load_model(model_file, SceneModel, Reader)
    sizes = parse_numbers("--scales", scales) if scales else None
    names, pictures = io.read_images(sources)
    drawn: Counter[str] = Counter()
    with text_output(out) as stream:
        for name, picture in zip(tqdm(names, leave=False, disable=quiet), pictures, strict=True):
            try:
                if probabilities and isinstance(model, SceneModel):  # A reader always gives them.
                    key = jax.random.key(seed)
                    found = model.posterior(key, picture, sizes, progress=False).parse
                else:
                    found = model.parse(picture, sizes, threshold=threshold)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from error
            print(json.dumps({"file": name, **found.to_dict()}), file=stream, flush=True)
            if overlays:
                write_picture(overlays / _overlay_name(name, drawn), found.draw(picture))


def _overlay_name(name: str, drawn: Counter[str]) -> str:
    """Pictures of one name in different folders must not draw over each other."""
    stem = re.sub(r"[^\w.-]+", "_", Path(name).name).rstrip("_")
    drawn[stem.casefold()] += 1
    count = drawn[stem.casefold()]
    return f"{stem}.parse.png" if count == 1 else f"{stem}.parse{count}.png"
