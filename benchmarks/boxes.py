"""Detectors from a few boxes, beside their peers: pedestrians, raccoons, blood cells, particles."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jax
import numpy as np
from box_peers import Features, Found, WindowSvm, hog_features, template_matcher
from common import pooled, remembering_features, report, timed

from compjax import io, models
from compjax.front_ends.function import features_of
from compjax.models.metrics import match_boxes, ranked_precision

KEY, THRESHOLD = jax.random.key(0), -6

# One class in one picture: the scores of its detections, which are right, and the true count.
Judged = tuple[np.ndarray, np.ndarray, int]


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


def judged(found: list[Found], truth: list[np.ndarray]) -> list[Judged]:
    return [(x[1], match_boxes(x, y) >= 0, len(y)) for x, y in zip(found, truth, strict=True)]


def mean_precision(pictures: Sequence[Sequence[Judged]]) -> float:
    """The average precision of each class, averaged in turn."""
    classes = (zip(*own, strict=True) for own in zip(*pictures, strict=True))
    return np.nanmean(
        [ranked_precision(np.hstack(s), np.hstack(right), sum(n)) for s, right, n in classes]
    )


def ours(name: str, train: Marked, test: Marked, out: Path, **options: Any) -> models.SceneModel:
    marks: Any = {"boxes": train.boxes, "labels": train.labels, "progress": False}
    model, seconds = timed(models.fit_detector, KEY, train.pictures, **marks, **options)
    print(model)
    report(f"{name}: training, s", seconds, target="120")
    parses = [model.parse(picture, threshold=THRESHOLD) for picture in test.pictures]
    classes = []
    for label in np.unique(np.concatenate(train.labels)):
        nodes = [[x for x in parse.objects if x.kind == label] for parse in parses]
        found = [
            (np.array([x.box for x in own]), np.array([x.score for x in own])) for own in nodes
        ]
        classes.append(judged(found, test.of(label)))
    pictures = list(zip(*classes, strict=True))
    report(name, pictures, mean_precision)
    counts = np.array(
        [np.sum([(right[s > 0].sum(), np.sum(s > 0), n) for s, right, n in x], 0) for x in pictures]
    )
    report(f"{name}: precision above 0", counts[:, [0, 1]], pooled)
    report(f"{name}: recall above 0", counts[:, [0, 2]], pooled)
    model.parse(test.pictures[0]).draw(test.pictures[0]).figure.savefig(out / f"{name}.png")
    return model


def svm(name: str, train: Marked, test: Marked, features: Features, **options: Any) -> None:
    def at_cost(cost: float) -> list[tuple[Judged]]:
        peer = WindowSvm.fit(features, train.pictures, train.boxes, cost=cost, **options)
        return [(x,) for x in judged(list(map(peer.find, test.pictures)), test.boxes)]

    source = "HOG" if features is hog_features else "Our features"
    given = f"{source}, mirrored examples, hard negatives; the better of two costs on the test set"
    best = max(map(at_cost, (0.001, 0.01)), key=mean_precision)
    report(f"{name}: SVM", best, mean_precision, given=given)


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
    def at_blur(blur: float) -> list[tuple[Judged, ...]]:
        classes = []
        for label in np.unique(np.concatenate(train.labels)):
            find = template_matcher(train.pictures, train.of(label), blur)
            classes.append(judged(list(map(find, test.pictures)), test.of(label)))
        return list(zip(*classes, strict=True))

    given = "The mean example in colour, at three sizes; the better of two blurs on the test set"
    best = max(map(at_blur, (0, 1.5)), key=mean_precision)
    report(f"{name}: matchTemplate", best, mean_precision, given=given)


def bench_pedestrians(data: Path, out: Path) -> None:
    sets = read(data / "pedestrians", "train", 20), read(data / "pedestrians", "test")
    ours("pedestrians", *sets, out, mirror=True)
    svm("pedestrians", *sets, hog_features, cells=84, aspects=1)


def bench_dinov2(data: Path, out: Path) -> None:
    for name in ("raccoons", "pedestrians"):
        sets = read(data / name, "train", 20), read(data / name, "test")
        with remembering_features():
            model = ours(f"{name}, DINOv2", *sets, out, front_end="dinov2", mirror=True)
            svm(f"{name}, DINOv2", *sets, same_features(model), cells=36, aspects=3)


def bench_blood(data: Path, out: Path) -> None:
    sets = read(data / "blood", "train", 10), read(data / "blood", "test")
    ours("blood", *sets, out, exhaustive=False)
    matcher("blood", *sets)


def bench_particles(data: Path, out: Path) -> None:
    sets = particles(data / "micrographs")
    ours("particles", *sets, out, exhaustive=False)
    matcher("particles", *sets)
