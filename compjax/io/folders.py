"""Which files of a folder are images, and in what order."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import ExifTags, Image

from compjax.io.label_images import SOFTWARE
from compjax.io.pictures import PICTURE_SUFFIXES
from compjax.io.stacks import stack_format

# What follows a picture's name in those of its results.
OVERLAY, INSPECTION, MASKS = "parse", "inspect", "masks"

_RESULT_NAME = re.compile(rf"(.+)\.({OVERLAY}|{INSPECTION}|{MASKS})\d*\.(?:png|tif)")
_WRITERS = {OVERLAY: "Matplotlib", INSPECTION: "Matplotlib", MASKS: SOFTWARE}
# Other programs use these endings too, so such a file is read only where it is named.
_AMBIGUOUS_SUFFIXES = (".map", ".rec", ".st")


def images_in(folder: Path) -> list[Path]:
    """A folder's pictures and stacks, in natural order."""
    files = [
        path
        for path in visible_in(folder)
        if (is_picture(path) or stack_format(path))
        and path.suffix.lower() not in _AMBIGUOUS_SUFFIXES
        and not (path.is_dir() or stem_of_result(path))
    ]
    if not files:
        has_subfolders = any(path.is_dir() for path in visible_in(folder))
        hint = "; its subfolders are not searched" if has_subfolders else ""
        raise ValueError(f"{folder}: no pictures in this folder{hint}")
    return files


def visible_in(folder: Path) -> list[Path]:
    """All that a folder holds except hidden files, in natural order."""
    names = (path.name for path in folder.iterdir() if not path.name.startswith("."))
    return [folder / name for name in naturally_sorted(names)]


def files_under(folder: Path) -> Iterator[Path]:
    """Those at any depth, in natural order. A link that leads back up is not followed."""

    def walk(place: Path, above: frozenset[Path]) -> Iterator[Path]:
        for path in visible_in(place):
            if not path.is_dir():
                yield path
            elif (real := path.resolve()) not in above:
                yield from walk(path, above | {real})

    return walk(folder, frozenset([folder.resolve(), *folder.resolve().parents]))


def naturally_sorted(names: Iterable[str]) -> list[str]:
    """In the order that people count in: 2 before 10."""

    def padded(name: str) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name

    return sorted(names, key=padded)


def is_picture(path: Path) -> bool:
    """Whether a file is named like a picture."""
    return path.suffix.lower() in PICTURE_SUFFIXES


def stem_of_result(path: Path) -> str | None:
    """If a command wrote this overlay or label image, what it calls its picture.

    A user's own picture may have such a name too, so the file must also say what made it.
    """
    if not (named := _RESULT_NAME.fullmatch(path.name)):
        return None
    try:
        with Image.open(path, formats=["PNG", "TIFF"]) as picture:
            tags = picture.getexif() if picture.format == "TIFF" else Image.Exif()
            writer = tags.get(ExifTags.Base.Software, picture.info.get("Software"))
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
    return named[1] if str(writer).startswith(_WRITERS[named[2]]) else None
