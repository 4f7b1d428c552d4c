"""The checks from which a stored type builds its `_check_stored`. Each names the faulty field."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_SUM_TOLERANCE = 1e-3  # Loose enough for thousands of weights that were normalised in float32.


def check_shape(name: str, value: Any, *allowed: tuple[int, ...]) -> None:
    """Refuse a value that has none of the `allowed` shapes."""
    if np.shape(value) not in allowed:
        raise ValueError(f"the shape of {name} is {np.shape(value)}, not {allowed[0]}")


def check_shapes(owner: Any, **shapes: tuple[int, ...]) -> None:
    """`check_shape` for some fields of `owner`. Those that are None pass."""
    for name, shape in shapes.items():
        if (value := getattr(owner, name)) is not None:
            check_shape(name, value, shape)


def check_length(name: str, items: Any, count: int) -> None:
    """Refuse any other number of items than `count`."""
    if len(items) != count:
        raise ValueError(f"the length of {name} is {len(items)}, not {count}")


def check_laws(owner: Any, *names: str) -> None:
    """Refuse fields of `owner` that are no probabilities along their last axis, unless traced."""
    for name in names:
        for leaf in _concrete(getattr(owner, name)):
            if (leaf < 0).any() or (
                abs(np.atleast_1d(leaf).sum(axis=-1) - 1) > _SUM_TOLERANCE
            ).any():
                raise ValueError(f"{name} must be probabilities that sum to 1, not {leaf}")


def check_range(name: str, value: Any, least: float, most: float) -> None:
    """Refuse a pytree with a number outside a range, unless that is traced."""
    for leaf in _concrete(value):
        if (outside := (leaf < least) | (leaf > most)).any():
            raise ValueError(f"{name} must be from {least:g} to {most:g}, not {leaf[outside][0]:g}")


def _concrete(value: Any) -> list[np.ndarray]:
    if isinstance(value, list) or (isinstance(value, tuple) and all(map(np.isscalar, value))):
        value = jnp.asarray(value)
    known = (x for x in jax.tree.leaves(value) if not isinstance(x, jax.core.Tracer))
    return [np.asarray(x) for x in known if getattr(x, "is_fully_addressable", True)]


def check_finite(owner: Any) -> None:
    """Refuse an infinite number in any field of `owner`. Loading has refused NaN already."""
    for name, value in vars(owner).items():
        if isinstance(value, jax.Array | float) and np.isinf(value).any():
            raise ValueError(f"{name} is infinite")
