"""Are templates found again? Planted ones and digits, beside k-means."""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from common import CHECKOUT, RELEASE, arguments, first_release, report, timed
from scipy import ndimage, optimize
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

from compjax import datasets, inference, plots

SEEDS = range(3)
POSES = {"scales": (0.9, 1.0, 1.1), "rotations": (-12.0, 0.0, 12.0), "progress": False}


def plant(seed: int, surround: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Six 15x18 textures of variance 1, and 480 images of them in poses off the grid.

    The noise has a standard deviation of 0.7 on a texture, and of `surround` around it.
    """
    rng = np.random.default_rng(seed)
    templates = ndimage.gaussian_filter(rng.normal(size=(6, 15, 18)), 1.2, axes=(1, 2))
    templates -= templates.mean(axis=(1, 2), keepdims=True)
    templates /= templates.std(axis=(1, 2), keepdims=True)
    labels = rng.integers(6, size=480)
    images = rng.normal(size=(480, 30, 33))
    for image, label in zip(images, labels, strict=True):
        angle, scale = np.radians(rng.uniform(-12, 12)), rng.uniform(0.9, 1.1)
        matrix = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) / scale
        origin = (7, 8.5) - matrix @ np.add((14.5, 16), rng.uniform(-4, 4, 2))
        pose = (matrix, origin, image.shape)
        pattern = ndimage.affine_transform(templates[label], *pose, mode="nearest")
        inside = ndimage.affine_transform(np.ones((15, 18)), *pose, order=0, mode="grid-constant")
        image[:] = np.where(inside, pattern + 0.7 * image, surround * image)
        image[:] = image * rng.uniform(5, 40) + rng.uniform(80, 160)
    return templates, images, labels


def recovery(planted: np.ndarray, learned: np.ndarray) -> float:
    """The worst correlation of a planted template with its learned one, up to a shift of a pixel.

    No size or tilt is fitted, and what the shift cuts off counts as lost.
    """

    def match(shift: np.ndarray, truth: np.ndarray, found: np.ndarray) -> float:
        moved = ndimage.shift(found, shift, mode="grid-constant")
        return np.corrcoef(truth.ravel(), moved.ravel())[0, 1]

    shifts = list(itertools.product(np.linspace(-1, 1, 9), repeat=2))
    pairs = list(itertools.product(shifts, learned))
    return min(max(match(shift, truth, found) for shift, found in pairs) for truth in planted)


def k_means(images: np.ndarray, clusters: int, seed: int) -> np.ndarray:
    """Clusters of the images, once each is freed of its gain and offset."""
    rows = images.reshape(len(images), -1)
    rows = (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)
    return KMeans(clusters, n_init=10, random_state=seed).fit_predict(rows)


def purity(clusters: np.ndarray, labels: np.ndarray) -> float:
    """The share of images whose label is the commonest in their cluster."""
    return sum(np.bincount(labels[clusters == c]).max() for c in np.unique(clusters)) / len(labels)


def accuracy(clusters: np.ndarray, labels: np.ndarray) -> float:
    """Under the best matching of clusters to labels, one to one."""
    votes = contingency_matrix(labels, clusters)
    return votes[optimize.linear_sum_assignment(votes, maximize=True)].sum() / len(labels)


def planted_textures() -> None:
    for (name, surround), seed in itertools.product({"busy": 1.22, "calm": 0.7}.items(), SEEDS):
        planted, images, labels = plant(seed, surround)
        model = inference.fit_templates(jax.random.key(seed), images, 6, (15, 18), **POSES).model
        found = np.asarray(model.align(images).template)
        name = f"planted, {name} surround, {seed}"
        report(f"{name}: worst correlation", recovery(planted, np.asarray(model.templates)), "0.95")
        report(f"{name}: adjusted Rand index", adjusted_rand_score(labels, found), "0.95")
        report(f"{name}: k-means", adjusted_rand_score(labels, k_means(images, 6, seed)))


def digits(mnist: Mapping[str, np.ndarray], out: Path) -> None:
    plain, labels = mnist["x_train"][:1000] / 255, mnist["y_train"][:1000]
    bending = {"deform": True, "progress": False}
    for seed in SEEDS:
        scatter_key, key = jax.random.split(jax.random.key(seed))
        scattered = datasets.scatter(scatter_key, plain)
        trials = {
            "plain digits": (plain, labels, 20, bending, purity, "0.93"),
            "scattered digits": (scattered, labels, 20, POSES | bending, purity, "0.90"),
            "scattered digits, rigid": (scattered, labels, 20, POSES, purity, ""),
            "test digits": (mnist["x_test"], mnist["y_test"], 10, bending, accuracy, "0.90"),
        }
        for name, (images, truth, count, options, measure, target) in trials.items():
            fit, seconds = timed(inference.fit_templates, key, images, count, (24, 24), **options)
            found = np.asarray(fit.model.align(images).template)
            report(f"{name}, {seed}: {measure.__name__}", measure(found, truth), target)
            report(f"{name}, {seed}: k-means", measure(k_means(images, count, seed), truth))
            report(f"{name}, {seed}: seconds", seconds)
            plots.templates(fit.model).figure.savefig(out / f"{name}.png")


def demo_seconds(checkout: Path) -> float:
    """Of `compjax demo` from an empty cache. It prints its own purity."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "compjax", "demo", "--quiet", "--out", f"{folder}/demo"]
        cold = os.environ | {"XDG_CACHE_HOME": folder}
        return timed(subprocess.check_call, command, cwd=checkout, env=cold)[1]


def main() -> None:
    options = arguments(__doc__)
    planted_textures()
    digits(np.load(options.data / "mnist.npz"), options.out)
    with first_release() as release:
        today, then = demo_seconds(CHECKOUT), demo_seconds(release)
    report("demo: seconds", today)
    report(f"demo: times as fast as {RELEASE}", then / today, "3")


if __name__ == "__main__":
    main()
