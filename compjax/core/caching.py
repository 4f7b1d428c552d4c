"""Keeping compiled code on disk, for the next process."""

import atexit
import os
import warnings
from contextlib import suppress
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from compjax.io.atomic import PathLike


def cache_compilations(folder: PathLike | None = None, *, max_megabytes: float = 1024) -> None:
    """Keep compiled code between runs, as the command line does. Call it at the top of a notebook.

    It sets JAX's own cache, for the whole process. A damaged entry is compiled again, and so is
    everything if the folder cannot be written. `JAX_ENABLE_COMPILATION_CACHE=false` turns it off.

    Args:
        folder: By default, the one that JAX already has, as from `JAX_COMPILATION_CACHE_DIR`, which
            is left as it is; or else the command line's, `~/.cache/compjax`.
        max_megabytes: Now and when the process ends, the entries that have gone longest unused are
            deleted until the rest come to no more than this.

    Returns:
        Nothing.
    """
    if not max_megabytes >= 0:
        raise ValueError(f"max_megabytes must be 0 or more, not {max_megabytes}")
    settings = jax.config.values
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if not settings["jax_enable_compilation_cache"]:
        return
    with suppress(OSError, RuntimeError):  # With no home to write in, programs are merely slower.
        usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "compjax"
        if folder is None and settings["jax_compilation_cache_dir"] not in (None, "", str(usual)):
            return
        own = Path(folder or usual).expanduser().absolute()
        own.mkdir(mode=0o700, parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(own))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()  # Or a process that has compiled before would keep none.
        _prune(own, max_megabytes)
        atexit.unregister(_prune)
        atexit.register(_prune, own, max_megabytes)


def _prune(folder: Path, max_megabytes: float) -> None:
    """JAX's own limit reads every entry at each write, and stops writing if one lacks its date."""
    room = max_megabytes * 2**20
    with suppress(OSError):  # Another process is pruning, and will finish.
        entries = {path: path.stat() for path in folder.glob(f"*-{'[0-9a-f]' * 64}-cache")}
        for path, status in sorted(entries.items(), key=lambda entry: -entry[1].st_atime):
            if (room := room - status.st_size) < 0:
                path.unlink()
