"""The finished steps of a long command, on disk, in a form that survives being cut off anywhere.

Files only grow. A line of the journal closes a step, with the length and checksum of what the step
added to each file. So whatever is left after a crash, the steps that are whole can be told.
"""

import json
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_JOURNAL = "journal.jsonl"
SNAPSHOT = "snapshot"  # The one file that is replaced whole, and belongs to no step.


class Journal:
    """The files of one run, which are in `folder`, but for a table that has a path of its own.

    Attributes:
        title: What the run was begun with, or None if none was begun.
        records: What each whole step recorded.
        sizes: The length of each file, by its name. The table's name is empty.
    """

    def __init__(self, folder: Path, table: Path) -> None:
        self.folder, self._table = folder, table
        self.title: Any = None
        self.records: list[Any] = []
        self.sizes: dict[str, int] = {}
        self._pieces: list[tuple[str, int, int]] = []
        self._length = 0
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file = (folder / _JOURNAL).open("a+b", buffering=0)

    @staticmethod
    def is_in(folder: Path) -> bool:
        """Whether a run keeps its files in this folder."""
        return (folder / _JOURNAL).is_file()

    def path(self, name: str) -> Path:
        """Where the file of this name is."""
        return self.folder / Path(name).name if name else self._table

    def lock(self) -> bool:
        """Claim the files until this process ends. False if another has them."""
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # Some clusters' file systems have no locks.
                try:
                    fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
        return True

    def read(self) -> None:
        """Take in the steps up to the first whose line or files are not whole."""
        damage = (FileNotFoundError, LookupError, TypeError, ValueError)
        with self.path(_JOURNAL).open("rb") as lines, suppress(*damage):
            for line in lines:
                if not line.endswith(b"\n"):
                    break
                entry = json.loads(line)
                if self.title is None:
                    self.title = entry
                else:
                    self.sizes |= self._verified(entry["pieces"])
                    self.records.append(entry["record"])
                self._length += len(line)

    def begin(self, title: Any) -> None:
        """Drop what there is, and start a run."""
        self.records, self.sizes, self._length = [], {}, 0
        self._file.truncate(0)
        self._remove_files()
        self._add_line(title)
        self.title = title

    def append(self, name: str, data: bytes) -> None:
        """Add to a file, as part of the step that is under way."""
        start = self.sizes.get(name, 0)
        with _named(self.path(name)), self.path(name).open("ab") as file:
            file.truncate(start)
            file.write(data)
        self.sizes[name] = start + len(data)
        self._pieces.append((name, len(data), zlib.crc32(data)))

    def commit(self, record: Any) -> None:
        """Close the step that is under way."""
        self._add_line({"pieces": self._pieces, "record": record})
        self._pieces = []
        self.records.append(record)

    def roll_back(self) -> None:
        """Cut every file back to the end of the last whole step."""
        for name, length, _ in self._pieces:
            self.sizes[name] -= length
        self._pieces = []
        self.sizes = {name: size for name, size in self.sizes.items() if size}
        self._file.truncate(self._length)
        for name in self._names_on_disk():
            if name in self.sizes:
                os.truncate(self.path(name), self.sizes[name])
            elif name != SNAPSHOT:
                self.path(name).unlink(missing_ok=True)

    def close(self) -> None:
        """Give up the files, and leave them as they are."""
        self._file.close()

    def remove(self) -> None:
        """Delete the files. The journal goes last, since it says that the others are ours."""
        self._remove_files()
        self.close()
        self.path(_JOURNAL).unlink()
        self.folder.rmdir()

    def _remove_files(self) -> None:
        for name in self._names_on_disk():
            self.path(name).unlink(missing_ok=True)

    def _names_on_disk(self) -> list[str]:
        others = set(self.folder.iterdir()) - {self._table, self.path(_JOURNAL)}
        return ["", *(x.name for x in others)]

    def _verified(self, pieces: list[tuple[str, int, int]]) -> dict[str, int]:
        """The lengths of a step's files after it."""
        sizes: dict[str, int] = {}
        for name, length, checksum in pieces:
            start = sizes.get(name, self.sizes.get(name, 0))
            with self.path(name).open("rb") as file:
                file.seek(start)
                if zlib.crc32(file.read(length)) != checksum:
                    raise ValueError(f"{name} has changed")
            sizes[name] = start + length
        return sizes

    def _add_line(self, entry: Any) -> None:
        line = memoryview(json.dumps(entry).encode() + b"\n")
        length = self._length + len(line)
        with _named(self.path(_JOURNAL)):
            while line:  # A disk that is nearly full takes only a part.
                line = line[self._file.write(line) :]
        self._length = length


@contextmanager
def _named(path: Path) -> Iterator[None]:
    """The error of a full disk names no file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
