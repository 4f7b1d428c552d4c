"""`compjax train`, for backgrounds, classifiers and readers, and what every kind shares."""

from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from compjax import io, models, save
from compjax.cli.arguments import (
    FrontEndName,
    Mirror,
    Quiet,
    Seed,
    Sources,
    fit_options,
    naming,
    parse_numbers,
    parse_shape,
)
from compjax.cli.destinations import check_destinations
from compjax.cli.labelled import Folder, Split, read_classes, read_rows
from compjax.core.images import as_grey
from compjax.io.annotations.rows import files_behind

app = typer.Typer(help="Fit a model from the zoo.", no_args_is_help=True, rich_markup_mode=None)

Out = Annotated[Path, typer.Option(help="Where to save the model.")]
Photos = Annotated[
    Path | None, typer.Option(help="Pictures without the object, to measure it against.")
]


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
    classes: Annotated[
        Path,
        typer.Argument(
            help="A folder with a subfolder for each class, or a table with `file` and `label`."
        ),
    ],
    out: Out,
    folder: Folder = None,
    split: Split = None,
    front_end: FrontEndName = None,
    rotations: Annotated[
        str | None, typer.Option(help="The angles that an example may have: -10,0,10, or any.")
    ] = None,
    mirror: Mirror = False,
    templates: Annotated[
        int | None, typer.Option(help="Use this many whole templates a class.")
    ] = None,
    shape: Annotated[str | None, typer.Option(help="Their size, such as 15x18.")] = None,
    scales: Annotated[str | None, typer.Option(help="Their scales, such as 0.9,1,1.1.")] = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Learn to tell classes apart. Each subfolder's name is a label."""
    options = fit_options(front_end, rotations, mirror)
    options |= {"scales": parse_numbers("--scales", scales)} if scales else {}
    # Whole templates with no front end would take red, green and blue for three channels.
    color = bool(front_end) or not (templates or shape or scales)
    sides = parse_shape(shape) if shape else None
    examples = read_classes(classes, folder, split, color, len(sides) if sides else 2)
    if len(set(examples.labels)) < 2:
        each = "a subfolder of pictures" if classes.is_dir() else "rows"
        raise ValueError(f"{classes}: needs {each} for each of two or more classes")
    check_destinations(out, inputs=examples.inputs)
    with naming(examples.names):
        model = models.fit_classifier(
            jax.random.key(seed),
            examples.images,
            examples.labels,
            n_templates=templates,
            shape=sides,
            progress=not quiet,
            **options,
        )
    finish(out, model)


@app.command()
def reader(
    out: Out,
    table: Annotated[
        Path | None, typer.Argument(metavar="[TABLE]", help="A CSV file; see above.")
    ] = None,
    folder: Folder = None,
    split: Split = None,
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
    rows = read_rows(table, folder, split) if table else None
    named = [file for x in (singles, rows) if x for file in files_behind(x)]
    check_destinations(out, inputs=[background, *named, *(fonts or ())])
    glyphs: dict[str, list[Any]] = {}
    if singles:
        for character, picture in zip(singles.texts("text"), singles.pictures(), strict=True):
            glyphs.setdefault(character, []).append(picture)
    photos = read_photos(background)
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


def read_photos(source: Path | None, color: bool = False) -> Any:
    """The pictures of --background, checked here so that a faulty one is called by its name."""
    if source is None:
        return None
    names, photos = io.read_images(source, color=color)
    with naming(names):
        grey = as_grey(photos)
    return photos if color else grey
