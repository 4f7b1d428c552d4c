"""The default classifier beside its peers on four data sets, and the thesis's 50 half splits.

Rows can be chosen by name, as in ROWS=omniglot,yale; by default all of them run.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from common import arguments, report, timed
from crops import face_parts
from scipy import ndimage
from skimage.feature import hog
from sklearn.svm import SVC

from compjax import models
from compjax.models.exemplars import Exemplars
from compjax.models.exemplars.cells import features
from compjax.models.exemplars.framing import framed
from compjax.models.exemplars.model import NUDGES

KEY = jax.random.key(0)


def split(data: Path, name: str) -> list[np.ndarray]:
    arrays = np.load(data / f"{name}.npz")
    return [arrays[part] for part in ("x_train", "y_train", "x_test", "y_test")]


def first(labels: np.ndarray, each: int) -> np.ndarray:
    return np.concatenate([np.flatnonzero(labels == x)[:each] for x in np.unique(labels)])


def ours(name: str, target: str, *arrays: np.ndarray, **options: Any) -> models.Classifier:
    x, y, test, truth = arrays
    model, training = timed(models.fit_classifier, KEY, x, y, progress=False, **options)
    probabilities, seconds = timed(model.predict_proba, test)
    right = np.array(model.classes)[probabilities.argmax(axis=1)] == truth
    report(f"{name}: accuracy, on {model.front_end.name}", right.mean(), target)
    report(f"{name}: mean stated probability", probabilities.max(axis=1).mean())
    report(f"{name}: training, s", training, "120")
    report(f"{name}: an image, ms", 1000 * seconds / len(test))
    return model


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
    warps = [np.eye(2), *NUDGES]
    train, (unseen,) = (
        np.vstack([*same_features(model, x, warps)]),
        same_features(model, test, warps[:1]),
    )
    gamma = 1 / (train.shape[1] * train.var())  # scikit-learn's "scale", with BLAS for the kernel.

    def kernel(a: np.ndarray) -> np.ndarray:
        squares = np.square(a).sum(1)[:, None] + np.square(train).sum(1) - 2 * a @ train.T
        return np.exp(-gamma * squares)

    svm = SVC(C=10, kernel="precomputed").fit(kernel(train), np.tile(y, len(warps)))
    return svm.predict(kernel(unseen))


def mnist(data: Path) -> None:
    x, y, test, truth = split(data, "mnist")
    for each, target in ((1, "0.81"), (10, "0.95"), (100, "0.985")):
        name, own = f"MNIST, {each} a class", first(y, each)
        model = ours(name, target, x[own], y[own], test, truth).model
        peer = svm_on_same_features(model, x[own], y[own], test)
        report(f"{name}: SVM on the same features and warps", np.mean(peer == truth))
    ours("MNIST, 2 a class", "", x[first(y, 2)], y[first(y, 2)], test[:2000], truth[:2000])


def omniglot(data: Path) -> None:
    arrays, rows = np.load(data / "omniglot.npz"), []
    for x, test, truth in zip(arrays["train"], arrays["test"], arrays["labels"], strict=True):
        y = np.arange(len(x))
        model, seconds = timed(models.fit_classifier, KEY, x, y, progress=False)
        p, peer = model.predict_proba(test), svm_on_same_features(model.model, x, y, test)
        rows.append(
            [np.mean(p.argmax(1) == truth), p.max(1).mean(), np.mean(peer == truth), seconds]
        )
    accuracy, stated, peer, _ = np.mean(rows, axis=0)
    report("Omniglot: accuracy", accuracy, "0.95")
    report("Omniglot: mean stated probability", stated)
    report("Omniglot: slowest training, s", np.max(rows, axis=0)[-1], "120")
    report("Omniglot: SVM on the same features and warps", peer)


def yale(data: Path) -> None:
    def band_passed(images: np.ndarray) -> np.ndarray:
        """Tan and Triggs's chain, with a logarithm and a narrower band for these small pictures."""
        logs = np.log(images + 1.0)
        band = np.subtract(*(ndimage.gaussian_filter(logs, s, axes=(1, 2)) for s in (0.5, 1)))
        band = band.reshape(len(images), -1)
        band = np.tanh(band / np.maximum(np.abs(band).mean(axis=1, keepdims=True), 1e-9))
        return band / np.maximum(np.linalg.norm(band, axis=1, keepdims=True), 1e-9)

    x, y, test, truth = split(data, "yale_b")
    ours("Yale B, 2 a class", "", x[first(y, 2)], y[first(y, 2)], test, truth)
    ours("Yale B", "0.93", x, y, test, truth)
    people = np.unique(y)
    means = np.array([band_passed(x[y == person]).mean(axis=0) for person in people])
    nearest = (band_passed(test) @ means.T / np.linalg.norm(means, axis=1)).argmax(axis=1)
    report("Yale B: nearest mean after a band-pass filter", np.mean(people[nearest] == truth))


def plankton(data: Path) -> None:
    def described(images: Any) -> np.ndarray:
        return np.array([hog(image, 9, (8, 8), (2, 2)) for image in images])

    x, y, test, truth = split(data, "plankton")
    poses = {"rotations": "any", "mirror": True}
    ours("Plankton, 2 a class", "", x[first(y, 2)], y[first(y, 2)], test, truth, **poses)
    ours("Plankton", "above the peer", x, y, test, truth, **poses)
    turned = [
        ndimage.rotate(images, degrees, (1, 2), reshape=False, order=1)
        for images in (x, x[:, :, ::-1])
        for degrees in range(0, 360, 30)
    ]
    svm = SVC(C=10).fit(described(np.concatenate(turned)), np.tile(y, len(turned)))
    report("Plankton: HOG and an SVM on turned copies", svm.score(described(test), truth))


def halves(data: Path) -> None:
    x, y, _, _ = split(data, "mnist")
    eyes = [face_parts(data, "train", part, (15, 23), 24)[:300] for part in ("eye_l", "eye_r")]
    for name, images, labels, shape in (
        ("left and right eyes", np.concatenate(eyes), ["left"] * 300 + ["right"] * 300, (13, 20)),
        ("digits", x[:1000], y[:1000], (22, 22)),
    ):
        accuracies, seconds = timed(
            models.half_splits, KEY, images, labels, n_templates=8, shape=shape, progress=False
        )
        report(f"half splits, {name}: balanced accuracy", accuracies.mean())
        report(f"half splits, {name}: its standard deviation", accuracies.std())
        report(f"half splits, {name}: s", seconds)


def main() -> None:
    options = arguments(__doc__)
    rows = {row.__name__: row for row in (omniglot, yale, plankton, mnist, halves)}
    for name in os.environ.get("ROWS", ",".join(rows)).split(","):
        rows[name](options.data)


if __name__ == "__main__":
    main()
