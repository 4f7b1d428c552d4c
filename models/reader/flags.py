"""The flags of `compjax train reader`."""

from pathlib import Path
from typing import Annotated

import typer

from compjax.commands.flags import Flags, Folder, Out, Photos, Quiet, Seed, Split, command, train


@command("compjax.models.reader.commands", train)
class ReaderFlags(Flags):
    """Learn to read plates. TABLE has `file` and `text` for each crop; without it, use fonts."""

    out: Out
    table: Annotated[
        Path | None, typer.Argument(metavar="[TABLE]", help="A CSV file; see above.")
    ] = None
    folder: Folder = None
    split: Split = None
    formats: Annotated[
        list[str] | None,
        typer.Option("--format", help="Such as LLLDDDD: letter, digit, or ? for any. May repeat."),
    ] = None
    alphabet: Annotated[
        str | None, typer.Option(help="The characters. [default: the texts', or 0-9 and A-Z]")
    ] = None
    fonts: Annotated[
        list[Path] | None,
        typer.Option("--font", help="A font to start from. May repeat. [default: matplotlib's]"),
    ] = None
    examples: Annotated[
        Path | None, typer.Option(help="A table like TABLE, of pictures of single characters.")
    ] = None
    background: Photos = None
    seed: Seed = 0
    quiet: Quiet = False
