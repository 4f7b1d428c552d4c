"""A user's function as a field of a model. A file holds no code, but its name and some values."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from compjax.io.storage import Supplied


def as_pytree(function: Callable[..., Any]) -> Any:
    """A function that can be a field of a model."""
    is_leaf = jax.tree_util.all_leaves([function])
    return jax.tree_util.Partial(function) if is_leaf else function


def name_of(function: Any) -> str:
    """The name of a function, or of the one inside a `Partial`."""
    inner = getattr(function, "func", function)
    return getattr(inner, "name", None) or getattr(inner, "__name__", type(inner).__name__)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Absent:
    """Stands for the function in a model that was loaded only to be inspected."""

    name: str
    message: str

    def __call__(self, *_: Any) -> Any:
        raise ValueError(self.message)


def recognised(
    supplied: Supplied,
    keyword: str,
    name: str,
    stored: np.ndarray,
    slack: Any,
    probe: Callable[[Any], Any],
) -> Any:
    """Of the functions that `load` got as `keyword`, the one whose `probe` was `stored`."""
    given = getattr(supplied, keyword)
    what = keyword.replace("_", " ")
    missing = f"its {what} is the function {name!r}; pass that to `load` as {keyword}="
    if given is None and supplied.attributes is False:
        return _Absent(name, missing)
    given = list(given.values()) if isinstance(given, Mapping) else given
    functions = given if isinstance(given, list | tuple) else [given]
    if given is None or not functions:
        raise ValueError(missing)
    for function in sorted(functions, key=lambda x: name_of(x) != name):
        with suppress(TypeError, ValueError):  # Another function may want other arguments.
            own = probe(function)
            if own.shape == stored.shape and (np.abs(own - stored) <= slack).all():
                return function
    raise ValueError(f"{keyword} is not the function {name!r} that it was saved with")
