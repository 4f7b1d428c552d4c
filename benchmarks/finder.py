"""The finder: how soon it answers a mark, and what a simulated user's corrections gain."""

from pathlib import Path

import numpy as np
from boxes_speed import micrograph
from common import report, timed
from marked import by_area, inside, splits

from compjax.models.metrics import match_boxes
from compjax.scenes import Parse
from compjax.widgets import Finder

CORRECTIONS = 8
PICTURES = 10


def mistakes(parse: Parse, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The boxes of the false alarms, and of the misses."""
    found = np.reshape([x.box for x in parse.objects], (-1, 4))
    matches = match_boxes((found, [x.score for x in parse.objects]), truth)
    return found[matches < 0], np.delete(truth, matches[matches >= 0], axis=0)


def f1(n_true: int, n_false: int, n_missed: int) -> float:
    return 2 * (n_true - n_missed) / (2 * n_true + n_false - n_missed)


def correct(rng: np.random.Generator, finder: Finder, truth: np.ndarray) -> list[float]:
    """Mend one mistake after another, at random. Gives the seconds until each new parse."""
    seconds, parse = [], finder.parses[0]
    for _ in range(CORRECTIONS):
        false, missed = mistakes(parse, truth)
        missed = missed[missed[:, 2:].prod(axis=1) >= 16]
        if not len(false) + len(missed):
            break
        if (chosen := rng.integers(len(false) + len(missed))) < len(false):
            finder.unlike = [[*finder.unlike[0], false[chosen]]]
        else:
            finder.boxes = [[*finder.boxes[0], missed[chosen - len(false)]]]
        (parse,), waited = timed(lambda: finder.parses)
        seconds.append(waited)
    return seconds


def bench_speed(data: Path, out: Path) -> None:
    """A micrograph of 512x512. Nuclei in its mirrored margin count as false, and are rejected."""
    picture, truth = micrograph(data)
    finder, seconds = Finder(picture), []
    for count in (1, 2, 3):
        finder.boxes = [by_area(truth)[:count]]
        seconds.append(timed(lambda: finder.parses)[1])
    report("first box: s", seconds[0])
    report("second and third box: s", seconds[1:])
    later = correct(np.random.default_rng(0), finder, truth)
    report("a correction: s", later, np.median, target="1")
    report("the slowest correction: s", max(later), target="1")


def bench_corrections(data: Path, out: Path) -> None:
    """Three boxes of a test picture's commonest class, and then eight corrections."""
    for name, fewest in (("nuclei", 15), ("aquarium", 8), ("aerial", 8)):
        test, rng, rows, seconds = splits(data, name)[1], np.random.default_rng(0), [], []
        for picture, boxes, labels in zip(test.pictures, test.boxes, test.labels, strict=True):
            kinds, counts = np.unique(labels, return_counts=True)
            truth = boxes[labels == kinds[counts.argmax()]]
            if len(inside(truth, picture)) < fewest or len(rows) == PICTURES:
                continue
            finder = Finder(picture)
            finder.boxes = [by_area(inside(truth, picture))]
            before = np.array([len(x) for x in mistakes(finder.parses[0], truth)])
            by_hand = before * max(1 - CORRECTIONS / max(before.sum(), 1), 0)
            seconds += correct(rng, finder, truth)
            after = map(len, mistakes(finder.parses[0], truth))
            rows.append([f1(len(truth), *x) for x in (before, by_hand, after)])
        for figure, values in zip(
            ("three boxes", "by hand", "corrected"), np.transpose(rows), strict=True
        ):
            report(f"{name}: {figure}", values)
        report(f"{name}: within a second", np.less(seconds, 1))
