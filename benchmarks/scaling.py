"""Devices, streaming, stepwise EM, many fits, checkpoints and the command line's cache."""

import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
from common import race, report, timed
from crops import face_parts

from compjax import inference
from compjax.inference.devices import device_mesh
from compjax.templates.packing import pack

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


def bench_devices(data: Path, out: Path) -> None:
    """The step of templates_speed.py, on one CPU device and on one for each core."""
    jax.config.update("jax_num_cpu_devices", os.cpu_count())
    images = np.stack(face_parts(data, "train", "nose", (30, 33), 20, jitter=3)[:512])
    poses = {"scales": (0.83, 1.0, 1.17), "rotations": (-6.7, 0.0, 6.7)}
    model = inference.fit_templates(
        jax.random.key(0), images, 16, (15, 18), **poses, start="random", max_steps=5, **QUIET
    ).model
    shared = pack(model.features(images), model.poses, 16, device_mesh("all"))
    seconds = race(
        {
            "one device": partial(inference.em_step, model, model.pack(images)),
            "a device a core": partial(inference.em_step, model, shared),
        }
    )
    for name, rounds in seconds.items():
        report(f"{name}: ms", 1000 * rounds, np.median)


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


def bench_stepwise(data: Path, out: Path) -> None:
    """The time that each kind of EM takes to reach the likelihood of some steps of full EM."""
    images = digits(data, 100_000)
    fit = partial(
        inference.fit_templates, jax.random.key(0), n_templates=10, shape=(22, 22), **QUIET
    )
    start = fit(images[:4096], max_steps=0).model.templates  # Too few for mini-batches.
    fit = partial(fit, images, start=start, tolerance=0)
    judge = images[::7]
    full = fit(max_steps=10, keep_history=True).history
    mini = fit(max_steps=400, batch_size=1024, keep_history=True).history
    reached = {step: mini[step].log_ratio(judge).mean() for step in range(10, 401, 10)}
    for steps in (3, 10):
        goal = full[steps].log_ratio(judge).mean()
        report(f"{steps} full steps: log-ratio", goal)
        report(f"{steps} full steps: s", timed(fit, max_steps=steps)[1])
        needed = next((step for step, value in reached.items() if value >= goal), 400)
        report(f"{steps} full steps: stepwise, log-ratio", reached[needed])
        report(f"{steps} full steps: stepwise, s", timed(fit, max_steps=needed, batch_size=1024)[1])


def bench_many_fits(data: Path, out: Path) -> None:
    """Forty sets of 20 to 59 digits, in one call and in a loop; first with compilation."""
    sets = np.split(digits(data, 1580), np.cumsum(range(20, 59)))
    keys, settings = jax.random.split(jax.random.key(0), 40), (4, (22, 22))
    for start in ("search", "random"):
        options = {"start": start, "max_steps": 20, **QUIET}

        def together(options: dict = options) -> object:
            return inference.fit_template_mixtures(keys, sets, *settings, **options)

        def loop(options: dict = options) -> object:
            pairs = zip(keys, sets, strict=True)
            return [inference.fit_templates(*pair, *settings, **options) for pair in pairs]

        for when in ("first call", "again"):
            one, many = timed(together)[1], timed(loop)[1]
            report(f"40 fits, {start}, {when}: s", one)
            report(f"40 fits, {start}, {when}: loop, s", many)


def bench_command_line(data: Path, out: Path) -> None:
    """A small fit with an empty cache, with a full one, and with a checkpoint too."""
    command = [sys.executable, "-m", "compjax", "fit", "few.npy", "--out", "m.cjx", "--quiet"]
    runs = {"first": [], "second": [], "checkpointed": ["--checkpoint", "c.cjx"]}
    with tempfile.TemporaryDirectory() as scratch:
        np.save(Path(scratch, "few.npy"), digits(data, 200))
        environment = os.environ | {"XDG_CACHE_HOME": f"{scratch}/cache"}
        for name, more in runs.items():
            seconds = timed(subprocess.check_call, [*command, *more], cwd=scratch, env=environment)
            report(f"compjax fit, {name} run: s", seconds[1])
