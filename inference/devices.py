"""Choosing the devices that share a fit."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import Mesh

Devices = int | Literal["all"] | Sequence[Any] | None


def device_mesh(devices: Devices) -> Mesh | None:
    """A mesh with one axis over `devices`, or None for JAX's default device."""
    if devices is None:
        return None
    present = jax.devices()
    if isinstance(devices, int | np.integer):
        if not 1 <= devices <= len(present):
            remedy = '; set "jax_num_cpu_devices" before using JAX' * (present[0].platform == "cpu")
            raise ValueError(
                f"devices must be from 1 to the {len(present)} that JAX has, not {devices}{remedy}"
            )
        chosen = present[:devices]
    elif isinstance(devices, str) and devices == "all":
        chosen = present
    else:
        chosen = list(devices)
    if not chosen or not all(isinstance(device, jax.Device) for device in chosen):
        raise ValueError(f'devices must be "all", a number or a list of devices, not {devices!r}')
    if len(set(chosen)) < len(chosen):
        raise ValueError("devices names one device twice")
    processes = {device.process_index for device in chosen}
    if processes != {jax.process_index()} and len(processes) < jax.process_count():
        raise ValueError(
            'devices must be this process\'s own, or span every process, as "all" does'
        )
    return None if chosen == jax.local_devices()[:1] else Mesh(np.array(chosen), ("images",))


def spans_processes(mesh: Mesh | None) -> bool:
    """Whether other processes take part in the work on `mesh`."""
    return mesh is not None and mesh.is_multi_process


def is_first_process(mesh: Mesh | None) -> bool:
    """Whether this is the only process of a fit, or the first, which alone shows progress."""
    return not (spans_processes(mesh) and jax.process_index() > 0)
