"""`compjax train detector`."""

from pathlib import Path
from typing import Any

import jax
import typer

from compjax import io, models, save
from compjax.commands.arguments import (
    fit_options,
    naming,
)
from compjax.commands.destinations import check_destinations
from compjax.commands.labelled import (
    Boxed,
    boxes_in,
    picture_names,
    read_rows,
)
from compjax.commands.training import read_photos
from compjax.io.annotations.queries import is_exhaustive, some_rows
from compjax.io.annotations.rows import files_behind, picture_rows
from compjax.models.detector.flags import DetectorFlags


def detector(flags: DetectorFlags) -> None:
    """`compjax train detector`."""
    options = fit_options(flags.front_end, flags.rotations, flags.mirror)
    options |= {"kind": flags.kind, "progress": not flags.quiet}
    pictures: Any
    if flags.annotations and not flags.sources:
        rows = read_rows(flags.annotations, flags.folder, flags.split)
        check_destinations(flags.out, inputs=[flags.background, *files_behind(rows)])
        options["exhaustive"] = (
            is_exhaustive(rows) if flags.exhaustive is None else flags.exhaustive
        )
        rows = rows if is_exhaustive(rows) or flags.exhaustive else _with_marks(rows)
        marked = _of_classes(flags.annotations, boxes_in(rows), flags.labels)
        found = rows.by_picture(color=True)
        names, pictures = picture_names(rows), list(found.pictures)
        options |= {"boxes": [x.boxes for x in marked], "ignore": [x.ignored for x in marked]}
        options |= {"unlike": found.unlike} if any(map(len, found.unlike)) else {}
        masks = [own.own_masks(x) for own, x in zip(marked, found.masks, strict=True)]
        options |= {"masks": masks} if any(x is not None for x in masks) else {}
        if not _was_given(flags.context, "kind"):
            options |= {"labels": [x.labels.tolist() for x in marked]}
    elif flags.sources and not flags.annotations:
        if flags.folder or flags.split or flags.labels or flags.exhaustive is False:
            raise ValueError("--images, --split, --label and --not-exhaustive need --annotations")
        check_destinations(flags.out, inputs=[*flags.sources, flags.background])
        names, pictures = io.read_images(flags.sources, color=True)  # type: ignore[assignment]
        options |= {"n_parts": flags.parts}
    else:
        raise ValueError("give either crops, or --annotations with the boxes of whole pictures")
    photos = read_photos(flags.background, color=True)
    with naming(names):
        model = models.fit_detector(jax.random.key(flags.seed), pictures, photos, **options)
    save(flags.out, model)
    if flags.quiet or not isinstance(model, models.Detector):  # Or else the fit has just said it.
        print(f"{flags.out}: {model}")


def _with_marks(rows: io.Annotations) -> io.Annotations:
    """Less the pictures that have none, which a finder lists though they teach nothing."""
    found = rows.by_picture()
    each = zip(picture_rows(rows), found.boxes, found.unlike, strict=True)
    kept = [row for own, boxes, unlike in each if len(boxes) + len(unlike) for row in own]
    return some_rows(rows, kept) if kept else rows


def _was_given(context: typer.Context, parameter: str) -> bool:
    source = context.get_parameter_source(parameter)
    return source is not None and source.name != "DEFAULT"


def _of_classes(path: Path, marked: list[Boxed], wanted: list[str] | None) -> list[Boxed]:
    held = list(dict.fromkeys(label for own in marked for label in own.labels))
    if absent := [label for label in wanted or () if label not in held]:
        raise ValueError(f"{path}: no box is labelled {absent[0]!r}; it has {', '.join(held)}")
    return [own.of_classes(wanted or held) for own in marked]
