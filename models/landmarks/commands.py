"""`compjax train landmarks`."""

import warnings
from pathlib import Path

import numpy as np

from compjax import models
from compjax.commands.arguments import (
    fit_options,
)
from compjax.commands.destinations import check_destinations
from compjax.commands.labelled import (
    picture_names,
    read_rows,
    without_points,
)
from compjax.commands.training import fit_and_save, read_photos
from compjax.io.annotations.queries import object_rows
from compjax.io.annotations.rows import files_behind
from compjax.io.lazy import subset
from compjax.models.landmarks.flags import LandmarksFlags


def landmarks(flags: LandmarksFlags) -> None:
    """`compjax train landmarks`."""
    options = fit_options(flags.front_end, flags.rotations, flags.mirror)
    rows = read_rows(flags.table, flags.folder, flags.split)
    check_destinations(flags.out, inputs=[flags.background, *files_behind(rows)])
    points = _ever_labelled(flags.table, rows.points())
    options |= (
        {"swap": _pairs(flags.table, flags.swap, list(points), flags.mirror)} if flags.swap else {}
    )

    # A picture in which nothing is labelled may still show the object, so it is no background.
    labelled = np.isfinite(np.hstack(list(points.values()))).any(axis=1)
    groups = [[row for row in own if labelled[row]] for own in object_rows(rows)]
    used = [index for index, own in enumerate(groups) if own]
    pictures, names = list(subset(rows.by_picture(color=True).pictures, used)), picture_names(rows)
    options |= {
        "kind": flags.kind,
        "part_size": flags.part_size,
        "tolerance": flags.tolerance,
        "progress": not flags.quiet,
    }
    options["ignore"] = list(subset(without_points(rows, labelled), used))
    options["background"] = read_photos(flags.background, color=True)
    marks = {name: [places[groups[i]] for i in used] for name, places in points.items()}
    fit_and_save(
        models.fit_landmarks, flags.out, flags.seed, subset(names, used), pictures, marks, **options
    )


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
