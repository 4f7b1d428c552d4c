"""The checks from which a stored type builds its `_check_stored`. Each names the faulty field."""

from typing import Any

import jax
import numpy as np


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


def check_finite(owner: Any) -> None:
    """Refuse an infinite number in any field of `owner`. Loading has refused NaN already."""
    for name, value in vars(owner).items():
        if isinstance(value, jax.Array | float) and np.isinf(value).any():
            raise ValueError(f"{name} is infinite")
