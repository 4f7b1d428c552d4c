"""Small operations on every array of a pytree."""

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax

_T = TypeVar("_T", bound=type)


def take(trees: Any, index: Any) -> Any:
    """Some rows of every array of a pytree."""
    if not (isinstance(index, jax.core.Tracer) and index.dtype.kind == "i"):
        return jax.tree.map(lambda x: x[index], trees)

    # Indexing would check and wrap the index for each array, which takes most of a trace's time.
    @functools.cache
    def wrapped(length: int) -> Any:
        return _wrapped(index, length)

    return jax.tree.map(lambda x: _rows(x, wrapped(len(x))), trees)


def _wrapped(index: Any, length: int) -> Any:
    zero, whole = (np.array(x, index.dtype) for x in (0, length))
    return lax.expand_dims(lax.select(lax.lt(index, zero), lax.add(index, whole), index), (-1,))


def _rows(values: Any, index: Any) -> Any:
    rest = tuple(range(index.ndim - 1, index.ndim + values.ndim - 2))
    numbers = lax.GatherDimensionNumbers(rest, (0,), (0,))
    return lax.gather(values, index, numbers, (1, *values.shape[1:]), mode="promise_in_bounds")


def is_traced(*trees: Any) -> bool:
    """Whether a JAX transformation hides the value of any array among `trees`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def register_unchecked(*static: str) -> Callable[[_T], _T]:
    """Register a dataclass whose other fields are leaves. JAX rebuilds it without its checks."""

    def register(cls: Any) -> Any:
        dynamic = [field.name for field in fields(cls) if field.name not in static]

        def flatten(value: Any) -> tuple[list[Any], tuple[Any, ...]]:
            leaves = [(jax.tree_util.GetAttrKey(name), getattr(value, name)) for name in dynamic]
            return leaves, tuple(getattr(value, name) for name in static)

        def unflatten(structure: Any, leaves: Any) -> Any:
            value = object.__new__(cls)
            vars(value).update(zip([*static, *dynamic], [*structure, *leaves], strict=True))
            return value

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
        return cls

    return register
