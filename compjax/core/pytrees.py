"""Small operations on every array of a pytree."""

from typing import Any

import jax


def take(trees: Any, index: Any) -> Any:
    """Some rows of every array of a pytree."""
    return jax.tree.map(lambda x: x[index], trees)


def is_traced(*trees: Any) -> bool:
    """Whether a JAX transformation hides the value of any array among `trees`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))
