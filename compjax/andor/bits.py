"""Arrays of bits: checking them, padding them, and adding noise to them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray

from compjax.core.chunking import chunk_length, padded_length
from compjax.io.conversion import as_array

Bits = Bool[np.ndarray | Array, "..."]

# No noise is taken as this much, so that a log-likelihood is always finite.
NOISE_FLOOR = 1e-6


def check_bits(bits: ArrayLike, shape: tuple[int, ...] | None = None) -> Bits:
    """`bits` as booleans, with the last axes, which must be `shape`, made into one.

    Under `jit` the values are unknown, and only the shape is checked.
    """
    values: Any = as_array(bits)
    if values.dtype != bool and isinstance(values, np.ndarray):
        if values.dtype.kind in "cOSUMm":
            raise ValueError(f"bits must be binary, 0 or 1, not {values.dtype}")
        strays = (values != 0) & (values != 1)
        if strays.any():
            raise ValueError(
                f"bits must be binary, 0 or 1, but one is {values.flat[strays.argmax()]}; "
                "threshold them, as in bits > 0"
            )
    if shape is not None:
        if values.shape[-len(shape) :] != shape:
            raise ValueError(f"bits must end in shape {shape}, but have shape {values.shape}")
        values = values.reshape(*values.shape[: -len(shape)], np.prod(shape))
    return values != 0 if values.dtype != bool else values


def check_examples(bits: ArrayLike) -> Bool[np.ndarray, "example *shape"]:
    """`bits` as a stack of examples to learn from."""
    examples = np.asarray(check_bits(bits))
    if examples.ndim < 2 or not examples.size:
        raise ValueError(
            f"bits must have one or more examples along the first axis, and their bits along "
            f"the others, but have shape {examples.shape}"
        )
    return examples


def check_noise(name: str, noise: float) -> float:
    """`noise` as a float, or an error that says what `name` must be."""
    if not 0 <= noise <= 0.5:
        raise ValueError(f"{name} must lie in 0..0.5, not {noise}")
    return float(noise)


def check_weights(name: str, weights: ArrayLike | None, count: int) -> np.ndarray:
    """`weights` as a law on `count` choices; None is the even one."""
    law = np.full(count, 1 / count) if weights is None else np.asarray(weights, np.float64)
    if law.shape != (count,) or not ((law >= 0).all() and abs(law.sum() - 1) < 1e-4):
        raise ValueError(f"{name} must be {count} probabilities that sum to 1, not {weights}")
    return law / law.sum()


@jax.jit
def add_noise(
    key: PRNGKeyArray, clean: Bool[Array, "example *shape"], p: ArrayLike, q: ArrayLike
) -> Bool[Array, "example *shape"]:
    """Turn each 1 off with probability p and each 0 on with q, a block of examples at a time."""

    def flip(pair: tuple[PRNGKeyArray, Array]) -> Array:
        key, bits = pair
        return bits ^ jax.random.bernoulli(key, jnp.where(bits, p, q))

    block = chunk_length(4 * math.prod(clean.shape[1:]))  # Each bit needs a few random numbers.
    return jax.lax.map(flip, (jax.random.split(key, len(clean)), clean), batch_size=block)


def padded_size(size: int, least: int = 256) -> int:
    """One of a few sizes, so that data of a like size need no new compilation."""
    power = padded_length(size)
    step = power if power <= 1024 else power // 16
    return max(-(-size // step) * step, least)
