"""Reading a picture file as a viewer would show it, at its full depth."""

import warnings
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from compjax.io.atomic import PathLike
from compjax.io.pillow import pillow_bands
from compjax.io.samples import grey_or_rgb

FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "PPM", "GIF", "WEBP")
MAX_PIXELS = 2**26

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_OTHER_BYTE = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B"}


def read_image(path: PathLike, *, color: bool = False) -> Float[np.ndarray, "row column *rgb"]:
    """Read a picture as float32 in 0..1: grey, or with a last axis of RGB if `color`.

    EXIF rotation is applied and transparent pixels are laid over white. Floating-point and
    signed pictures have no fixed range; those that leave 0..1 are stretched to fill it.

    Raises:
        ValueError: The file is not a picture, is damaged or is too large.
    """
    # Not `catch_warnings`, which would silence the main thread while this one reads ahead.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    with Path(path).open("rb") as file:
        try:
            pixels = _decode(Image.open(file, formats=FORMATS), path)
        except UnidentifiedImageError:
            raise ValueError(f"{path}: not a picture in a known format, or damaged") from None
        except Exception as error:  # Pillow's decoders raise a dozen unrelated types.
            raise ValueError(f"{path}: cannot read this picture: {error}") from error
    if color:
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3)).copy()
    # Weighing differences from green leaves a grey picture stored as RGB exactly as it was.
    green = pixels[..., pixels.shape[-1] // 2]
    return np.clip(green + ((pixels - green[..., None]) * _LUMA).sum(axis=-1), 0, 1)


def pixels_of(picture: Image.Image, *, color: bool = False) -> Float[np.ndarray, "row column *rgb"]:
    """A PIL image of any mode as a viewer shows it, in the form that `read_image` gives."""
    return np.clip(grey_or_rgb(pillow_bands(picture), color), 0, 1)


def _decode(picture: ImageFile.ImageFile, path: PathLike) -> Float[np.ndarray, "row column band"]:
    if picture.width * picture.height > MAX_PIXELS:
        raise ValueError(f"{picture.height}x{picture.width} is over {MAX_PIXELS:,} pixels")
    if picture.format == "TIFF" and getattr(picture, "is_animated", False):
        raise ValueError("it has several pages; save them as separate files or as a .npy stack")
    if picture.mode.startswith(("I", "F")):
        return _deep_grey(picture)[..., None]

    if picture.mode in ("RGB", "RGBA") and _raw_mode(picture)[-4:] in _OTHER_BYTE:
        pixels = (_upright(picture) * 256 + _low_bytes(path)) / 65535
    elif picture.has_transparency_data:
        pixels = _upright(picture, "RGBA") / 255
    else:
        pixels = _upright(picture, "L" if picture.mode in ("1", "L") else "RGB") / 255
    if pixels.shape[-1] < 4:
        return pixels
    alpha = pixels[..., 3:]
    return pixels[..., :3] * alpha + (1 - alpha)


def _upright(picture: Image.Image, mode: str | None = None) -> Float[np.ndarray, "row column band"]:
    turned = ImageOps.exif_transpose(picture)
    return np.atleast_3d(np.asarray(turned.convert(mode) if mode else turned, np.float32))


def _deep_grey(picture: Image.Image) -> Float[np.ndarray, "row column"]:
    pixels = _upright(picture)[..., 0]
    if picture.mode.startswith("I;16") or (picture.mode, picture.format) == ("I", "PPM"):
        return np.where(pixels == picture.info.get("transparency", -1), 1, pixels / 65535)
    if not np.isfinite(pixels).all():
        raise ValueError("it has NaN or infinite pixels")
    low, high = pixels.min(), pixels.max()
    return pixels if low >= 0 and high <= 1 else (pixels - low) / (high - low or 1)


def _raw_mode(picture: ImageFile.ImageFile) -> str:
    arguments = picture.tile[0].args if picture.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _low_bytes(path: PathLike) -> Float[np.ndarray, "row column band"]:
    """Pillow keeps only the high byte of 16-bit colour; the other byte order yields the low one."""
    with Image.open(path, formats=FORMATS) as picture:
        raw = _raw_mode(picture)
        swapped = raw[:-4] + _OTHER_BYTE[raw[-4:]]
        picture.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if type(tile.args) is tuple else swapped)
            for tile in picture.tile
        ]
        return _upright(picture)
