"""Reading scientists' stacks: multi-page TIFF, MRC and NIfTI."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from compjax.io.lazy import LazySequence
from compjax.io.pictures import decoding, read_image
from compjax.io.samples import grey_or_rgb
from compjax.io.tiff import TiffPlanes, is_tiff

SUFFIXES = {
    "TIFF": (".tif", ".tiff", ".btf"),
    "MRC": (".mrc", ".mrcs", ".map", ".rec", ".st", ".mrc.gz", ".mrcs.gz", ".map.gz"),
    "NIfTI": (".nii", ".nii.gz"),
}
MAX_STACKED_VALUES = 2**28

Stack = np.ndarray | Sequence[np.ndarray]


def stack_format(path: Path) -> str | None:
    """The key of `SUFFIXES` that a file's name ends in, if any."""
    name = path.name.lower()
    return next((format for format, ends in SUFFIXES.items() if name.endswith(ends)), None)


def open_stack(path: Path, ndim: int, color: bool) -> Stack:
    """The images of a file of a `stack_format`. Only its headers are read, unless it is gzipped."""
    with path.open("rb") as file:  # Python's errors name the path; a library's may not.
        has_pages = is_tiff(file)
    if stack_format(path) == "MRC":
        return _open_mrc(path, ndim)
    if stack_format(path) == "NIfTI":
        return _open_nifti(path, ndim)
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
        shape = _nifti_shape(path, _load_nifti(path))
        return shape[3] if shape[2] > 1 else 0
    if stack_format(path) != "MRC" or ".mrcs" in path.name.lower():
        return 0
    import mrcfile

    with decoding(path, "MRC file"), mrcfile.open(path, permissive=True, header_only=True) as mrc:
        header = mrc.header
    if mrcfile.utils.spacegroup_is_volume_stack(header.ispg):
        return int(header.nz // max(header.mz, 1))
    return int(header.ispg != mrcfile.constants.IMAGE_STACK_SPACEGROUP and header.nz > 1)


def import_nibabel(path: Path) -> ModuleType:
    """The optional library that `path` needs."""
    try:
        import nibabel
    except ImportError:
        raise ValueError(
            f"{path}: NIfTI needs nibabel; pip install 'compjax[nifti]' or 'compjax[all]'"
        ) from None
    return nibabel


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
            _check_values(first.size * layout.shape[1])
            slices = [first, *map(read_slice, layout[index, 1:])]
            if len({x.shape for x in slices}) > 1:
                raise ValueError("its pages differ in size, so they are no volume")
            return np.stack(slices)

    return LazySequence(read, range(len(layout)))


def _open_mrc(path: Path, ndim: int) -> Stack:
    import mrcfile

    _check_ndim(path, ndim)
    opener = mrcfile.open if path.suffix.lower() == ".gz" else mrcfile.mmap
    # Microscopes' software often leaves the header's stamps out, and a strict reading refuses that.
    with decoding(path, "MRC file"), opener(path, permissive=True) as mrc:
        if mrc.data is None or not mrc.data.size:
            raise ValueError("it is cut off, or its header is damaged")
        data = mrc.data
        if isinstance(data, np.memmap):  # mrcfile's own map ends with this block.
            data = np.memmap(path, data.dtype, "r", data.offset, data.shape)
    if data.ndim < ndim:
        raise ValueError(f"{path}: holds one 2-D image, where volumes are expected")
    if data.ndim > ndim + 1:
        raise ValueError(f"{path}: holds {len(data)} volumes, where 2-D images are expected")
    stack = data.reshape(-1, *data.shape[-ndim:])
    if stack.dtype.isnative:
        return stack
    return LazySequence(lambda index: _native(stack[index]), range(len(stack)))


def _open_nifti(path: Path, ndim: int) -> Stack:
    _check_ndim(path, ndim)
    image = _load_nifti(path)
    *sides, count = _nifti_shape(path, image)
    if ndim == 3 and sides[2] == 1:
        raise ValueError(f"{path}: holds 2-D images, where volumes are expected")
    if ndim == 2 and min(sides[2], count) > 1:
        raise ValueError(f"{path}: holds {count} volumes, where 2-D images are expected")
    shape = (*sides, count) if ndim == 3 else (*sides[:2], sides[2] * count)

    @cache
    def voxels() -> Any:
        proxy = image.dataobj.reshape(shape)
        # A gzipped file cannot seek, and would be unpacked from its start for every image.
        return np.asarray(proxy) if path.suffix.lower() == ".gz" else proxy

    def read(index: int) -> np.ndarray:
        with decoding(path, "NIfTI file"):
            _check_values(math.prod(shape[:-1]))
            return _native(voxels()[..., index])

    return LazySequence(read, range(shape[-1]))


def _load_nifti(path: Path) -> Any:
    nibabel = import_nibabel(path)
    with decoding(path, "NIfTI file"):
        return nibabel.load(path, mmap=False)


def _nifti_shape(path: Path, image: Any) -> tuple[int, ...]:
    """The three sides, and the number of volumes."""
    if image.get_data_dtype().names or math.prod(image.shape[4:]) > 1:
        raise ValueError(f"{path}: its voxels are colours or vectors; save each part by itself")
    if not math.prod(image.shape):
        raise ValueError(f"{path}: holds no voxels")
    return (*image.shape, 1, 1, 1)[:4]


def _native(values: np.ndarray) -> np.ndarray:
    """JAX refuses the other byte order."""
    return np.array(values, values.dtype.newbyteorder("="), order="C")


def _check_ndim(path: Path, ndim: int) -> None:
    if ndim not in (2, 3):
        raise ValueError(f"{path}: holds images or volumes, where {ndim}-D arrays are expected")


def _check_values(count: int) -> None:
    if count > MAX_STACKED_VALUES:
        raise ValueError(f"an image of {count:,} values is over {MAX_STACKED_VALUES:,}")
