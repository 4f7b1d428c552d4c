"""Whether `fit_grammar` improves the layouts of the zoo's detectors from crops."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from common import report, timed
from detection import equal_error
from scenes_cars import KEY, judge, parser, read

from compjax import inference, models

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


def bench_cars(data: Path, out: Path) -> None:
    cars, others, tests, boxes = read(data)
    model = models.fit_detector(KEY, cars, others)
    pair = finished("cars", model, cars, learn=(*LAYOUT, "presences"), max_steps=5)
    for name, own in pair.items():
        for title, scenes in tests.items():
            report(
                f"cars, {title}, {name}", judge(partial(parser, own), scenes, boxes), equal_error
            )
