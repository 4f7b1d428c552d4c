"""Reading scientists' stacks: multi-page TIFF, MRC and NIfTI."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compjax.io.lazy import LazySequence
from compjax.io.mrc import mrc_volume_count, open_mrc
from compjax.io.nifti import nifti_volume_count, open_nifti
from compjax.io.pictures import decoding, read_image
from compjax.io.samples import check_values, grey_or_rgb
from compjax.io.tiff import TiffPlanes, is_tiff

SUFFIXES = {
    "TIFF": (".tif", ".tiff", ".btf"),
    "MRC": (".mrc", ".mrcs", ".map", ".rec", ".st", ".mrc.gz", ".mrcs.gz", ".map.gz"),
    "NIfTI": (".nii", ".nii.gz"),
}

Stack = np.ndarray | Sequence[np.ndarray]


def stack_format(path: Path) -> str | None:
    """The key of `SUFFIXES` that a file's name ends in, if any."""
    name = path.name.lower()
    return next((format for format, ends in SUFFIXES.items() if name.endswith(ends)), None)


def open_stack(path: Path, ndim: int, color: bool) -> Stack:
    """The images of a file of a `stack_format`. Only its headers are read, unless it is gzipped."""
    with path.open("rb") as file:  # Python's errors name the path; a library's may not.
        has_pages = is_tiff(file)
    if stack_format(path) != "TIFF":
        _check_ndim(path, ndim)
        return (open_mrc if stack_format(path) == "MRC" else open_nifti)(path, ndim)
    if has_pages:
        with decoding(path):
            planes = TiffPlanes(path)
        if len(planes) > 1:
            return _open_tiff(path, planes, ndim, color)
    return LazySequence(lambda _: read_image(path, color=color), range(1))


def salvage_tiff(path: Path, color: bool) -> Stack | None:
    """The images that are left of a TIFF that is cut off; None for any other file."""
    with path.open("rb") as file, decoding(path):
        planes = TiffPlanes(path, salvage=True) if is_tiff(file) else None
    return _open_tiff(path, planes, 2, color) if planes and planes.is_cut_off else None


def volume_count(path: Path) -> int:
    """How many volumes a file's header says that it holds: none, if its images are flat."""
    if stack_format(path) == "NIfTI":
        return nifti_volume_count(path)
    return mrc_volume_count(path) if stack_format(path) == "MRC" else 0


def _open_tiff(path: Path, planes: TiffPlanes, ndim: int, color: bool) -> Stack:
    _check_ndim(path, ndim)
    with decoding(path):
        layout = planes.layout(ndim)

    def read_slice(channels: np.ndarray) -> np.ndarray:
        # Stretching each plane by its own range would lose how bright they are beside each other.
        bands = [planes.read(plane, stretch=False) for plane in channels]
        if len(bands) == 1:
            return grey_or_rgb(bands[0], color)
        return np.stack([grey_or_rgb(channel, False) for channel in bands], axis=-1)

    def read(index: int) -> np.ndarray:
        with decoding(f"{path}[{index}]" if len(layout) > 1 else path):
            if ndim == 2:
                return read_slice(layout[index])
            first = read_slice(layout[index, 0])
            check_values(first.size * layout.shape[1])
            slices = [first, *map(read_slice, layout[index, 1:])]
            if len({x.shape for x in slices}) > 1:
                raise ValueError("its pages differ in size, so they are no volume")
            return np.stack(slices)

    return LazySequence(read, range(len(layout)))


def _check_ndim(path: Path, ndim: int) -> None:
    if ndim not in (2, 3):
        raise ValueError(f"{path}: holds images or volumes, where {ndim}-D arrays are expected")
