"""Setting JAX up for a command: its cache of compiled code, its devices and its other processes."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import jax
import typer

Devices = Annotated[
    str | None,
    typer.Option(
        metavar="N|all", help="Share the images among devices; without a GPU or TPU, among cores."
    ),
]
Distributed = Annotated[
    bool, typer.Option("--distributed", help="Join the other processes of a Slurm job or TPU pod.")
]
Coordinator = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS:PORT", help="Join processes by hand: where the first listens."),
]
Processes = Annotated[int | None, typer.Option(min=1, help="With --coordinator: how many in all.")]
ProcessId = Annotated[
    int | None, typer.Option(min=0, help="With --coordinator: which this is, from 0.")
]


def cache_compilations() -> None:
    """Keep compiled code in the user's cache folder, unless JAX has been told of another."""
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return
    with suppress(OSError, RuntimeError):  # With no home to write in, commands are merely slower.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "compjax"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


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
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        count = cores if devices == "all" else int(devices)
        with suppress(RuntimeError):  # JAX has started already, and its devices are fixed.
            jax.config.update("jax_num_cpu_devices", count)
    return "all" if devices == "all" else int(devices)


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
