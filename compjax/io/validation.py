"""Checks of arguments that every package needs, in the one layer that all can import."""

import operator
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray


def check_key(key: Any) -> PRNGKeyArray:
    """`key` if it is one or more of JAX's keys, typed or raw; otherwise an error with a hint."""
    if isinstance(key, jax.Array | np.ndarray):
        is_raw = key.dtype == np.uint32 and key.ndim > 0
        if is_raw or jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
            return key  # type: ignore[return-value]
        given = f"an array of {key.dtype} with shape {key.shape}"
    else:
        given = f"the integer {key}" if isinstance(key, Integral) else f"a {type(key).__name__}"
    seed = key if isinstance(key, Integral) else 0
    raise TypeError(f"key must be a JAX key, not {given}; pass jax.random.key({seed})")


def size_text(shape: Sequence[int]) -> str:
    """A shape as people write it: 15x18."""
    return "x".join(str(side) for side in shape)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int, or an error that says what `name` must be."""
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value}")
    return operator.index(value)


def refuse_masks(*values: Any) -> None:
    """Refuse a masked array, alone or in lists, since NumPy and JAX would drop its mask unasked."""
    for value in values:
        if np.ma.is_masked(value):
            raise ValueError(
                "this call cannot leave out the masked pixels of a masked array; fill them, as in "
                "array.filled(0). Only a grammar's parses, posteriors and log_ratio honour a mask"
            )
        if isinstance(value, list | tuple) and value and not np.isscalar(value[0]):
            refuse_masks(*value)
