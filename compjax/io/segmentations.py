"""Files of labels: read as the numbers that they hold, and written on their image's grid."""

import gzip
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageOps

from compjax.io.atomic import replacing
from compjax.io.pictures import decoding
from compjax.io.sources import read_images, source_files
from compjax.io.stacks import import_nibabel, stack_format

ENDINGS = (".nii.gz", ".nii", ".npy", ".png", ".tif", ".tiff")


def read_segmentations(sources: Sequence[Path], ndim: int) -> list[np.ndarray]:
    """Each array of labels in some files or folders. A picture gives its levels or its indices."""
    found: list[np.ndarray] = []
    for path in source_files(sources):
        if stack_format(path) == "TIFF":
            with decoding(path):
                stack = tifffile.imread(path)
            found += list(stack) if stack.ndim > ndim else [stack]
        elif path.suffix.lower() in Image.registered_extensions() and not stack_format(path):
            with decoding(path), Image.open(path) as picture:
                found.append(np.asarray(ImageOps.exif_transpose(picture)))
        else:
            found += map(np.asarray, read_images(path, ndim=ndim).images)
    return found


def ending_of(path: Path) -> str | None:
    """The one of `ENDINGS` that a name has."""
    return next((x for x in ENDINGS if path.name.lower().endswith(x)), None)


def write_segmentation(path: Path, labels: np.ndarray, source: Path) -> None:
    """Write whole numbers. NIfTI takes its place in the scanner from a `source` that is NIfTI."""
    small = np.result_type(*map(np.min_scalar_type, (labels.min(), labels.max())))
    labels, ending = labels.astype(small), ending_of(path)
    if ending == ".png" and (labels.ndim != 2 or small not in (np.uint8, np.uint16)):
        raise ValueError(f"{path}: PNG holds only 2-D labels from 0 to 65,535; use .npy")
    with replacing(path) as scratch, scratch.open("wb") as file:
        if ending == ".npy":
            np.save(file, labels)
        elif ending == ".png":
            Image.fromarray(labels).save(file, "PNG")
        elif stack_format(path) == "TIFF":
            tifffile.imwrite(file, labels, photometric="minisblack")
        else:
            file.write(_nifti_bytes(path, labels, source))


def _nifti_bytes(path: Path, labels: np.ndarray, source: Path) -> bytes:
    nibabel = import_nibabel(path)
    image = nibabel.Nifti1Image(labels, np.eye(4), dtype=labels.dtype)
    if stack_format(source) == "NIfTI":
        like = nibabel.load(source)
        image = type(like)(labels, like.affine, like.header, dtype=labels.dtype)
        image.header["cal_min"] = image.header["cal_max"] = 0  # The source's range of grey.
    return gzip.compress(image.to_bytes()) if path.suffix.lower() == ".gz" else image.to_bytes()
