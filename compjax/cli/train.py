"""`compjax train KIND`."""

from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from compjax import io, models, save
from compjax.cli.arguments import Quiet, Seed, Sources, naming, parse_numbers, parse_shape
from compjax.cli.output import check_destination
from compjax.templates.images import as_grey

app = typer.Typer(help="Fit a model from the zoo.", no_args_is_help=True, rich_markup_mode=None)

Out = Annotated[Path, typer.Option(help="Where to save the model.")]
Table = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV file; see above.")]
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
    check_destination(out, inputs=sources)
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
    check_destination(out)
    classes = sorted(
        x for x in folder.iterdir() if x.is_dir() and not x.name.startswith((".", "__"))
    )
    if len(classes) < 2:
        raise ValueError(f"{folder}: needs a subfolder of pictures for each of two or more classes")
    groups = {path.name: io.read_images(path) for path in classes}
    poses = {"scales": scales, "rotations": rotations}
    options: Any = {name: parse_numbers(f"--{name}", x) for name, x in poses.items() if x}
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
    check_destination(out, inputs=[table])
    rows = io.read_annotations(table, folder)
    points, photos = rows.points(), _photos(background)
    with naming(rows.names):
        model = models.fit_landmarks(
            jax.random.key(seed),
            rows.pictures(),
            points,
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
    check_destination(out, inputs=[*sources, *filter(None, [background])])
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
    check_destination(out, inputs=[*filter(None, [table, examples, background]), *(fonts or ())])
    glyphs: dict[str, list[Any]] = {}
    if examples:
        singles = io.read_annotations(examples)
        for character, picture in zip(singles.texts("text"), singles.pictures(), strict=True):
            glyphs.setdefault(character, []).append(picture)
    rows, photos = io.read_annotations(table, folder) if table else None, _photos(background)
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


def _photos(source: Path | None) -> Any:
    if source is None:
        return None
    names, photos = io.read_images(source)
    with naming(names):
        return as_grey(photos)
