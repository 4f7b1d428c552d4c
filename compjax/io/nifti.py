"""NIfTI files: their voxels, and where those lie in the scanner."""

import gzip
import math
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np
from jaxtyping import Shaped

from compjax.io.geometry import ANGSTROM, Geometry, located
from compjax.io.lazy import LazySequence
from compjax.io.pictures import decoding
from compjax.io.samples import check_values

_NIFTI1_LONGEST_AXIS = 2**15 - 1
_SPACE_UNITS = {1: "meter", 2: "mm", 3: "micron"}  # By the three lowest bits of `xyzt_units`.


def import_nibabel(path: Path) -> ModuleType:
    """The optional library that `path` needs."""
    try:
        import nibabel
    except ImportError:
        raise ValueError(
            f"{path}: NIfTI needs nibabel; pip install 'compjax[nifti]' or 'compjax[all]'"
        ) from None
    return nibabel


def open_nifti(path: Path, ndim: int) -> LazySequence:
    """Its volumes, or the slices along the last axis of its one volume."""
    image = _load(path)
    *sides, count = _shape(path, image)
    if ndim == 3 and sides[2] == 1:
        raise ValueError(f"{path}: holds 2-D images, where volumes are expected")
    if ndim == 2 and min(sides[2], count) > 1:
        raise ValueError(f"{path}: holds {count} volumes, where 2-D images are expected")
    shape = (*sides, count) if ndim == 3 else (*sides[:2], sides[2] * count)
    geometry = _geometry(path, image, ndim)

    @cache
    def voxels() -> Any:
        proxy = image.dataobj.reshape(shape)
        # A gzipped file cannot seek, and would be unpacked from its start for every image.
        return np.asarray(proxy) if path.suffix.lower() == ".gz" else proxy

    def read(index: int) -> np.ndarray:
        with decoding(path, "NIfTI file"):
            check_values(math.prod(shape[:-1]))
            values = voxels()[..., index]
        affine = geometry.affine.copy()
        affine[:, 3] += affine[:, 2] * (index if ndim == 2 and count == 1 else 0)
        native = np.array(values, values.dtype.newbyteorder("="), order="C")  # As JAX needs.
        return located(native, replace(geometry, affine=affine))

    return LazySequence(read, range(shape[-1]))


def nifti_volume_count(path: Path) -> int:
    """How many volumes its header says that it holds: none, if its images are flat."""
    shape = _shape(path, _load(path))
    return shape[3] if shape[2] > 1 else 0


def write_nifti(
    file: BinaryIO,
    path: Path,
    stack: Shaped[np.ndarray, "image *shape"],
    geometry: Geometry | None,
    like: Path | None = None,
) -> None:
    """Write images along the last axis. With no geometry, the file states no orientation.

    `path` is the name that the file will have. `like` is a NIfTI file on the same voxels, the rest
    of whose header is kept.
    """
    nibabel = import_nibabel(path)
    data = stack[0] if len(stack) == 1 else np.moveaxis(stack, 0, -1)
    if like and geometry:
        source = _load(like)
        affine = geometry.affine if geometry.space else None
        image = type(source)(data, affine, source.header, dtype=data.dtype)
        image.header["cal_min"] = image.header["cal_max"] = 0  # The source's range of grey.
    else:
        is_long = max(data.shape) > _NIFTI1_LONGEST_AXIS
        kind = nibabel.Nifti2Image if is_long else nibabel.Nifti1Image
        image = kind(data, None, dtype=data.dtype)
        if geometry:
            _state(image, geometry)
    if path.suffix.lower() != ".gz":
        image.to_stream(file)
        return
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed:
        image.to_stream(packed)


def _state(image: Any, geometry: Geometry) -> None:
    across = [axis for axis in range(3) if axis not in geometry.order]
    affine = geometry.affine[:, [*geometry.order, *across, 3]]
    image.header.set_qform(affine, geometry.space)
    image.header.set_sform(affine, geometry.space)
    image.header.set_xyzt_units("unknown" if geometry.unit == ANGSTROM else geometry.unit)


def _load(path: Path) -> Any:
    nibabel = import_nibabel(path)
    with decoding(path, "NIfTI file"):
        return nibabel.load(path, mmap=False)


def _shape(path: Path, image: Any) -> tuple[int, ...]:
    """The three sides, and the number of volumes."""
    if image.get_data_dtype().names or math.prod(image.shape[4:]) > 1:
        raise ValueError(f"{path}: its voxels are colours or vectors; save each part by itself")
    if not math.prod(image.shape):
        raise ValueError(f"{path}: holds no voxels")
    return (*image.shape, 1, 1, 1)[:4]


def _geometry(path: Path, image: Any, ndim: int) -> Geometry:
    header = image.header
    space = int(header["sform_code"] or header["qform_code"])
    affine = image.affine if space else np.diag([*header["pixdim"][1:4].astype(float), 1])
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :ndim]) < ndim:
        raise ValueError(f"{path}: its header's affine is damaged, and places no voxels")
    unit = _SPACE_UNITS.get(int(header["xyzt_units"]) & 7, "unknown")
    return Geometry(affine, tuple(range(ndim)), unit, space)
