"""Marking pictures in a notebook, and seeing at once what follows. It needs the extra `widgets`."""

try:
    import anywidget  # noqa: F401
except ImportError as error:
    raise ImportError(
        "compjax.widgets needs anywidget; pip install 'compjax[widgets]' or 'compjax[all]'"
    ) from error

from compjax.widgets.finder import Finder

__all__ = ["Finder"]
