"""Writing images of one size to a `.npy`, TIFF, MRC or NIfTI file."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile
from jaxtyping import ArrayLike, Float

from compjax.io.atomic import replacing
from compjax.io.geometry import Geometry
from compjax.io.mrc import write_mrc
from compjax.io.nifti import import_nibabel, write_nifti
from compjax.io.stacks import stack_format

_ENDINGS = (".npy", ".tif", ".tiff", ".mrc", ".mrcs", ".nii", ".nii.gz")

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


def stackable(path: Path, images: Float[ArrayLike, "image *shape"], ndim: int) -> Stacked:
    """Images as `path` will hold them: in float32, and with no axis for a single channel."""
    block = np.asarray(images, np.float32)
    channels = block.shape[-1] if block.ndim > ndim + 1 else 1
    check_writable(path, ndim, channels)
    return block if channels > 1 else block.reshape(block.shape[: ndim + 1])


def write_stack(
    path: Path,
    images: Float[ArrayLike, "image *shape"],
    ndim: int,
    geometry: Geometry | None = None,
) -> None:
    """Write images in the format that the file's name ends in. They may be mapped from a file."""
    stack = stackable(path, images, ndim)
    with replacing(path) as scratch, scratch.open("wb") as file:
        if stack_format(path) == "MRC":
            write_mrc(file, stack, geometry)
        elif stack_format(path) == "NIfTI":
            write_nifti(file, path, stack, geometry)
        elif stack_format(path) == "TIFF":
            _write_tiff(file, stack, ndim)
        else:
            np.save(file, stack)


def _write_tiff(file: BinaryIO, stack: Stacked, ndim: int) -> None:
    # Left to guess, tifffile takes a stack of three or four images for one in colour.
    is_rgb = stack.ndim > ndim + 1
    axes = ("IYX" if ndim == 2 else "IZYX") + "S" * is_rgb
    photometric = "rgb" if is_rgb else "minisblack"
    tifffile.imwrite(file, stack, photometric=photometric, metadata={"axes": axes})
