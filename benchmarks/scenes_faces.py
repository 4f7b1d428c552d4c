"""LFPW face parts, and what parts and perturbations add to finding faces."""

from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import jax
import numpy as np
from common import report, timed
from crops import dense_points, faces
from detection import Judged, covered, draw_curves, equal_error, past_equal_error

from compjax import io, models
from compjax.templates.frames import crop

KEY = jax.random.key(0)
BOX = 2.2  # The side of a face's box, in eye distances.


def geometry(points: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each face's centre and eye distance."""
    eyes = np.linalg.norm(points["eye_l"] - points["eye_r"], axis=1)
    return np.mean(list(points.values()), axis=0), eyes


def parts_found(model: models.SceneModel, pictures: list, points: dict) -> np.ndarray:
    """In each picture, the share of its best face's parts within a quarter of the eye distance."""
    shares = np.zeros(len(pictures))
    for index, (picture, eyes) in enumerate(zip(pictures, geometry(points)[1], strict=True)):
        for face in model.parse(picture).objects[:1]:
            gaps = [face.parts[name].center - places[index] for name, places in points.items()]
            shares[index] = np.mean(np.linalg.norm(gaps, axis=1) <= eyes / 4)
    return shares


def hits(model: models.SceneModel, pictures: list, points: dict, threshold: float) -> list[Judged]:
    """The best detection within half an eye distance of each face. Others may be true faces too."""
    results = []
    for picture, center, eyes in zip(pictures, *geometry(points), strict=True):
        every = model.parse(picture, threshold=threshold).objects
        near = [(x.score, True) for x in every if np.hypot(*(x.center - center)) < eyes / 2]
        results.append(Judged(near[:1], 1))
    return results


def hidden(pictures: list, points: dict[str, np.ndarray], photos: list) -> list[np.ndarray]:
    """The pictures with a third of each face covered."""
    return [
        covered(picture, (*(center - BOX * eyes / 2), BOX * eyes, BOX * eyes), photos, seed)
        for seed, (picture, center, eyes) in enumerate(
            zip(pictures, *geometry(points), strict=True)
        )
    ]


def landmarks(data: Path, count: int, target: str) -> models.SceneModel:
    """Fit to the first pictures of the training split, and report on the test split."""
    train, known = faces(data, "train")
    points = {name: places[:count] for name, places in known.items()}
    model, seconds = timed(models.fit_landmarks, KEY, train[:count], points, progress=False)
    report(f"from {count}: training, s", seconds, target="300")
    report(f"from {count}", parts_found(model, *faces(data, "test")), target=target)
    photos = io.read_images(data / "bsds68").images
    report(f"from {count}: false faces", sum(len(model.parse(x).objects) for x in photos))
    return model


def bench_few(data: Path, out: Path) -> None:
    landmarks(data, 50, "0.85")


def bench_parts(data: Path, out: Path) -> None:
    (train, known), (test, truth) = (faces(data, split) for split in ("train", "test"))
    photos, model = io.read_images(data / "bsds68").images, landmarks(data, len(train), "0.92")
    crops = [
        crop(picture[..., None], (72, 72), center, BOX * eyes / 72, 0)
        for picture, center, eyes in zip(train, *geometry(known), strict=True)
    ]
    rigid = models.fit_detector(KEY, crops, n_parts=0, progress=False)
    rivals = {
        "perturbed": model,
        "plain": replace(model, grammar=model.grammar.unperturbed()),
        "rigid": replace(rigid, scales=model.scales),
    }
    tests = {"whole": test, "covered": hidden(test, truth, photos)}

    @cache
    def false_faces(name: str, threshold: float) -> list[Judged]:
        parses = (rivals[name].parse(photo, threshold=threshold) for photo in photos)
        return [Judged([(x.score, False) for x in found.objects], 0) for found in parses]

    def judge(name: str, title: str, threshold: float) -> list[Judged]:
        return hits(rivals[name], tests[title], truth, threshold) + false_faces(name, threshold)

    results: dict = {title: {} for title in tests}
    for name, title in product(rivals, tests):
        results[title][name] = past_equal_error(partial(judge, name, title))
        report(f"{title}, {name}", results[title][name], equal_error)
    draw_curves(results, out / "faces_roc.png")


def bench_dense(data: Path, out: Path) -> None:
    """68 points. A face is found within half an eye distance."""
    (train, known), (test, truth) = (faces(data, split) for split in ("train", "test"))
    points = {name: places[:50] for name, places in dense_points(train, known).items()}
    model, seconds = timed(models.fit_landmarks, KEY, train[:50], points, progress=False)
    report("68 points: training, s", seconds)
    report("68 points: leeway", model.leeway)
    centers = np.mean(list(dense_points(test, truth).values()), axis=0)
    found = [
        any(np.hypot(*(x.center - center)) < eyes / 2 for x in model.parse(picture).objects)
        for picture, center, eyes in zip(test, centers, geometry(truth)[1], strict=True)
    ]
    report("68 points", found)
    photos = io.read_images(data / "bsds68").images
    parses, times = zip(*(timed(model.parse, photo) for photo in photos), strict=True)
    report("68 points: false faces", sum(len(parse.objects) for parse in parses))
    report("68 points: a photograph, s", times, np.median)
