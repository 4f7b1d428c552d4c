"""Landmarks on birds through DINOv2, beside the nearest feature; and on mice at any heading."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from common import pooled, remembering_features, report, timed
from scipy import ndimage

from compjax import io, models
from compjax.core.poses import rotation_matrix
from compjax.front_ends.function import features_of

KEY = jax.random.key(0)


class Marked(NamedTuple):
    """Pictures, their (picture, point, 2), and the error that is allowed in each."""

    pictures: list[np.ndarray]
    places: np.ndarray
    tolerance: np.ndarray


def read(folder: Path, split: str, count: int | None = None) -> tuple[Marked, list[str]]:
    with (folder / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split][:count]
    names = [column[:-2] for column in rows[0] if column.endswith("_x")]
    cells = [[[row[f"{name}_{axis}"] or "nan" for axis in "yx"] for name in names] for row in rows]
    pictures = [io.read_image(folder / row["file"], color=True) for row in rows]
    tolerance = np.array([float(row.get("size", 100)) / 10 for row in rows])
    return Marked(pictures, np.array(cells, float), tolerance), names


def fit(name: str, train: Marked, names: list[str], **options: Any) -> models.SceneModel:
    points = dict(zip(names, train.places.swapaxes(0, 1), strict=True))
    model, seconds = timed(
        models.fit_landmarks, KEY, train.pictures, points, progress=False, **options
    )
    print(model)
    report(f"{name}: training, s", seconds, target="120")
    return model


def count_within(found: Any, test: Marked, distances: np.ndarray) -> np.ndarray:
    """For each picture, how many of its points are that near, and how many are labelled."""
    errors = np.linalg.norm(found - test.places, axis=-1)
    return np.column_stack([(errors <= distances).sum(axis=1), np.isfinite(errors).sum(axis=1)])


def judge(name: str, model: models.SceneModel, test: Marked, out: Path) -> None:
    parses = [model.parse(picture, n_objects=1) for picture in test.pictures]
    nodes = [list(parse.objects[0].parts.values()) for parse in parses]
    found, spreads = (
        np.array([[getattr(x, y) for x in own] for own in nodes]) for y in ("center", "spread")
    )
    report(name, count_within(found, test, test.tolerance[:, None]), pooled)
    report(f"{name}: within two spreads", count_within(found, test, 2 * spreads), pooled)
    parses[0].draw(test.pictures[0]).figure.savefig(out / f"{name}.png")


def nearest_feature(function: Any, train: Marked, test: Marked) -> np.ndarray:
    """Each point goes to the patch that is most like any example's patch at that point."""

    def patches(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, size = features_of(function, picture)
        own = np.asarray(values)[: size[0], : size[1]].reshape(size.prod(), -1)
        centers = (np.indices(size).reshape(2, -1).T + 0.5) * picture.shape[:2] / size - 0.5
        return own / np.linalg.norm(own, axis=1, keepdims=True), centers

    examples = []
    for (own, centers), places in zip(map(patches, train.pictures), train.places, strict=True):
        gaps = np.linalg.norm(places[:, None] - centers, axis=-1)
        examples.append(own[gaps.argmin(axis=1)] * np.isfinite(places[:, :1]))
    found = [
        centers[(np.array(examples) @ own.T).max(axis=0).argmax(axis=1)]
        for own, centers in map(patches, test.pictures)
    ]
    return count_within(found, test, test.tolerance[:, None])


def turned(test: Marked) -> Marked:
    pictures, places = [], []
    angles = np.random.default_rng(0).uniform(0, 360, len(test.pictures))
    for picture, own, angle in zip(test.pictures, test.places, angles, strict=True):
        pictures.append(ndimage.rotate(picture.mean(axis=-1), angle, order=1, mode="nearest"))
        before, after = ((np.array(x.shape[:2]) - 1) / 2 for x in (picture, pictures[-1]))
        places.append((own - before) @ rotation_matrix(angle, 2).T + after)
    return Marked(pictures, np.array(places), test.tolerance)


def bench_birds(data: Path, out: Path) -> None:
    test, names = read(data / "birds", "test")
    with remembering_features():
        for count in (30, 5):
            train, name = read(data / "birds", "train", count)[0], f"birds from {count}"
            model = fit(name, train, names, front_end="dinov2", mirror=True)
            judge(name, model, test, out)
            peer = nearest_feature(model.front_end.function, train, test)
            report(f"{name}: nearest feature", peer, pooled, given="The same DINOv2 features")


def bench_mice(data: Path, out: Path) -> None:
    (train, names), (test, _) = (read(data / "mice", x) for x in ("train", "test"))
    model = fit("mice", train, names, rotations="any")
    judge("mice", model, test, out)
    judge("mice, turned", model, turned(test), out)
