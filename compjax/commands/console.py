"""What a command says on the terminal. It imports nothing slow."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def utf8_stdout() -> Iterator[None]:
    """Write standard output in UTF-8, whatever the locale."""
    stream = sys.stdout
    if not isinstance(stream, io.TextIOWrapper):
        yield
        return
    encoding, errors = stream.encoding, stream.errors
    stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        yield
    finally:
        with suppress(OSError):  # The pipe's reader may have gone.
            stream.reconfigure(encoding=encoding, errors=errors)


def error_line(error: Exception) -> str:
    """The file and the cause, on one line."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines())


def note(text: str) -> None:
    """Write a line for the user on standard error, where it is apart from the results."""
    print(f"compjax: {text}", file=sys.stderr)
