"""What the benchmarks share: their command line, a fair stopwatch, and the report."""

import argparse
import os
import platform
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

CHECKOUT, RELEASE = Path(__file__).resolve().parents[1], "bbad33b"


def arguments(description: str | None, *, data: bool = True) -> argparse.Namespace:
    """Parse the data folder, if one is needed, and the folder for pictures; name the machine."""
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("data", type=Path, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("--out", type=Path, default=Path("out/benchmarks"), help="for pictures")
    parsed = parser.parse_args()
    parsed.out.mkdir(parents=True, exist_ok=True)
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, JAX {jax.__version__} "
        f"on {jax.devices()[0].device_kind}"
    )
    return parsed


def race(runners: Mapping[str, Callable[[], object]], repeats: int = 9) -> dict[str, float]:
    """Each runner's median seconds after a warm-up. They take turns, so noise hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(repeats + 1):
        for name, run in runners.items():
            time.sleep(0.1)  # Lets the last runner's threads stop spinning.
            times[name].append(timed(run)[1])
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def timed(run: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    """The result of one call, and the seconds until it was ready."""
    start = time.perf_counter()
    result = jax.block_until_ready(run(*args, **kwargs))
    return result, time.perf_counter() - start


def cpu_seconds(command: list, **options: Any) -> float:
    """Run a command, and add up the time of all its threads."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@contextmanager
def first_release() -> Iterator[Path]:
    """A folder with that release's source, from git. Python imports it when it is run there."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        yield Path(folder)


@contextmanager
def remembering_features() -> Iterator[None]:
    """Let DINOv2 see each picture once, however many models and peers ask."""
    from compjax.templates.dinov2 import Dinov2  # Other benchmarks also run the first release.

    forward, known = Dinov2.planes, {}

    def planes(network: Dinov2, picture: Any) -> Any:
        key = (network, np.uint8(255 * np.asarray(picture) + 0.25).tobytes())
        if key not in known:
            known[key] = jax.device_get(forward(network, picture))
        return known[key]

    with mock.patch.object(Dinov2, "planes", planes):
        yield


def report(what: str, value: float, target: str = "") -> None:
    """Print one figure."""
    print(f"{what:<64}{value:>12.4g}  {f'(target {target})' if target else ''}", flush=True)
