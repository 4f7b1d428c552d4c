"""Small operations on every array of a pytree."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import jax

_T = TypeVar("_T", bound=type)


def take(trees: Any, index: Any) -> Any:
    """Some rows of every array of a pytree."""
    return jax.tree.map(lambda x: x[index], trees)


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
