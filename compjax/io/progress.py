"""Progress bars, which show only where someone is watching: on a terminal or in a notebook."""

import html
import io
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from tqdm import tqdm


def progress_bar(
    items: Iterable[Any] | None = None, desc: str | None = None, *, show: bool, **options: Any
) -> tqdm:
    """A bar that vanishes when it closes. It writes nothing to a file or a pipe.

    Args:
        items: What to iterate over, or None for a bar that is moved by its `update`.
        desc: The text before the bar.
        show: The caller's `progress` argument. The variable `TQDM_DISABLE` overrides it.
        **options: For `tqdm`, such as `total`, `unit` or `delay`.
    """
    if _wanted(show) and _in_notebook():
        return _NotebookBar(items, desc, leave=False, disable=False, **options)
    return tqdm(items, desc, leave=False, disable=not _on_terminal(show), **options)


def _wanted(show: bool) -> bool:
    return show and os.environ.get("TQDM_DISABLE", "").lower() in ("", "0", "false", "no", "off")


def _on_terminal(show: bool) -> bool:
    is_terminal = getattr(sys.stderr, "isatty", lambda: False)
    return _wanted(show) and not _in_notebook() and is_terminal()


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class _NotebookBar(tqdm):
    """An HTML bar that is redrawn in place. Unlike `tqdm.notebook`, it needs no ipywidgets."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._output: Any = None
        super().__init__(*arguments, file=io.StringIO(), ncols=0, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        """Draw the bar; or erase it, which `tqdm` asks for with an empty `msg`."""
        bundle = {"text/plain": "", "text/html": ""} if msg == "" else self._bundle()
        if self._output is None:
            display = import_module("IPython.display").display
            self._output = display(bundle, raw=True, display_id=True)
        else:
            self._output.update(bundle, raw=True)
        return True

    def _bundle(self) -> dict[str, str]:
        text = str(self)
        extent = f' value="{self.n}" max="{self.total}"' if self.total else ""
        markup = f"<progress{extent}></progress> {html.escape(text)}"
        return {"text/plain": text, "text/html": markup}
