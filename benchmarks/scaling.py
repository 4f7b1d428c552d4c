"""The time and memory of EM over more images than are held at once."""

import re
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
from common import race, report, timed

from compjax import inference

QUIET = {"progress": False}


def digits(data: Path, count: int) -> np.ndarray:
    """MNIST's digits over and over, each lap with another shift and fresh noise."""
    with np.load(data / "mnist.npz") as archive:
        originals = archive["x_train"]
    rng, images = np.random.default_rng(0), np.empty((count, 28, 28), np.uint8)
    for lap in np.split(images, range(len(originals), count, len(originals))):
        moved = np.roll(originals[: len(lap)], rng.integers(-2, 3, 2), axis=(1, 2))
        lap[:] = moved // 8 * 7 + rng.integers(32, size=lap.shape, dtype=np.uint8)
    return images


def peak_memory(run: Callable[[], object]) -> tuple[float, float]:
    """The seconds of a call, and the most GB that the process held apart from mapped files."""
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.02):
            status = Path("/proc/self/status").read_text()
            peak = max(peak, int(re.findall(r"RssAnon:\s*(\d+)", status)[0]))

    threading.Thread(target=watch).start()
    seconds = timed(run)[1]
    done.set()
    return seconds, peak * 1024 / 1e9


def bench_streaming(data: Path, out: Path) -> None:
    """A million images from a mapped file, beside steps over images that are packed already."""
    np.save(out / "million.npy", digits(data, 1_000_000))
    images = np.load(out / "million.npy", mmap_mode="r")
    fit = partial(
        inference.fit_templates, jax.random.key(0), n_templates=10, shape=(22, 22), **QUIET
    )
    model = fit(images[:4096], max_steps=0, stream=True).model
    for count in (100_000, 1_000_000):
        refine = partial(inference.refine_templates, model, images[:count], stream=True, **QUIET)
        seconds, memory = peak_memory(partial(refine, max_steps=1))
        streamed = seconds / 2 / count  # One pass scores the start, and one the step.
        report(f"streaming {count}: GB", memory, target="2")
        report(f"streaming {count}: microseconds", 1e6 * streamed)
    step = partial(inference.em_step, model, model.pack(images[:100_000]))
    resident = race({"step": step}, repeats=3)["step"] / 100_000
    report("in memory: microseconds", 1e6 * resident, np.median)
    report("streamed over in memory", streamed / resident, np.median, target="1.3")
    (out / "million.npy").unlink()
