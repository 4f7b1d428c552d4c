"""Files of labels: read as the numbers that they hold, and written on their image's grid."""

import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from PIL import Image, ImageOps

from compjax.io.folders import images_in
from compjax.io.geometry import Geometry
from compjax.io.lazy import LazySequence, chained, subset
from compjax.io.mrc import write_mrc
from compjax.io.nifti import write_nifti
from compjax.io.pairing import partners
from compjax.io.pictures import decoding
from compjax.io.sources import NamedImages, read_images
from compjax.io.stacks import stack_format

ENDINGS = (".nii.gz", ".nii", ".mrc", ".npy", ".png", ".tif", ".tiff")

_ENDING = re.compile(r"\.\w+(\.gz)?(?=$|[:\[])", re.IGNORECASE)


class Segmented(NamedTuple):
    """Images with their names, and the segmentation of each. Both are read on demand."""

    names: Sequence[str]
    images: Sequence[np.ndarray]
    labels: Sequence[np.ndarray]


def read_segmented(
    sources: Sequence[Path], label_sources: Sequence[Path], ndim: int, color: bool = False
) -> Segmented:
    """Pair images with segmentations by name. As many folders of each go one with one."""
    if len(sources) == len(label_sources) > 1 and all(x.is_dir() for x in sources):
        pairs = zip(sources, label_sources, strict=True)
        parts = [read_segmented([own], [labels], ndim, color) for own, labels in pairs]
        return Segmented(*map(chained, zip(*parts, strict=True)))
    names, images = read_images(sources, ndim=ndim, color=color, lazy=True)
    label_names, labels = map(chained, zip(*_label_files(label_sources, ndim), strict=True))
    # Two files that the user names belong together, whatever they are called.
    is_pair = [x.is_dir() for x in (*sources, *label_sources)] == [False, False]
    stems = [
        [(name, name.removeprefix(str(own[0])) if is_pair else _stem(name)) for name in side]
        for side, own in ((names, sources), (label_names, label_sources))
    ]
    return Segmented(names, chained([images]), subset(labels, partners(*stems)))


def ending_of(path: Path) -> str | None:
    """The one of `ENDINGS` that a name has."""
    return next((x for x in ENDINGS if path.name.lower().endswith(x)), None)


def segmentation_bytes(
    path: Path, labels: np.ndarray, source: Path, geometry: Geometry | None
) -> bytes:
    """The file `path` of some labels. NIfTI and MRC lie where the image of `source` does."""
    small = np.result_type(*map(np.min_scalar_type, (labels.min(), labels.max())))
    labels, ending, file = np.asarray(labels, small), ending_of(path), io.BytesIO()
    if ending == ".png" and (labels.ndim != 2 or small not in (np.uint8, np.uint16)):
        raise ValueError(f"{path}: PNG holds only 2-D labels from 0 to 65,535; use .npy")
    if stack_format(path) == "NIfTI":
        like = source if stack_format(source) == "NIfTI" else None
        write_nifti(file, path, labels[None], geometry, like)
    elif ending == ".mrc":  # Programs disagree on the sign of its bytes.
        write_mrc(file, labels[None].astype("i2" if np.can_cast(small, "i2") else "f4"), geometry)
    elif ending == ".png":
        Image.fromarray(labels).save(file, "PNG")
    elif ending == ".npy":
        np.save(file, labels)
    else:
        tifffile.imwrite(file, labels, photometric="minisblack")
    return file.getvalue()


def _label_files(sources: Sequence[Path], ndim: int) -> Iterator[NamedImages]:
    """The labels in each file. A picture gives its levels or its indices."""
    for path in (x for own in sources for x in (images_in(own) if own.is_dir() else [own])):
        if stack_format(path) == "TIFF":
            with decoding(path):
                stack = tifffile.imread(path)
            pages = list(stack) if stack.ndim > ndim else [stack]
            names = [f"{path}[{index}]" for index in range(len(pages))]
            yield NamedImages(names if len(pages) > 1 else [str(path)], pages)
        elif path.suffix.lower() in Image.registered_extensions() and not stack_format(path):
            yield NamedImages([str(path)], LazySequence(partial(_levels, path), range(1)))
        else:
            yield read_images([path], ndim=ndim, lazy=True)


def _levels(path: Path, _: int) -> Any:
    with decoding(path), Image.open(path) as picture:
        return np.asarray(ImageOps.exif_transpose(picture))


def _stem(name: str) -> str:
    """A file's name without its folders and its ending, but with the place in it."""
    return _ENDING.sub("", Path(name).name, count=1)
