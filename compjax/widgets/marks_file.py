"""A finder's marks as a table of annotations, which `compjax train detector` reads."""

import hashlib
import io
import os
import warnings
from pathlib import Path

import numpy as np
import tifffile

from compjax.commands.arguments import naming
from compjax.core.images import as_rgb
from compjax.io import Annotations, NamedImages
from compjax.io.annotations.columns import BOX_COLUMNS
from compjax.io.atomic import replacing
from compjax.io.cells import csv_line
from compjax.models.detector.teaching import Mark, Marks
from compjax.widgets.album import Album
from compjax.widgets.marking import are_too_small, checked_marks, joined

COLUMNS = ["file", "label", *BOX_COLUMNS, "unlike", "exhaustive"]


def write_marks(path: Path, album: Album, marks: Marks) -> None:
    """A row for each mark, and one for each picture that has none. Arrays go in a folder beside."""
    folder = path.resolve().parent
    files = album.files or _written(folder / f"{path.stem}.pictures", album)
    by_picture: list[list[Mark]] = [[] for _ in files]
    for mark in marks:
        by_picture[mark.picture].append(mark)
    rows: list[list] = [COLUMNS]
    for file, own in zip(map(Path, files), by_picture, strict=True):
        name = named_from(folder, file.parent.resolve() / file.name)
        cells = [[x.label, *x.box, int(x.label is None)] for x in own]
        rows += [[name, *x, 0] for x in cells or [[None] * 6]]
    with replacing(path) as scratch:
        scratch.write_text("".join(map(csv_line, rows)), encoding="utf-8", newline="")


def named_from(folder: Path, file: Path) -> str:
    """A file's name from a folder, so that the two can be moved together."""
    return (Path(os.path.relpath(file, folder)) if file.drive == folder.drive else file).as_posix()


def pictures_of(table: Annotations) -> NamedImages:
    """Those that some annotations name, to be read when they are wanted."""
    found = table.by_picture(color=True)
    return NamedImages(list(map(str, found.files)), found.pictures)


def marks_of(table: Annotations, album: Album) -> Marks:
    """The boxes of some annotations. An object that has only points is left out."""
    found, marks = table.by_picture(), []
    with naming([f"{table.path} ({x})" for x in found.files]):
        for index, (boxes, labels) in enumerate(zip(found.boxes, found.labels, strict=True)):
            for row in np.flatnonzero(np.isfinite(boxes).all(axis=1) & ~are_too_small(boxes)):
                marks += checked_marks(album, index, boxes[[row]], labels[row])
            marks += checked_marks(album, index, found.unlike[index], None)
    if count := sum(are_too_small(x).sum() for x in found.boxes):
        warnings.warn(f"{table.path}: skipped {count} boxes that are too small", stacklevel=3)
    return joined((), marks)


def _written(folder: Path, album: Album) -> list[str]:
    """A file's name holds a hash of its contents, so it replaces none that another table needs."""
    files = []
    for index, picture in enumerate(album):
        pixels, tiff = picture[..., 0] if picture.shape[2] == 1 else as_rgb(picture), io.BytesIO()
        pixels = pixels if pixels.dtype in (np.uint8, np.uint16) else pixels.astype(np.float32)
        tifffile.imwrite(tiff, pixels, photometric="rgb" if pixels.ndim == 3 else "minisblack")
        files.append(folder / f"{index}-{hashlib.sha256(tiff.getvalue()).hexdigest()[:8]}.tif")
        with replacing(files[-1]) as scratch:
            scratch.write_bytes(tiff.getvalue())
    return list(map(str, files))
