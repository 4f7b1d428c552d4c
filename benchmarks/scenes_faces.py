"""LFPW face parts, and what parts and perturbations add to finding faces.

Set DENSE=1 to add a model of 68 points, which takes about an hour.
"""

import os
from dataclasses import replace

import jax
import numpy as np
from common import arguments, report, timed
from crops import dense_points, faces
from detection import THRESHOLD, covered, draw_curves, equal_error

from compjax import io, models
from compjax.templates.frames import crop

KEY = jax.random.key(0)
BOX = 2.2  # The side of a face's box, in eye distances.


def geometry(points: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each face's centre and eye distance."""
    eyes = np.linalg.norm(points["eye_l"] - points["eye_r"], axis=1)
    return np.mean(list(points.values()), axis=0), eyes


def parts_found(model: models.SceneModel, pictures: list, points: dict[str, np.ndarray]) -> float:
    """The share of the best face's parts within a quarter of the eye distance of their labels."""
    found = 0
    for index, (picture, eyes) in enumerate(zip(pictures, geometry(points)[1], strict=True)):
        for face in model.parse(picture).objects[:1]:
            gaps = [face.parts[name].center - places[index] for name, places in points.items()]
            found += np.sum(np.linalg.norm(gaps, axis=1) <= eyes / 4)
    return found / (len(pictures) * len(points))


def faces_found(model: models.SceneModel, pictures: list, points: dict, eyes: np.ndarray) -> float:
    """The share of pictures with an object within half an eye distance of their points' centre."""
    centers = np.mean(list(points.values()), axis=0)
    found = [
        any(np.hypot(*(x.center - center)) < apart / 2 for x in model.parse(picture).objects)
        for picture, center, apart in zip(pictures, centers, eyes, strict=True)
    ]
    return float(np.mean(found))


def hits(model: models.SceneModel, pictures: list, points: dict[str, np.ndarray]) -> list:
    """The best detection within half an eye distance of each face. Others may be true faces too."""
    found = []
    for picture, center, eyes in zip(pictures, *geometry(points), strict=True):
        every = model.parse(picture, threshold=THRESHOLD).objects
        found += [(x.score, True) for x in every if np.hypot(*(x.center - center)) < eyes / 2][:1]
    return found


def main() -> None:
    options = arguments(__doc__)
    (train, known), (test, truth) = (faces(options.data, split) for split in ("train", "test"))
    photos = io.read_images(options.data / "bsds68").images
    for count, target in ((50, "0.85"), (len(train), "0.92")):
        points = {name: places[:count] for name, places in known.items()}
        model, seconds = timed(models.fit_landmarks, KEY, train[:count], points, progress=False)
        report(f"from {count} pictures: training, s", seconds, "300")
        report(f"from {count} pictures: parts found", parts_found(model, test, truth), target)
    sets = [(known, truth)]
    if os.environ.get("DENSE"):
        sets.append((dense_points(train, known), dense_points(test, truth)))
    for points, true in sets:
        points = {name: places[:50] for name, places in points.items()}
        few = models.fit_landmarks(KEY, train[:50], points, progress=False)
        found = faces_found(few, test, true, geometry(truth)[1])
        report(f"from 50 pictures of {len(points)} points: faces found", found)
        false = sum(len(few.parse(photo).objects) for photo in photos)
        report(f"from 50 pictures of {len(points)} points: objects in the photographs", false)

    crops = [
        crop(picture[..., None], (72, 72), center, BOX * eyes / 72, 0)
        for picture, center, eyes in zip(train, *geometry(known), strict=True)
    ]
    rigid = models.fit_detector(KEY, crops, n_parts=0, progress=False)
    rivals = {
        "parts with perturbations": model,
        "parts, plain backbone": replace(model, grammar=model.grammar.unperturbed()),
        "rigid": replace(rigid, scales=model.scales),
    }
    hidden = [
        covered(picture, (*(center - BOX * eyes / 2), BOX * eyes, BOX * eyes), photos, seed)
        for seed, (picture, center, eyes) in enumerate(zip(test, *geometry(truth), strict=True))
    ]
    results: dict = {"whole": {}, "a third covered": {}}
    for name, rival in rivals.items():
        parses = [rival.parse(photo, threshold=THRESHOLD) for photo in photos]
        false = [(x.score, False) for found in parses for x in found.objects]
        for (title, each), pictures in zip(results.items(), (test, hidden), strict=True):
            each[name] = hits(rival, pictures, truth) + false
            report(f"{title}: {name}", equal_error(each[name], len(test)))
        usual = sum(len(rival.parse(photo).objects) for photo in photos)
        report(f"{name}: objects in {len(photos)} photographs, at threshold 0", usual)
    draw_curves(results, len(test), options.out / "faces_roc.png")


if __name__ == "__main__":
    main()
