"""Applying a model to any number of images: a block at a time, and past those that fail."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import typer
from tqdm import tqdm

from compjax import io
from compjax.cli.output import error_line
from compjax.io.lazy import read_ahead
from compjax.io.progress import progress_bar
from compjax.templates import ImageError

SOME_SKIPPED = 3  # An exit status: 1 is bad input, and 2 is bad usage.

_BLOCK_VALUES = 2**23  # It bounds the memory of a block: 32 MiB in float32.
_SHORT_BLOCK = 32  # After a fault, a block this short is tried again whole.
_BAR_DELAY = 1.0  # Seconds before a bar appears.


class Block(NamedTuple):
    """Images that were read one after another, and a line for each source or file that was not."""

    names: list[str]
    images: list[np.ndarray]
    faults: list[str]


@dataclass
class ImageStream:
    """The images of a command's sources, and a count of what became of them."""

    sources: Sequence[Path]
    ndim: int = 2
    color: bool = False
    block_length: int = 4096
    quiet: bool = False
    done: int = 0
    skipped: int = 0
    undrawn: int = 0

    def results(self, apply: Callable[[list], Any]) -> Iterator[tuple[list[str], list, Any]]:
        """The names, the images and `apply(images)` of each block, less the images at fault.

        If none is left at all, the command ends here, before its output replaces a file.
        """
        with progress_bar(unit=" images", delay=_BAR_DELAY, show=not self.quiet) as bar:
            for names, images, faults in read_ahead(self._blocks()):
                for fault in faults:
                    self.skip(fault)
                for sound in self._applied(apply, names, images):
                    self.done += len(sound[0])
                    bar.update(len(sound[0]))
                    yield sound
        if not self.done:
            raise typer.Exit(1)

    @contextmanager
    def drawing(self, path: Path) -> Iterator[None]:
        """Let a picture of the results fail without costing the results."""
        try:
            yield
        except Exception as error:  # matplotlib raises many unrelated types.
            self.undrawn += 1
            cause = error_line(error).removeprefix(f"{path}: ")
            tqdm.write(f"compjax: {path}: not drawn: {cause}", file=sys.stderr)

    def skip(self, fault: str) -> None:
        """Report an image that is left out."""
        self.skipped += 1
        tqdm.write(f"compjax: {fault}", file=sys.stderr)

    def finish(self) -> None:
        """End the command with a status of its own if anything was skipped."""
        if self.skipped or self.undrawn:
            counts = f"{self.done} images done, {self.skipped} skipped"
            undrawn = f", {self.undrawn} not drawn" if self.undrawn else ""
            print(f"compjax: {counts}{undrawn}", file=sys.stderr)
            raise typer.Exit(SOME_SKIPPED)

    def _applied(
        self, apply: Callable[[list], Any], names: list[str], images: list
    ) -> Iterator[tuple[list[str], list, Any]]:
        """A block with a fault goes on in halves, so that many faults do not each redo it all."""
        if not images:
            return
        try:
            result = apply(images)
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
        for item in self._images():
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

    def _images(self) -> Iterator[tuple[str, np.ndarray] | Exception]:
        for source in self.sources:
            try:
                names, images = io.read_images(source, ndim=self.ndim, color=self.color, lazy=True)
            except (OSError, ValueError) as error:
                yield error
                continue
            for index, name in enumerate(names):
                try:
                    yield name, np.asarray(images[index])
                except (OSError, ValueError) as error:
                    yield error
