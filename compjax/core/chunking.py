"""Padding and cutting work to a few fixed shapes, so that few programs are compiled.

*Rows* are an array, or a pytree of arrays, whose first axes list the same items.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from compjax.core.hardware import chunk_values

_CPU_VALUES = 2**20
_MOST_ROWS = 1024  # A short job is padded to a whole chunk, and longer chunks are no faster.


def padded_length(length: int, least: int = 1) -> int:
    """The next power of two from `length` and `least`, so that few shapes are compiled."""
    return 1 << (int(max(length, least)) - 1).bit_length()


def chunk_length(values_each: int) -> int:
    """How many rows to take at once, if the work on one holds so many values: a power of two."""
    return min(max(chunk_values(_CPU_VALUES) // padded_length(values_each), 1), _MOST_ROWS)


def padded_rows(rows: Any, length: int) -> Any:
    """Rows, repeated in turn or cut off to `length`. Unlike zeros, a repeat is valid input."""

    def padded(x: Any) -> Any:
        return (jnp if isinstance(x, jax.Array) else np).resize(x, (length, *np.shape(x)[1:]))

    return jax.tree.map(padded, rows)


def padded_sides(image: Any, least: int) -> Any:
    """An image with its last row and column repeated, until each side is a `padded_length`."""
    extra = [(0, padded_length(side, least) - side) for side in image.shape[:2]]
    xp: Any = jnp if isinstance(image, jax.core.Tracer) else np
    return xp.pad(image, extra + [(0, 0)] * (image.ndim - 2), mode="edge")


def spans(count: int, length: int) -> Iterator[slice]:
    """The slices that cut `count` rows into runs of at most `length`."""
    return (slice(start, min(start + length, count)) for start in range(0, count, length))


def in_batches(function: Callable[[Any], Any], rows: Any, length: int) -> Any:
    """On the host, a compiled function of `length` rows, applied to any number of them."""
    count, found = len(jax.tree.leaves(rows)[0]), []
    for span in spans(max(count, 1), length):
        batch = padded_rows(jax.tree.map(lambda x, span=span: x[span], rows), length)
        found.append(jax.device_get(function(batch)))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *found)


def in_chunks(function: Callable[[Any], Any], rows: Any, values_each: int) -> Any:
    """On the host, a compiled function of one chunk of rows, applied to any number of them.

    Args:
        function: From `chunk_length(values_each)` rows to as many rows of results.
        rows: The input.
        values_each: About how many values the work on one row holds at once.

    Returns:
        The rows of results, in NumPy.
    """
    return in_batches(function, rows, chunk_length(values_each))


def map_in_chunks(function: Callable[[Any], Any], rows: Any, values_each: int) -> Any:
    """`in_chunks` inside a compiled program, where the chunks are equal and hardly padded."""
    count = len(jax.tree.leaves(rows)[0])
    n_chunks = max(-(-count // chunk_length(values_each)), 1)
    length = -(-count // n_chunks)
    padded = padded_rows(rows, n_chunks * length)
    chunks = jax.tree.map(lambda x: x.reshape(n_chunks, length, *x.shape[1:]), padded)
    found = jax.lax.map(function, chunks)
    return jax.tree.map(lambda x: x.reshape(n_chunks * length, *x.shape[2:])[:count], found)
