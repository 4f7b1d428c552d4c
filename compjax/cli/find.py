"""`compjax find`."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from compjax import load, models, save
from compjax.cli.flags.applying import FindFlags
from compjax.cli.marks import Marks, read_marks
from compjax.cli.object_table import measure_table, object_table
from compjax.cli.searching import (
    parse_stream,
    search_flags,
)
from compjax.commands.arguments import (
    fit_options,
    naming,
)
from compjax.commands.destinations import check_destinations
from compjax.commands.output import counted, name_from
from compjax.commands.picture_outputs import PictureOutputs, outputs_in, without_results
from compjax.commands.resuming import resumable
from compjax.commands.streaming import ImageStream
from compjax.io.cells import valid_text
from compjax.io.storage import to_bytes
from compjax.plots.parses import marked_parse
from compjax.scenes import Parse

_MODEL = "detector.cjx"


def find(flags: FindFlags) -> None:
    """`compjax find`."""
    sources = without_results(flags.sources)
    check_destinations(
        flags.out, flags.save_model, *outputs_in(flags.overlays, flags.masks), inputs=sources
    )
    fitting = fit_options(flags.front_end, flags.rotations, flags.mirror)
    search = search_flags(flags.scales, None, None, flags.threshold)
    marks, examples = read_marks(sources, flags.like, flags.unlike or ())

    with resumable(flags.context, flags.out, sources) as run:
        if run.records:  # On an accelerator, another fit might differ by rounding.
            model = load(run.kept(_MODEL))
        else:
            fitting |= {"exhaustive": False, "kind": flags.kind, "progress": not flags.quiet}
            fitting |= {"boxes": [own.like for own in marks.values()]}
            fitting |= {"unlike": [own.unlike for own in marks.values()]} if flags.unlike else {}
            with naming(list(marks)):
                model = models.fit_detector(jax.random.key(flags.seed), examples, **fitting)
            run.keep(_MODEL, to_bytes(model))
            run.commit(None)
        if flags.save_model:
            save(flags.save_model, model)

        def parse_one(name: str, picture: np.ndarray) -> Parse:
            own = marks.get(name, Marks())
            return model.parse(picture, like=own.like, unlike=own.unlike, **search)

        pictures = ImageStream(sources, 2, model.color, 1, flags.quiet, run)
        files = PictureOutputs(
            flags.overlays, flags.masks, pictures, [*sources, flags.out, flags.save_model]
        )
        for name, picture, found in parse_stream(pictures, parse_one):
            own = marks.get(name, Marks())
            pictures.counts["objects"] += len(found.objects)
            marked: Any = [int(index < len(own.like)) for index in range(len(found.objects))]
            table = object_table(name_from(flags.out, name), found.objects) | {
                "marked": marked or [None]
            }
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
