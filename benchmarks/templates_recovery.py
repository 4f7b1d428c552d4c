"""Are templates found again? Planted ones, and scattered digits, beside k-means."""

import jax
import numpy as np
from common import arguments, report, timed
from scipy import ndimage, optimize, signal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from compjax import datasets, inference, plots

SEEDS = range(3)
POSES = {"scales": (0.9, 1.0, 1.1), "rotations": (-12.0, 0.0, 12.0), "progress": False}


def plant(seed: int, kinds: int = 6, count: int = 480) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Random 15x18 textures, and 30x33 images of them in poses off the grid, at 0 dB of noise."""
    rng = np.random.default_rng(seed)
    templates = ndimage.gaussian_filter(rng.normal(size=(kinds, 15, 18)), 1.2, axes=(1, 2))
    templates -= templates.mean(axis=(1, 2), keepdims=True)
    templates /= templates.std(axis=(1, 2), keepdims=True)
    labels = rng.integers(kinds, size=count)
    images = rng.normal(size=(count, 30, 33))
    for image, label in zip(images, labels, strict=True):
        angle, scale = np.radians(rng.uniform(-12, 12)), rng.uniform(0.9, 1.1)
        matrix = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) / scale
        origin = (7, 8.5) - matrix @ ((14.5, 16) + rng.uniform(-4, 4, 2))
        image += ndimage.affine_transform(
            templates[label], matrix, origin, image.shape, mode="grid-constant"
        )
        image[:] = image * rng.uniform(5, 40) + rng.uniform(80, 160)
    return templates, images, labels


def recovery(planted: np.ndarray, learned: np.ndarray) -> float:
    """The worst correlation of a planted template with its learned one, at their best shift.

    Nothing in the data says where a template's origin is. What a shift cuts off counts as lost.
    """
    planted, learned = (
        x / np.linalg.norm(x, axis=(1, 2), keepdims=True) for x in (planted, learned)
    )
    table = np.array([[signal.correlate(a, b).max() for b in learned] for a in planted])
    return table[optimize.linear_sum_assignment(table, maximize=True)].min()


def k_means(images: np.ndarray, clusters: int, seed: int) -> np.ndarray:
    """Clusters of the images, once each is freed of its gain and offset."""
    rows = images.reshape(len(images), -1)
    rows = (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)
    return KMeans(clusters, n_init=10, random_state=seed).fit_predict(rows)


def purity(clusters: np.ndarray, labels: np.ndarray) -> float:
    """The share of images whose label is the commonest in their cluster."""
    return sum(np.bincount(labels[clusters == c]).max() for c in np.unique(clusters)) / len(labels)


def main() -> None:
    options = arguments(__doc__)
    for seed in SEEDS:
        planted, images, labels = plant(seed)
        model = inference.fit_templates(jax.random.key(seed), images, 6, (15, 18), **POSES).model
        found = np.asarray(model.align(images).template)
        worst = recovery(planted, np.asarray(model.templates))
        report(f"planted {seed}: worst correlation", worst, "0.95")
        report(f"planted {seed}: adjusted Rand index", adjusted_rand_score(labels, found), "0.95")
        report(f"planted {seed}: k-means", adjusted_rand_score(labels, k_means(images, 6, seed)))

    mnist = np.load(options.data / "mnist.npz")
    digits, labels = mnist["x_train"][:1000] / 255, mnist["y_train"][:1000]
    for seed in SEEDS:
        scatter_key, key = jax.random.split(jax.random.key(seed))
        images = datasets.scatter(scatter_key, digits)
        fit, seconds = timed(inference.fit_templates, key, images, 20, (24, 24), **POSES)
        found = np.asarray(fit.model.align(images).template)
        report(f"scattered digits {seed}: purity", purity(found, labels), "0.70")
        report(f"scattered digits {seed}: k-means", purity(k_means(images, 20, seed), labels))
        report(f"scattered digits {seed}: seconds", seconds)
    plots.templates(fit.model).figure.savefig(options.out / "scattered_digits.png")


if __name__ == "__main__":
    main()
