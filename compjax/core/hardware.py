"""Which device the work falls to, and how much of it that device should take at once."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

# A chunk's count of values leaves out temporaries and gradients, so it gets this share of memory.
_CHUNK_SHARE = 1 / 32
_USUAL_BYTES = 2**33  # For a device that does not say.


def on_cpu(mesh: Mesh | None = None) -> bool:
    """Whether the work on `mesh`, or on the default device if there is none, falls to a CPU."""
    if mesh is None and jax.default_device.value is None:
        return jax.default_backend() == "cpu"
    return _device(mesh).platform == "cpu"


def device_bytes(mesh: Mesh | None = None) -> int:
    """The memory that JAX may use on one accelerator, rounded down to a power of two.

    Rounded, it is the same in every run and every process, and so are the shapes that follow it.
    """
    limit = (_device(mesh).memory_stats() or {}).get("bytes_limit", _USUAL_BYTES)
    return 1 << (limit.bit_length() - 1)


def chunk_values(for_a_cpu: int, mesh: Mesh | None = None) -> int:
    """How many values to work on at once: what suits a CPU's cache, or an accelerator's memory."""
    return for_a_cpu if on_cpu(mesh) else int(_CHUNK_SHARE * device_bytes(mesh)) // 4


def first_reaching(running: Any, values: Any, side: str = "left") -> Any:
    """`searchsorted`. On an accelerator its loop is unrolled, so that it is one kernel."""
    return jnp.searchsorted(running, values, side, method="scan" if on_cpu() else "scan_unrolled")


def _device(mesh: Mesh | None) -> Any:
    if mesh is not None:
        return mesh.local_devices[0]
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]
