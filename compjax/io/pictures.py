"""Reading a picture file as a viewer would show it, at its full depth."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from jaxtyping import Float
from netpbmfile import NetpbmFile
from PIL import Image, UnidentifiedImageError

from compjax.io.atomic import PathLike
from compjax.io.pillow import orientation_of, pillow_bands
from compjax.io.samples import (
    Bands,
    check_size,
    fractions,
    grey_or_rgb,
    over_white,
    swaps_axes,
    upright,
)
from compjax.io.tiff import TiffPlanes, is_tiff

PICTURE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif"}
    | {".tiff", ".webp"}
)

PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "PPM", "GIF", "WEBP")
_PNG_DEPTH_AT = 24  # The byte of a PNG file that holds its bits a sample.


def read_image(path: PathLike, *, color: bool = False) -> Float[np.ndarray, "row column *rgb"]:
    """Read a picture as a viewer shows it, at its full depth.

    EXIF rotation is applied and transparent pixels are laid over white. Floating-point, signed
    and 32-bit pictures have no fixed range; those that leave 0..1 are stretched to fill it.

    Args:
        path: A PNG, JPEG, TIFF, BMP, PGM, PPM, GIF or WebP file. `read_images` reads stacks.
        color: Keep the colours.

    Returns:
        A float32 array in 0..1, of shape (rows, columns), or (rows, columns, 3) if `color`.

    Raises:
        ValueError: The file is not a picture, is damaged or is too large.
    """
    with Path(path).open("rb") as file, decoding(path):
        bands = _only_plane(TiffPlanes(path)) if is_tiff(file) else _decode(file)
    return np.clip(grey_or_rgb(bands, color), 0, 1)


def pixels_of(picture: Image.Image, *, color: bool = False) -> Float[np.ndarray, "row column *rgb"]:
    """A PIL image of any mode as a viewer shows it, in the form that `read_image` gives."""
    return np.clip(grey_or_rgb(pillow_bands(picture), color), 0, 1)


def picture_size(path: PathLike) -> tuple[int, int]:
    """The height and width that `read_image` would give, from the header where that tells."""
    with Path(path).open("rb") as file, decoding(path):
        if is_tiff(file):
            return _only_plane(TiffPlanes(path)).shape[:2]
        picture = Image.open(file, formats=PILLOW_FORMATS)
        check_size(picture.height, picture.width)
        turned = swaps_axes(orientation_of(picture))
    return (picture.width, picture.height) if turned else (picture.height, picture.width)


@contextmanager
def decoding(name: PathLike, what: str = "picture") -> Iterator[None]:
    """Turn whatever a decoder raises into a `ValueError` that names the file."""
    # Not `catch_warnings`, which would silence the main thread while this one reads ahead.
    warnings.filterwarnings("ignore", module=r"(PIL|mrcfile)\.")
    try:
        yield
    except UnidentifiedImageError:
        raise ValueError(f"{name}: not a picture in a known format, or damaged") from None
    except Exception as error:  # The decoders raise a dozen unrelated types.
        raise ValueError(f"{name}: cannot read this {what}: {error}") from error


def _only_plane(planes: TiffPlanes) -> Bands:
    if len(planes) > 1:
        raise ValueError(f"it has several pages ({len(planes)}); read_images reads such a stack")
    return planes.read(0, stretch=True)


def _decode(file: BinaryIO) -> Bands:
    picture = Image.open(file, formats=PILLOW_FORMATS)
    check_size(picture.height, picture.width)
    # Pillow would round these to 8 bits, and miss a transparent grey of fewer.
    if picture.format == "PPM" and picture.mode in ("L", "I", "RGB"):
        with NetpbmFile(file) as netpbm:
            frames = netpbm.asarray().reshape(-1, netpbm.height, netpbm.width, netpbm.depth)
            return fractions(frames[0], netpbm.maxval)
    if picture.format == "PNG" and picture.mode in ("L", "RGB", "RGBA"):
        file.seek(0)
        if (data := file.read())[_PNG_DEPTH_AT] != 8:
            orientation, samples = orientation_of(picture), imagecodecs.png_decode(data)
            return upright(over_white(fractions(samples, np.iinfo(samples.dtype).max)), orientation)
    return pillow_bands(picture)
