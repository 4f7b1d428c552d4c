"""Images in chunks on one device or several, and the loop that visits them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool, Float, Int, Real

from compjax.core.compiling import runs_at_once

# A batch has a multiple of this many chunks. Those with no image are skipped, and cost nothing.
BLOCK = 8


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

    def inside(self) -> Bool[Array, "*size 1 image"]:
        """True on the pixels of one chunk's images, and false on their padding."""
        shape = (*self.pixels.shape[1:-1], 1, len(self.pixels))
        inside = jnp.ones(shape, bool)
        for axis, sides in enumerate(self.sizes.T):
            index = jax.lax.broadcasted_iota(sides.dtype, shape, axis)
            inside &= index < jnp.expand_dims(sides, range(len(shape) - 1))
        return inside

    def standardised(self) -> tuple[Float[Array, "*size channel image"], Float[Array, " image"]]:
        """One chunk's images, batch axis last, each centred and over its gain; and those gains."""
        x = jnp.moveaxis(self.pixels, 0, -1).astype(float)
        inside = jnp.broadcast_to(self.inside(), x.shape)
        axes = tuple(range(x.ndim - 1))
        # Subtracting one pixel first is exact, so a large offset costs no accuracy.
        x = jnp.where(inside, x - x[(slice(1),) * len(axes)], 0)
        largest = jax.lax.stop_gradient(jnp.abs(x).max(axes, keepdims=True))
        x /= jnp.where(largest > 0, largest, 1)
        mean = x.sum(axes, keepdims=True) / jnp.maximum(inside.sum(axes, keepdims=True), 1)
        return jnp.where(inside, x - mean, 0), largest.ravel()


def visit_chunks(function: Callable[[Batch], tuple[Any, Any]], batch: Batch) -> tuple[Any, Any]:
    """Apply `function` a chunk at a time. It gives results for each slot, and terms to add up.

    Returns:
        The former for every slot of `batch`, and the sum of the latter over chunks and devices.
    """

    def visit(own: Batch) -> tuple[Any, Any]:
        apply, (_, zeros) = _unless_empty(function, own)

        def step(total: Any, chunk: Batch) -> tuple[Any, Any]:
            each, term = apply(chunk)
            return jax.tree.map(jnp.add, total, term), each

        return jax.lax.scan(step, zeros, own)[::-1]

    def join(results: tuple[Any, Any], axes: tuple[str, ...]) -> tuple[Any, Any]:
        each, total = results
        return jax.lax.all_gather(each, axes, axis=1, tiled=True), jax.lax.psum(total, axes)

    each, total = _on_each_device(visit, join, batch)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), each), total


def map_chunks(function: Callable[[Batch], Any], batch: Batch) -> Any:
    """`function`'s results for each slot of `batch`."""
    return visit_chunks(lambda chunk: (function(chunk), ()), batch)[0]


def sum_chunks(function: Callable[[Batch], Any], batch: Batch) -> Any:
    """The sum of `function`'s results over the chunks of `batch`, and over its devices."""
    return visit_chunks(lambda chunk: ((), function(chunk)), batch)[1]


def in_blocks(function: Callable[[Any, Batch], Any], model: Any, batch: Batch) -> tuple[Any, Any]:
    """A jitted `visit_chunks` on `BLOCK` chunks at a time, so that no count of images compiles.

    Under a transformation, on several devices or on an accelerator, the batch goes whole.
    """
    if not runs_at_once(model, batch):
        return function(model, batch)
    host = jax.device_get(batch)  # On a CPU this copies nothing.
    starts = range(0, len(host.indices), BLOCK)
    blocks = [jax.tree.map(itemgetter(slice(first, first + BLOCK)), host) for first in starts]
    each, terms = zip(*jax.device_get([function(model, block) for block in blocks]), strict=True)
    joined = jax.tree.map(lambda *x: np.concatenate(x), *each)
    return joined, jax.tree.map(lambda *x: sum(x), *terms)


def in_order(indices: Sequence[Any], results: Sequence[Any], count: int) -> Any:
    """Results for the caller's `count` images, from those for slots with these `indices`."""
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
