"""Finding a frame of another size from the files' headers, before any work is done."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import tifffile
from PIL import Image

from compjax.io.pictures import PILLOW_FORMATS, decoding
from compjax.io.pillow import orientation_of
from compjax.io.samples import ORIENTATION_TAG, swaps_axes
from compjax.io.stacks import open_stack, stack_format
from compjax.io.validation import size_text

NamedSize = tuple[str, tuple[int, ...]]


def check_one_size(frames: Iterable[NamedSize]) -> None:
    """Refuse the first frame whose size is not the commonest."""
    counts: Counter[tuple[int, ...]] = Counter()
    first_names: dict[tuple[int, ...], str] = {}
    for name, size in frames:
        counts[size] += 1
        first_names.setdefault(size, name)
    if len(counts) > 1:
        usual = max(counts, key=counts.__getitem__)
        odd = next(size for size in counts if size != usual)
        sizes = f"{size_text(odd)}, where the film's frames are {size_text(usual)}"
        raise ValueError(f"{first_names[odd]}: its size is {sizes}")


def frame_sizes(file: Path) -> list[NamedSize]:
    """The upright size of each of a file's frames. A damaged file has none: it gets a stand-in."""
    with suppress(ValueError), decoding(file):
        sizes = _sizes(file)
        return [(f"{file}[{i}]" if len(sizes) > 1 else str(file), x) for i, x in enumerate(sizes)]
    return []


def _sizes(file: Path) -> list[tuple[int, ...]]:
    if stack_format(file) == "TIFF":
        with tifffile.TiffFile(file) as tiff:
            pages = (page.aspage() for page in tiff.pages)
            return [
                _upright(x.imagelength, x.imagewidth, x.tags.valueof(ORIENTATION_TAG, 1))
                for x in pages
                if not (x.is_reduced or x.is_mask)
            ]
    if stack_format(file):
        stack = open_stack(file, 2, color=False)
        return [stack[0].shape[:2]] * len(stack)
    with Image.open(file, formats=PILLOW_FORMATS) as picture:
        # Pillow would decode a whole PNG to look for EXIF after its pixels.
        is_plain = picture.format == "PNG" and "exif" not in picture.info
        return [_upright(picture.height, picture.width, 1 if is_plain else orientation_of(picture))]


def _upright(height: int, width: int, orientation: int) -> tuple[int, ...]:
    return (width, height) if swaps_axes(orientation) else (height, width)
