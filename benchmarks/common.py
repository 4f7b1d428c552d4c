"""What the benchmarks share: a fair stopwatch, and the report."""

import multiprocessing
import resource
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any
from unittest import mock

import jax
import numpy as np

from compjax.front_ends.dinov2 import Dinov2

ROWS: list[dict[str, str]] = []  # What this process has reported.
RESAMPLES = 200  # They give a standard error to about 5% of itself.


def race(runners: Mapping[str, Callable[[], object]], repeats: int = 9) -> dict[str, np.ndarray]:
    """Each runner's seconds in rounds after a warm-up. They take turns, so noise hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(repeats + 1):
        for name, run in runners.items():
            time.sleep(0.1)  # Lets the last runner's threads stop spinning.
            times[name].append(timed(run)[1])
    return {name: np.array(seconds[1:]) for name, seconds in times.items()}


def fastest(seconds: Mapping[str, np.ndarray], prefix: str) -> np.ndarray:
    """The times of the best of the runners in a race whose names start so."""
    return min((x for name, x in seconds.items() if name.startswith(prefix)), key=np.median)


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


def in_new_process(run: Callable[..., Any], *args: Any) -> Any:
    """The result of a call that inherits no compiled code, memory or devices."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(run, *args).result()


@contextmanager
def remembering_features() -> Iterator[None]:
    """Let DINOv2 see each picture once, however many models and peers ask."""
    forward, known = Dinov2.planes, {}

    def planes(network: Dinov2, picture: Any) -> Any:
        key = (network, np.uint8(255 * np.asarray(picture) + 0.25).tobytes())
        if key not in known:
            known[key] = jax.device_get(forward(network, picture))
        return known[key]

    with mock.patch.object(Dinov2, "planes", planes):
        yield


def report(
    figure: str,
    samples: Any,
    statistic: Callable[[Sequence], float] = np.mean,
    *,
    seeds: int = 1,
    given: str = "",
    target: str = "",
) -> None:
    """Print one figure, and keep it for the table.

    Args:
        figure: Its name, which is unique within its file.
        samples: One number, or a result for each independent unit: a picture, a seed or a round.
        statistic: What makes the figure of those. Its standard error is that of the bootstrap.
        seeds: How many were used, counting from 0.
        given: For a peer, what it was given.
        target: What the figure should reach.
    """
    is_single = np.isscalar(samples) or getattr(samples, "ndim", None) == 0
    units = [samples] if is_single else list(samples)
    value, error = float(statistic(units)), ""
    if len(units) > 1:
        picks = np.random.default_rng(0).integers(len(units), size=(RESAMPLES, len(units)))
        error = f"{np.nanstd([statistic([units[i] for i in own]) for own in picks]):.2g}"
    print(
        f"{figure:<72}{value:>10.4g}", error and f"± {error}", target and f"({target})", flush=True
    )
    ROWS.append(
        {
            "figure": figure,
            "value": f"{value:.5g}",
            "standard error": error,
            "samples": str(len(units)),
            "seeds": "0" if seeds == 1 else f"0 to {seeds - 1}",
            "given": given,
            "target": target,
        }
    )


def pooled(counts: Sequence[tuple[float, float]]) -> float:
    """A statistic for `report`: the sum of the numerators over that of the denominators."""
    numerator, denominator = np.sum(counts, axis=0)
    return numerator / denominator
