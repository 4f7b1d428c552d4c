"""One table for a GPU or TPU, from built-in data, with every answer checked against the CPU's."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from common import race, report, timed
from numbers_grammar import numbers, photographs, strips

import compjax as cj
from compjax import inference
from compjax.core.hardware import on_cpu

SCALES = (0.76, 0.87, 1, 1.15, 1.32)
POSES = cj.templates.PoseGrid((20, 20), (0.9, 1.0, 1.1), (-10.0, 0.0, 10.0))


class Job(NamedTuple):
    """`prepare(n)` gives a call that works on n items, and whose result is an array of answers.

    Attributes:
        size: The n that is timed.
        checked: The n at which the answers are compared, which a CPU finishes soon.
        tolerance: The largest difference that passes, as a share of the largest answer.
    """

    prepare: Callable[[int], Callable[[], Any]]
    size: int
    checked: int
    tolerance: float = 1e-4


def digits(count: int) -> np.ndarray:
    noise = np.random.default_rng(0).integers(32, size=(count, 28, 28), dtype=np.uint8)
    return np.resize(cj.datasets.digits()[0], noise.shape) // 8 * 7 + noise


def em_step(count: int) -> Callable[[], Any]:
    model = cj.TemplateMixture.from_templates(digits(16)[:, 4:24, 4:24], POSES)
    batches = model.pack(digits(count))
    return lambda: inference.em_step(model, batches)[1].counts


def restarts(count: int) -> Callable[[], Any]:
    options = {"restarts": count, "start": "random", "max_steps": 10, "progress": False}
    key, images = jax.random.key(0), digits(200)
    return lambda: inference.fit_templates(key, images, 4, (22, 22), **options).objective[-1:]


def parses(grammar: cj.Grammar, pictures: Any, scales: tuple[float, ...]) -> np.ndarray:
    found = inference.best_parses(grammar, np.asarray(pictures), scales)
    return np.column_stack([found.center[:, 0], found.score[:, 0], found.n_objects])


def of_cells(count: int) -> Callable[[], Any]:
    with jax.default_device(jax.devices("cpu")[0]):  # So that both devices get the same grammar.
        grammar = jax.device_get(numbers(front_end="gradients"))
    pictures = photographs(count, (480, 640))
    return lambda: parses(grammar, pictures, SCALES)


def of_pixels(count: int) -> Callable[[], Any]:
    grammar, pictures = jax.device_get(numbers()), strips(count, (480, 640))
    return lambda: parses(grammar, pictures, (1.0,))


def posterior(draws: int) -> Callable[[], Any]:
    grammar, (picture,) = jax.device_get(numbers()), strips(1, (90, 140))
    options = {"draws": draws, "progress": False}
    return lambda: inference.sample_parses(
        jax.random.key(0), grammar, picture, **options
    ).probability[:4]


def grammar_fit(count: int) -> Callable[[], Any]:
    grammar, pictures = jax.device_get(numbers()), strips(count)
    options = {"max_steps": 3, "progress": False}
    return lambda: inference.fit_grammar(jax.random.key(0), grammar, pictures, **options).objective


JOBS = {
    "EM step": Job(em_step, 200_000, 2048),
    "restarts": Job(restarts, 16, 16, 1e-3),
    "parses of cells": Job(of_cells, 30, 2),
    "parses of pixels": Job(of_pixels, 30, 1),
    "posterior": Job(posterior, 500, 500, 0.05),
    "fit_grammar": Job(grammar_fit, 256, 16),
}


def difference(job: Job) -> float:
    """That of the accelerator's answers from the CPU's, as a share of the largest."""
    ours = np.asarray(job.prepare(job.checked)())
    with jax.default_device(jax.devices("cpu")[0]):
        right = np.asarray(job.prepare(job.checked)())
    return np.abs(ours - right).max() / np.abs(right).max()


def bench_table(data: Path, out: Path) -> None:
    wrong = []
    for name, job in JOBS.items():
        size = job.checked if on_cpu() else job.size
        run, label = job.prepare(size), f"{name}, {size}"
        report(f"{label}: first call, s", timed(run)[1])
        report(f"{label}: s", race({name: run}, repeats=3)[name], np.median)
        if not on_cpu():
            report(f"{name}: difference", gap := difference(job), target=f"{job.tolerance:g}")
            wrong += [name] * (not gap <= job.tolerance)
    if wrong:
        raise AssertionError(f"these answers differ from the CPU's: {', '.join(wrong)}")
    if on_cpu():
        print("JAX sees no GPU or TPU, so the jobs were small, and nothing was compared.")
