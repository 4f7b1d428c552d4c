"""Pictures whose pixels are labels, read and written as the numbers that they hold."""

import io
from pathlib import Path

import numpy as np
import tifffile
from jaxtyping import Int
from PIL import Image, PngImagePlugin

from compjax.io.atomic import replacing
from compjax.io.pictures import decoding
from compjax.io.pillow import orientation_of
from compjax.io.samples import check_size, upright

SOFTWARE = "compjax"  # What a label image that was written here says made it.

# Pascal VOC deals a label's eight bits out to red, green and blue in turn, from their highest down.
_NOT_VOC = np.array([[[0x1F, 0x1F, 0x3F]]], np.uint8)  # The bits that are then left clear.


def read_label_image(source: Path | io.BytesIO, name: Path | str) -> Int[np.ndarray, "row column"]:
    """Its levels of grey, the indices of its palette, or those of Pascal VOC's colours."""
    with decoding(name, "label image"):
        if isinstance(source, Path) and source.suffix.lower() in (".tif", ".tiff"):
            with tifffile.TiffFile(source) as tiff:
                check_size(tiff.pages.first.imagelength, tiff.pages.first.imagewidth)
                bands = tiff.pages.first.asarray()
        else:
            with Image.open(source) as picture:
                check_size(picture.height, picture.width)
                bands = upright(np.asarray(picture), orientation_of(picture))
                bands = bands[..., :-1] if picture.mode.endswith("A") else bands
    bands = np.atleast_3d(bands)
    if (bands == bands[..., :1]).all() and not (bands % 1).any():
        return bands[..., 0].astype(np.int64)
    if bands.dtype == np.uint8 and bands.shape[-1] == 3 and not (bands & _NOT_VOC).any():
        bits = [bands[..., place % 3] >> (7 - place // 3) & 1 for place in range(8)]
        return np.packbits(bits, axis=0, bitorder="little")[0].astype(np.int64)
    raise ValueError(f"{name}: a label image holds whole numbers, in grey or with a palette")


def label_image_ending(labels: Int[np.ndarray, "row column"]) -> str:
    """That of the plainest format that holds these labels."""
    return ".png" if labels.max(initial=0) <= np.iinfo(np.uint16).max else ".tif"


def write_label_image(path: Path, labels: Int[np.ndarray, "row column"]) -> None:
    """Write 16 bits of PNG or 32 of TIFF, as `label_image_ending` says."""
    with replacing(path) as scratch:
        if label_image_ending(labels) == ".png":
            notes = PngImagePlugin.PngInfo()
            notes.add_text("Software", SOFTWARE)
            Image.fromarray(labels.astype(np.uint16)).save(scratch, "PNG", pnginfo=notes)
        else:
            wide = labels.astype(np.uint32)
            tifffile.imwrite(
                scratch, wide, photometric="minisblack", compression="zlib", software=SOFTWARE
            )
