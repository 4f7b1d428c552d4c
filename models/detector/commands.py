"""`compjax train detector`."""

from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from compjax import io, models, save
from compjax.commands.arguments import (
    ChosenMirror,
    ChosenRotations,
    FrontEndName,
    Quiet,
    Seed,
    fit_options,
    naming,
)
from compjax.commands.destinations import check_destinations
from compjax.commands.labelled import (
    FORMATS,
    Boxed,
    Folder,
    Split,
    boxes_in,
    picture_names,
    read_rows,
)
from compjax.commands.registry import train
from compjax.commands.training import Out, Photos, read_photos
from compjax.io.annotations.rows import files_behind


@train.command()
def detector(
    context: typer.Context,
    out: Out,
    sources: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[CROPS]...", help="Pictures that the object fills, or their folder."
        ),
    ] = None,
    annotations: Annotated[
        Path | None, typer.Option(help=f"Whole pictures with boxes or masks: {FORMATS}.")
    ] = None,
    folder: Folder = None,
    split: Split = None,
    labels: Annotated[
        list[str] | None, typer.Option("--label", help="Learn only this class. May repeat.")
    ] = None,
    exhaustive: Annotated[
        bool,
        typer.Option("--exhaustive/--not-exhaustive", help="Whether every object has its box."),
    ] = True,
    front_end: FrontEndName = None,
    rotations: ChosenRotations = None,
    mirror: ChosenMirror = None,
    background: Photos = None,
    kind: Annotated[
        str, typer.Option(help="What a parse calls the object, in place of any labels.")
    ] = "object",
    parts: Annotated[int, typer.Option(help="For crops: how many parts the object has.")] = 6,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Learn to find objects, from whole pictures with boxes or masks, or from crops."""
    options = fit_options(front_end, rotations, mirror)
    options |= {"kind": kind, "progress": not quiet}
    pictures: Any
    if annotations and not sources:
        rows = read_rows(annotations, folder, split)
        check_destinations(out, inputs=[background, *files_behind(rows)])
        marked = _of_classes(annotations, boxes_in(rows), labels)
        found = rows.by_picture(color=True)
        names, pictures = picture_names(rows), list(found.pictures)
        options |= {"boxes": [x.boxes for x in marked], "ignore": [x.ignored for x in marked]}
        options |= {"exhaustive": exhaustive}
        masks = [own.own_masks(x) for own, x in zip(marked, found.masks, strict=True)]
        options |= {"masks": masks} if any(x is not None for x in masks) else {}
        if not _was_given(context, "kind"):
            options |= {"labels": [x.labels.tolist() for x in marked]}
    elif sources and not annotations:
        if folder or split or labels or not exhaustive:
            raise ValueError("--images, --split, --label and --not-exhaustive need --annotations")
        check_destinations(out, inputs=[*sources, background])
        names, pictures = io.read_images(sources, color=True)  # type: ignore[assignment]
        options |= {"n_parts": parts}
    else:
        raise ValueError("give either crops, or --annotations with the boxes of whole pictures")
    photos = read_photos(background, color=True)
    with naming(names):
        model = models.fit_detector(jax.random.key(seed), pictures, photos, **options)
    save(out, model)
    if quiet or not isinstance(model, models.Detector):  # Or else the fit has just said it.
        print(f"{out}: {model}")


def _was_given(context: typer.Context, parameter: str) -> bool:
    source = context.get_parameter_source(parameter)
    return source is not None and source.name != "DEFAULT"


def _of_classes(path: Path, marked: list[Boxed], wanted: list[str] | None) -> list[Boxed]:
    held = list(dict.fromkeys(label for own in marked for label in own.labels))
    if absent := [label for label in wanted or () if label not in held]:
        raise ValueError(f"{path}: no box is labelled {absent[0]!r}; it has {', '.join(held)}")
    return [own.of_classes(wanted or held) for own in marked]
