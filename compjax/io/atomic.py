"""Writing a file so that a reader sees the old contents or the new, never a part."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds.

    A link at `path` is followed, and a file that is there hands on its permissions.
    """
    target = Path(path).resolve()
    scratch = target.with_name(f".{secrets.token_hex(6)}{Path(path).suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if target.is_file():  # It may be private, and so may what replaces it.
                scratch.touch(0o600)
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if target.is_file():
                _copy_permissions(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        if error.filename and not scratch.is_relative_to(error.filename):
            raise  # The block failed on some other file.
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def _copy_permissions(old: Path, new: Path) -> None:
    """The mode, access lists, group and owner, as far as this user and file system allow."""
    status = old.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    with suppress(OSError):
        shutil.copystat(old, new)
        os.utime(new)  # That copied the old file's times too.
