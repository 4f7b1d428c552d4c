"""Images in chunks on one device or several, and the two loops that visit them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, Real


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Batch:
    """Images padded to one size. Indexing every field along the first axis gives one chunk.

    Attributes:
        pixels: The images as (chunk, image, *size, channel), each in the first corner of its slot.
        sizes: Their true sizes; 0 for a slot that only fills the batch up.
        indices: Their positions in the caller's sequence; -1 for such a slot.
        mesh: The devices among which the images of each chunk are shared out, or None for one.
    """

    pixels: Real[Array, "... channel"]
    sizes: Int[Array, "*chunk image axis"]
    indices: Int[Array, "*chunk image"]
    mesh: Mesh | None = field(default=None, metadata={"static": True})

    def standardised(self) -> tuple[Float[Array, "*size channel image"], Float[Array, " image"]]:
        """One chunk's images, batch axis last, each centred and over its gain; and those gains."""
        x = jnp.moveaxis(self.pixels, 0, -1).astype(float)
        inside = jnp.ones(x.shape, bool)
        for axis, side in enumerate(self.sizes.T):
            inside &= jax.lax.broadcasted_iota(side.dtype, x.shape, axis) < side.reshape(
                *[1] * (x.ndim - 1), -1
            )
        axes = tuple(range(x.ndim - 1))
        x = jnp.where(inside, x - x[(slice(1),) * len(axes)], 0)
        largest = jax.lax.stop_gradient(jnp.abs(x).max(axes, keepdims=True))
        x /= jnp.where(largest > 0, largest, 1)
        mean = x.sum(axes, keepdims=True) / jnp.maximum(inside.sum(axes, keepdims=True), 1)
        return jnp.where(inside, x - mean, 0), largest.ravel()


def map_chunks(function: Callable[[Batch], Any], batch: Batch) -> Any:
    """`function`'s results for each slot of `batch`, computed a chunk at a time."""

    def apply(own: Batch) -> Any:
        return jax.lax.map(_unless_empty(function, own)[0], own)

    results = _on_each_device(apply, partial(jax.lax.all_gather, axis=1, tiled=True), batch)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), results)


def sum_chunks(function: Callable[[Batch], Any], batch: Batch) -> Any:
    """The sum of `function`'s results over the chunks of `batch`, and over its devices."""

    def add_up(own: Batch) -> Any:
        term, zeros = _unless_empty(function, own)
        return jax.lax.scan(lambda x, y: (jax.tree.map(jnp.add, x, term(y)), None), zeros, own)[0]

    return _on_each_device(add_up, jax.lax.psum, batch)


def in_order(indices: Sequence[Any], results: Sequence[Any], count: int) -> Any:
    """Join the results for the slots of several batches, which have these `indices`, into results
    for the caller's `count` images."""
    traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((indices, results)))
    xp: Any = jnp if traced else np  # NumPy spares a compilation for each new count of images.
    slots = xp.argsort(xp.concatenate([xp.asarray(x).ravel() for x in indices]))[-count:]
    return jax.tree.map(lambda *parts: xp.concatenate(parts)[slots], *results)


def _on_each_device(
    function: Callable[[Batch], Any], join: Callable[..., Any], batch: Batch
) -> Any:
    """Give each device its share of the images, and `join` their results by a collective."""
    if batch.mesh is None:
        return function(batch)
    axes = batch.mesh.axis_names
    return jax.shard_map(
        lambda own: join(function(own), axes),
        mesh=batch.mesh,
        in_specs=PartitionSpec(None, axes),
        out_specs=PartitionSpec(),
        check_vma=False,  # With it, a gradient taken inside `function` would be summed twice.
    )(replace(batch, mesh=None))


def _unless_empty(
    function: Callable[[Batch], Any], batch: Batch
) -> tuple[Callable[[Batch], Any], Any]:
    """`function`, made to skip a chunk of `batch` with no images; and the zeros that it gives."""
    traced_once = jax.jit(function)
    shapes = traced_once.eval_shape(jax.tree.map(lambda x: x[0], batch))
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    return lambda x: jax.lax.cond(x.indices[0] >= 0, traced_once, lambda _: zeros, x), zeros
