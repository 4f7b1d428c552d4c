"""The `compjax` command."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from compjax.cli import (
    apply,
    atlases,
    demo,
    evaluation,
    find,
    show,
    templates,
    track,
    train,
    train_objects,
)
from compjax.cli.output import error_line, utf8_stdout
from compjax.cli.runtime import cache_compilations

app = typer.Typer(
    help="Learn templates and objects from a few pictures, and find them in others.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(templates.fit)
app.command()(templates.align)
train.app.command()(train_objects.detector)
train.app.command()(train_objects.landmarks)
train.app.command()(atlases.atlas)
app.add_typer(train.app, name="train")
app.command()(apply.classify)
app.command()(apply.parse)
app.command()(find.find)
app.command()(track.track)
app.command()(atlases.segment)
app.command()(evaluation.evaluate)
app.command()(show.show)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. Bad input ends it with one line on standard error."""
    if arguments is None:  # A program that calls this keeps its own settings.
        cache_compilations()
    with warnings.catch_warnings(), utf8_stdout():
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="compjax")
        except (OSError, ValueError) as error:
            print("compjax:", error_line(error), file=sys.stderr)
            sys.exit(1)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"compjax: warning: {message}", file=sys.stderr)
