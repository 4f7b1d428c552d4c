"""Writing images of one size to a `.npy`, TIFF, MRC or NIfTI file, a block at a time."""

import gzip
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile
from jaxtyping import ArrayLike, Float

from compjax.io.atomic import replacing
from compjax.io.stacks import import_nibabel, stack_format

_ENDINGS = (".npy", ".tif", ".tiff", ".mrc", ".mrcs", ".nii", ".nii.gz")
_NIFTI1_LONGEST_AXIS = 2**15 - 1

Stacked = Float[np.ndarray, "image *shape"]


def check_writable(path: Path, ndim: int, channels: int = 1) -> None:
    """Refuse a file whose format cannot hold images of `ndim` spatial axes and `channels`."""
    if not path.name.lower().endswith(_ENDINGS):
        raise ValueError(f"{path}: a stack's name should end in {', '.join(_ENDINGS)}")
    format = stack_format(path)
    if format and ndim not in (2, 3):
        raise ValueError(f"{path}: {format} cannot hold {ndim}-D images; use .npy")
    if format and channels != 1 and (format, channels) != ("TIFF", 3):
        raise ValueError(f"{path}: {format} cannot hold {channels} channels; use .npy")
    if format == "NIfTI":
        import_nibabel(path)


def write_stack(path: Path, images: Float[ArrayLike, "image *shape"], ndim: int) -> None:
    """Write images as float32, in the format that the file's name ends in."""
    with stack_writer(path, ndim) as append:
        append(images)


@contextmanager
def stack_writer(path: Path, ndim: int) -> Iterator[Callable[[ArrayLike], None]]:
    """Yield a function that appends images. `path` is replaced if the block succeeds.

    Each format's header states the number of images, so they wait in a nameless file beside it.
    """
    shapes: list[tuple[int, ...]] = []
    with replacing(path) as scratch, tempfile.TemporaryFile(dir=scratch.parent) as spool:

        def append(images: ArrayLike) -> None:
            block = np.ascontiguousarray(images, np.float32)
            channels = block.shape[-1] if block.ndim > ndim + 1 else 1
            check_writable(path, ndim, channels)
            shapes.append(block.shape if channels > 1 else block.shape[: ndim + 1])
            if shapes[-1][1:] != shapes[0][1:]:
                raise ValueError(f"{path}: cannot hold both grey and colour images")
            spool.write(block.tobytes())

        yield append
        spool.flush()
        shape = (sum(x[0] for x in shapes), *shapes[0][1:])
        write = _WRITERS[stack_format(path)]
        write(scratch, np.memmap(spool, np.float32, "r", shape=shape), ndim, path)


def _write_npy(scratch: Path, stack: Stacked, ndim: int, path: Path) -> None:
    with scratch.open("wb") as file:
        np.save(file, stack)


def _write_tiff(scratch: Path, stack: Stacked, ndim: int, path: Path) -> None:
    # Left to guess, tifffile takes a stack of three or four images for one in colour.
    is_rgb = stack.ndim > ndim + 1
    axes = ("IYX" if ndim == 2 else "IZYX") + "S" * is_rgb
    photometric = "rgb" if is_rgb else "minisblack"
    tifffile.imwrite(scratch, stack, photometric=photometric, metadata={"axes": axes})


def _write_mrc(scratch: Path, stack: Stacked, ndim: int, path: Path) -> None:
    import mrcfile

    data = stack[0] if ndim == 3 and len(stack) == 1 else stack
    with mrcfile.new_mmap(scratch, data.shape, mrc_mode=2, overwrite=True) as mrc:
        mrc.data[:] = data
        if ndim == 2:
            mrc.set_image_stack()
        mrc.voxel_size = 1.0
        # An image at a time, since `update_header_stats` makes a copy of the whole stack.
        mean = stack.mean(dtype=np.float64)
        variance = np.mean([np.square(image - mean).mean() for image in stack])
        mrc.header.dmin, mrc.header.dmax = stack.min(), stack.max()
        mrc.header.dmean, mrc.header.rms = mean, np.sqrt(variance)


def _write_nifti(scratch: Path, stack: Stacked, ndim: int, path: Path) -> None:
    nibabel = import_nibabel(path)
    data = stack[0] if len(stack) == 1 else np.moveaxis(stack, 0, -1)
    is_long = max(data.shape) > _NIFTI1_LONGEST_AXIS
    image = (nibabel.Nifti2Image if is_long else nibabel.Nifti1Image)(data, np.eye(4))
    with scratch.open("wb") as file:
        if path.suffix.lower() != ".gz":
            image.to_stream(file)
            return
        with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed:
            image.to_stream(packed)


_WRITERS = {None: _write_npy, "TIFF": _write_tiff, "MRC": _write_mrc, "NIfTI": _write_nifti}
