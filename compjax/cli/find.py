"""`compjax find`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer
from tqdm import tqdm

from compjax import load, models, save
from compjax.cli.marks import Marks, read_marks
from compjax.cli.object_table import measure_table, object_table
from compjax.cli.searching import (
    MaskFolder,
    OverlayFolder,
    Scales,
    Threshold,
    parse_stream,
    search_flags,
)
from compjax.commands.arguments import (
    ChosenMirror,
    ChosenRotations,
    FrontEndName,
    Quiet,
    Seed,
    Sources,
    fit_options,
    naming,
)
from compjax.commands.destinations import check_destinations
from compjax.commands.output import counted, name_from
from compjax.commands.picture_outputs import PictureOutputs, outputs_in, without_results
from compjax.commands.resuming import Resume, resumable
from compjax.commands.streaming import ImageStream
from compjax.io.cells import valid_text
from compjax.io.storage import to_bytes
from compjax.plots.parses import marked_parse
from compjax.scenes import Parse

_MODEL = "detector.cjx"
_BOX = "[FILE:]TOP,LEFT,HEIGHT,WIDTH"


def find(
    context: typer.Context,
    sources: Sources,
    like: Annotated[
        list[str],
        typer.Option(
            metavar=_BOX,
            help="An example, in pixels of FILE or else of the first picture. Repeat it for more.",
        ),
    ],
    unlike: Annotated[
        list[str] | None,
        typer.Option(metavar=_BOX, help="Something else, which should not be found. May repeat."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A CSV file. [default: standard output]")] = None,
    overlays: OverlayFolder = None,
    masks: MaskFolder = None,
    save_model: Annotated[
        Path | None, typer.Option(help="Keep the detector, for parse and evaluate.")
    ] = None,
    kind: Annotated[str, typer.Option(help="What the table calls the objects.")] = "object",
    front_end: FrontEndName = None,
    rotations: ChosenRotations = None,
    mirror: ChosenMirror = None,
    scales: Scales = None,
    threshold: Threshold = 0.0,
    seed: Seed = 0,
    resume: Resume = False,
    quiet: Quiet = False,
) -> None:
    """Find and count everything that is like a few boxes, as CSV."""
    sources = without_results(sources)
    check_destinations(out, save_model, *outputs_in(overlays, masks), inputs=sources)
    fitting = fit_options(front_end, rotations, mirror)
    search = search_flags(scales, None, None, threshold)
    marks, examples = read_marks(sources, like, unlike or ())

    with resumable(context, out, sources) as run:
        if run.records:  # On an accelerator, another fit might differ by rounding.
            model = load(run.kept(_MODEL))
        else:
            fitting |= {"exhaustive": False, "kind": kind, "progress": not quiet}
            fitting |= {"boxes": [own.like for own in marks.values()]}
            fitting |= {"unlike": [own.unlike for own in marks.values()]} if unlike else {}
            with naming(list(marks)):
                model = models.fit_detector(jax.random.key(seed), examples, **fitting)
            run.keep(_MODEL, to_bytes(model))
            run.commit(None)
        if save_model:
            save(save_model, model)

        def parse_one(name: str, picture: np.ndarray) -> Parse:
            own = marks.get(name, Marks())
            return model.parse(picture, like=own.like, unlike=own.unlike, **search)

        pictures = ImageStream(sources, 2, model.color, 1, quiet, run)
        files = PictureOutputs(overlays, masks, pictures, [*sources, out, save_model])
        for name, picture, found in parse_stream(pictures, parse_one):
            own = marks.get(name, Marks())
            pictures.counts["objects"] += len(found.objects)
            flags: Any = [int(index < len(own.like)) for index in range(len(found.objects))]
            table = object_table(name_from(out, name), found.objects) | {"marked": flags or [None]}
            run.write_rows(table | measure_table(found, picture))
            count = _count_text(found, len(own.like))
            tqdm.write(f"{valid_text(name)}: {count}", file=sys.stderr)
            title = f"{valid_text(Path(name).name)}\n{count}"
            draw = partial(marked_parse, found, like=own.like, unlike=own.unlike, title=title)
            files.write(name, picture, found, draw)
    if pictures.done > 1:
        total = counted(pictures.counts["objects"], "object")
        print(f"{total} in {pictures.done:,} pictures", file=sys.stderr)
    pictures.finish()


def _count_text(found: Parse, n_marked: int) -> str:
    low, high = found.count.low, found.count.high
    marked = f", with the {n_marked} marked" if n_marked else ""
    likely = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    return f"{counted(len(found.objects), 'object')}{marked}; probably {likely} in all"
