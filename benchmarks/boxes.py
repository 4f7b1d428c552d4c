"""Detectors from a few boxes, beside their peers: pedestrians, raccoons, blood cells, particles.

Set ONLY to some of pedestrians,dinov2,blood,particles to run those alone.
"""

import csv
import os
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jax
import numpy as np
from box_peers import Features, Found, WindowSvm, hog_features, template_matcher
from common import arguments, remembering_features, report, timed

from compjax import io, models
from compjax.models.metrics import average_precision, match_boxes
from compjax.templates.features import features_of

KEY, THRESHOLD = jax.random.key(0), -6


class Marked(NamedTuple):
    pictures: list[np.ndarray]
    boxes: list[np.ndarray]
    labels: list[np.ndarray]

    def of(self, label: str) -> list[np.ndarray]:
        return [own[names == label] for own, names in zip(self.boxes, self.labels, strict=True)]


def read(folder: Path, split: str, count: int | None = None) -> Marked:
    with (folder / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    marked = Marked([], [], [])
    for name in list(dict.fromkeys(row["file"] for row in rows))[:count]:
        own = [row for row in rows if row["file"] == name]
        edges = np.array([[row[x] for x in ("ymin", "xmin", "ymax", "xmax")] for row in own], float)
        marked.pictures.append(io.read_image(folder / name, color=True))
        marked.boxes.append(np.hstack([edges[:, :2], edges[:, 2:] - edges[:, :2]]))
        marked.labels.append(np.array([row["label"] for row in own]))
    return marked


def particles(folder: Path) -> tuple[Marked, Marked]:
    """Ten particles, at random among those wholly inside the first micrograph; and the rest."""
    with (folder / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    pictures = [io.read_image(folder / f"{index}.png") for index in range(10)]
    boxes = [
        np.array(
            [(float(x["y"]) - 9.5, float(x["x"]) - 9.5, 20, 20) for x in rows if x["file"] == name]
        )
        for name in (f"{index}.png" for index in range(10))
    ]
    inside = ((boxes[0][:, :2] > 0) & (boxes[0][:, :2] + 20 < pictures[0].shape)).all(axis=1)
    boxes[0] = np.random.default_rng(0).permutation(boxes[0][inside])[:10]
    every = pictures, boxes, [np.full(len(own), "particle") for own in boxes]
    return Marked(*(x[:1] for x in every)), Marked(*(x[1:] for x in every))


def ours(name: str, train: Marked, test: Marked, out: Path, **options: Any) -> models.SceneModel:
    marks: Any = {"boxes": train.boxes, "labels": train.labels, "progress": False}
    model, seconds = timed(models.fit_detector, KEY, train.pictures, **marks, **options)
    print(model)
    report(f"{name}: training, s", seconds, "120")
    parses = [model.parse(picture, threshold=THRESHOLD) for picture in test.pictures]
    precisions, right, n_true = [], [], 0
    for label in np.unique(np.concatenate(train.labels)):
        nodes = [[x for x in parse.objects if x.kind == label] for parse in parses]
        found = [
            (np.array([x.box for x in own]), np.array([x.score for x in own])) for own in nodes
        ]
        precisions.append(average_precision(found, truth := test.of(label)))
        right += [(match_boxes(x, y) >= 0)[x[1] > 0] for x, y in zip(found, truth, strict=True)]
        n_true += sum(map(len, truth))
    report(f"{name}: average precision", np.mean(precisions))
    report(f"{name}: precision of scores above 0", np.concatenate(right).mean())
    report(f"{name}: their recall", np.concatenate(right).sum() / n_true)
    model.parse(test.pictures[0]).draw(test.pictures[0]).figure.savefig(out / f"{name}.png")
    return model


def svm(name: str, train: Marked, test: Marked, features: Features, **options: Any) -> None:
    """The peer's best figure over some costs."""
    peers = [
        WindowSvm.fit(features, train.pictures, train.boxes, cost=cost, **options)
        for cost in (0.001, 0.01)
    ]
    best = max(average_precision(list(map(x.find, test.pictures)), test.boxes) for x in peers)
    report(f"{name}: a linear SVM", best)


def same_features(model: models.SceneModel) -> Features:
    def seen(picture: np.ndarray) -> Any:
        front = model.front_end
        values, size = jax.device_get(front.project(features_of(front.function, picture)))
        planes = cv2.split(np.ascontiguousarray(values[: size[0], : size[1]]))
        return lambda rows, columns: np.dstack(
            [cv2.resize(x, (columns, rows), interpolation=cv2.INTER_AREA) for x in planes]
        )

    return seen


def matcher(name: str, train: Marked, test: Marked) -> None:
    """The peer's best figure over some blurs."""

    def precision(label: str, blur: float) -> float:
        find = template_matcher(train.pictures, train.of(label), blur)
        found: list[Found] = list(map(find, test.pictures))
        return average_precision(found, test.of(label))

    labels = np.unique(np.concatenate(train.labels))
    best = max(np.mean([precision(label, blur) for label in labels]) for blur in (0, 1.5))
    report(f"{name}: matchTemplate", best)


def main() -> None:
    options = arguments(__doc__)
    data, out = options.data, options.out
    for row in os.environ.get("ONLY", "pedestrians,dinov2,blood,particles").split(","):
        if row == "pedestrians":
            sets = read(data / row, "train", 20), read(data / row, "test")
            ours(row, *sets, out, mirror=True)
            svm(f"{row}, HOG", *sets, hog_features, cells=84, aspects=1)
        elif row == "dinov2":
            for name in ("raccoons", "pedestrians"):
                sets = read(data / name, "train", 20), read(data / name, "test")
                with remembering_features():
                    model = ours(f"{name}, DINOv2", *sets, out, front_end=row, mirror=True)
                    svm(f"{name}, DINOv2", *sets, same_features(model), cells=36, aspects=3)
        else:
            blood = (read(data / "blood", "train", 10), read(data / "blood", "test"))
            sets = blood if row == "blood" else particles(data / "micrographs")
            ours(row, *sets, out, exhaustive=False)
            matcher(row, *sets)


if __name__ == "__main__":
    main()
