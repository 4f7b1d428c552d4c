"""Work on many interpretations in pieces that fit the cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

_CHUNK_ENTRIES = 2**17  # Half a mebibyte of 32-bit entries.


def chunking(rows: int, width: int) -> tuple[int, int]:
    """The number and the size of equal chunks that cover `rows` rows of `width` entries."""
    count = max(-(-rows // max(_CHUNK_ENTRIES // width, 1)), 1)
    return count, -(-rows // count)


def map_rows(function: Callable[[Array], Any], x: Shaped[Array, "*batch brick"], width: int) -> Any:
    """Apply a function of (row, brick) arrays, which needs `width` entries a row, to any batch."""
    batch, bricks = x.shape[:-1], x.shape[-1]
    rows = x.reshape(-1, bricks)
    count, size = chunking(len(rows), width)
    padded = jnp.pad(rows, [(0, count * size - len(rows)), (0, 0)])

    def unchunk(y: Array) -> Array:
        return y.reshape(count * size, *y.shape[2:])[: len(rows)].reshape((*batch, *y.shape[2:]))

    return jax.tree.map(unchunk, jax.lax.map(function, padded.reshape(count, size, bricks)))
