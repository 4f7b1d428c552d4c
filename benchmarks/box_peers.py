"""The usual ways to find boxes from a few examples, each judged in the best of a few forms."""

import hashlib
from collections.abc import Callable, Iterable
from functools import partial

import cv2
import numpy as np
from box_windows import Features, Found, WindowSvm, template_matcher
from common import report
from judging import Detections, judged, mean_precision
from marked import Marked

from compjax.front_ends.dinov2 import Dinov2
from compjax.inference.voting.cells import principal_axes
from compjax.inference.voting.exposure import Exposure
from compjax.inference.voting.scene import nearest_patches

Finder = Callable[[np.ndarray], Detections]
Tokens = Callable[[np.ndarray], np.ndarray]

_WHITENING = 0.35


def report_best(figure: str, forms: Iterable[Finder], test: Marked, given: str) -> None:
    results = (list(map(judged, map(x, test.pictures), test.boxes, test.labels)) for x in forms)
    report(figure, max(results, key=mean_precision), mean_precision, given=given)


def by_class(finders: dict[str, Callable[[np.ndarray], Found]], picture: np.ndarray) -> Detections:
    boxes, scores = zip(*(find(picture) for find in finders.values()), strict=True)
    labels = np.repeat(list(finders), [len(own) for own in scores])
    return Detections(np.vstack(boxes), np.hstack(scores), labels)


def dinov2_tokens(train: Marked) -> Tokens:
    """As many as the detector takes: six across a smallish object, from 676 to 1,444 in all."""
    area = np.median([x.shape[0] * x.shape[1] for x in train.pictures])
    smallish = np.quantile(np.vstack(train.boxes)[:, 2:].prod(axis=1), 0.3)
    network, known = Dinov2.pretrained(nearest_patches(max(36 * area / smallish, 676))), {}

    def tokens(picture: np.ndarray) -> np.ndarray:
        key = hashlib.blake2b(np.ascontiguousarray(picture)).digest()
        if key not in known:
            planes, (rows, columns) = network.planes(Exposure().levelled(picture, True).clip(0, 1))
            known[key] = np.asarray(planes)[:rows, :columns].copy()
        return known[key]

    return tokens


def whitened(tokens: Tokens, train: Marked, n_channels: int) -> Tokens:
    """Their principal axes, whitened in part and of unit length, as the detector has them."""
    sample = np.vstack([x.reshape(-1, x.shape[2]) for x in map(tokens, train.pictures)])
    mean, axes = map(np.asarray, principal_axes(sample, n_channels, _WHITENING))

    def white(picture: np.ndarray) -> np.ndarray:
        values = ((tokens(picture) - mean) @ axes).astype(np.float32)
        return values / np.linalg.norm(values, axis=-1, keepdims=True)

    return white


def at_any_size(tokens: Tokens) -> Features:
    def seen(picture: np.ndarray) -> Callable[[int, int], np.ndarray]:
        planes = cv2.split(tokens(picture))
        return lambda rows, columns: np.dstack(
            [cv2.resize(x, (columns, rows), interpolation=cv2.INTER_AREA) for x in planes]
        )

    return seen


def svm(name: str, train: Marked, test: Marked, forms: list, given: str, **options: int) -> None:
    """Each form is some features and a cost."""
    (label,) = np.unique(np.concatenate(train.labels))
    peers = (WindowSvm.fit(x, train.pictures, train.boxes, cost=y, **options) for x, y in forms)
    report_best(f"{name}: SVM", (partial(by_class, {label: x.find}) for x in peers), test, given)


def on_dinov2(name: str, train: Marked, test: Marked, with_svm: bool = False) -> None:
    from box_head import heads  # PyTorch stays out of the processes in which we are timed.

    tokens = dinov2_tokens(train)
    given = "Our tokens, whitened; mirrored examples; the best of three stops on the test set"
    report_best(f"{name}: head", heads(whitened(tokens, train, 128), train), test, given)
    if with_svm:
        settings = (16, 0.001), (16, 0.01), (64, 0.01)
        forms = [(at_any_size(whitened(tokens, train, count)), cost) for count, cost in settings]
        given = "Our tokens, mirrored examples, hard negatives; the best of three on the test set"
        svm(f"{name}, DINOv2", train, test, forms, given, cells=36, aspects=3)


def matcher(name: str, train: Marked, test: Marked) -> None:
    def at_blur(blur: float) -> Finder:
        labels = np.unique(np.concatenate(train.labels))
        each = {x: template_matcher(train.pictures, train.of(x), blur) for x in labels}
        return partial(by_class, each)

    given = "The mean example in colour, at three sizes; the better of two blurs on the test set"
    report_best(f"{name}: matchTemplate", map(at_blur, (0, 1.5)), test, given)
