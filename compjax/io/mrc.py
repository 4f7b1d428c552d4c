"""MRC files: their voxels, and the size and order of those."""

from pathlib import Path
from typing import Any, BinaryIO

import mrcfile
import mrcfile.dtypes
import numpy as np
from jaxtyping import Shaped

from compjax.io.geometry import ANGSTROM, Geometry, MappedScan, located, nearest_axes
from compjax.io.lazy import LazySequence
from compjax.io.pictures import decoding

_USUAL_ORDER = (2, 1, 0)  # Sections lie along z, rows along y, and columns along x.
_IMAGES, _VOLUME, _VOLUMES = 0, 1, 401  # The space groups that say what a file holds.
_IMOD_STAMP, _IMOD_STAMP_AT, _IMOD_SIGNED_BYTES = 1146047817, 152, 1
_MRC_2014 = range(20140, 20150)


def open_mrc(path: Path, ndim: int) -> Any:
    """Its images or volumes, mapped unless the file is gzipped."""
    opener = mrcfile.open if path.suffix.lower() == ".gz" else mrcfile.mmap
    # Microscopes' software often leaves the header's stamps out, and a strict reading refuses that.
    with decoding(path, "MRC file"), opener(path, permissive=True) as mrc:
        if mrc.data is None or not mrc.data.size:
            raise ValueError("it is cut off, or its header is damaged")
        data, geometry = mrc.data, _geometry(mrc.header, ndim)
        dtype = np.uint8 if _has_unsigned_bytes(mrc.header) else data.dtype
        if isinstance(data, np.memmap):  # mrcfile's own map ends with this block.
            data = MappedScan(path, dtype, "r", data.offset, data.shape)
        else:
            data = located(data.view(dtype), geometry)
    if data.ndim < ndim:
        raise ValueError(f"{path}: holds one 2-D image, where volumes are expected")
    if data.ndim > ndim + 1:
        raise ValueError(f"{path}: holds {len(data)} volumes, where 2-D images are expected")
    stack = data.reshape(-1, *data.shape[-ndim:])
    if geometry:
        stack.geometry = geometry
    if stack.dtype.isnative:
        return stack
    native = stack.dtype.newbyteorder("=")  # JAX refuses the other byte order.
    return LazySequence(lambda index: stack[index].astype(native), range(len(stack)))


def mrc_volume_count(path: Path) -> int:
    """How many volumes its header says that it holds: none, if its images are flat."""
    if ".mrcs" in path.name.lower():
        return 0
    with decoding(path, "MRC file"), mrcfile.open(path, permissive=True, header_only=True) as mrc:
        header = mrc.header
    if mrcfile.utils.spacegroup_is_volume_stack(header.ispg):
        return int(header.nz // max(header.mz, 1))
    return int(header.ispg != _IMAGES and header.nz > 1)


def write_mrc(
    file: BinaryIO, stack: Shaped[np.ndarray, "image *shape"], geometry: Geometry | None
) -> None:
    """Write images or volumes. With no geometry, a voxel's size is 1."""
    ndim = stack.ndim - 1
    geometry = geometry or Geometry(np.eye(4), _USUAL_ORDER[-ndim:])
    stack, order, sizes, origin = _as_mrc_lies(stack, geometry)
    header = np.zeros((), mrcfile.dtypes.HEADER_DTYPE).view(np.recarray)
    header.map, header.nversion, header.cellb = b"MAP ", _MRC_2014[1], (90, 90, 90)
    header.machst = mrcfile.utils.machine_stamp_from_byte_order("=")
    header.mode = mrcfile.utils.mode_from_dtype(stack.dtype)
    header.nz, header.ny, header.nx = np.prod(stack.shape[:-2]), *stack.shape[-2:]
    header.ispg = _IMAGES if ndim == 2 else _VOLUME if len(stack) == 1 else _VOLUMES
    header.maps, header.mapr, header.mapc = np.add(order, 1)
    counts = np.array([1, *stack.shape[1:]][-3:])[np.argsort(order)]
    header.mx, header.my, header.mz = counts
    header.cella = tuple(counts * sizes[np.argsort(order)])
    header.origin = tuple(origin)
    mean = stack.mean(dtype=np.float64)
    variance = np.mean([np.square(image - mean).mean() for image in stack])
    header.dmin, header.dmax = stack.min(), stack.max()
    header.dmean, header.rms = mean, np.sqrt(variance)
    # As a stream: mrcfile would hold it all, or map it and crash on a full disk.
    file.write(header.tobytes())
    file.writelines(image.tobytes() for image in stack)


def _geometry(header: Any, ndim: int) -> Geometry | None:
    """None if the header gives no size of voxel."""
    counts = np.array([header.mx, header.my, header.mz], float)
    sizes = np.divide(header.cella.tolist(), counts, out=np.zeros(3), where=counts > 0)
    order = (int(header.maps) - 1, int(header.mapr) - 1, int(header.mapc) - 1)
    order = order if ndim == 3 and sorted(order) == [0, 1, 2] else _USUAL_ORDER
    # Programs that keep a particle's pixel size in a table of their own leave it at 1 here.
    is_unset = ndim == 2 and np.allclose(sizes[:2], 1)
    sizes[2] = sizes[2] if ndim == 3 else sizes[0]
    if is_unset or not (np.isfinite(sizes) & (sizes > 0)).all():
        return None
    starts = np.array([header.nzstart, header.nystart, header.nxstart])[np.argsort(order)]
    origin = np.nan_to_num(header.origin.tolist())
    affine = np.diag([*sizes, 1])
    affine[:3, 3] = origin if origin.any() else starts * sizes
    return Geometry(affine, order[-ndim:], ANGSTROM)


def _has_unsigned_bytes(header: Any) -> bool:
    """As IMOD decides it: by its own flag, or else by the range that the header states."""
    if header.mode != 0:
        return False
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, _IMOD_STAMP_AT)
    if stamp == _IMOD_STAMP:
        return not flags & _IMOD_SIGNED_BYTES
    passes_signed_range = header.dmin + header.dmax >= 128
    return bool(passes_signed_range or (header.dmin >= 0 and header.nversion not in _MRC_2014))


def _as_mrc_lies(
    stack: np.ndarray, geometry: Geometry
) -> tuple[np.ndarray, tuple[int, ...], np.ndarray, np.ndarray]:
    """A stack with no axis that runs backwards; its order, its voxel's sides, and its origin.

    Few programs read any order but the usual, so only a volume that came in another keeps it.
    """
    nearest, signs = map(np.array, nearest_axes(geometry.steps))
    origin = geometry.places(np.subtract(stack.shape[1:], 1) * (signs < 0))
    stack = np.flip(stack, tuple(1 + np.flatnonzero(signs < 0)))
    sizes = np.linalg.norm(geometry.steps, axis=1)
    if geometry.unit == ANGSTROM and len(nearest) == 3:
        return stack, tuple(nearest), sizes, origin
    ranks = np.argsort(-nearest)
    sizes = np.pad(sizes[ranks], (3 - len(ranks), 0), "edge")
    return stack.transpose(0, *(1 + ranks)), _USUAL_ORDER, sizes, origin
