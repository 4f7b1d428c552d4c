"""Evaluating a model of landmarks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from compjax import io
from compjax.commands.evaluation import Report, for_each, worst_first
from compjax.commands.labelled import picture_names, without_points
from compjax.commands.output import counted
from compjax.figures.mistakes import Marks, Mistake
from compjax.io.annotations.queries import lengths_in, object_rows
from compjax.models import metrics
from compjax.models.landmarks.model import Landmarks
from compjax.models.scene_model import SceneModel, parts_by_role
from compjax.scenes import Node

_SHARE_OF_SIZE = 0.1  # The usual tolerance for the percentage of correct keypoints.
_SURE = 0.9
_MOST_NAMED = 3  # Points in a panel. More names would cover each other.
_MOST_IGNORED = 100  # Objects found in one picture's crowds. COCO too looks no further.

Points = Float[np.ndarray, "object point 2"]


def evaluate_points(
    model: Landmarks | SceneModel,
    rows: io.Annotations,
    options: dict[str, Any],
    within: float | None,
    quiet: bool,
) -> Report:
    """The share of labelled points found, when told how many objects each picture has."""
    names, truth = _shared_points(rows, model.points)
    labelled = np.isfinite(truth).any(axis=(1, 2))
    groups = [[i for i in own if labelled[i]] for own in object_rows(rows)]
    pictures = rows.by_picture(color=model.color)
    tolerance, rule = (
        (np.full(len(truth), within), f"{within:g} px") if within else _tolerances(rows, truth)
    )
    found, errors = np.full_like(truth, np.nan), np.full(truth.shape[:2], np.nan)
    chances = np.zeros(truth.shape[:2])
    passes, ignored = np.zeros(len(truth), bool), without_points(rows, labelled)

    def judge(index: int, picture: np.ndarray) -> None:
        if own := groups[index]:

            def best(count: int) -> Sequence[Node]:
                return model.parse(picture, n_objects=count, **options).objects

            objects = _candidates(best, names, truth[own], tolerance[own], ignored[index])
            places = _places(objects, names)
            matches, errors[own] = metrics.match_points(places, truth[own])
            for row, match in zip(own, matches, strict=True):
                if match != metrics.UNMATCHED:
                    node, parts = objects[match], parts_by_role(objects[match])
                    found[row], passes[row] = places[match], node.score > options["threshold"]
                    chances[row] = [parts.get(x, node).probability or 0 for x in names]

    for_each(picture_names(rows), pictures.pictures, judge, quiet)
    table = [_figures(name, errors[:, [i]], tolerance) for i, name in enumerate(names)]
    table.append(_figures("all", errors, tolerance))
    summary = [
        f"{table[-1][2]:.1%} of {counted(table[-1][1], 'point')} found within {rule}",
        f"Each picture's number of objects was given. {passes.sum():,} of the {labelled.sum():,} "
        f"score above the threshold of {options['threshold']:g}",
    ]
    if isinstance(model, Landmarks):
        summary.append(_trust(chances[labelled], errors[labelled], model.tolerance))
    mistakes = worst_first(_mistakes(groups, names, found, truth, tolerance))
    header, files = ["point", "labelled", "found", "median_error"], pictures.files
    return Report(summary, header, table, mistakes, pictures.pictures, [x.name for x in files])


def _trust(chances: np.ndarray, errors: np.ndarray, tolerance: float) -> str:
    """How the points' probabilities compare with their being labelled, and within the tolerance."""
    right, sure = np.nan_to_num(errors, nan=np.inf) <= tolerance, chances >= _SURE
    text = f"Probabilities promise {chances.mean():.1%} of all points visible and "
    text += f"within {tolerance:g} px, and {right.mean():.1%} are"
    return text + (
        f"; so are {right[sure].mean():.1%} of the {sure.sum():,} with {_SURE} or more"
        if sure.any()
        else ""
    )


def _candidates(
    best: Callable[[int], Sequence[Node]],
    names: list[str],
    truth: Points,
    tolerance: Float[np.ndarray, " object"],
    ignored: Float[np.ndarray, "region 4"],
) -> list[Node]:
    """The best objects, one for each true one, passing over those in the regions to ignore."""
    spare = len(ignored)
    while True:
        objects = best(len(truth) + spare)
        places = _places(objects, names)
        is_excused = _mostly_in(ignored, places)
        # A labelled object may stand in front of a crowd.
        matches, errors = metrics.match_points(places, truth)
        is_excused[matches[(errors <= tolerance[:, None]).any(axis=1)]] = False
        has_enough = np.sum(~is_excused) >= len(truth)
        if has_enough or len(objects) < len(truth) + spare or spare >= _MOST_IGNORED:
            return [objects[i] for i in np.argsort(is_excused, kind="stable")[: len(truth)]]
        spare = min(4 * spare, _MOST_IGNORED)


def _places(objects: Sequence[Node], names: list[str]) -> Points:
    centers = [[parts_by_role(node).get(name, node).center for name in names] for node in objects]
    return np.reshape(centers, (-1, len(names), 2))


def _mostly_in(boxes: Float[np.ndarray, "box 4"], places: Points) -> Bool[np.ndarray, " object"]:
    """Which objects have at least half their points in one of some boxes."""
    offsets = places[None] + 0.5 - boxes[:, None, None, :2]
    inside = ((offsets >= 0) & (offsets <= boxes[:, None, None, 2:])).all(axis=-1)
    return (inside.mean(axis=-1) >= 0.5).any(axis=0)


def _shared_points(rows: io.Annotations, known: Sequence[str]) -> tuple[list[str], Points]:
    """The model's points that are labelled, by row. A table's names may be in lower case."""
    points = {name: places for name, places in rows.points().items() if np.isfinite(places).any()}
    spelling = {name.casefold(): name for name in points if name not in known}
    columns = {x: x if x in points else spelling.get(x.casefold()) for x in known}
    shared = {name: points[column] for name, column in columns.items() if column}
    if not shared:
        listing = ", ".join(known[:8])
        raise ValueError(f"{rows.path}: labels none of the model's points ({listing})")
    return list(shared), np.stack(list(shared.values()), axis=1)


def _tolerances(rows: io.Annotations, truth: Points) -> tuple[Float[np.ndarray, " row"], str]:
    """A tenth of each object's `size`, or of its box's longer side, or of its points' span.

    Unless a size is stated, it is at most half the usual gap from a point to its nearest, since a
    point that is further off may be nearer to its neighbour's label.
    """
    sides = np.full(len(truth), np.nan)
    for own, boxes in zip(object_rows(rows), rows.by_picture().boxes, strict=True):
        sides[own] = boxes[:, 2:].max(axis=1)
    stated = lengths_in(rows, "size") if "size" in rows.columns else sides * np.nan
    gaps = np.linalg.norm(truth[:, :, None] - truth[:, None], axis=-1)
    spans = np.nan_to_num(gaps).max(axis=(1, 2))
    nearest = np.where(gaps > 0, gaps, np.inf).min(axis=2)
    spacing = np.median(nearest[np.isfinite(nearest)]) / 2 if np.isfinite(nearest).any() else np.inf
    for sizes, what in ((stated, "stated size"), (sides, "box"), (spans, "span of points")):
        if (known := sizes > 0).any():
            tolerances = _SHARE_OF_SIZE * np.where(known, sizes, np.median(sizes[known]))
            usual = np.median(tolerances[known])
            if sizes is not stated and spacing < usual:
                rule = f"half the gap between neighbouring points (usually {spacing:.1f} px)"
                return tolerances * spacing / usual, rule
            return tolerances, f"a tenth of the object's {what} (usually {usual:.1f} px)"
    raise ValueError(f"{rows.path}: its objects have no size; give a distance with --within")


def _figures(name: str, errors: np.ndarray, tolerance: np.ndarray) -> list[Any]:
    known = errors[~np.isnan(errors)]
    return [name, len(known), metrics.points_found(errors, tolerance), float(np.median(known))]


def _mistakes(
    groups: list[list[int]], names: list[str], found: Points, truth: Points, tolerance: np.ndarray
) -> Iterator[tuple[float, Mistake]]:
    for index, row in ((index, row) for index, own in enumerate(groups) for row in own):
        known = np.isfinite(truth[row]).all(axis=1)
        errors = np.nan_to_num(np.linalg.norm(found[row] - truth[row], axis=1))
        if np.isnan(found[row]).any():
            yield np.inf, Mistake(index, "not found", Marks(), Marks(points=truth[row][known]))
        if not (wrong := errors > tolerance[row]).any():
            continue
        order = np.argsort(-errors)
        caption = f"{wrong.sum()} of {counted(known.sum(), 'point')} missed"
        caption += f"\n{names[order[0]]} by {errors.max():.0f} px"
        both = np.vstack([found[row][known], truth[row][known]])
        focus = np.append(both.min(axis=0), np.ptp(both, axis=0))
        margin = np.array([-1, -1, 2, 2]) * tolerance[row]
        worst = order[: min(wrong.sum(), _MOST_NAMED)]
        written = [name * (i in worst) for i, name in enumerate(names) if known[i]]
        marks = Marks(points=found[row][known]), Marks(points=truth[row][known])
        weight = errors[known].mean() / tolerance[row]
        yield weight, Mistake(index, caption, *marks, focus + margin, written)
