"""Landmarks with the defaults: a mouse in a rig, birds beside the nearest feature, and mice."""

import csv
import itertools
import math
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from common import pooled, remembering_features, report, timed
from PIL import Image
from scipy import ndimage, stats

from compjax import io, models, plots
from compjax.core.poses import rotation_matrix
from compjax.front_ends.function import features_of
from compjax.plots.drawn_films import drawn_frames
from compjax.scenes import Tracks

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
    places, tolerance = (
        np.array(cells, float),
        np.array([float(row.get("size", 100)) / 10 for row in rows]),
    )
    if names[:2] == ["eye_l", "eye_r"]:
        tolerance = np.linalg.norm(places[:, 0] - places[:, 1], axis=1) / 4
    return Marked(pictures, places, tolerance), names


def fit(name: str, train: Marked, names: list[str], **options: Any) -> models.Landmarks:
    points = dict(zip(names, train.places.swapaxes(0, 1), strict=True))
    model, seconds = timed(
        models.fit_landmarks, KEY, train.pictures, points, progress=False, **options
    )
    print(model)
    report(f"{name}: training, s", seconds, target="90")
    report(f"{name}: tolerance", model.tolerance)
    return model


def count_within(found: Any, test: Marked, distances: np.ndarray) -> np.ndarray:
    """For each picture, how many of its points are that near, and how many are labelled."""
    errors = np.linalg.norm(found - test.places, axis=-1)
    return np.column_stack([(errors <= distances).sum(axis=1), np.isfinite(errors).sum(axis=1)])


def area(pictures: list) -> float:
    """Under the ROC curve of the points' probabilities, for right against wrong or hidden."""
    chances, right = np.concatenate(pictures, axis=1)
    both = chances[right > 0], chances[right == 0]
    return (
        stats.mannwhitneyu(*both).statistic / math.prod(map(len, both))
        if all(map(len, both))
        else np.nan
    )


def gap(pictures: list) -> float:
    """From the mean probability to the frequency in ten bins, each weighted by its points."""
    chances, right = np.concatenate(pictures, axis=1)
    return np.abs(np.bincount((10 * chances).astype(int), chances - right)).sum() / len(right)


def judge(name: str, model: models.Landmarks, test: Marked, out: Path, target: str = "") -> None:
    """The best object of each picture. Probabilities are judged at the model's own tolerance."""
    parses, seconds = zip(*(timed(model.parse, x, n_objects=1) for x in test.pictures), strict=True)
    nodes = [list(parse.objects[0].parts.values()) for parse in parses]
    found, chances = (
        np.array([[getattr(x, y) for x in own] for own in nodes]) for y in ("center", "probability")
    )
    report(name, count_within(found, test, test.tolerance[:, None]), pooled, target=target)
    report(f"{name}: over the threshold", [x.objects[0].score > 0 for x in parses])
    errors = np.linalg.norm(found - test.places, axis=-1)
    stated = np.stack([chances, errors <= model.tolerance], axis=1)
    report(f"{name}: area", stated, area)
    report(f"{name}: gap", stated, gap)
    report(f"{name}: a picture, s", seconds, np.median)
    parses[0].draw(test.pictures[0]).figure.savefig(out / f"{name}.png")


def watch(name: str, tracks: Tracks, frames: Any, out: Path) -> None:
    plots.tracks(tracks, frames[0]).figure.savefig(out / f"{name} paths.png")
    drawn = itertools.islice(drawn_frames(tracks, frames), 10, 50, 15)
    Image.fromarray(np.hstack(list(drawn))).save(out / f"{name} frames.png")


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
        for count, target in ((30, "0.96"), (5, "0.93")):
            train, name = read(data / "birds", "train", count)[0], f"birds from {count}"
            model = fit(name, train, names)
            judge(name, model, test, out, target)
            peer = nearest_feature(model.front_end.function, train, test)
            report(f"{name}: nearest feature", peer, pooled, given="The same DINOv2 features")


def bench_mice(data: Path, out: Path) -> None:
    (train, names), (test, _) = (read(data / "mice", x) for x in ("train", "test"))
    model = fit("mice", train, names)
    judge("mice", model, test, out, "0.95")
    judge("mice, turned", model, turned(test), out)


def bench_rig(data: Path, out: Path) -> None:
    """A jump is a step of over 40 pixels to or from a frame in which the point has 0.9 or more."""
    (train, names), (test, _) = (read(data / "mirror_mouse", x) for x in ("train", "test"))
    frames = io.read_frames(data / "mirror_mouse/video.mp4", color=True)
    for name, front_end, speed in (("rig", None, "1.5"), ("rig, built in", "gradients", "10")):
        model = fit(name, train, names, front_end=front_end)
        judge(name, model, test, out, "0.92")
        model.track(train.pictures[:2], progress=False)  # For compilation.
        tracks, seconds = timed(model.track, frames, progress=False)
        report(f"{name}: frames a second", len(frames) / seconds, target=speed)
        parts = [list(node.parts.values()) for node in tracks[0].nodes]
        places, chances = (
            np.array([[getattr(x, y) for x in own] for own in parts])
            for y in ("center", "probability")
        )
        is_sure = np.maximum(chances[1:], chances[:-1]) >= 0.9
        report(
            f"{name}: jumps",
            np.sum(is_sure & (np.linalg.norm(np.diff(places, axis=0), axis=-1) > 40)),
            target="2",
        )
        watch(name, tracks, frames, out)
