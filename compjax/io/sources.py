"""Gathering images from folders, picture files and stacks."""

import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from compjax.io.atomic import PathLike
from compjax.io.folders import images_in, naturally_sorted
from compjax.io.lazy import LazySequence, chained
from compjax.io.pictures import read_image
from compjax.io.stacks import Stack, open_stack, stack_format, volume_count

# A memory map holds its file open, and a process may have only so many.
_MOST_COPIED_BYTES = 2**18  # A larger .npy file is mapped.
_OPEN_STACKS = 16


class NamedImages(NamedTuple):
    """Images with their names, as `read_images` returns them.

    Attributes:
        names: For each image, its file and its place in a stack, such as `stack.tif[3]`.
        images: An array with the images along its first axis, or a sequence of arrays.
    """

    names: Sequence[str]
    images: np.ndarray | Sequence[np.ndarray]


def read_images(
    sources: PathLike | Sequence[PathLike],
    *,
    ndim: int = 2,
    color: bool = False,
    lazy: bool = False,
) -> NamedImages:
    """Read every image of some folders, pictures, and TIFF, MRC, NIfTI, `.npy` or `.npz` stacks.

    A folder gives its pictures and its TIFF, MRC and NIfTI stacks in natural order (2 before 10),
    and its other files are passed over. An archive holds one stack, or one array an image;
    `archive.npz:NAME` picks one stack. An image of a NIfTI or MRC file has its voxels as they are
    stored, and carries its header's geometry to the model that it is given to.

    Args:
        sources: One path or several.
        ndim: The number of spatial axes of an image, which tells a stack from a single image or
            volume. With 2, a volume gives its slices.
        color: Read pictures as RGB. Arrays, MRC and NIfTI are returned as they were stored.
        lazy: Give sequences that read an image each time it is asked for, and keep none. A damaged
            picture then raises when it is read. A large `.npy` or MRC stack is memory-mapped in any
            case.

    Returns:
        The names, such as `stack.tif[3]`, and the images.

    Raises:
        ValueError: A source holds no images, or a damaged one. The message names it.

    Examples:
        >>> cj.io.read_images("my_pictures/").images[0].shape
        (28, 28)
    """
    paths = [Path(sources)] if isinstance(sources, str | os.PathLike) else map(Path, sources)
    files = [file for path in paths for file in (images_in(path) if path.is_dir() else [path])]
    if not files:
        raise ValueError("there are no sources to read")
    parts = list(_read_files(files, ndim, color))
    names, images = (x[0] if len(x) == 1 else chained(x) for x in zip(*parts, strict=True))
    if lazy:
        return NamedImages(names, images)
    return NamedImages(list(names), images if isinstance(images, np.ndarray) else list(images))


def source_files(sources: Iterable[Path]) -> Iterator[Path]:
    """The files that `read_images` would open. A folder that it would refuse has none."""
    for source in sources:
        if source.is_dir():
            with suppress(OSError, ValueError):
                yield from images_in(source)
        else:
            yield (_array_source(source) or (source,))[0]


def spatial_axes(sources: Sequence[Path]) -> int:
    """Three if the first files say that they are volumes. A volume alone is a stack of slices."""
    return 3 if sum(map(volume_count, islice(source_files(sources), 2))) > 1 else 2


def _array_source(path: Path) -> tuple[Path, str | None] | None:
    """The NumPy file that a source names, and the array that it picks."""
    if path.suffix.lower() in (".npy", ".npz"):
        return path, None
    picked = re.fullmatch(r"(.*\.npz):(.+)", str(path), re.IGNORECASE)
    return (Path(picked[1]), picked[2]) if picked else None


def _read_files(files: list[Path], ndim: int, color: bool) -> Iterator[NamedImages]:
    """The images of each stack, and of each run of plain pictures."""
    opened = lru_cache(_OPEN_STACKS)(partial(open_stack, ndim=ndim, color=color))
    for are_plain, run in groupby(files, lambda x: not (_array_source(x) or stack_format(x))):
        if are_plain:
            yield _read_pictures(list(map(str, run)), color)
            continue
        for file in run:
            if arrays := _array_source(file):
                yield _read_arrays(*arrays, ndim)
            else:
                yield _read_stack(file, opened, alone=len(files) == 1)


def _read_pictures(names: list[str], color: bool) -> NamedImages:
    images = LazySequence(lambda index: read_image(names[index], color=color), range(len(names)))
    return NamedImages(names, images)


def _read_stack(path: Path, opened: Callable[[Path], Stack], alone: bool) -> NamedImages:
    try:
        count = len(opened(path))
    except (OSError, ValueError):
        count, alone = 1, False  # Like a damaged picture, it raises when it is read.
    fetched = LazySequence(lambda index: np.asanyarray(opened(path)[index]).copy(), range(count))
    names = _numbered(str(path), count) if count > 1 else [str(path)]
    return NamedImages(names, opened(path) if alone else fetched)


def _numbered(name: str, count: int) -> Sequence[str]:
    return LazySequence(lambda index: f"{name}[{index}]", range(count))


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
    names = naturally_sorted(arrays)
    return NamedImages([f"{path}:{name}" for name in names], [arrays[name] for name in names])


def _load_arrays(path: Path, picked: str | None) -> tuple[list[str], dict[str, np.ndarray]]:
    """The names of a file's arrays, and the one that is picked or else all of them."""
    try:
        if path.suffix.lower() == ".npy":
            mapped = np.lib.format.open_memmap(path, mode="r")
            array = mapped if mapped.nbytes > _MOST_COPIED_BYTES else np.array(mapped)
            return [path.stem], {path.stem: array}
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
    return NamedImages(_numbered(name, len(stack)), stack)
