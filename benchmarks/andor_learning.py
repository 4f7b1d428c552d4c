"""Bernoulli templates at work: part sharing among animal faces, and mixtures of real digits."""

from pathlib import Path

import jax
import numpy as np
from common import report, timed
from sklearn.metrics import adjusted_rand_score
from stepmix.stepmix import StepMix

from compjax import andor, inference, plots
from compjax.models import animals

KEY = jax.random.key(0)
TEMPLATES_A_CLASS = 8


def bench_part_sharing(data: Path, out: Path) -> None:
    for noise in (0.1, 0.2):
        curves = animals.part_sharing(KEY, noise, progress=False)
        for source, errors in curves.errors.items():
            for size, trials in zip(curves.sizes, errors.T, strict=True):
                report(f"{source}, {noise}, {size}", trials)
        plots.learning_curves(curves).figure.savefig(out / f"part_sharing_{noise}.png")


def rightly_read(
    bits: np.ndarray, labels: np.ndarray, test_bits: np.ndarray, test_labels: np.ndarray
) -> np.ndarray:
    """Learn a mixture for each digit, and give each test example to the likeliest."""
    fits = [
        inference.two_round_em(KEY, bits[labels == digit], TEMPLATES_A_CLASS, max_steps=100)
        for digit in range(10)
    ]
    return np.argmax([fit.model.log_prob(test_bits) for fit in fits], 0) == test_labels


def bench_optdigits(data: Path, out: Path) -> None:
    digits = np.load(data / "optdigits32.npz")
    bits, labels = digits["x_train"] > 0, digits["y_train"]
    held_out = digits["x_cv"] > 0, digits["y_cv"]
    report("optdigits: accuracy", rightly_read(bits, labels, *held_out))

    rows, figures = bits.reshape(len(bits), -1).astype(float), []
    for seed in range(5):
        fit, ours = timed(inference.two_round_em, jax.random.key(seed), bits, 10, max_steps=100)
        peer = StepMix(10, measurement="bernoulli", random_state=seed, progress_bar=0)
        theirs = timed(peer.fit, rows)[1]
        clusters = fit.model.predict(bits), peer.predict(rows)
        figures.append([*(adjusted_rand_score(labels, x) for x in clusters), ours, theirs])
    names = ("adjusted Rand index", "StepMix's index", "s", "StepMix's s")
    for name, each in zip(names, np.transpose(figures), strict=True):
        given = "The same bits and number of clusters; one start" * ("StepMix" in name)
        report(f"optdigits: {name}", each, np.median, seeds=5, given=given)
    plots.bernoulli_templates(fit.model).figure.savefig(out / "optdigits_templates.png")


def bench_mnist(data: Path, out: Path) -> None:
    digits = np.load(data / "mnist.npz")
    for name, to_bits in (("pixels", lambda x: x > 127), ("Gabor sketches", andor.gabor_sketches)):
        train, test = to_bits(digits["x_train"]), to_bits(digits["x_test"])
        report(f"MNIST, {name}", rightly_read(train, digits["y_train"], test, digits["y_test"]))
