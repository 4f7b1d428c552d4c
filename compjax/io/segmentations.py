"""Files of labels: read as the numbers that they hold, and written on their image's grid."""

import io
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image

from compjax.io.folders import images_in
from compjax.io.geometry import Geometry
from compjax.io.label_images import read_label_image
from compjax.io.lazy import LazySequence, chained, subset
from compjax.io.mrc import write_mrc
from compjax.io.nifti import write_nifti
from compjax.io.pairing import partners
from compjax.io.pictures import decoding
from compjax.io.resampling import labels_on_grid
from compjax.io.sources import NamedImages, read_images, source_files
from compjax.io.stacks import stack_format, volume_count
from compjax.io.tiff import TiffPlanes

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
    files = source_files([*sources, *label_sources])
    if ndim == 2 and {stack_format(x) == "NIfTI" and volume_count(x) for x in files} == {1}:
        return _by_slice(sources, label_sources)
    names, images = read_images(sources, ndim=ndim, color=color, lazy=True)
    label_names, labels = map(chained, zip(*_label_files(label_sources, ndim), strict=True))
    if [x.is_dir() for x in (*sources, *label_sources)] == [False, False]:
        # Two files that the user names belong together, whatever they are called.
        sides = (names, sources[0]), (label_names, label_sources[0])
        stems = [[(x, x.removeprefix(str(file))) for x in side] for side, file in sides]
    else:
        folder_for_each = len({Path(name).name for name in names}) < len(names)
        stems = [_stems(side, folder_for_each) for side in (names, label_names)]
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
                TiffPlanes(path)  # It refuses a file that is cut off.
                stack = tifffile.imread(path)
            pages = list(stack) if stack.ndim > ndim else [stack]
            names = [f"{path}[{index}]" for index in range(len(pages))]
            yield NamedImages(names if len(pages) > 1 else [str(path)], pages)
        elif path.suffix.lower() in Image.registered_extensions() and not stack_format(path):
            yield NamedImages([str(path)], LazySequence(partial(_levels, path), range(1)))
        else:
            yield read_images([path], ndim=ndim, lazy=True)


def _levels(path: Path, _: int) -> np.ndarray:
    return read_label_image(path, path)


def _by_slice(sources: Sequence[Path], label_sources: Sequence[Path]) -> Segmented:
    """The slices of NIfTI volumes. Labels may be cut another way, so they are regridded whole."""
    names, images = read_images(sources, lazy=True)
    volumes = read_segmented(sources, label_sources, 3)

    @lru_cache(1)
    def regridded(volume: int) -> np.ndarray:
        image, labels = volumes.images[volume], volumes.labels[volume]
        try:
            return labels_on_grid(labels, image, 3)
        except ValueError as error:
            raise ValueError(f"{volumes.names[volume]}: {error}") from error

    files = groupby(name.rpartition("[")[0] for name in names)
    places = [(volume, x) for volume, (_, own) in enumerate(files) for x, _ in enumerate(own)]
    labels = LazySequence(lambda x: regridded(places[x][0])[..., places[x][1]], range(len(names)))
    return Segmented(names, chained([images]), labels)


def _stems(names: Sequence[str], with_folders: bool) -> list[tuple[str, str]]:
    """Each name, and its file's without the ending but with the place in it."""
    folders = [f"{Path(name).parent.name} " * with_folders for name in names]
    stems = (_ENDING.sub("", Path(name).name, count=1) for name in names)
    return [(name, folder + stem) for name, folder, stem in zip(names, folders, stems, strict=True)]
