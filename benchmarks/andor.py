"""How often, and how fast, are planted Bernoulli templates recovered? Beside StepMix's EM."""

import itertools
import warnings
from functools import partial
from pathlib import Path

import jax
import numpy as np
from common import report, timed
from stepmix.stepmix import StepMix

from compjax import inference

BITS = 1000
TRIALS = 10
# Templates, the share of bits in which any two differ, the noise, and the number of examples.
GRID = list(itertools.product((2, 5), (0.02, 0.05, 0.2), (0.1, 0.2), (100, 300)))


def plant(seed: int, k: int, separation: float, noise: float, count: int) -> tuple[np.ndarray, ...]:
    """Templates that each flip their own run of one random pattern, and noisy copies of them."""
    rng = np.random.default_rng(seed)
    owner = np.arange(BITS) // round(separation * BITS / 2)
    templates = (rng.random(BITS) < 0.5) ^ (owner == np.arange(k)[:, None])
    return templates, templates[rng.integers(k, size=count)] ^ (rng.random((count, BITS)) < noise)


def ours(seed: int, bits: np.ndarray, k: int, max_steps: int) -> np.ndarray:
    fit = inference.two_round_em(jax.random.key(seed), bits, k, max_steps=max_steps)
    return np.asarray(fit.model.templates)


def stepmix(seed: int, bits: np.ndarray, k: int, starts: int) -> np.ndarray:
    model = StepMix(k, measurement="bernoulli", n_init=starts, random_state=seed, progress_bar=0)
    return model.fit(bits.astype(float)).get_parameters()["measurement"]["pis"]


METHODS = {
    "two rounds": partial(ours, max_steps=0),
    "to convergence": partial(ours, max_steps=100),
    "StepMix, 1": partial(stepmix, starts=1),
    "StepMix, 10": partial(stepmix, starts=10),
}


def measure(method: partial, cell: tuple) -> tuple[float, float]:
    """The share of trials in which every bit of every template is right, and the median seconds."""
    exact, seconds = [], []
    for seed in range(TRIALS):
        templates, bits = plant(seed, *cell)
        found, elapsed = timed(method, seed, bits, len(templates))
        exact.append(sorted((found > 0.5).tolist()) == sorted(templates.tolist()))
        seconds.append(elapsed)
    return np.mean(exact), np.median(seconds)


def bench_recovery(data: Path, out: Path) -> None:
    warnings.simplefilter("ignore", inference.FitWarning)
    report("first call, s", timed(ours, 0, plant(0, *GRID[0])[1], 2, 0)[1])
    print("k  separation  noise  examples" + "".join(f"{name:>18}" for name in METHODS))
    rows = []
    for cell in GRID:
        rows.append([measure(method, cell) for method in METHODS.values()])
        figures = "".join(f"{share:9.0%}{1000 * seconds:6.1f} ms" for share, seconds in rows[-1])
        print("{}{:12}{:7}{:10}".format(*cell) + figures, flush=True)

    shares, seconds = np.transpose(rows)
    for name, share, time in zip(METHODS, shares, seconds, strict=True):
        given = "The true number of templates; EM to convergence" * name.startswith("StepMix")
        report(f"{name}: recovered", share, seeds=TRIALS, given=given)
        report(f"{name}: ms", 1000 * time, seeds=TRIALS, given=given)
    for row, name in enumerate(list(METHODS)[:2]):
        report(f"{name}: cells behind one start", np.sum(shares[row] < shares[2]), target="0")
        report(f"{name}: least gain on ten starts", np.min(seconds[3] / seconds[row]), target="5")
