"""Checking a PRNG key, in the one layer that every package can import."""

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
