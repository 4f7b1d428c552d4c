"""Images in chunks on one device or several, and the loop that visits them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool, Float, Int, Real

from compjax.core.chunking import spans
from compjax.core.compiling import runs_at_once
from compjax.core.pytrees import is_traced, take
from compjax.io.lazy import in_threads

# On a CPU, a batch has a multiple of this many chunks. Those with no image are skipped.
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

    traced_once, axes = jax.jit(function), batch.mesh.axis_names if batch.mesh else ()

    def step(total: Any, chunk: Batch) -> tuple[Any, Any]:
        each, term = or_zeros(chunk.indices[0] >= 0, traced_once, chunk)
        return jax.tree.map(jnp.add, total, term), each

    def visit(own: Batch) -> tuple[Any, Any]:
        _, zeros = jax.tree.map(jnp.zeros_like, traced_once.eval_shape(take(own, 0)))
        total, each = jax.lax.scan(step, zeros, own)
        if not axes:
            return each, total
        return jax.lax.all_gather(each, axes, axis=1, tiled=True), jax.lax.psum(total, axes)

    if batch.mesh is not None:
        # With `check_vma`, a gradient taken inside `function` would be summed twice.
        specs: Any = {"in_specs": PartitionSpec(None, axes), "out_specs": PartitionSpec()}
        visit = jax.shard_map(visit, mesh=batch.mesh, check_vma=False, **specs)
    each, total = visit(replace(batch, mesh=None))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), each), total


def sum_chunks(function: Callable[[Batch], Any], batch: Batch) -> Any:
    """The sum of `function`'s results over the chunks of `batch`, and over its devices."""
    return visit_chunks(lambda chunk: ((), function(chunk)), batch)[1]


def in_blocks(function: Callable[[Any, Batch], Any], model: Any, batch: Batch) -> tuple[Any, Any]:
    """A jitted `visit_chunks` on `BLOCK` chunks at a time, so that no count of images compiles.

    Each core takes a block, which is faster than their sharing every small operation. Under a
    transformation, on several devices or on an accelerator, the batch goes whole.
    """
    if not runs_at_once(model, batch):
        return function(model, batch)
    host = jax.device_get(batch)  # On a CPU this copies nothing.
    blocks = [take(host, span) for span in spans(len(host.indices), BLOCK)]
    found = in_threads(lambda block: jax.device_get(function(model, block)), blocks)
    each, total = [], None
    for own, term in found:
        each.append(own)
        total = term if total is None else jax.tree.map(np.add, total, term)
    return jax.tree.map(lambda *x: np.concatenate(x), *each), total


def in_order(indices: Sequence[Any], results: Sequence[Any], count: int) -> Any:
    """Results for the caller's `count` images, from those for slots with these `indices`."""
    xp: Any = jnp if is_traced(indices, results) else np  # NumPy compiles nothing for a new count.
    slots = xp.argsort(xp.concatenate([xp.asarray(x).ravel() for x in indices]))[-count:]
    return jax.tree.map(lambda *parts: xp.concatenate(parts)[slots], *results)


def or_zeros(is_wanted: Bool[Array, ""], jitted: Any, *arguments: Any) -> Any:
    """A jitted function's results; or, at no cost, zeros in their shapes if they are not wanted."""
    zeros = jax.tree.map(jnp.zeros_like, jitted.eval_shape(*arguments))
    return jax.lax.cond(is_wanted, jitted, lambda *_: zeros, *arguments)
