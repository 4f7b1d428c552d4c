"""Are templates found again? Planted ones, and scattered digits, beside k-means."""

import itertools

import jax
import numpy as np
from common import arguments, report, timed
from scipy import ndimage, optimize, signal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from compjax import datasets, inference, plots
from compjax.templates.poses import rotation_matrix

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
        origin = (7, 8.5) - matrix @ ((14.5, 16) + rng.uniform(-4, 4, 2))
        pose = (matrix, origin, image.shape)
        pattern = ndimage.affine_transform(templates[label], *pose, mode="nearest")
        inside = ndimage.affine_transform(np.ones((15, 18)), *pose, order=0, mode="grid-constant")
        image[:] = np.where(inside, pattern + 0.7 * image, surround * image)
        image[:] = image * rng.uniform(5, 40) + rng.uniform(80, 160)
    return templates, images, labels


def recovery(planted: np.ndarray, learned: np.ndarray) -> tuple[float, float]:
    """The worst correlation of a planted template with its learned one: as is, and registered.

    Nothing in the data says where a template's origin is, or which size and tilt are its own, so
    the second figure is at the best shift, scale and rotation. What they cut off counts as lost.
    """
    middle = (np.array(planted.shape[1:]) - 1) / 2

    def match(pose: np.ndarray, truth: np.ndarray, found: np.ndarray) -> float:
        matrix = np.exp(pose[0] / 10) * rotation_matrix(5 * pose[1], 2)
        origin = middle + pose[2:] - matrix @ middle
        moved = ndimage.affine_transform(found, matrix, origin, mode="grid-constant")
        return np.corrcoef(truth.ravel(), moved.ravel())[0, 1]

    plain, registered = [], []
    for truth in planted:
        maps = np.array([signal.correlate(found, truth) for found in learned])
        which, *peak = np.unravel_index(maps.argmax(), maps.shape)
        start = np.array([0, 0, *(peak - 2 * middle)])
        best = optimize.minimize(lambda *x: -match(*x), start, (truth, learned[which]))
        plain.append(match(np.zeros(4), truth, learned[which]))
        registered.append(-best.fun)
    return min(plain), min(registered)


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
    for (name, surround), seed in itertools.product({"busy": 1.22, "calm": 0.7}.items(), SEEDS):
        planted, images, labels = plant(seed, surround)
        model = inference.fit_templates(jax.random.key(seed), images, 6, (15, 18), **POSES).model
        found = np.asarray(model.align(images).template)
        plain, registered = recovery(planted, np.asarray(model.templates))
        name = f"planted, {name} surround, {seed}"
        report(f"{name}: worst correlation", registered, "0.95")
        report(f"{name}: the same, unregistered", plain)
        report(f"{name}: adjusted Rand index", adjusted_rand_score(labels, found), "0.95")
        report(f"{name}: k-means", adjusted_rand_score(labels, k_means(images, 6, seed)))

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
