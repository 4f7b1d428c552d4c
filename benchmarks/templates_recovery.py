"""Templates of digits beside k-means, and the demo."""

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
from scipy import ndimage
from sklearn.cluster import KMeans

from compjax import datasets, inference, plots

SEEDS = 3
POSES = {"scales": (0.9, 1.0, 1.1), "rotations": (-12.0, 0.0, 12.0), "progress": False}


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


def bench_demo(data: Path, out: Path) -> None:
    """`compjax demo` from an empty cache, and then from a full one."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "compjax", "demo", "--quiet", "--out", f"{folder}/demo"]
        cold = os.environ | {"XDG_CACHE_HOME": folder}
        printed, seconds = timed(subprocess.check_output, command, env=cold, text=True)
        report("demo, warm: s", timed(subprocess.check_output, command, env=cold)[1])
    report("demo: s", seconds)
    report("demo: purity", int(re.findall(r"(\d+)%", printed)[0]) / 100)
