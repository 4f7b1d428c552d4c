"""The `compjax` command."""

import pkgutil
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from compjax import models
from compjax.cli import apply, demo, evaluate, find, show, templates, track
from compjax.cli.runtime import cache_compilations
from compjax.commands.output import error_line, note, utf8_stdout
from compjax.commands.registry import app

app.command()(demo.demo)
app.command()(templates.fit)
app.command()(templates.align)
app.command()(apply.classify)
app.command()(apply.parse)
app.command()(find.find)
app.command()(track.track)
# Only this imports the zoo's commands, so a program that uses a model does not wait for them.
for _module in pkgutil.walk_packages(models.__path__, "compjax.models."):
    if _module.name.endswith(".commands"):
        import_module(_module.name)
app.command()(evaluate.evaluate)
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
            note(error_line(error))
            sys.exit(1)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"warning: {message}")
