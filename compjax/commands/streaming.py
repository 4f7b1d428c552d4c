"""Applying a model to any number of images: a block at a time, and past those that fail."""

import errno
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import typer
from tqdm import tqdm

from compjax import io
from compjax.commands.console import error_line, note
from compjax.commands.resuming import Run
from compjax.io.lazy import read_ahead
from compjax.io.progress import progress_bar
from compjax.templates import ImageError

SOME_SKIPPED = 3  # An exit status: 1 is bad input, and 2 is bad usage.

_BLOCK_VALUES = 2**23  # It bounds the memory of a block: 32 MiB in float32.
_SHORT_BLOCK = 32  # After a fault, a block this short is tried again whole.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BAR_DELAY = 1.0  # Seconds before a bar appears.


class Block(NamedTuple):
    """Images that were read one after another, and a line for each source or file that was not."""

    names: list[str]
    images: list[np.ndarray]
    faults: list[str]


@dataclass
class ImageStream:
    """The images of a command's sources, and what became of them.

    Each block is a step of `run`, which ends when the command asks for the next. The stream starts
    after the blocks that an earlier attempt finished, and remembers them as if it had read them.

    Attributes:
        names: The images that are done.
        faults: A line for each image that was skipped, and each picture that was not drawn.
        counts: Totals that outlast a stop: those two kinds of fault, and any of the command's own.
    """

    sources: Sequence[Path]
    ndim: int = 2
    color: bool = False
    block_length: int = 256
    quiet: bool = False
    run: Run = field(default_factory=Run)
    names: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._passed = 0  # Images and faulty sources, from the first on.
        for step in filter(None, self.run.records):
            self._passed = step["passed"]
            self.names += step["names"]
            self.counts = Counter(step["counts"])
            for fault in step["faults"]:
                self._report(fault)

    @property
    def done(self) -> int:
        """How many images have results."""
        return len(self.names)

    def results(self, apply: Callable[[list], Any]) -> Iterator[tuple[list[str], list, Any]]:
        """The names, the images and `apply(images)` of each block, less the images at fault.

        If none is left at all, the command ends here, before its output replaces a file.
        """
        return self.named_results(lambda _, images: apply(images))

    def named_results(
        self, apply: Callable[[list[str], list], Any]
    ) -> Iterator[tuple[list[str], list, Any]]:
        """`results`, with `apply(names, images)`."""
        bar = progress_bar(unit=" images", initial=self.done, delay=_BAR_DELAY, show=not self.quiet)
        passed, done, reported = self._passed, self.done, len(self.faults)
        with bar:
            for names, images, faults in read_ahead(self._blocks()):
                passed += len(names) + len(faults)
                for fault in faults:
                    self.skip(fault)
                for sound in self._applied(apply, names, images):
                    self.names += sound[0]
                    bar.update(len(sound[0]))
                    yield sound
                if self.done:  # Faults alone are no work to keep.
                    new = {"names": self.names[done:], "faults": self.faults[reported:]}
                    self.run.commit(new | {"passed": passed, "counts": self.counts})
                    done, reported = self.done, len(self.faults)
        if not self.done:
            raise typer.Exit(1)

    def first_images(self, count: int) -> list[np.ndarray]:
        """The first that have results, read again."""
        names = self.names[:count]
        found = (x for x in self._images(0) if not isinstance(x, Exception))
        return list(islice((image for name, image in found if name in names), len(names)))

    @contextmanager
    def drawing(self, path: Path) -> Iterator[None]:
        """Let a picture of the results fail without costing the results."""
        try:
            yield
        except Exception as error:  # matplotlib raises many unrelated types.
            if getattr(error, "errno", None) in _NO_ROOM:
                raise  # With room again, a resumed run draws it.
            self.counts["undrawn"] += 1
            cause = error_line(error).removeprefix(f"{path}: ")
            self._report(f"{path}: not drawn: {cause}")

    def skip(self, fault: str) -> None:
        """Report an image that is left out."""
        self.counts["skipped"] += 1
        self._report(fault)

    def finish(self) -> None:
        """End the command with a status of its own if anything was skipped."""
        if self.faults:
            counts = f"{self.done} images done, {self.counts['skipped']} skipped"
            undrawn = f", {self.counts['undrawn']} not drawn" if self.counts["undrawn"] else ""
            note(f"{counts}{undrawn}")
            raise typer.Exit(SOME_SKIPPED)

    def _report(self, fault: str) -> None:
        self.faults.append(fault)
        tqdm.write(f"compjax: {fault}", file=sys.stderr)

    def _applied(
        self, apply: Callable[[list[str], list], Any], names: list[str], images: list
    ) -> Iterator[tuple[list[str], list, Any]]:
        """A block with a fault goes on in halves, so that many faults do not each redo it all."""
        if not images:
            return
        try:
            result = apply(names, images)
        except ImageError as error:
            self.skip(f"{names.pop(error.index)}: {error.cause}")
            del images[error.index]
        else:
            yield names, images, result
            return
        middle = len(images) if len(images) <= _SHORT_BLOCK else len(images) // 2
        yield from self._applied(apply, names[:middle], images[:middle])
        yield from self._applied(apply, names[middle:], images[middle:])

    def _blocks(self) -> Iterator[Block]:
        block, values = Block([], [], []), 0
        for item in self._images(self._passed):
            if isinstance(item, Exception):
                block.faults.append(error_line(item))
                continue
            block.names.append(item[0])
            block.images.append(item[1])
            values += item[1].size
            if values >= _BLOCK_VALUES or len(block.images) == self.block_length:
                yield block
                block, values = Block([], [], []), 0
        yield block

    def _images(self, first: int) -> Iterator[tuple[str, np.ndarray] | Exception]:
        for read in islice(self._readers(), first, None):
            try:
                yield read if isinstance(read, Exception) else read()
            except (OSError, ValueError) as error:
                yield error

    def _readers(self) -> Iterator[Callable[[], tuple[str, np.ndarray]] | Exception]:
        """A call for each image, so that those which are done are passed over unread."""
        for source in self.sources:
            try:
                found = io.read_images(source, ndim=self.ndim, color=self.color, lazy=True)
            except (OSError, ValueError) as error:
                yield error
                continue
            for index in range(len(found.names)):
                yield partial(_named_image, found, index)


def _named_image(found: io.NamedImages, index: int) -> tuple[str, np.ndarray]:
    return found.names[index], np.asanyarray(found.images[index])
