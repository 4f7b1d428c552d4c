"""Inspection from 1, 4 and 10 good pictures, beside the distance to the nearest good patch."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jax
import numpy as np
from common import report, timed
from scipy import ndimage

from compjax import models, plots
from compjax.front_ends.function import Network
from compjax.models.inspector.evaluation import area_under_roc, picture_area, pixel_counts, touches
from compjax.models.inspector.truth import Truth, good_rows, read_truth

TARGETS = {
    "juice": {4: "0.87", 10: "0.92"},
    "transistors": {4: "0.94", 10: "0.96"},
    "bottles": {4: "0.99", 10: "0.99"},
}
COUNTS = (1, 4, 10)
GIVEN = (
    "The same network and patches, unposed; the best on the test set of its last layer or our "
    "three, and of the worst patch, the worst 1% or the worst after a blur"
)


def area(pairs: Sequence[tuple[float, bool]]) -> float:
    """A statistic for `report`, from each picture's score and whether it is faulty."""
    return picture_area(*([x for x, y in pairs if y == faulty] for faulty in (False, True)))


def nearest_patch(network: Network, good: list[np.ndarray], truth: Truth) -> dict[int, np.ndarray]:
    """For each number of good pictures, the test pictures' scores under each form of the method."""

    def tokens(picture: np.ndarray) -> np.ndarray:
        found = network.layers(picture)
        return found / np.linalg.norm(found, axis=-1, keepdims=True)

    def scores(own: np.ndarray) -> np.ndarray:
        rows = own.reshape(-1, *own.shape[2:])
        last = rows[:, -1] @ bank[:, -1].T
        three = rows.reshape(len(rows), -1) @ bank.reshape(len(bank), -1).T / 3
        cosines = np.stack([last, three]).reshape(2, *own.shape[:2], len(good), -1).max(axis=-1)
        maps = 1 - np.stack([cosines[..., :count].max(axis=-1) for count in COUNTS])
        ranked = np.sort(maps.reshape(len(COUNTS), 2, -1))
        blurred = ndimage.gaussian_filter(maps, 1, axes=(2, 3)).max(axis=(2, 3))
        return np.hstack([ranked[..., -1], ranked[..., -len(rows) // 100 :].mean(axis=-1), blurred])

    bank = np.concatenate([x.reshape(-1, *x.shape[2:]) for x in map(tokens, good)])
    found = np.stack([scores(tokens(x)) for x in truth.pictures], axis=-1)
    return dict(zip(COUNTS, found, strict=True))


def measure(name: str, data: Path, out: Path) -> None:
    table = data / name / "labels.csv"
    good, truth = good_rows(table, None, "train")[1], read_truth(table, None, "test")
    faulty = np.array([bool(x) for x in truth.faults])
    for count in COUNTS[::-1]:  # The first fit has to compile.
        fit = partial(models.fit_inspector, jax.random.key(0), good[:count], progress=False)
        (model, training), title = timed(fit), f"{name} from {count}"
        reports, seconds = zip(*(timed(model.inspect, x) for x in truth.pictures), strict=True)
        pairs = list(zip((x.score for x in reports), faulty, strict=True))
        report(title, pairs, area, target=TARGETS[name].get(count, ""))
        called = np.array([x.faulty for x in reports])
        report(f"{title}: false alarms", called[~faulty], target="0.15" * (count == 10))
        report(f"{title}: caught", called[faulty])
        if count == 10:
            report(f"{name}: training, s", training, target="30")
            report(f"{name}: s", seconds, np.median, target="1.5")
            localise(name, reports, truth)
            first = int(np.argmax(called & faulty))
            plots.inspection(reports[first], truth.pictures[first]).figure.savefig(out / name)
    for count, forms in nearest_patch(model.front_end.function, good, truth).items():
        best = max((list(zip(x, faulty, strict=True)) for x in forms), key=area)
        report(f"{name} from {count}: nearest patch", best, area, given=GIVEN)


def localise(name: str, reports: Sequence[models.Inspection], truth: Truth) -> None:
    """The figures that need masks."""
    masks = [x if x is None else x > 0 for x in truth.masks]
    if hits := [
        touches(x, y) for x, y in zip(reports, masks, strict=True) if x.faulty and y is not None
    ]:
        report(f"{name}: first finding touches", hits, target="0.85")
        filled = (
            np.zeros(x.map.shape, bool) if y is None else y
            for x, y in zip(reports, masks, strict=True)
        )
        counts = list(map(pixel_counts, (x.map for x in reports), filled))
        report(f"{name}: pixels", counts, lambda own: area_under_roc(*sum(own)))


def bench_juice(data: Path, out: Path) -> None:
    measure("juice", data, out)


def bench_transistors(data: Path, out: Path) -> None:
    measure("transistors", data, out)


def bench_bottles(data: Path, out: Path) -> None:
    measure("bottles", data, out)
