"""Evaluating a detector."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from compjax import io
from compjax.commands.evaluation import Report, for_each, share, worst_first
from compjax.commands.labelled import Boxed, boxes_in, picture_names
from compjax.commands.output import counted
from compjax.figures.mistakes import Marks, Mistake
from compjax.io.annotations.queries import is_exhaustive, is_from_coco
from compjax.models import metrics
from compjax.models.detector.model import Detector
from compjax.models.detector.tallies import MaskTally, count_line, mask_figures, tally_masks
from compjax.models.scene_model import SceneModel
from compjax.scenes import Count, Node

# Average precision needs the tail of the curve: objects down to odds of 1 in 400.
_LOW_THRESHOLD = -6.0
_TOUCHING = 0.2  # The overlap from which a wrong box is taken to be about a true one.


class _Outcome(NamedTuple):
    """One picture's detections: each one's true box or -1, and whether `parse` would report it.

    It leaves out crowds and difficult objects, and the detections of them.
    """

    boxes: Float[np.ndarray, "found 4"]
    scores: Float[np.ndarray, " found"]
    labels: np.ndarray
    matches: Int[np.ndarray, " found"]
    passes: Bool[np.ndarray, " found"]
    true_boxes: Float[np.ndarray, "true 4"]
    true_labels: np.ndarray


def evaluate_boxes(
    model: Detector | SceneModel,
    rows: io.Annotations,
    options: dict[str, Any],
    overlap: float,
    quiet: bool,
) -> Report:
    """Average precision; and the precision, recall, count and masks of what `parse` reports."""
    if not is_exhaustive(rows):
        cause = (
            "its column exhaustive says that some objects have no box, so right ones would count"
        )
        raise ValueError(f"{rows.path}: {cause} as wrong; mark them all, and delete that column")
    truth, unknown = _known_classes(rows, model.kinds)
    marked, threshold = rows.by_picture(color=model.color), options["threshold"]
    pictures, as_coco = marked.pictures, is_from_coco(rows)
    search: Any = options | {"threshold": min(threshold, _LOW_THRESHOLD)}

    def judge(index: int, picture: np.ndarray) -> tuple[_Outcome, Count, MaskTally | None]:
        found, own, tally = model.parse(picture, **search), truth[index], None
        outcome = _outcome(
            found.objects, own, _matches(found.objects, own, overlap, as_coco), threshold
        )
        masks = own.own_masks(marked.masks[index]) if found.owners is not None else None
        if masks is None:
            passing = tuple(x for x in found.objects if x.score > threshold)
            reported = replace(found, objects=passing, owners=None)
        else:  # The objects under the threshold have taken pixels from the others.
            reported = model.parse(picture, **options)
        if masks is not None or not len(own.boxes):  # Where nothing is, any mask is wrong.
            matches = _matches(reported.objects, own, overlap, as_coco)
            tally = tally_masks(reported, own, masks, matches, overlap)
        return outcome, reported.count, tally

    judged = for_each(picture_names(rows), pictures, judge, quiet)
    outcomes, tallies = [x for x, _, _ in judged], [x for _, _, x in judged if x]
    table = _figures(outcomes, model.kinds)
    _, count, average, precision, recall, _ = table[-1]
    rates = f"precision {precision:.3f}, recall {recall:.3f}"
    summary = [
        f"Average precision {average:.3f} at an overlap of {overlap:g}, "
        f"for {counted(count, 'object')} in {counted(len(pictures), 'picture')}",
        f"At threshold {threshold:g}: {'nothing found' if np.isnan(precision) else rates}",
    ]
    header = ["label", "objects", "average_precision", "precision", "recall", "best_threshold"]
    if any(len(x.true_labels) for x in tallies):
        header += ["mask_f1", "mask_overlap"]
        for row, kind in zip(table, [*model.kinds, None], strict=False):
            row += mask_figures(tallies, kind)
        f1, mean = table[-1][-2:]
        matched = "none matches" if np.isnan(mean) else f"a match overlaps by {mean:.3f} on average"
        summary.append(f"Masks: F1 score {f1:.3f}; {matched}")
    summary += count_line([x for _, x, _ in judged], truth)
    if unknown:
        summary.append(f"Left out, since the model has no such class: {', '.join(unknown)}")
    mistakes = worst_first(
        (x for index, own in enumerate(outcomes) for x in _false_alarms(index, own, overlap)),
        (x for index, own in enumerate(outcomes) for x in _misses(index, own)),
    )
    return Report(summary, header, table, mistakes, pictures, [x.name for x in marked.files])


def _known_classes(rows: io.Annotations, kinds: Sequence[str]) -> tuple[list[Boxed], list[str]]:
    """The boxes of the model's classes, and the other labels."""
    truth = boxes_in(rows)
    labels = list(dict.fromkeys(label for own in truth for label in own.labels))
    unknown = [label for label in labels if label not in kinds]
    if len(labels) == len(kinds) == 1 and "object" in (*labels, *kinds):  # One side has no name.
        truth, unknown = [_called(kinds[0], own.of_classes(labels)) for own in truth], []
    if unknown == labels:
        raise ValueError(
            f"{rows.path}: its labels ({', '.join(labels[:8])}) are not the model's "
            f"({', '.join(kinds[:8])})"
        )
    truth = [own.of_classes(kinds) for own in truth]
    if all(own.difficult.all() for own in truth):
        raise ValueError(f"{rows.path}: every object of the model's classes is marked difficult")
    return truth, unknown


def _called(name: str, own: Boxed) -> Boxed:
    labels, crowd_labels = (np.full(len(x), name, object) for x in (own.boxes, own.crowds))
    return own._replace(labels=labels, crowd_labels=crowd_labels)


def _matches(
    objects: Sequence[Node], truth: Boxed, overlap: float, as_coco: bool
) -> Int[np.ndarray, " found"]:
    """Match one picture's detections to its true boxes, class by class."""
    boxes, scores, labels = _arrays(objects)
    matches = np.full(len(objects), metrics.UNMATCHED)
    for label in set(labels):
        own, true = labels == label, truth.of_classes([label])
        found = boxes[own], scores[own]
        if as_coco:
            among = metrics.match_boxes_as_coco(found, true.boxes, overlap, true.crowds)
        else:
            among = metrics.match_boxes(found, true.boxes, overlap, true.difficult)
            in_crowds = metrics.match_boxes_as_coco(found, true.boxes[:0], overlap, true.crowds)
            among = np.where(among == metrics.UNMATCHED, in_crowds, among)
        among[among >= 0] = np.flatnonzero(truth.labels == label)[among[among >= 0]]
        matches[own] = among
    return matches


def _arrays(objects: Sequence[Node]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    boxes = np.reshape([x.box for x in objects], (-1, 4))
    return boxes, np.array([x.score for x in objects]), np.array([x.kind for x in objects], object)


def _outcome(
    objects: Sequence[Node], truth: Boxed, matches: Int[np.ndarray, " found"], least: float
) -> _Outcome:
    counts = ~truth.difficult
    kept = matches != metrics.IGNORED
    boxes, scores, labels, matches = (x[kept] for x in (*_arrays(objects), matches))
    matches[matches >= 0] = counts.cumsum()[matches[matches >= 0]] - 1
    return _Outcome(
        boxes, scores, labels, matches, scores > least, truth.boxes[counts], truth.labels[counts]
    )


def _figures(outcomes: list[_Outcome], kinds: Sequence[str]) -> list[list[Any]]:
    """A row for each class, and one for all, whose average precision is the classes' mean."""
    every = _Outcome(*map(np.concatenate, zip(*outcomes, strict=True)))
    right = every.matches >= 0

    def row(name: str, own: np.ndarray, count: int) -> list[Any]:
        hits = np.sum(own & every.passes & right)
        average = metrics.ranked_precision(every.scores[own], right[own], count)
        rates = share(hits, np.sum(own & every.passes)), share(hits, count)
        return [name, count, average, *rates, _best_threshold(every.scores[own], right[own], count)]

    rows = [row(x, every.labels == x, int(np.sum(every.true_labels == x))) for x in kinds]
    total = row("all", np.ones_like(right), len(every.true_labels))
    total[2] = float(np.nanmean([own[2] for own in rows]))
    return [*rows, total] if len(rows) > 1 else rows


def _best_threshold(scores: np.ndarray, right: np.ndarray, count: int) -> float:
    """The threshold with the best F1 score, midway between two detections' scores."""
    if not right.any():
        return np.nan
    order = np.argsort(-scores)
    last = np.argmax(right[order].cumsum() / (np.arange(1, len(order) + 1) + count))
    return float(np.append(scores[order], scores.min() - 1)[last : last + 2].mean())


def _false_alarms(index: int, own: _Outcome, overlap: float) -> Iterator[tuple[float, Mistake]]:
    wrong = np.flatnonzero(own.passes & (own.matches < 0))
    for i, near in zip(
        wrong, metrics.touching_boxes(own.boxes[wrong], own.true_boxes), strict=True
    ):
        most = max(near.values(), default=0)
        if most < _TOUCHING:
            cause = "nothing is labelled here"
        elif most < overlap:
            cause = f"overlap is only {most:.2f}"
        else:
            label = own.true_labels[max(near, key=near.__getitem__)]
            cause = "found twice" if label == own.labels[i] else f"it is labelled {label}"
        caption = f"False {own.labels[i]}, score {own.scores[i]:.1f}\n{cause}"
        marks = Marks(own.boxes[i]), Marks(own.true_boxes)
        yield own.scores[i], Mistake(index, caption, *marks, focus=own.boxes[i])


def _misses(index: int, own: _Outcome) -> Iterator[tuple[float, Mistake]]:
    """True boxes that were not reported. Those with no match weigh most, and then the weakest."""
    wrong = own.passes & (own.matches < 0)
    touching = metrics.touching_boxes(own.true_boxes, own.boxes[wrong])
    matched, reported = {true: i for i, true in enumerate(own.matches)}, own.boxes[own.passes]
    for i, (box, label) in enumerate(zip(own.true_boxes, own.true_labels, strict=True)):
        is_shown = max(touching[i].values(), default=0) >= _TOUCHING  # As a false alarm.
        if is_shown or (i in matched and own.passes[matched[i]]):
            continue
        if i in matched:
            score = own.scores[matched[i]]
            weight, cause = -score, f"its score is only {score:.1f}"
        else:
            weight, cause = -_LOW_THRESHOLD + box[2:].prod(), "not found at all"
        marks = Marks(reported), Marks(box)
        yield weight, Mistake(index, f"Missed {label}\n{cause}", *marks, focus=box)
