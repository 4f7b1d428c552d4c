"""How well an inspector tells faulty pictures and pixels from good ones."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from compjax.commands.evaluation import Evaluation, Report, bare_name, for_each, share, worst_first
from compjax.commands.output import counted
from compjax.figures.mistakes import Marks, Mistake
from compjax.models.inspector.findings import Finding, Inspection
from compjax.models.inspector.model import Inspector
from compjax.models.inspector.truth import read_truth

_BINS, _OCTAVES = 4096, (-6, 10)  # Pixels are counted by their value, so that no map need be kept.
_RATES, _CLEAR_GAIN = (0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.5), 0.1
_HEADER = [
    "label",
    "pictures",
    "called_faulty",
    "picture_area",
    "pixel_area",
    "first_finding_touches",
]


class Outcome(NamedTuple):
    """What is kept of one picture's report. Only a caught one with a mask has `touches`."""

    score: float
    faulty: bool
    findings: tuple[Finding, ...]
    touches: bool | None


def area_under_roc(good: Float[np.ndarray, " level"], faulty: Float[np.ndarray, " level"]) -> float:
    """The chance that a faulty item outscores a good one, from their counts at rising levels."""
    good, faulty = np.asarray(good, float), np.asarray(faulty, float)
    return share(faulty @ (good.cumsum() - good / 2), good.sum() * faulty.sum())


def picture_area(good: Any, faulty: Any) -> float:
    """`area_under_roc`, from the scores themselves."""
    levels = np.unique([*good, *faulty])
    return area_under_roc(
        *(np.bincount(levels.searchsorted(x), None, len(levels)) for x in (good, faulty))
    )


def pixel_counts(values: np.ndarray, at_fault: np.ndarray) -> Int[np.ndarray, "2 level"]:
    """How many of a map's good pixels, and of its faulty ones, have each level."""
    logs = np.log2(np.clip(values, *np.exp2(_OCTAVES)))
    return np.array([np.histogram(logs[x], _BINS, _OCTAVES)[0] for x in (~at_fault, at_fault)])


def touches(report: Inspection, at_fault: np.ndarray) -> bool:
    """Whether the box of a faulty picture's first finding holds a pixel of the fault."""
    corner, size = np.reshape(report.findings[0].box, (2, 2))
    return bool(at_fault[*map(slice, corner.astype(int), np.ceil(corner + size).astype(int))].any())


def evaluate_inspector(model: Inspector, job: Evaluation) -> Report:
    """The areas under the ROC curves of pictures and of pixels, for each kind of fault and all."""
    truth = read_truth(job.annotations, job.folder, job.flags.get("--split"))
    job.check("an inspector", ("--split",), truth.inputs)
    pixels: dict[str, Any] = defaultdict(lambda: np.zeros((2, _BINS), np.int64))

    def outcome(index: int, picture: np.ndarray) -> Outcome:
        report, fault, hit = model.inspect(picture), truth.faults[index], None
        mask = truth.masks[index] if fault else np.zeros(report.map.shape)
        if mask is not None:
            pixels[fault] += pixel_counts(report.map, mask > 0)
            hit = touches(report, mask > 0) if fault and report.faulty else None
        return Outcome(report.score, report.faulty, report.findings, hit)

    outcomes = for_each(truth.names, truth.pictures, outcome, job.quiet)
    pairs = list(zip(outcomes, truth.faults, strict=True))
    good = [x for x, fault in pairs if not fault]

    def row(name: str, faults: list[str]) -> list[Any]:
        own = [x for x, fault in pairs if fault in faults]
        area = picture_area([x.score for x in good], [x.score for x in own])
        counts = pixels[""] + sum(pixels[x] for x in faults)
        hits = [x.touches for x in own if x.touches is not None]
        return [
            name,
            len(own),
            _called(own),
            area,
            area_under_roc(*counts),
            share(sum(hits), len(hits)),
        ]

    kinds = sorted(set(truth.faults) - {""})
    table: list[list[Any]] = [["good", len(good), _called(good), *[np.nan] * 3]]
    table += [*(row(x, [x]) for x in kinds * (len(kinds) > 1)), row("all faulty", kinds)]
    _, _, caught, area, pixel_area, _ = table[-1]
    of_pixels = "" if np.isnan(pixel_area) else f", and {pixel_area:.3f} for pixels"
    summary = [
        f"Area under the ROC curve {area:.3f} for {counted(len(outcomes), 'picture')}{of_pixels}",
        f"At the threshold of {model.threshold:.2f} it calls {caught:.0%} of the faulty pictures "
        f"faulty, and {_called(good):.0%} of the good ones",
    ]
    summary += better_rate(model, [x.score for x in good], [x.score for x, y in pairs if y])
    wrong = [(i, x, fault) for i, (x, fault) in enumerate(pairs) if x.faulty != bool(fault)]
    worst = worst_first(
        (
            (-x.score, Mistake(i, f"missed: {fault}\nscore {x.score:.2f}"))
            for i, x, fault in wrong
            if fault
        ),
        ((x.score, _false_alarm(i, x)) for i, x, fault in wrong if not fault),
    )
    worst = [x if not truth.faults[x.image] else _with_mask(x, truth.masks[x.image]) for x in worst]
    return Report(summary, _HEADER, table, worst, truth.pictures, list(map(bare_name, truth.names)))


def better_rate(model: Inspector, good: list[float], faulty: list[float]) -> list[str]:
    """A line on the rate of false alarms that would part these pictures clearly better, if any."""
    if not (good and faulty):
        return []

    def called(threshold: float) -> list[float]:
        return [float(np.mean(np.greater(x, threshold))) for x in (faulty, good)]

    each = {rate: called(model.with_false_alarms(rate).threshold) for rate in _RATES}
    rate, (caught, alarms) = max(each.items(), key=lambda x: x[1][0] - x[1][1])
    caught_now, alarms_now = called(model.threshold)
    if caught - alarms < caught_now - alarms_now + _CLEAR_GAIN:
        return []
    return [f"With --false-alarms {rate:g}, those would be {caught:.0%} and {alarms:.0%}"]


def _called(outcomes: list[Outcome]) -> float:
    return share(sum(x.faulty for x in outcomes), len(outcomes))


def _false_alarm(index: int, outcome: Outcome) -> Mistake:
    caption = f"good, but called {outcome.findings[0].kind}\nscore {outcome.score:.2f}"
    return Mistake(index, caption, Marks(np.array([x.box for x in outcome.findings])))


def _with_mask(missed: Mistake, mask: np.ndarray | None) -> Mistake:
    return missed if mask is None else replace(missed, truth=Marks(regions=(mask > 0).astype(int)))
