"""`compjax train KIND`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from compjax import io, models, save
from compjax.cli.arguments import (
    Quiet,
    Seed,
    Sources,
    naming,
    parse_numbers,
    parse_rotations,
    parse_shape,
)
from compjax.cli.destinations import check_destinations
from compjax.cli.output import valid_text
from compjax.io.annotations.rows import files_behind
from compjax.io.lazy import subset
from compjax.templates.images import as_grey

app = typer.Typer(help="Fit a model from the zoo.", no_args_is_help=True, rich_markup_mode=None)

Out = Annotated[Path, typer.Option(help="Where to save the model.")]
Table = Annotated[
    Path,
    typer.Argument(
        metavar="TABLE", help="A CSV file, or COCO, YOLO, LabelMe or DeepLabCut annotations."
    ),
]
Folder = Annotated[
    Path | None,
    typer.Option("--images", help="Where the table's file names start. [default: its own folder]"),
]
Photos = Annotated[
    Path | None, typer.Option(help="Pictures without the object. [default: the built-in ones]")
]
Name = Annotated[str, typer.Option("--kind", help="What a parse calls the object.")]


@app.command()
def background(
    sources: Sources,
    out: Out,
    templates: Annotated[int, typer.Option(help="How many to learn.")] = 32,
    basic: Annotated[bool, typer.Option("--basic", help="Fit the thesis's basic model.")] = False,
    full_range: Annotated[
        float | None, typer.Option(help="From black to white, in a stack of floats. [default: 1]")
    ] = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Learn what ordinary patches of photographs look like."""
    check_destinations(out, inputs=sources)
    names, photos = io.read_images(sources)
    with naming(names):
        model = models.fit_background(
            jax.random.key(seed),
            photos,
            improved=not basic,
            n_templates=templates,
            full_range=full_range,
            progress=not quiet,
        )
    finish(out, model)


@app.command()
def classifier(
    folder: Annotated[Path, typer.Argument(help="A folder with a subfolder for each class.")],
    out: Out,
    templates: Annotated[
        int | None, typer.Option(help="Use this many whole templates a class, not movable parts.")
    ] = None,
    shape: Annotated[str | None, typer.Option(help="Their size, such as 15x18.")] = None,
    scales: Annotated[str | None, typer.Option(help="Their scales, such as 0.9,1,1.1.")] = None,
    rotations: Annotated[str | None, typer.Option(help="Their angles, such as -10,0,10.")] = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Learn to tell classes apart. Each subfolder's name is a label."""
    classes = sorted(
        x for x in folder.iterdir() if x.is_dir() and not x.name.startswith((".", "__"))
    )
    if len(classes) < 2:
        raise ValueError(f"{folder}: needs a subfolder of pictures for each of two or more classes")
    check_destinations(out, inputs=classes)
    groups = {valid_text(path.name): io.read_images(path) for path in classes}
    options: Any = {"scales": parse_numbers("--scales", scales)} if scales else {}
    options |= {"rotations": parse_rotations(rotations)} if rotations else {}
    with naming([name for group in groups.values() for name in group.names]):
        model = models.fit_classifier(
            jax.random.key(seed),
            [image for group in groups.values() for image in group.images],
            [label for label, group in groups.items() for _ in group.names],
            n_templates=templates,
            shape=parse_shape(shape) if shape else None,
            progress=not quiet,
            **options,
        )
    finish(out, model)


@app.command()
def landmarks(
    table: Table,
    out: Out,
    folder: Folder = None,
    background: Photos = None,
    kind: Name = "object",
    part_size: Annotated[
        float | None, typer.Option(help="The side of the window around a point, in pixels.")
    ] = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Learn to find an object and its points. TABLE has `file`, and NAME_x and NAME_y for each."""
    rows = io.read_annotations(table, folder)
    check_destinations(out, inputs=[background, *files_behind(rows)])
    points, photos = rows.points(), _photos(background)
    labelled = _fully_labelled(table, points)
    with naming(subset(rows.names, labelled)):
        model = models.fit_landmarks(
            jax.random.key(seed),
            list(subset(rows.pictures(), labelled)),
            {name: places[labelled] for name, places in points.items()},
            kind=kind,
            part_size=part_size,
            background=photos,
            progress=not quiet,
        )
    finish(out, model)


@app.command()
def detector(
    sources: Sources,
    out: Out,
    background: Photos = None,
    kind: Name = "object",
    parts: Annotated[int, typer.Option(help="How many parts to find.")] = 6,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Learn to find an object, from crops that it fills."""
    check_destinations(out, inputs=[*sources, background])
    (names, crops), photos = io.read_images(sources), _photos(background)
    with naming(names):
        model = models.fit_detector(
            jax.random.key(seed), crops, photos, n_parts=parts, kind=kind, progress=not quiet
        )
    finish(out, model)


@app.command()
def reader(
    out: Out,
    table: Annotated[
        Path | None, typer.Argument(metavar="[TABLE]", help="A CSV file; see above.")
    ] = None,
    folder: Folder = None,
    formats: Annotated[
        list[str] | None,
        typer.Option("--format", help="Such as LLLDDDD: letter, digit, or ? for any. May repeat."),
    ] = None,
    alphabet: Annotated[
        str | None, typer.Option(help="The characters. [default: the texts', or 0-9 and A-Z]")
    ] = None,
    fonts: Annotated[
        list[Path] | None,
        typer.Option("--font", help="A font to start from. May repeat. [default: matplotlib's]"),
    ] = None,
    examples: Annotated[
        Path | None, typer.Option(help="A table like TABLE, of pictures of single characters.")
    ] = None,
    background: Photos = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Learn to read plates. TABLE has `file` and `text` for each crop; without it, use fonts."""
    singles = io.read_annotations(examples) if examples else None
    rows = io.read_annotations(table, folder) if table else None
    named = [file for x in (singles, rows) if x for file in files_behind(x)]
    check_destinations(out, inputs=[background, *named, *(fonts or ())])
    glyphs: dict[str, list[Any]] = {}
    if singles:
        for character, picture in zip(singles.texts("text"), singles.pictures(), strict=True):
            glyphs.setdefault(character, []).append(picture)
    photos = _photos(background)
    with naming(rows.names if rows else ()):
        model = models.fit_reader(
            jax.random.key(seed),
            rows.pictures() if rows else None,
            rows.texts("text") if rows else None,
            alphabet=alphabet,
            format=formats or None,
            fonts=fonts or None,
            examples=glyphs,
            background=photos,
            progress=not quiet,
        )
    finish(out, model)


def finish(out: Path, model: Any) -> None:
    """Save a model, and say what it is."""
    save(out, model)
    print(f"{out}: {model!r}")


def _fully_labelled(table: Path, points: dict[str, np.ndarray]) -> np.ndarray:
    """The rows that have every point, which are those that `fit_landmarks` can use."""
    known = np.column_stack([np.isfinite(places).all(axis=1) for places in points.values()])
    complete = known.all(axis=1)
    rarest = list(points)[known.sum(axis=0).argmin()]
    if not complete.any():
        raise ValueError(f"{table}: no object has every point labelled; {rarest} is the rarest")
    if n_partial := np.count_nonzero(known.any(axis=1) & ~complete):
        message = f"{table}: left out {n_partial} objects that lack a point, most often {rarest}"
        warnings.warn(message, stacklevel=1)
    return np.flatnonzero(complete)


def _photos(source: Path | None) -> Any:
    if source is None:
        return None
    names, photos = io.read_images(source)
    with naming(names):
        return as_grey(photos)
