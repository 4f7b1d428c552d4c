"""Gathering images from folders, picture files and NumPy stacks."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from compjax.io.atomic import PathLike
from compjax.io.lazy import LazySequence, chained
from compjax.io.pictures import read_image

PICTURE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif"}
    | {".tiff", ".webp"}
)
_SMALL = 2**18


class NamedImages(NamedTuple):
    """Images, and for each the name by which its owner knows it."""

    names: Sequence[str]
    images: np.ndarray | Sequence[np.ndarray]


def read_images(
    sources: PathLike | Sequence[PathLike],
    *,
    ndim: int = 2,
    color: bool = False,
    lazy: bool = False,
) -> NamedImages:
    """Read every image of some folders, picture files, `.npy` stacks or `.npz` archives.

    A folder gives its pictures in natural order (2 before 10), and its other files are passed
    over. An archive holds one stack, or one array an image; `archive.npz:NAME` picks one stack.

    Args:
        sources: One path or several.
        ndim: The number of spatial axes of an image, which tells a stack from a single image.
        color: Read pictures as RGB. Arrays are returned as they were stored.
        lazy: Give sequences that read a picture each time it is asked for, and keep none. A damaged
            picture then raises when it is read. A large `.npy` stack is memory-mapped in any case.

    Raises:
        ValueError: A source holds no images, or a damaged one. The message names it.
    """
    paths = [Path(sources)] if isinstance(sources, str | os.PathLike) else map(Path, sources)
    parts = [_read_source(path, ndim, color) for path in paths]
    names, images = (x[0] if len(x) == 1 else chained(x) for x in zip(*parts, strict=True))
    if lazy:
        return NamedImages(names, images)
    return NamedImages(list(names), images if isinstance(images, np.ndarray) else list(images))


def _read_source(path: Path, ndim: int, color: bool) -> NamedImages:
    if path.is_dir():
        files = _pictures_in(path)
    elif path.suffix.lower() in (".npy", ".npz"):
        return _read_arrays(path, None, ndim)
    elif picked := re.fullmatch(r"(.*\.npz):(.+)", str(path), re.IGNORECASE):
        return _read_arrays(Path(picked[1]), picked[2], ndim)
    else:
        files = [path]
    names = [str(file) for file in files]
    images = LazySequence(lambda index: read_image(names[index], color=color), range(len(names)))
    return NamedImages(names, images)


def _pictures_in(folder: Path) -> list[Path]:
    visible = [path for path in folder.iterdir() if not path.name.startswith(".")]
    names = [p.name for p in visible if p.suffix.lower() in PICTURE_SUFFIXES and not p.is_dir()]
    if not names:
        hint = "; its subfolders are not searched" if any(p.is_dir() for p in visible) else ""
        raise ValueError(f"{folder}: no pictures in this folder{hint}")
    return [folder / name for name in _naturally_sorted(names)]


def _naturally_sorted(names: Iterable[str]) -> list[str]:
    def padded(name: str) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name

    return sorted(names, key=padded)


def _read_arrays(path: Path, picked: str | None, ndim: int) -> NamedImages:
    held, arrays = _load_arrays(path, picked)
    listing = ", ".join(held[:8]) or "nothing"
    if picked is not None:
        if picked not in arrays:
            raise ValueError(f"{path}: no array named {picked!r}; it holds {listing}")
        return _name_stack(f"{path}:{picked}", arrays[picked], ndim)
    if len(arrays) == 1:
        return _name_stack(str(path), next(iter(arrays.values())), ndim)
    if not arrays or any(array.ndim != ndim for array in arrays.values()):
        raise ValueError(f"{path}: holds {listing}; name the stack of images, as in {path}:NAME")
    names = _naturally_sorted(arrays)
    return NamedImages([f"{path}:{name}" for name in names], [arrays[name] for name in names])


def _load_arrays(path: Path, picked: str | None) -> tuple[list[str], dict[str, np.ndarray]]:
    """The names of a file's arrays, and the one that is picked or else all of them."""
    try:
        if path.suffix.lower() == ".npy":
            mapped = np.lib.format.open_memmap(path, mode="r")
            # A map holds its file open, and thousands of small files would use up the allowance.
            return [path.stem], {path.stem: mapped if mapped.nbytes > _SMALL else np.array(mapped)}
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            wanted = [name for name in archive if picked in (None, name)]
            return list(archive), {name: np.asarray(archive[name]) for name in wanted}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path}: damaged, or not plain NumPy arrays ({error})") from error


def _name_stack(name: str, stack: np.ndarray, ndim: int) -> NamedImages:
    if stack.ndim == ndim:
        return NamedImages([name], stack[None])
    if stack.ndim - ndim not in (1, 2) or len(stack) == 0:
        raise ValueError(f"{name}: shape {stack.shape} is not a stack of {ndim}-D images")
    return NamedImages(LazySequence(lambda index: f"{name}[{index}]", range(len(stack))), stack)
