"""Setting JAX up for a command: its devices and its other processes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import jax
from jax.experimental import multihost_utils

from compjax.io.lazy import n_cores


def start_devices(
    devices: str | None,
    distributed: bool,
    coordinator: str | None,
    processes: int | None,
    process_id: int | None,
) -> int | Literal["all"] | None:
    """Start JAX as the flags ask, and return the `devices` argument of a fit."""
    if devices not in (None, "all") and not (str(devices).isdecimal() and int(str(devices)) > 0):
        raise ValueError(f"--devices {devices!r} is neither a number of devices nor 'all'")
    by_hand = [flag is not None for flag in (coordinator, processes, process_id)]
    if any(by_hand) and not all(by_hand):
        raise ValueError("--coordinator, --processes and --process-id go together")
    if distributed or coordinator is not None:
        if devices not in (None, "all"):
            raise ValueError("several processes use all their devices; leave --devices out")
        _join(coordinator, processes, process_id)
        return "all"
    if devices is None:
        return None
    if jax.config.values["jax_num_cpu_devices"] < 0:
        count = n_cores() if devices == "all" else int(devices)
        with suppress(RuntimeError):  # JAX has started already, and its devices are fixed.
            jax.config.update("jax_num_cpu_devices", count)
    return "all" if devices == "all" else int(devices)


@contextmanager
def leaving_together() -> Iterator[None]:
    """Hold every process until all are done. JAX ends one that lags minutes behind the rest."""
    try:
        yield
    finally:
        if jax.process_count() > 1:
            multihost_utils.sync_global_devices("done")


def _join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    if coordinator is None or processes is None or process_id is None:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise ValueError(
                "--distributed found no cluster; give --coordinator, --processes and --process-id"
            ) from error
        return
    if not coordinator.rpartition(":")[2].isdecimal() or ":" not in coordinator:
        raise ValueError(f"--coordinator {coordinator!r} is not an address such as 10.0.0.1:7000")
    if process_id >= processes:
        raise ValueError(f"--process-id must be from 0 to {processes - 1}, not {process_id}")
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,  # By default it would listen on every interface.
    )
