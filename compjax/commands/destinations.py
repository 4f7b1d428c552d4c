"""Refusing, before any long work, an output that cannot be written or would destroy an input."""

import os
from collections.abc import Iterable
from pathlib import Path

from compjax.io.sources import source_files

Paths = Iterable[Path | None]


class InUse:
    """Files that a command must not replace, by whatever name or link they are reached."""

    def __init__(self, sources: Paths) -> None:
        files = source_files(filter(None, sources))
        self._identities = set(map(_identity, files))

    def check(self, path: Path) -> None:
        """Refuse an output that is one of these files."""
        if _identity(path) in self._identities:
            raise ValueError(f"{path}: is in use by this command, and would be overwritten")


def check_destinations(*outputs: Path | None, inputs: Paths = ()) -> None:
    """Refuse outputs that cannot be written, or that would replace an input or each other.

    Args:
        *outputs: The files that a command will write, or None for those that were not asked for.
        inputs: The files that it reads. A folder or an archive's member stands for its files.
    """
    paths = list(filter(None, outputs))
    if not paths:
        return
    in_use = InUse(inputs)
    for index, path in enumerate(paths):
        _check_writable(path)
        in_use.check(path)
        InUse(paths[:index]).check(path)
        if any(_real(path) in _real(other).parents for other in paths):
            raise ValueError(f"{path}: is the folder of another output; give a file name")


def check_picture_name(path: Path | None) -> None:
    """Refuse a file whose ending names no kind of picture."""
    if path is None:
        return
    from matplotlib.backend_bases import FigureCanvasBase  # It is slow to import.

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path}: a picture's name should end in .png, .pdf or .svg")


def _check_writable(path: Path) -> None:
    if path.is_dir():
        raise ValueError(f"{path}: is a folder; give a file name")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path}: is not a plain file")
    if _real(path).is_symlink():
        raise ValueError(f"{path}: is a link that leads back to itself")
    folder = next(parent for parent in _real(path).parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"{path}: cannot write in {folder}")


def _identity(path: Path) -> tuple[int, int] | Path:
    """The device and inode, which see through links and letter case; or where a file will be."""
    try:
        status = _real(path).stat()
    except OSError:
        return _real(path)
    return (status.st_dev, status.st_ino) if status.st_ino else _real(path)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises on a loop of links.
