"""Pictures with boxes and masks, as the benchmarks of detectors read them and learn from them."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from compjax import io, models

KEY = jax.random.key(0)
LOW_THRESHOLD = -6

_FOLDERS = {"faces": "occluded_faces"}
_TRAINING_PICTURES = 20


class Marked(NamedTuple):
    """Each picture with its boxes, their classes, and their rows of labels.csv."""

    pictures: list[np.ndarray]
    boxes: list[np.ndarray]
    labels: list[np.ndarray]
    rows: list[list[dict[str, str]]]

    def of(self, label: str) -> list[np.ndarray]:
        return [own[names == label] for own, names in zip(self.boxes, self.labels, strict=True)]

    def only(self, indices: Any) -> "Marked":
        return Marked(*([column[i] for i in indices] for column in self))


def read(folder: Path, split: str, count: int | None = None) -> Marked:
    with (folder / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    marked = Marked([], [], [], [])
    for name in list(dict.fromkeys(row["file"] for row in rows))[:count]:
        own = [row for row in rows if row["file"] == name]
        edges = np.array([[row[x] for x in ("ymin", "xmin", "ymax", "xmax")] for row in own], float)
        marked.pictures.append(io.read_image(folder / name, color=True))
        marked.boxes.append(np.hstack([edges[:, :2], edges[:, 2:] - edges[:, :2]]))
        marked.labels.append(np.array([row["label"] for row in own]))
        marked.rows.append(own)
    return marked


def read_masks(folder: Path, marked: Marked) -> list[np.ndarray]:
    """Each picture's label image, in which k marks its kth box."""
    return [np.asarray(Image.open(folder / own[0]["mask"]), np.int32) for own in marked.rows]


def splits(data: Path, name: str) -> tuple[Marked, Marked]:
    """The pictures of a set that are learned from, and those that are judged."""
    if name == "particles":
        return particles(data / "micrographs")
    folder = data / _FOLDERS.get(name, name)
    return read(folder, "train", _TRAINING_PICTURES), read(folder, "test")


def particles(folder: Path) -> tuple[Marked, Marked]:
    """Ten particles, at random among those wholly inside the first micrograph; and the rest."""
    with (folder / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    names = [f"{index}.png" for index in range(10)]
    pictures = [io.read_image(folder / name) for name in names]
    boxes = [
        np.array(
            [(float(x["y"]) - 9.5, float(x["x"]) - 9.5, 20, 20) for x in rows if x["file"] == name]
        )
        for name in names
    ]
    boxes[0] = np.random.default_rng(0).permutation(inside(boxes[0], pictures[0]))[:10]
    labels = [np.full(len(own), "particle") for own in boxes]
    every = Marked(pictures, boxes, labels, [[] for _ in names])
    return every.only([0]), every.only(range(1, 10))


def inside(boxes: np.ndarray, picture: np.ndarray) -> np.ndarray:
    """The boxes that touch no edge."""
    clear = (boxes[:, :2] > 0) & (boxes[:, :2] + boxes[:, 2:] < picture.shape[:2])
    return boxes[clear.all(axis=1)]


def by_area(boxes: np.ndarray, quantiles: Any = (0.25, 0.5, 0.75)) -> np.ndarray:
    """The boxes at some quantiles of area."""
    order = np.argsort(boxes[:, 2:].prod(axis=1), kind="stable")
    return boxes[order[np.rint(np.multiply(quantiles, len(boxes) - 1)).astype(int)]]


def fit(train: Marked, **options: Any) -> models.Detector:
    marks = {"boxes": train.boxes, "labels": train.labels}
    return models.fit_detector(KEY, train.pictures, **marks, progress=False, **options)


def fit_few(picture: np.ndarray, marks: np.ndarray) -> models.Detector:
    """From some of the objects in one picture, as `compjax find` does."""
    return models.fit_detector(KEY, [picture], boxes=[marks], exhaustive=False, progress=False)
