"""Are templates found again? Planted ones and digits, beside k-means."""

import itertools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from common import report, timed
from scipy import ndimage, optimize
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

from compjax import datasets, inference, plots

SEEDS = 3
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


def centred(digit: np.ndarray, upright: bool) -> np.ndarray:
    """A smoothed 28x28 frame about the ink's centre, with or without the ink's slant."""
    ink = ndimage.gaussian_filter(digit - np.median(digit), 0.7)
    mass = np.maximum(ink - ink.max() / 4, 0).ravel()  # The floor keeps the noise out.
    places = np.indices(digit.shape).reshape(2, -1)
    moments = np.cov(places, aweights=mass)
    matrix = np.array([[1, 0], [upright * moments[0, 1] / moments[0, 0], 1]])
    origin = np.average(places, axis=1, weights=mass) - matrix @ (13.5, 13.5)
    return ndimage.affine_transform(ink, matrix, origin, (28, 28), order=1)


def purity(clusters: np.ndarray, labels: np.ndarray) -> float:
    """The share of images whose label is the commonest in their cluster."""
    return sum(np.bincount(labels[clusters == c]).max() for c in np.unique(clusters)) / len(labels)


def accuracy(clusters: np.ndarray, labels: np.ndarray) -> float:
    """Under the best matching of clusters to labels, one to one."""
    votes = contingency_matrix(labels, clusters)
    return votes[optimize.linear_sum_assignment(votes, maximize=True)].sum() / len(labels)


def bench_planted(data: Path, out: Path) -> None:
    figures = []
    for surround, seed in itertools.product((1.22, 0.7), range(SEEDS)):  # Busy, and calm.
        planted, images, labels = plant(seed, surround)
        model = inference.fit_templates(jax.random.key(seed), images, 6, (15, 18), **POSES).model
        clusters = np.asarray(model.align(images).template), k_means(images, 6, seed)
        indices = (adjusted_rand_score(labels, x) for x in clusters)
        figures.append((recovery(planted, np.asarray(model.templates)), *indices))
    worst, ours, theirs = np.transpose(figures)
    report("planted: worst correlation", worst, seeds=SEEDS, target="0.95")
    report("planted", ours, seeds=SEEDS, target="0.95")
    report("planted: k-means", theirs, seeds=SEEDS, given="Standardised images, and ten starts")


def cluster_digits(
    name: str,
    sets: list,
    labels: np.ndarray,
    count: int,
    merit: Callable,
    out: Path,
    **options: Any,
) -> None:
    """Report on one set of images for each seed, beside k-means at its best."""
    ours, theirs, times = [], [], []
    for seed, images in enumerate(sets):
        settings = {"progress": False} | options
        key = jax.random.split(jax.random.key(seed))[1]
        fit, seconds = timed(inference.fit_templates, key, images, count, (24, 24), **settings)
        ours.append(merit(np.asarray(fit.model.align(images).template), labels))
        times.append(seconds)
        forms = [images, *(np.array([centred(x, up) for x in images]) for up in (False, True))]
        theirs.append([merit(k_means(form, count, seed), labels) for form in forms])
    given = "The best of plain, centred, and centred and deskewed digits; ten starts"
    report(name, ours, seeds=len(sets))
    report(f"{name}: s", times, seeds=len(sets))
    report(f"{name}: k-means", max(np.transpose(theirs), key=np.mean), seeds=len(sets), given=given)
    plots.templates(fit.model).figure.savefig(out / f"{name}.png")


def bench_digits(data: Path, out: Path) -> None:
    mnist = np.load(data / "mnist.npz")
    plain, labels = mnist["x_train"][:1000] / 255, mnist["y_train"][:1000]
    keys = (jax.random.split(jax.random.key(seed))[0] for seed in range(SEEDS))
    scattered = [datasets.scatter(key, plain) for key in keys]
    cluster_digits("plain", [plain] * SEEDS, labels, 20, purity, out, deform=True)
    cluster_digits("scattered", scattered, labels, 20, purity, out, deform=True, **POSES)
    cluster_digits("scattered, rigid", scattered, labels, 20, purity, out, **POSES)


def bench_test_digits(data: Path, out: Path) -> None:
    mnist = np.load(data / "mnist.npz")
    sets = [mnist["x_test"] / 255] * SEEDS
    cluster_digits("test digits", sets, mnist["y_test"], 10, accuracy, out, deform=True)


def bench_demo(data: Path, out: Path) -> None:
    """`compjax demo` from an empty cache, and then from a full one."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "compjax", "demo", "--quiet", "--out", f"{folder}/demo"]
        cold = os.environ | {"XDG_CACHE_HOME": folder}
        printed, seconds = timed(subprocess.check_output, command, env=cold, text=True)
        report("demo, warm: s", timed(subprocess.check_output, command, env=cold)[1])
    report("demo: s", seconds)
    report("demo: purity", int(re.findall(r"(\d+)%", printed)[0]) / 100)
