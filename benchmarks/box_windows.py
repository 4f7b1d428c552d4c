"""Peers that slide a rigid window over a picture: a linear SVM, and matchTemplate."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.svm import LinearSVC

from compjax.models.metrics import box_overlaps

# From a picture to a function that gives its cells on a grid of some rows and columns.
Features = Callable[[np.ndarray], Callable[[int, int], np.ndarray]]
Found = tuple[np.ndarray, np.ndarray]


def suppress(boxes: np.ndarray, scores: np.ndarray, overlap: float = 0.35) -> Found:
    """Greedy non-maximum suppression, which also drops a box that mostly lies in a better one."""
    order = np.argsort(-scores)[:4000]
    boxes, scores, areas = boxes[order], scores[order], boxes[order, 2:].prod(axis=1)
    left, kept = np.ones(len(scores), bool), []
    while left.any():
        kept.append(best := left.argmax())
        ratios = box_overlaps(boxes[best], boxes)[0]
        shared = ratios * (areas + areas[best]) / (1 + ratios)
        left &= (ratios < overlap) & (shared < 0.65 * np.minimum(areas, areas[best]))
    return boxes[kept], scores[kept]


@dataclass
class WindowSvm:
    """One window of `shape` cells and a ring of context, stretched to each of `sizes`."""

    features: Features
    shape: np.ndarray
    sizes: list[np.ndarray]
    svm: Any = None

    @classmethod
    def fit(
        cls, features: Features, pictures: list, boxes: list, cells: int, aspects: int, cost: float
    ) -> "WindowSvm":
        """With mirrored examples, and two rounds of hard negatives."""
        sides = np.log(np.concatenate(boxes)[:, 2:])
        ratios = np.quantile(sides @ [0.5, -0.5], (np.arange(aspects) + 0.5) / aspects)
        areas = np.arange(sides.mean(axis=1).min() - 0.1, sides.mean(axis=1).max() + 0.2, 0.14)
        shape = np.rint(np.sqrt(cells) * np.exp(np.median(ratios) * np.array([1, -1]))).astype(int)
        model = cls(features, shape, [np.exp([a + r, a - r]) for a in areas for r in ratios])
        rng, positives, levels = np.random.default_rng(0), [], []
        for picture, own in zip(pictures, boxes, strict=True):
            seen = features(picture)
            for box in own:
                places, windows = model.level(seen, picture.shape, box[2:])
                positives.append(windows[*np.unravel_index(_best(places, box), places.shape[:2])])
            mirrored = features(np.ascontiguousarray(picture[:, ::-1]))
            for top, left, height, width in own:
                box = np.array([top, picture.shape[1] - left - width, height, width])
                places, windows = model.level(mirrored, picture.shape, box[2:])
                positives.append(windows[*np.unravel_index(_best(places, box), places.shape[:2])])
            for places, windows in model.levels(seen, picture.shape):
                clear = box_overlaps(places.reshape(-1, 4), own).max(axis=1) < 0.4
                levels.append((windows, clear.reshape(places.shape[:2])))
        negatives: list = []
        for _ in range(3):
            scores = [model.score(x) if negatives else rng.random(y.shape) for x, y in levels]
            wrong = np.hstack([s[y] for s, (_, y) in zip(scores, levels, strict=True)])
            least = np.sort(wrong)[-1500:][0]
            for own, (windows, clear) in zip(scores, levels, strict=True):
                negatives += list(windows[clear & (own >= least)])
            rows = np.reshape(positives + negatives, (len(positives) + len(negatives), -1))
            model.svm = LinearSVC(C=cost, class_weight={1: 10}, intercept_scaling=10, tol=1e-2)
            model.svm.fit(rows, (np.arange(len(rows)) < len(positives)) * 1)
        return model

    def level(self, seen: Any, shape: Sequence[int], size: np.ndarray) -> Found:
        """Each box of about `size`, and its window."""
        grid = np.maximum(np.rint(shape[:2] / size * self.shape), self.shape - 1).astype(int)
        cells, cell = np.pad(seen(*grid.tolist()), [(2, 2), (2, 2), (0, 0)]), shape[:2] / grid
        windows = sliding_window_view(cells, self.shape + 2, axis=(0, 1))
        corners = (np.moveaxis(np.indices(windows.shape[:2]), 0, -1) - 1) * cell
        return np.dstack([corners, np.broadcast_to(self.shape * cell, corners.shape)]), windows

    def levels(self, seen: Any, shape: Sequence[int]) -> Iterator[Found]:
        return (self.level(seen, shape, size) for size in self.sizes)

    def score(self, windows: np.ndarray) -> np.ndarray:
        weights = self.svm.coef_.reshape(windows.shape[2:]).astype(windows.dtype)
        return np.tensordot(windows, weights, 3) + self.svm.intercept_[0]

    def find(self, picture: np.ndarray) -> Found:
        levels = list(self.levels(self.features(picture), picture.shape))
        boxes = np.concatenate([places.reshape(-1, 4) for places, _ in levels])
        return suppress(boxes, np.hstack([self.score(windows).ravel() for _, windows in levels]))


def _best(places: np.ndarray, box: np.ndarray) -> int:
    return box_overlaps(places.reshape(-1, 4), box).argmax()


def template_matcher(pictures: list, boxes: list, blur: float) -> Callable[[np.ndarray], Found]:
    """OpenCV's normalised correlation with the mean example, in colour, at the examples' sizes."""

    def smooth(picture: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(picture, (0, 0), blur) if blur else picture

    every = np.concatenate(boxes)
    usual, crops = np.rint(np.median(every[:, 2:], axis=0)).astype(int), []
    for picture, own in zip(map(smooth, pictures), boxes, strict=True):
        for top, left, height, width in np.rint(own).clip(0).astype(int):
            crops.append(cv2.resize(picture[top : top + height, left : left + width], usual[::-1]))
    growth = np.quantile(np.sqrt(every[:, 2:].prod(axis=1) / usual.prod()), [0.1, 0.5, 0.9])
    templates = [cv2.resize(np.mean(crops, axis=0), None, fx=x, fy=x) for x in np.unique(growth)]

    def find(picture: np.ndarray) -> Found:
        places, scores = [], []
        for template in templates:
            rim = min(template.shape[:2]) // 3
            padded = cv2.copyMakeBorder(smooth(picture), *[rim] * 4, cv2.BORDER_REPLICATE)
            s = cv2.matchTemplate(padded, template, cv2.TM_CCOEFF_NORMED)
            peaks = s >= cv2.dilate(s, np.ones((3, 3)))
            places += [(*(corner - rim), *template.shape[:2]) for corner in np.argwhere(peaks)]
            scores += s[peaks].tolist()
        return suppress(np.array(places, float), np.array(scores))

    return find
