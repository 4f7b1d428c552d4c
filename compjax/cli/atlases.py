"""`compjax train atlas` and `compjax segment`."""

import re
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import jax
import typer

from compjax import io, models
from compjax.cli.arguments import (
    Mirror,
    ModelFile,
    Quiet,
    Rotations,
    Seed,
    Sources,
    load_model,
    naming,
    parse_numbers,
    parse_rotations,
)
from compjax.cli.destinations import InUse, check_destinations
from compjax.cli.resuming import Resume, resumable
from compjax.cli.streaming import ImageStream
from compjax.cli.train import Out, finish
from compjax.io.folders import images_in
from compjax.io.geometry import geometry_of
from compjax.io.segmentations import ENDINGS, ending_of, read_segmented, segmentation_bytes
from compjax.io.sources import spatial_axes
from compjax.io.stacks import stack_format


def atlas(
    sources: Sources,
    labels: Annotated[
        list[Path],
        typer.Option(help="A folder or file of segmentations, named like the images. May repeat."),
    ],
    out: Out,
    templates: Annotated[int, typer.Option(help="How many to learn.")] = 1,
    scales: Annotated[str, typer.Option(help="Such as 0.9,1,1.1.")] = "1",
    rotations: Rotations = "0",
    mirror: Mirror = False,
    volumes: Annotated[
        bool, typer.Option("--volumes", help="Read arrays, or a lone file, as volumes.")
    ] = False,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Learn to label the pixels of volumes or pictures, from some that are labelled."""
    check_destinations(out, inputs=[*sources, *labels])
    ndim = 3 if volumes else spatial_axes(sources)
    names, images, segmentations = read_segmented(sources, labels, ndim)
    with naming(names):
        model = models.fit_atlas(
            jax.random.key(seed),
            images,
            segmentations,
            n_templates=templates,
            scales=parse_numbers("--scales", scales),
            rotations=parse_rotations(rotations),
            mirror=mirror,
            progress=not quiet,
        )
    finish(out, model)


def segment(
    context: typer.Context,
    model_file: ModelFile,
    sources: Sources,
    out: Annotated[
        Path,
        typer.Option(help=f"A folder; or for one image, a file that ends in {', '.join(ENDINGS)}."),
    ],
    resume: Resume = False,
    quiet: Quiet = False,
) -> None:
    """Label each pixel of each image with an atlas. NIfTI in gives NIfTI out, in the same place."""
    is_file = ending_of(out) is not None
    sources = [x for source in sources for x in _without_own_labels(source, out)]
    check_destinations(out if is_file else out / ".labels", inputs=[model_file, *sources])
    model = load_model(model_file, models.Atlas)
    ndim, color = model.mixture.poses.ndim, model.mixture.image_channels in (3, "color")
    if is_file and (count := len(io.read_images(sources, ndim=ndim, lazy=True).names)) > 1:
        raise ValueError(f"{out}: a file holds the labels of one image, not {count}; name a folder")
    inputs = [model_file, *sources]
    in_use, written = InUse(inputs), Counter[str]()
    with resumable(context, None, inputs, beside=out if is_file else out / "labels") as run:
        stream = ImageStream(sources, ndim, color, 1, quiet, run)
        outputs = [_name_for(name, model, written) for name in stream.names]
        for (name,), (image,), found in stream.results(lambda images: model.segment(images[0])):
            outputs.append(_name_for(name, model, written))
            path = out if is_file else out / outputs[-1]
            in_use.check(path)
            data = segmentation_bytes(path, found, _file_of(name), geometry_of(image))
            run.keep(outputs[-1], data)
        run.publish({name: out if is_file else out / name for name in outputs})
    print(f"{out}: labels of {stream.done} image{'s' * (stream.done > 1)}", file=sys.stderr)
    stream.finish()


def _without_own_labels(source: Path, out: Path) -> list[Path]:
    """The folder of scans may be the one for their labels, which are then no scans."""
    if not (source.is_dir() and out.is_dir() and source.samefile(out)):
        return [source]
    return [x for x in images_in(source) if not re.search(r"\.labels\d*\.", x.name)]


def _file_of(name: str) -> Path:
    return Path(re.sub(r"\[[^][]*\]$", "", name))


def _name_for(name: str, model: models.Atlas, written: Counter[str]) -> str:
    """In the source's format, where that holds labels; and unlike that of any earlier image."""
    source, is_flat = _file_of(name), model.mixture.poses.ndim == 2
    fits_png = is_flat and 0 <= min(model.labels) <= max(model.labels) < 2**16
    own = ending_of(source)
    ending = own if own not in (None, ".png", ".mrc") else ".png" if fits_png else ".npy"
    ending = ".mrc" if stack_format(source) == "MRC" and not is_flat else ending
    index = name.removeprefix(str(source)) if name.endswith("]") else ""
    stem = source.name[: -len(own)] if own else source.stem
    stem += re.sub(r"\W+", "_", index).rstrip("_")
    written[stem.casefold()] += 1
    count = written[stem.casefold()]
    return f"{stem}.labels{count if count > 1 else ''}{ending}"
