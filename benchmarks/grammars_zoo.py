"""Whether `fit_grammar` improves the layouts of the zoo's landmarks and detectors."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from common import report, timed
from crops import faces
from detection import equal_error
from scenes_cars import KEY, judge, parser, read
from scenes_faces import hidden, parts_found

from compjax import inference, io, models

LAYOUT = ("offsets", "spreads", "weights")


def finished(name: str, model: models.SceneModel, pictures: list, **marks: object) -> dict:
    fit, seconds = timed(
        inference.fit_grammar,
        KEY,
        model.grammar,
        pictures,
        model.scales,
        **{"learn": LAYOUT} | marks,
    )
    report(f"{name}: fit_grammar, s", seconds)
    return {"without": model, "with": replace(model, grammar=fit.model)}


def bench_faces(data: Path, out: Path) -> None:
    pictures, known = faces(data, "train")
    points, held_out = ({x: y[own] for x, y in known.items()} for own in np.s_[:50, 600:])
    photos = io.read_images(data / "bsds68").images
    tests = {"whole": pictures[600:], "covered": hidden(pictures[600:], held_out, photos)}
    with mock.patch("compjax.models.landmarks.training._MOST_POINTS_FOR_EM", 0):
        model = models.fit_landmarks(KEY, pictures[:50], points)
    for name, own in finished("faces", model, pictures[:50], points=points, max_steps=4).items():
        for title, scenes in tests.items():
            report(f"faces, {title}, {name}", parts_found(own, scenes, held_out))


def bench_cars(data: Path, out: Path) -> None:
    cars, others, tests, boxes = read(data)
    model = models.fit_detector(KEY, cars, others)
    pair = finished("cars", model, cars, learn=(*LAYOUT, "presences"), max_steps=5)
    for name, own in pair.items():
        for title, scenes in tests.items():
            report(
                f"cars, {title}, {name}", judge(partial(parser, own), scenes, boxes), equal_error
            )
