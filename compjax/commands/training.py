"""What the commands of `compjax train` share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from compjax import io
from compjax.commands.arguments import naming
from compjax.core.images import as_grey
from compjax.io.storage import save


def fit_and_save(
    fit: Callable[..., Any], out: Path, seed: int, names: Sequence[str], *data: Any, **options: Any
) -> None:
    """Save `fit(key, *data, **options)`, and say what it is. An error calls image i `names[i]`."""
    with naming(names):
        model = fit(jax.random.key(seed), *data, **options)
    save(out, model)
    print(f"{out}: {model!r}")


def read_photos(source: Path | None, color: bool = False) -> Any:
    """The pictures of --background, checked here so that a faulty one is called by its name."""
    if source is None:
        return None
    names, photos = io.read_images(source, color=color)
    with naming(names):
        grey = as_grey(photos)
    return photos if color else grey
