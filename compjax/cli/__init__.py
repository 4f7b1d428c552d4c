"""The `compjax` command. Until its arguments have parsed, it imports only their declarations."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import compjax
from compjax.commands.console import error_line, note, utf8_stdout
from compjax.commands.flags import app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. Bad input ends it with one line on standard error."""
    with warnings.catch_warnings(), utf8_stdout():
        warnings.showwarning = _show_warning
        try:  # A program that passes arguments keeps its own settings.
            app(arguments, prog_name="compjax", obj=_use_cache if arguments is None else None)
        except (OSError, ValueError) as error:
            note(error_line(error))
            sys.exit(1)


def _use_cache() -> None:
    compjax.cache_compilations()  # Even to look that name up imports JAX.


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"warning: {message}")


def _declare_commands() -> None:
    """Import the flags. A model's come without the packages above them, which import JAX."""
    for name in ("templates", "applying"):
        import_module(f"compjax.cli.flags.{name}")
    for path in sorted(Path(compjax.__file__).parent.glob("models/*/flags.py")):
        name = f"compjax.models.{path.parent.name}.flags"
        if name not in sys.modules:
            spec: Any = spec_from_file_location(name, path)
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])


_declare_commands()
