"""Keeping what a command has finished, so that `--resume` can carry on from it."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import typer

import compjax
from compjax.commands.console import note
from compjax.commands.destinations import InUse, Paths
from compjax.commands.journal import SNAPSHOT, Journal
from compjax.io.atomic import replacing
from compjax.io.cells import csv_line
from compjax.io.progress import progress_bar
from compjax.io.sources import source_files

_TABLE = ""
_MOVE_NO_RESULT = ("out", "quiet", "resume")


class Run:
    """A command's output so far, and the files that it needs to carry on.

    A command works in steps: it calls `write` and `keep`, and then `commit`. After a stop, the
    files are as they were at the last commit. A run with no file to write keeps nothing.

    Attributes:
        records: What was passed to `commit` for each step that an earlier attempt finished.
        written: How many bytes the table has.
    """

    def __init__(
        self, out: Path | None = None, journal: Journal | None = None, title: Any = None
    ) -> None:
        self._out, self._journal, self._title = out, journal, title
        is_ours = journal is not None and journal.title == title
        self.records: list[Any] = list(journal.records) if journal and is_ours else []
        self.written = journal.sizes.get(_TABLE, 0) if journal and is_ours else 0

    def write(self, text: str) -> None:
        """Add to the table, which goes to `--out` when the run ends, or now to standard output."""
        data = text.encode()
        self.keep(_TABLE, data)
        self.written += len(data)
        if self._out is None:
            print(text, end="", flush=True)

    def write_rows(self, columns: Mapping[str, Iterable[Any]]) -> None:
        """Add to a table of CSV. The first rows come under a header."""
        header = [] if self.written else [list(columns)]
        self.write("".join(map(csv_line, [*header, *zip(*columns.values(), strict=True)])))

    def keep(self, name: str, data: bytes) -> None:
        """Add to a working file, which lasts until the run ends."""
        if journal := self._begun():
            journal.append(name, data)

    def kept(self, name: str) -> Path:
        """Where a working file is."""
        assert self._journal, "a run with no file to write keeps nothing"
        return self._journal.path(name)

    @property
    def partial_table(self) -> Path:
        """Where the unfinished table is. The next attempt drops what no step wrote there."""
        return self.kept(_TABLE)

    def keep_snapshot(self, data: bytes) -> None:
        """Replace the snapshot: a state that is too large to add at every step.

        A stop does not roll it back, so it must itself say which step it follows.
        """
        if journal := self._begun():
            with replacing(journal.path(SNAPSHOT)) as scratch:
                scratch.write_bytes(data)

    def snapshot(self) -> bytes | None:
        """The last snapshot of an earlier attempt, if it left one."""
        is_there = self.records and self.kept(SNAPSHOT).is_file()
        return self.kept(SNAPSHOT).read_bytes() if is_there else None

    def commit(self, record: Any) -> None:
        """End a step, with whatever the command must remember of it, in JSON's types."""
        if journal := self._begun():
            journal.commit(record)

    def publish(self, outputs: Mapping[str, Path]) -> None:
        """Copy working files to their places. None is replaced until there is room for all."""
        with ExitStack() as replacements:
            for name, path in outputs.items():
                shutil.copyfile(self.kept(name), replacements.enter_context(replacing(path)))

    def _begun(self) -> Journal | None:
        """What another job left stays until this one has something to put in its place."""
        journal = self._journal
        if journal and journal.title != self._title:
            if journal.records:
                note(f"{journal.folder}: was left by another job; starting afresh")
            journal.begin(self._title)
            if self._out and self._out.is_file():  # It may be private, and so may its successor.
                journal.path(_TABLE).touch(0o600)
        return journal


@contextmanager
def resumable(
    context: typer.Context, out: Path | None, inputs: Paths, beside: Path | None = None
) -> Iterator[Run]:
    """Yield a run, whose table replaces `out` if the block succeeds, and is kept if it does not.

    Args:
        context: The command's. Its options are the job's settings, and one of them is `--resume`.
        out: The file for the table, or None for standard output.
        inputs: The files and folders that the command reads.
        beside: With no `out`, another output to keep the run beside.
    """
    anchor, insists = out or beside, context.params["resume"]
    if anchor is None:
        if insists:
            raise ValueError("--resume needs the --out of the run that was stopped")
        yield Run()
        return

    sources = list(filter(None, inputs))
    with closing(_opened(anchor, out, sources)) as journal:
        journal.read()
        title = None
        try:
            title = _title(context, sources)
            run = _resumed(out, journal, title, insists)
            yield run
            if out:
                run.write("")
                run.publish({_TABLE: out})
        except BaseException:
            _keep_finished(journal, title)
            raise
        journal.remove()


@contextmanager
def scratch_run(beside: Path) -> Iterator[Run]:
    """Yield a run that only lends its working files, which are gone however it ends."""
    beside.parent.mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory(prefix=".", dir=beside.parent) as name,
        closing(Journal(Path(name), Path(name, "table"))) as journal,
    ):
        yield Run(None, journal)


def _opened(anchor: Path, out: Path | None, inputs: list[Path]) -> Journal:
    folder = anchor.with_name(f"{anchor.name}.partial")
    # Beside the output, so that the names in it lead to their pictures.
    table = out.with_name(f"{out.stem}.partial{out.suffix or '.txt'}") if out else folder / "table"
    InUse(inputs).check(table)
    if not Journal.is_in(folder):
        is_empty = folder.is_dir() and not any(folder.iterdir())
        for path in [table] if is_empty else [table, folder]:
            if os.path.lexists(path):
                raise ValueError(f"{path}: is where unfinished results go; move it away")
    journal = Journal(folder, table)
    if not journal.lock():
        journal.close()
        raise ValueError(f"{anchor}: another command is writing it now")
    return journal


def _resumed(out: Path | None, journal: Journal, title: Any, insists: bool) -> Run:
    if journal.title == title:
        journal.roll_back()
    elif insists and journal.records:
        raise ValueError(
            f"{journal.folder}: cannot resume, since that run differs in "
            f"{_differences(journal.title, title)}; repeat it as it was, or leave --resume out "
            "to start afresh"
        )
    run = Run(out, journal, title)
    if run.records:
        note(f"{journal.folder}: carrying on from where it stopped")
    if run.written and out is None:
        print(run.kept(_TABLE).read_bytes().decode(), end="")
    return run


def _keep_finished(journal: Journal, title: Any) -> None:
    """Leave the whole steps of a run that was stopped, and say where; or else leave nothing."""
    if not journal.records:
        journal.remove()
    elif journal.title == title:
        with suppress(OSError):  # The next attempt rolls back too.
            journal.roll_back()
        table = journal.path(_TABLE)
        place = table if table.exists() and table.parent != journal.folder else journal.folder
        note(f"{place}: holds what was finished; add --resume to carry on")


def _title(context: typer.Context, inputs: list[Path]) -> dict[str, Any]:
    """All that decides a job's results, each under the name that a user knows it by."""
    options = {
        x.opts[0]: context.params[x.name]
        for x in context.command.params
        if x.param_type_name == "option" and x.name and x.name not in _MOVE_NO_RESULT
    }
    title = {"its command": context.info_name, "the version of compjax": compjax.__version__}
    title |= {"its inputs": _checksum(inputs, show=not context.params["quiet"])}
    return json.loads(json.dumps(title | options, default=str))


def _checksum(inputs: list[Path], show: bool) -> str:
    """Of names and contents, and not of times: a job that moves to another machine is the same."""
    digest = hashlib.sha256(b"\0".join(map(os.fsencode, inputs)))
    for path in progress_bar(list(source_files(inputs)), "checksums", delay=1, show=show):
        digest.update(os.fsencode(path) + b"\0")
        with suppress(OSError):  # The command reports a file that it cannot read.
            if path.is_file():
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _differences(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    return " and ".join(x for x in {**now, **earlier} if earlier.get(x) != now.get(x))
