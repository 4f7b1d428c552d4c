"""The pixels of a PIL image of any mode."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from compjax.io.samples import (
    ORIENTATION_TAG,
    Bands,
    fractions,
    over_white,
    stretched,
    swaps_axes,
    upright,
)

_STRAIGHT_ALPHA = {"La": "LA", "RGBa": "RGBA"}


def pillow_bands(picture: Image.Image) -> Bands:
    """Grey or RGB in 0..1, upright and laid over white."""
    name = getattr(picture, "filename", "")
    if picture.format == "TIFF" and name and swaps_axes(orientation_of(picture)):
        # Pillow maps a file that it has by name, and takes the turned width for the stored one.
        with Path(os.fsdecode(name)).open("rb") as file, Image.open(file) as unmapped:
            unmapped.seek(picture.tell())
            return pillow_bands(unmapped)
    picture.load()  # Pillow turns a TIFF upright as it loads, and then drops the tag.
    return upright(over_white(_stored_bands(picture)), orientation_of(picture))


def orientation_of(picture: Image.Image) -> int:
    """The EXIF orientation. `exif_transpose` rewrites every tag, and so trips on odd ones."""
    try:
        return int(picture.getexif().get(ORIENTATION_TAG, 1))
    except (SyntaxError, TypeError, ValueError):  # Viewers show a picture whose EXIF is damaged.
        return 1


def _stored_bands(picture: Image.Image) -> Bands:
    mode = picture.mode
    if mode.startswith("I;16") or (mode, picture.format) == ("I", "PPM"):
        samples = np.asarray(picture)
        transparent = samples == picture.info.get("transparency", -1)
        return fractions(np.where(transparent, 65535, samples), 65535)
    if mode in ("I", "F"):
        return stretched(np.asarray(picture))
    if picture.has_transparency_data:
        shown = _STRAIGHT_ALPHA.get(mode, "RGBA")
    else:
        shown = "L" if mode in ("1", "L") else "RGB"
    return fractions(np.asarray(picture.convert(shown)), 255)
