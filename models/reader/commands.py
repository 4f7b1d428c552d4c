"""The reader on the command line."""

from typing import Any

import numpy as np

from compjax import io, models
from compjax.commands.destinations import check_destinations
from compjax.commands.evaluation import Evaluation, Report, for_each, worst_first
from compjax.commands.labelled import read_rows
from compjax.commands.output import counted
from compjax.commands.registry import draw, judge
from compjax.commands.training import fit_and_save, read_photos
from compjax.figures.mistakes import Marks, Mistake
from compjax.io.annotations.rows import files_behind, picture_rows
from compjax.models.reader.flags import ReaderFlags
from compjax.models.reader.plots import glyphs as draw_glyphs


def reader(flags: ReaderFlags) -> None:
    """`compjax train reader`."""
    singles = io.read_annotations(flags.examples) if flags.examples else None
    rows = read_rows(flags.table, flags.folder, flags.split) if flags.table else None
    named = [file for x in (singles, rows) if x for file in files_behind(x)]
    check_destinations(flags.out, inputs=[flags.background, *named, *(flags.fonts or ())])
    glyphs: dict[str, list[Any]] = {}
    if singles:
        for character, picture in zip(singles.texts("text"), singles.pictures(), strict=True):
            glyphs.setdefault(character, []).append(picture)
    options: dict[str, Any] = {
        "alphabet": flags.alphabet,
        "format": flags.formats or None,
        "fonts": flags.fonts or None,
    }
    options |= {"examples": glyphs, "background": read_photos(flags.background)}
    names, *data = (rows.names, rows.pictures(), rows.texts("text")) if rows else ([], None, None)
    fit_and_save(
        models.fit_reader, flags.out, flags.seed, names, *data, progress=not flags.quiet, **options
    )


draw.register(models.Reader, draw_glyphs)


@judge.register
def _judge(model: models.Reader, job: Evaluation) -> Report:
    """The share of texts read wholly right, among as many best plates as a picture has rows."""
    rows = job.rows("a reader")
    texts, labelled = ["".join(x.split()) for x in rows.texts("text")], rows.by_picture()
    by_picture = [[texts[index] for index in own] for own in picture_rows(rows)]
    names = [f"{rows.path} ({file})" for file in labelled.files]
    parses = for_each(
        names, labelled.pictures, lambda _, x: model.parse(x, **job.search), job.quiet
    )

    wrong, stated = [], []
    for index, (found, own) in enumerate(zip(parses, by_picture, strict=True)):
        plates = found.objects[: len(own)]
        stated += [plate.probability or 0 for plate in plates]
        misread = iter([plate for plate in plates if plate.text not in own])
        for text in (x for x in own if x not in [plate.text for plate in plates]):
            if plate := next(misread, None):
                caption = f"{text}\nread as {plate.text}, p = {plate.probability:.2f}"
                box, weight = np.array(plate.box), plate.probability or 0
                wrong.append((weight, Mistake(index, caption, Marks(box), focus=box)))
            else:
                wrong.append((0, Mistake(index, f"{text}\nnot found")))
    right, mean = 1 - len(wrong) / len(texts), sum(stated) / len(texts)
    summary = [
        f"{right:.1%} of {counted(len(texts), 'text')} read wholly right",
        f"The mean stated probability is {mean:.1%}",
    ]
    header = ["label", "texts", "accuracy", "stated_probability"]
    table, files = [["all", len(texts), right, mean]], [file.name for file in labelled.files]
    return Report(summary, header, table, worst_first(wrong), labelled.pictures, files)
