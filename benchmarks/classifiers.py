"""The default classifier beside its peers, on four data sets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from common import report, timed
from scipy import ndimage
from skimage.feature import hog
from sklearn.svm import SVC

from compjax import models
from compjax.core.poses import rotation_matrix
from compjax.models.classifier.exemplars import Exemplars
from compjax.models.classifier.exemplars.cells import features
from compjax.models.classifier.exemplars.framing import framed
from compjax.models.classifier.exemplars.model import NUDGES

KEY = jax.random.key(0)
SAME_FEATURES = "Our framing, features, angles, mirror images and starting warps; an RBF kernel"


def split(data: Path, name: str) -> list[np.ndarray]:
    arrays = np.load(data / f"{name}.npz")
    return [arrays[part] for part in ("x_train", "y_train", "x_test", "y_test")]


def first(labels: np.ndarray, each: int) -> np.ndarray:
    return np.concatenate([np.flatnonzero(labels == x)[:each] for x in np.unique(labels)])


def ours(name: str, target: str, *arrays: np.ndarray, **options: Any) -> None:
    x, y, test, truth = arrays
    model, training = timed(models.fit_classifier, KEY, x, y, progress=False, **options)
    probabilities, seconds = timed(model.predict_proba, test)
    right = np.array(model.classes)[probabilities.argmax(axis=1)] == truth
    print(model)
    report(name, right, target=target)
    report(f"{name}: stated", probabilities.max(axis=1))
    report(f"{name}: training, s", training, target="120")
    report(f"{name}: an image, ms", 1000 * seconds / len(test))
    peer = svm_on_same_features(model.model, x, y, test)
    report(f"{name}: SVM", peer == truth, given=SAME_FEATURES)


def same_features(model: Exemplars, images: np.ndarray, warps: list[np.ndarray]) -> Iterator:
    """The model's own cells for the images under each warp of their frames."""
    frames = framed(list(images[..., None]), model.size, model.moments)
    middle = (np.array(frames.shape[2:4]) - 1) / 2
    for warp in warps:
        shift = middle - warp @ middle
        planes = frames.reshape(-1, *model.size)
        moved = [ndimage.affine_transform(x, warp, shift, order=1, mode="nearest") for x in planes]
        moved = np.reshape(moved, frames.shape)
        yield model.cells(moved, features(model.front_end, moved)).reshape(len(images), -1)


def svm_on_same_features(model: Exemplars, x: np.ndarray, y: np.ndarray, test: np.ndarray) -> Any:
    flips = (False, True)[: 1 + model.mirror]
    poses = [rotation_matrix(angle, 2, flip) for flip in flips for angle in model.rotations]
    warps = poses if len(poses) > 1 else [np.eye(2), *NUDGES]
    train, (unseen,) = (
        np.vstack([*same_features(model, x, warps)]),
        same_features(model, test, [np.eye(2)]),
    )
    gamma = 1 / (train.shape[1] * train.var())  # scikit-learn's "scale", with BLAS for the kernel.

    def kernel(a: np.ndarray) -> np.ndarray:
        squares = np.square(a).sum(1)[:, None] + np.square(train).sum(1) - 2 * a @ train.T
        return np.exp(-gamma * squares)

    svm = SVC(C=10, kernel="precomputed").fit(kernel(train), np.tile(y, len(warps)))
    return svm.predict(kernel(unseen))


def bench_mnist(data: Path, out: Path) -> None:
    x, y, test, truth = split(data, "mnist")
    for each, target in ((1, "0.81"), (10, "0.95"), (100, "0.985")):
        own = first(y, each)
        ours(f"MNIST, {each}", target, x[own], y[own], test, truth)


def bench_omniglot(data: Path, out: Path) -> None:
    arrays, rows = np.load(data / "omniglot.npz"), []
    for x, test, truth in zip(arrays["train"], arrays["test"], arrays["labels"], strict=True):
        y = np.arange(len(x))
        model, seconds = timed(models.fit_classifier, KEY, x, y, progress=False)
        p, peer = model.predict_proba(test), svm_on_same_features(model.model, x, y, test)
        rows.append(
            [np.mean(p.argmax(1) == truth), p.max(1).mean(), np.mean(peer == truth), seconds]
        )
    accuracy, stated, peer, seconds = np.transpose(rows)
    report("Omniglot", accuracy, target="0.95")
    report("Omniglot: stated", stated)
    report("Omniglot: slowest training, s", seconds.max(), target="120")
    report("Omniglot: SVM", peer, given=SAME_FEATURES)


def bench_yale(data: Path, out: Path) -> None:
    def band_passed(images: np.ndarray) -> np.ndarray:
        """Tan and Triggs's chain, with a logarithm and a narrower band for these small pictures."""
        logs = np.log(images + 1.0)
        band = np.subtract(*(ndimage.gaussian_filter(logs, s, axes=(1, 2)) for s in (0.5, 1)))
        band = band.reshape(len(images), -1)
        band = np.tanh(band / np.maximum(np.abs(band).mean(axis=1, keepdims=True), 1e-9))
        return band / np.maximum(np.linalg.norm(band, axis=1, keepdims=True), 1e-9)

    x, y, test, truth = split(data, "yale_b")
    ours("Yale B, 2", "", x[first(y, 2)], y[first(y, 2)], test, truth)
    ours("Yale B, 10", "0.93", x, y, test, truth)
    people = np.unique(y)
    means = np.array([band_passed(x[y == person]).mean(axis=0) for person in people])
    nearest = (band_passed(test) @ means.T / np.linalg.norm(means, axis=1)).argmax(axis=1)
    given = "Tan and Triggs's band-pass filter"
    report("Yale B, 10: nearest mean", people[nearest] == truth, given=given)


def bench_plankton(data: Path, out: Path) -> None:
    def described(images: Any) -> np.ndarray:
        return np.array([hog(image, 9, (8, 8), (2, 2)) for image in images])

    x, y, test, truth = split(data, "plankton")
    poses = {"rotations": "any", "mirror": True}
    ours("plankton, 2", "", x[first(y, 2)], y[first(y, 2)], test, truth, **poses)
    ours("plankton, 10", "above the peer", x, y, test, truth, **poses)
    turned = [
        ndimage.rotate(images, degrees, (1, 2), reshape=False, order=1)
        for images in (x, x[:, :, ::-1])
        for degrees in range(0, 360, 30)
    ]
    svm = SVC(C=10).fit(described(np.concatenate(turned)), np.tile(y, len(turned)))
    given = "HOG of the examples at 12 angles, and of their mirror images"
    report("plankton, 10: HOG", svm.predict(described(test)) == truth, given=given)
