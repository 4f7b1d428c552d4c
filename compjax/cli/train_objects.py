"""`compjax train detector` and `compjax train landmarks`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from compjax import io, models
from compjax.cli.arguments import FrontEndName, Mirror, Quiet, Rotations, Seed, fit_options, naming
from compjax.cli.destinations import check_destinations
from compjax.cli.labelled import (
    FORMATS,
    Boxed,
    Folder,
    Split,
    boxes_in,
    picture_names,
    read_rows,
    without_points,
)
from compjax.cli.train import Out, Photos, finish, read_photos
from compjax.io.annotations.queries import object_rows
from compjax.io.annotations.rows import files_behind
from compjax.io.lazy import subset

Name = Annotated[str, typer.Option("--kind", help="What a parse calls the object.")]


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
        Path | None, typer.Option(help=f"Whole pictures with boxes: {FORMATS}.")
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
    rotations: Rotations = "0",
    mirror: Mirror = False,
    background: Photos = None,
    kind: Annotated[
        str, typer.Option(help="What a parse calls the object, in place of any labels.")
    ] = "object",
    parts: Annotated[
        int, typer.Option(help="How many parts to find. With boxes, it is chosen unless given.")
    ] = 6,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Learn to find objects, from whole pictures with boxes, or from crops."""
    options = fit_options(front_end, rotations, mirror)
    options |= {"kind": kind, "progress": not quiet}
    pictures: Any
    if annotations and not sources:
        rows = read_rows(annotations, folder, split)
        check_destinations(out, inputs=[background, *files_behind(rows)])
        marked = _of_classes(annotations, boxes_in(rows), labels)
        names, pictures = picture_names(rows), list(rows.by_picture(color=True).pictures)
        options |= {"boxes": [x.boxes for x in marked], "ignore": [x.ignored for x in marked]}
        options |= {"exhaustive": exhaustive}
        if not _was_given(context, "kind"):
            options |= {"labels": [x.labels.tolist() for x in marked]}
        options |= {"n_parts": parts} if _was_given(context, "parts") else {}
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
    finish(out, model)


def landmarks(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help=f"The points: {FORMATS}.")],
    out: Out,
    folder: Folder = None,
    split: Split = None,
    front_end: FrontEndName = None,
    rotations: Rotations = "0",
    mirror: Mirror = False,
    swap: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Two points that trade places in a mirror. May repeat."),
    ] = None,
    background: Photos = None,
    kind: Name = "object",
    part_size: Annotated[
        float | None, typer.Option(help="The side of the window around a point, in pixels.")
    ] = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Learn to find an object and its points.

    A CSV table has a row for each object, with `file`, and NAME_x and NAME_y for each point. A
    point that is hidden or unlabelled has empty cells.
    """
    options = fit_options(front_end, rotations, mirror)
    rows = read_rows(table, folder, split)
    check_destinations(out, inputs=[background, *files_behind(rows)])
    points = _ever_labelled(table, rows.points())
    options |= {"swap": _pairs(table, swap, list(points), mirror)} if swap else {}

    # A picture in which nothing is labelled may still show the object, so it is no background.
    labelled = np.isfinite(np.hstack(list(points.values()))).any(axis=1)
    groups = [[row for row in own if labelled[row]] for own in object_rows(rows)]
    used = [index for index, own in enumerate(groups) if own]
    pictures, names = list(subset(rows.by_picture(color=True).pictures, used)), picture_names(rows)
    ignore = list(subset(without_points(rows, labelled), used))
    photos = read_photos(background, color=True)
    with naming(subset(names, used)):
        model = models.fit_landmarks(
            jax.random.key(seed),
            pictures,
            {name: [places[groups[i]] for i in used] for name, places in points.items()},
            kind=kind,
            part_size=part_size,
            background=photos,
            ignore=ignore,
            progress=not quiet,
            **options,
        )
    finish(out, model)


def _was_given(context: typer.Context, parameter: str) -> bool:
    source = context.get_parameter_source(parameter)
    return source is not None and source.name != "DEFAULT"


def _of_classes(path: Path, marked: list[Boxed], wanted: list[str] | None) -> list[Boxed]:
    held = list(dict.fromkeys(label for own in marked for label in own.labels))
    if absent := [label for label in wanted or () if label not in held]:
        raise ValueError(f"{path}: no box is labelled {absent[0]!r}; it has {', '.join(held)}")
    return [own.of_classes(wanted or held) for own in marked]


def _ever_labelled(table: Path, points: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    kept = {name: places for name, places in points.items() if np.isfinite(places).any()}
    if not kept:
        raise ValueError(f"{table}: no point is labelled")
    if never := [name for name in points if name not in kept]:
        warnings.warn(f"{table}: left out {', '.join(never)}: never labelled", stacklevel=1)
    return kept


def _pairs(table: Path, swap: list[str], names: list[str], mirror: bool) -> list[tuple[str, str]]:
    """The names as the annotations spell them, which for a CSV table is in lower case."""
    if not mirror:
        raise ValueError("--swap goes with --mirror")
    spelling, pairs = {x.casefold(): x for x in names} | {x: x for x in names}, []
    for text in swap:
        pair = [
            spelling.get(x.strip(), spelling.get(x.strip().casefold())) for x in text.split(",")
        ]
        if len(pair) != 2 or not (pair[0] and pair[1]):
            raise ValueError(
                f"{table}: --swap {text!r} is not two of its points: {', '.join(names)}"
            )
        pairs.append((pair[0], pair[1]))
    return pairs
