"""`compjax find`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer
from jaxtyping import Float
from tqdm import tqdm

from compjax import io, load, models, save
from compjax.cli.object_table import object_table
from compjax.cli.searching import (
    OverlayFolder,
    Scales,
    Threshold,
    parse_all,
    search_flags,
    sees_color,
)
from compjax.commands.arguments import (
    FrontEndName,
    Mirror,
    Quiet,
    Rotations,
    Seed,
    Sources,
    fit_options,
    naming,
    parse_box,
)
from compjax.commands.destinations import check_destinations
from compjax.commands.output import counted, name_from
from compjax.commands.overlays import Overlays, an_overlay_in, without_overlays
from compjax.commands.resuming import Resume, resumable
from compjax.commands.streaming import ImageStream
from compjax.figures.mistakes import found_boxes
from compjax.io.cells import valid_text
from compjax.io.storage import to_bytes
from compjax.models.metrics import box_overlaps
from compjax.scenes import Node

_MODEL = "detector.cjx"
_SAME_OBJECT = 0.3  # The overlap of a box that was drawn loosely with the model's own.


def find(
    context: typer.Context,
    sources: Sources,
    like: Annotated[
        list[str],
        typer.Option(
            metavar="TOP,LEFT,HEIGHT,WIDTH",
            help="An example in the first picture, in pixels. Repeat it for a few more.",
        ),
    ],
    out: Annotated[Path | None, typer.Option(help="A CSV file. [default: standard output]")] = None,
    overlays: OverlayFolder = None,
    save_model: Annotated[
        Path | None, typer.Option(help="Keep the detector, for parse and evaluate.")
    ] = None,
    kind: Annotated[str, typer.Option(help="What the table calls the objects.")] = "object",
    front_end: FrontEndName = None,
    rotations: Rotations = "0",
    mirror: Mirror = False,
    scales: Scales = None,
    threshold: Threshold = 0.0,
    seed: Seed = 0,
    resume: Resume = False,
    quiet: Quiet = False,
) -> None:
    """Find and count everything that is like a few boxes in the first picture, as CSV."""
    sources = without_overlays(sources)
    check_destinations(out, save_model, an_overlay_in(overlays), inputs=sources)
    fitting = fit_options(front_end, rotations, mirror)
    search = search_flags(scales, None, None, threshold)
    names, images = io.read_images(sources[0], color=True, lazy=True)
    first = np.asarray(images[0])
    marked = np.array([parse_box("--like", text, names[0], first.shape[:2]) for text in like])

    with resumable(context, out, sources) as run:
        if run.records:  # On an accelerator, another fit might differ by rounding.
            model = load(run.kept(_MODEL))
        else:
            fitting |= {"exhaustive": False, "kind": kind, "progress": not quiet}
            with naming(names):
                key = jax.random.key(seed)
                model = models.fit_detector(key, [first], boxes=[marked], **fitting)
            run.keep(_MODEL, to_bytes(model))
            run.commit(None)
        if save_model:
            save(save_model, model)

        pictures = ImageStream(sources, 2, sees_color(model), 1, quiet, run)
        drawings = Overlays(overlays, pictures, [*sources, out, save_model])
        for name, picture, found in parse_all(model, pictures, search):
            own = marked if name == names[0] else marked[:0]
            objects, flags = _with_marked(found.objects, own, kind)
            pictures.counts["objects"] += len(objects)
            table = object_table(name_from(out, name), objects)
            run.write_rows(table | {"marked": flags or [None]})
            title = f"{valid_text(name)}: {counted(len(objects), 'object')}"
            title += f", with the {len(own)} marked" if len(own) else ""
            tqdm.write(title, file=sys.stderr)
            outlines = [
                x.corners for x, is_marked in zip(objects, flags, strict=True) if not is_marked
            ]
            drawings.write(name, found_boxes, picture, outlines, own, title)
    if pictures.done > 1:
        total = counted(pictures.counts["objects"], "object")
        print(f"{total} in {pictures.done:,} pictures", file=sys.stderr)
    pictures.finish()


def _with_marked(
    objects: Sequence[Node], marked: Float[np.ndarray, "box 4"], kind: str
) -> tuple[list[Node], list[int | None]]:
    """The marked objects and then the others, and which are which.

    A marked one keeps the user's box. It has the score of the model's match, if there is one.
    """
    overlaps, own = box_overlaps(marked, np.array([x.box for x in objects])), []
    for box, row in zip(marked, overlaps, strict=True):
        score: Any = objects[row.argmax()].score if (row >= _SAME_OBJECT).any() else None
        center = tuple((box[:2] + (box[2:] - 1) / 2).tolist())
        own.append(Node(kind, score, tuple(box.tolist()), center, scale=1.0, parts={}))
    others = [
        x for x, column in zip(objects, overlaps.T, strict=True) if (column < _SAME_OBJECT).all()
    ]
    return own + others, [*[1] * len(own), *[0] * len(others)]
