"""The planes of a TIFF file, each decoded when it is asked for."""

import logging
import math
import threading
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from jaxtyping import Int, Shaped
from PIL import Image, TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from compjax.io.atomic import PathLike
from compjax.io.pillow import pillow_bands
from compjax.io.samples import (
    ORIENTATION_TAG,
    Bands,
    check_size,
    fractions,
    over_white,
    stretched,
    upright,
)

# The colour spaces that tifffile's samples are read in, and how many bands each has.
_COLOR_BANDS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
# The three CCITT fax codecs and the old JPEG, which the libtiff in Pillow knows best.
_PILLOW_CODECS = (2, 3, 4, 6)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)

# Damage is raised as one error, which tifffile's own lines on standard error would only repeat.
tifffile.logger().addHandler(logging.NullHandler())


def is_tiff(file: BinaryIO) -> bool:
    """Whether an open file is a TIFF, whatever it is called."""
    signature = file.read(4)
    file.seek(0)
    return signature in TiffImagePlugin.PREFIXES


class TiffPlanes:
    """The 2-D planes of a file, less its thumbnails and masks. No file is held open.

    A file that is cut off is refused, unless `salvage`; then `is_cut_off` tells.
    """

    def __init__(self, path: PathLike, salvage: bool = False) -> None:
        self._path, self._lock = Path(path).resolve(), threading.Lock()
        # tifffile would guess at ScanImage's pages, and not follow their list.
        with tifffile.TiffFile(self._path, is_scanimage=False) as tiff:
            self._tiff: Any = tiff
            n_pages = len(tiff.pages)
            self.is_cut_off = not _lists_all_pages(tiff)
            if not n_pages or (self.is_cut_off and not salvage):
                raise ValueError("it is cut off, or its list of pages is damaged")
            self._planes = _full_size_planes(tiff)
            # Only these writers say how the planes are arranged. A series is slow to work out.
            described = tiff.is_imagej or tiff.is_ome or tiff.is_shaped
            series = tiff.series if described and _describes_a_stack(tiff) else []
            self._series: Any = series[0] if series else None
            self._series_shapes = [x.shape for x in series if not x.keyframe.is_reduced]
            self._packed = self._series is not None and self._series.is_truncated
            if self._packed:  # ImageJ lists one page of a large stack, and the others follow it.
                self._planes = [(0, depth) for depth in range(math.prod(self._axes().values()))]
            if tiff.is_imagej and (tiff.imagej_metadata or {}).get("images", 0) > len(self):
                self.is_cut_off = True
            if self.is_cut_off and not salvage:
                raise ValueError("it is cut off: some of its pages are missing")
            if self.is_cut_off and described and n_pages == 1 and tiff.pages.first.is_final:
                # These writers put all the planes first, and the list of pages last.
                first = tiff.pages.first
                count = (tiff.filehandle.size - first.dataoffsets[0]) // first.nbytes
                self._planes, self._packed = [(0, depth) for depth in range(count)], True

    def __len__(self) -> int:
        return len(self._planes)

    def layout(self, ndim: int) -> Int[np.ndarray, "image *depth channel"]:
        """Which planes make each image of `ndim` axes. Channels are those of a hyperstack."""
        axes = self._axes()
        if len(set(self._series_shapes)) > 1 and ndim == 3:
            raise ValueError("it holds volumes of different sizes; save each by itself")
        if len(self._series_shapes) > 1:
            axes = {"series": len(self._series_shapes), **axes}
        if math.prod(axes.values()) != len(self):
            axes = {"I": len(self)}
        numbers = np.arange(len(self)).reshape(tuple(axes.values()))
        # Writers call the only axis of a plain stack "C" too, when they are told nothing.
        if "C" in axes and len(axes) > 1:
            numbers = np.moveaxis(numbers, list(axes).index("C"), -1)
        else:
            numbers = numbers[..., None]
        return numbers.reshape(-1, *numbers.shape[1 - ndim :])

    def read(self, plane: int, *, stretch: bool) -> Bands:
        """One plane as grey or RGB. Samples with no fixed range are left alone unless `stretch`."""
        index, depth = self._planes[plane]
        with self._lock, closing(self._tiff.filehandle) as handle:
            handle.open()
            page = self._tiff.pages[index].aspage()
            check_size(page.imagelength * page.imagedepth, page.imagewidth)
            if page.compression in _PILLOW_CODECS or _photometric(page) not in _COLOR_BANDS:
                with self._path.open("rb") as file, Image.open(file, formats=["TIFF"]) as picture:
                    picture.seek(index)
                    return pillow_bands(picture)
            bands = _shown(page, self._samples(page, depth), stretch)
            return upright(bands, page.tags.valueof(ORIENTATION_TAG, 1))

    def _samples(self, page: Any, depth: int) -> Shaped[np.ndarray, "row column sample"]:
        if self._packed:
            start = page.dataoffsets[0] + depth * page.nbytes
            stored = self._tiff.byteorder + page.dtype.char
            block, depth = self._tiff.filehandle.read_array(stored, page.size, start), 0
        elif page.dtype is None:
            raise ValueError(f"its samples of {page.bitspersample} bits are of an unknown type")
        else:
            block = page.asarray()
        # tifffile's general shape is (planar sample, depth, row, column, interleaved sample).
        return np.concatenate(block.reshape(page.shaped)[:, depth], axis=-1)

    def _axes(self) -> dict[str, int]:
        """The length of each axis along which planes are stacked, by a name of its own."""
        if self._series is None:
            return {}
        named = enumerate(zip(self._series.axes, self._series.shape, strict=True))
        return {
            axis if axis == "C" else f"{axis}{position}": length
            for position, (axis, length) in named
            if axis not in "YXS" and length > 1
        }


def _lists_all_pages(tiff: Any) -> bool:
    """Whether the last page that was found links to no other, as the format requires."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    return tiff.filehandle.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)


def _full_size_planes(tiff: Any) -> list[tuple[int, int]]:
    """The page of each plane, and its depth within that page."""
    pages = [(page.imagedepth, page.is_reduced or page.is_mask) for page in tiff.pages]
    kept = [index for index, (_, auxiliary) in enumerate(pages) if not auxiliary] or [0]
    return [(index, depth) for index in kept for depth in range(pages[index][0])]


def _describes_a_stack(tiff: Any) -> bool:
    """False where each page was appended with a description of its own."""
    return len(tiff.pages) == 1 or not tiff.pages[1].is_shaped


def _photometric(page: Any) -> int:
    """The colour space of the samples once they are decoded."""
    converted = page.compression == COMPRESSION.JPEG and page.planarconfig == 1
    if converted and page.photometric == PHOTOMETRIC.YCBCR:
        return PHOTOMETRIC.RGB
    return page.photometric


def _shown(page: Any, samples: Shaped[np.ndarray, "row column sample"], stretch: bool) -> Bands:
    """Grey or RGB over white, from the samples of any colour space in `_COLOR_BANDS`."""
    photometric = _photometric(page)
    n_bands = _COLOR_BANDS[PHOTOMETRIC(photometric)]
    stored, extra = samples[..., :n_bands], samples[..., n_bands:]
    bits = np.array(page.bitspersample).max()
    # tifffile widens the unequal fields of a packed pixel, such as 5-6-5, to whole bytes.
    full_scale = 255 if isinstance(page.bitspersample, tuple) else 2 ** int(bits) - 1

    if photometric == PHOTOMETRIC.PALETTE:
        bands = _palette(page.colormap)[stored[..., 0].astype(np.intp)]
    elif samples.dtype.kind in "bu" and bits <= 16:
        bands = fractions(stored, full_scale)
    elif samples.dtype.kind == "c":
        raise ValueError("its pixels are complex numbers")
    else:
        bands = stretched(stored) if stretch else stored.astype(np.float32)

    if photometric == PHOTOMETRIC.MINISWHITE:
        bands = 1 - bands
    elif photometric == PHOTOMETRIC.SEPARATED:
        bands = (1 - bands[..., :3]) * (1 - bands[..., 3:])

    meaning = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNASSALPHA
    if not extra.size or meaning not in _ALPHAS:
        return bands
    opaque = 1 if extra.dtype.kind == "f" else full_scale // (2 if extra.dtype.kind == "i" else 1)
    alpha = fractions(extra[..., 0], opaque).clip(0, 1)
    if meaning == EXTRASAMPLE.ASSOCALPHA:  # The colours are multiplied by it already.
        return bands + (1 - alpha)
    return over_white(np.concatenate([bands, alpha], axis=-1))


def _palette(colormap: Int[np.ndarray, "rgb entry"]) -> Shaped[np.ndarray, "entry rgb"]:
    """White should be 65535, but many writers store 8-bit colours, as they are or times 256."""
    is_shifted = not (colormap % 256).any()
    white = 255 if colormap.max() < 256 else 255 * 256 if is_shifted else 65535
    return colormap.T.astype(np.float32) / np.float32(white)
