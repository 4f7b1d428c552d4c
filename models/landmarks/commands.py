"""`compjax train landmarks`."""

import warnings
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from compjax import models
from compjax.commands.arguments import (
    ChosenMirror,
    ChosenRotations,
    FrontEndName,
    Quiet,
    Seed,
    fit_options,
)
from compjax.commands.destinations import check_destinations
from compjax.commands.labelled import (
    FORMATS,
    Folder,
    Split,
    picture_names,
    read_rows,
    without_points,
)
from compjax.commands.registry import train
from compjax.commands.training import Out, Photos, fit_and_save, read_photos
from compjax.io.annotations.queries import object_rows
from compjax.io.annotations.rows import files_behind
from compjax.io.lazy import subset


@train.command()
def landmarks(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help=f"The points: {FORMATS}.")],
    out: Out,
    folder: Folder = None,
    split: Split = None,
    front_end: FrontEndName = None,
    rotations: ChosenRotations = None,
    mirror: ChosenMirror = None,
    swap: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Two points that trade places in a mirror. May repeat."),
    ] = None,
    background: Photos = None,
    kind: Annotated[str, typer.Option(help="What a parse calls the object.")] = "object",
    part_size: Annotated[
        float | None, typer.Option(help="For a lone point, the side in pixels of what it marks.")
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            help="A point's probability is that of lying within so many pixels. "
            "[default: three median errors]"
        ),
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
    options |= {"kind": kind, "part_size": part_size, "tolerance": tolerance, "progress": not quiet}
    options["ignore"] = list(subset(without_points(rows, labelled), used))
    options["background"] = read_photos(background, color=True)
    marks = {name: [places[groups[i]] for i in used] for name, places in points.items()}
    fit_and_save(models.fit_landmarks, out, seed, subset(names, used), pictures, marks, **options)


def _ever_labelled(table: Path, points: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    kept = {name: places for name, places in points.items() if np.isfinite(places).any()}
    if not kept:
        raise ValueError(f"{table}: no point is labelled")
    if never := [name for name in points if name not in kept]:
        warnings.warn(f"{table}: left out {', '.join(never)}: never labelled", stacklevel=1)
    return kept


def _pairs(
    table: Path, swap: list[str], names: list[str], mirror: bool | None
) -> list[tuple[str, str]]:
    """The names as the annotations spell them, which for a CSV table is in lower case."""
    if mirror is False:
        raise ValueError("--swap does not go with --no-mirror")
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
