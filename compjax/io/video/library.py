"""PyAV, which is optional, and opening a file with it."""

from pathlib import Path
from types import ModuleType
from typing import Any

_LOCAL_ONLY = {"protocol_whitelist": "file"}  # A playlist could otherwise name an address.


def import_av(path: Path) -> ModuleType:
    """The optional library that `path` needs."""
    try:
        import av
    except ImportError:
        raise ValueError(
            f"{path}: video needs PyAV; pip install 'compjax[video]' or 'compjax[all]'"
        ) from None
    return av


def open_stream(av: Any, path: Path) -> tuple[Any, Any]:
    """A container at its start, and the stream of pictures that a player would pick."""
    container = av.open(str(path), options=_LOCAL_ONLY, metadata_errors="ignore")
    if not container.streams.video:
        raise ValueError("it has no pictures")
    return container, container.streams.best("video")
