"""Landmarks on birds through DINOv2, beside the nearest feature; and on mice at any heading.

Set ONLY=birds or ONLY=mice to run one alone.
"""

import csv
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from common import arguments, remembering_features, report, timed
from scipy import ndimage

from compjax import io, models
from compjax.templates.features import features_of
from compjax.templates.poses import rotation_matrix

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
    report(f"{name}: training, s", seconds, "120")
    return model


def share_within(found: Any, test: Marked, distances: np.ndarray) -> float:
    errors = np.linalg.norm(found - test.places, axis=-1)
    return float(np.mean((errors <= distances)[np.isfinite(errors)]))


def judge(name: str, model: models.SceneModel, test: Marked, out: Path) -> None:
    parses = [model.parse(picture, n_objects=1) for picture in test.pictures]
    nodes = [list(parse.objects[0].parts.values()) for parse in parses]
    found, spreads = (
        np.array([[getattr(x, y) for x in own] for own in nodes]) for y in ("center", "spread")
    )
    report(f"{name}: points found", share_within(found, test, test.tolerance[:, None]))
    report(f"{name}: points within twice their spread", share_within(found, test, 2 * spreads))
    parses[0].draw(test.pictures[0]).figure.savefig(out / f"{name}.png")


def nearest_feature(function: Any, train: Marked, test: Marked) -> float:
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
    return share_within(found, test, test.tolerance[:, None])


def turned(test: Marked) -> Marked:
    pictures, places = [], []
    angles = np.random.default_rng(0).uniform(0, 360, len(test.pictures))
    for picture, own, angle in zip(test.pictures, test.places, angles, strict=True):
        pictures.append(ndimage.rotate(picture.mean(axis=-1), angle, order=1, mode="nearest"))
        before, after = ((np.array(x.shape[:2]) - 1) / 2 for x in (picture, pictures[-1]))
        places.append((own - before) @ rotation_matrix(angle, 2).T + after)
    return Marked(pictures, np.array(places), test.tolerance)


def main() -> None:
    options = arguments(__doc__)
    rows = os.environ.get("ONLY", "birds,mice").split(",")
    if "birds" in rows:
        test, names = read(options.data / "birds", "test")
        with remembering_features():
            for count in (30, 5):
                train, name = read(options.data / "birds", "train", count)[0], f"birds from {count}"
                model = fit(name, train, names, front_end="dinov2", mirror=True)
                judge(name, model, test, options.out)
                peer = nearest_feature(model.front_end.function, train, test)
                report(f"{name}: the nearest feature", peer)
    if "mice" in rows:
        (train, names), (test, _) = (read(options.data / "mice", x) for x in ("train", "test"))
        model = fit("mice", train, names, rotations="any")
        judge("mice", model, test, options.out)
        judge("mice, turned", model, turned(test), options.out)


if __name__ == "__main__":
    main()
