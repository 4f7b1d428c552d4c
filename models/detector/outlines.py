"""One class of a detector as kinds of a grammar: its outlines, and the parts that they share."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, special

from compjax.front_ends.base import AbstractFrontEnd
from compjax.inference.parts.odds import Odds, as_margins, fit_odds, peak_breadth
from compjax.inference.parts.training import (
    TerminalSpec,
    TrainedTerminal,
    TrainingSet,
    two_at_a_time,
)
from compjax.models.detector.boxes import Outline
from compjax.scenes import Choice, Composition, Grammar, Part, Terminal

_TRIED_PARTS = 4  # If the caller gives no number. Each costs time in the fit and in every parse.
_PART_SHARE = 0.2  # Of the box's area. A smaller part is hidden less often, and says less.
_REACH, _SPREAD = 1, 0.7  # In cells. A part is learned at one place, and so may move only a little.
_PRESENCE = 0.9  # A hidden part then costs 2.3 nats, and does not rule its object out.
_PART_WEIGHTS = (0.25, 0.5, 1.0)  # What a part's log-ratio may count for, beside the outline's.
_WORTHWHILE = 0.2  # The nats of held-out loss that parts must save, to repay their time.
_MOST_CLUTTER = 1e-4  # The highest `p_on` of a part by itself. More would explain objects away.


class _Parts(NamedTuple):
    """A class's parts, and how their log-ratios are combined with its outline's.

    Attributes:
        trained: Each part's templates and calibration.
        at: Its centre from the box's, as a share of the box.
        weight: The factor on the parts' log-ratios.
        whole: The slope and offset for the outline's log-ratio beside them, and the joint loss.
        breadth: The number of places over which a peak of the sum is spread.
    """

    trained: list[TrainedTerminal]
    at: Float[np.ndarray, "part 2"]
    weight: float
    whole: Odds
    breadth: float


def class_kinds(
    rng: np.random.Generator,
    training_set: TrainingSet,
    front: AbstractFrontEnd,
    outlines: list[Outline],
    n_parts: int | None,
    prefix: str,
) -> dict[str, Any]:
    """The kinds of one class, whose `p_on` is for one angle and mirroring.

    Args:
        rng: The source of randomness.
        training_set: The training tiles as cells, with a terminal to train for each outline.
        front: The front end that made those cells.
        outlines: The class's, one for each aspect.
        n_parts: How many parts it has; or None for a few, if they lower the held-out loss.
        prefix: What the names of its terminals begin with.

    Returns:
        The kinds by name. That of the class is an object.
    """
    specs, label = [training_set.plan.specs[x.name] for x in outlines], outlines[0].label
    pairs = list(zip(rng.spawn(len(specs)), specs, strict=True))
    trained = two_at_a_time(lambda pair: training_set.train(*pair), pairs)
    main = int(np.argmax([x.share for x in outlines]))
    count = n_parts
    if count is None:  # Unmarked objects among the negatives would spoil the held-out loss.
        count = _TRIED_PARTS if training_set.plan.exhaustive else 0
    parts = None
    if count:
        parts = _learn_parts(
            rng, training_set, specs[main], trained[main], outlines[main].box, count
        )
    if parts and n_parts is None and parts.whole.loss > trained[main].odds.loss - _WORTHWHILE:
        parts = None

    part_names = [f"{prefix}part {index + 1}" for index in range(count)] if parts else []
    numbers = [f" {index + 1}" * (len(outlines) > 1) for index in range(len(outlines))]
    outline_names = [f"{prefix}outline{number}" for number in numbers]
    if label in (*part_names, *outline_names):
        raise ValueError(f"{label!r} is the name of a part; choose another kind")
    kinds: dict[str, Any] = {}
    for name, outline, own in zip(outline_names, outlines, trained, strict=True):
        size = tuple((outline.box * front.stride).tolist())
        # An outline is the object itself, so it may not stand alone as clutter.
        kinds[name] = Terminal(as_margins(own.svms, own.odds, front), p_on=0, size=size)
        roles = [Part(name, reach=0, role="outline")]
        moves: Any = {"spread": _SPREAD * front.stride, "reach": _REACH * front.stride}
        for part, at in zip(part_names, parts.at if parts else (), strict=True):
            role = part.removeprefix(prefix)
            roles.append(Part(part, at * size, presence=_PRESENCE, role=role, **moves))
        kinds[outline.name if len(outlines) > 1 else label] = Composition(roles, size=size)
    if len(outlines) > 1:
        kinds[label] = Choice([x.name for x in outlines], [x.share for x in outlines], views=True)

    # An object's odds are spread over the places, sizes and aspects about its best one.
    breadth = parts.breadth if parts else trained[main].breadth
    p_on = breadth**1.5 * len(outlines) / specs[main].rarity
    kinds[label] = replace(kinds[label], p_on=min(p_on, 0.5))
    if not parts:
        return kinds
    for name, own in zip(part_names, parts.trained, strict=True):
        margins = as_margins(own.svms, own.odds, front)
        kinds[name] = Terminal(margins, p_on=min(own.false_positive_rate, _MOST_CLUTTER))
    # The grammar weighs terminals by their overlap, and the held-out examples know better.
    usual = Grammar(kinds).weights
    for name, own in zip((*outline_names, *part_names), (*trained, *parts.trained), strict=True):
        is_part = name in part_names
        slope, offset = (parts.weight, 0.0) if is_part else (parts.whole.slope, parts.whole.offset)
        odds = own.odds.scaled(slope / usual[name], offset / usual[name])
        kinds[name] = replace(kinds[name], templates=as_margins(own.svms, odds, front))
    return kinds


def _learn_parts(
    rng: np.random.Generator,
    training_set: TrainingSet,
    spec: TerminalSpec,
    outline: TrainedTerminal,
    box: np.ndarray,
    count: int,
) -> _Parts:
    """Parts where the outline's templates are strongest, and their best weight beside it."""
    shape = np.array(spec.shape)
    inner = np.minimum(np.maximum(np.rint(box).astype(int), 3), shape)
    side = min(max(round(np.sqrt(_PART_SHARE * inner.prod())), 2), inner.min())
    first = (shape - inner) // 2
    energy = np.square(outline.svms.templates[-1]).sum(axis=(0, 3))
    corners = first + strongest_windows(energy[*map(slice, first, first + inner)], side, count)

    def train(pair: tuple[np.random.Generator, np.ndarray]) -> TrainedTerminal:
        own, corner = pair
        clear = np.pad(spec.clear, [(0, 0), *zip(corner, shape - side - corner, strict=True)])
        part = spec._replace(shape=(side, side), corner=spec.corner + corner, clear=clear)
        return training_set.train(own, part, rounds=2)

    trained = two_at_a_time(train, list(zip(rng.spawn(count), corners, strict=True)))
    positives = training_set.views[spec.view], training_set.folds_of(spec)
    negatives = training_set.backdrop, training_set.backdrop_folds
    outline_positive, *parts_positive = (x.log_ratios(*positives) for x in (outline, *trained))
    outline_negative, *parts_negative = (x.log_ratios(*negatives) for x in (outline, *trained))
    places, clear = outline_positive.shape[1:], spec.clear
    marked = np.arange(len(spec.view)), *spec.corner.T
    n_marks = len(np.unique(training_set.plan.mark[spec.view]))
    at = (corners + (side - shape) / 2) / box

    def calibrated(weight: float) -> _Parts:
        added_positive = _part_scores(parts_positive, corners, weight, places)
        added_negative = _part_scores(parts_negative, corners, weight, places)
        # The parts' priors cannot be scaled, so the outline's slope is fitted given their sum.
        added = added_positive[marked], added_negative[clear]
        odds = fit_odds(
            outline_positive[marked], outline_negative[clear], n_marks, spec.rarity, added
        )
        breadth = peak_breadth(odds.slope * outline_negative + added_negative, clear)
        return _Parts(trained, at, weight, whole=odds, breadth=breadth)

    return min(map(calibrated, _PART_WEIGHTS), key=lambda x: x.whole.loss)


def _part_scores(
    log_ratios: list[np.ndarray], corners: np.ndarray, weight: float, places: tuple[int, ...]
) -> Float[np.ndarray, "tile row column"]:
    """The max-product message from the parts to each place of their outline.

    Each part adds its log-ratio and log-prior at its best displacement, or is hidden.
    """
    variance = _SPREAD**2 + 1 / 12  # With that of rounding to a cell, as in the parser.
    steps = special.log_softmax(-np.square(np.arange(-_REACH, _REACH + 1)) / variance / 2)
    prior = steps[None, :, None] + steps[None, None] + np.log(_PRESENCE)
    total = 0.0
    for own, corner in zip(log_ratios, corners, strict=True):
        moved = ndimage.grey_dilation(weight * own, structure=prior)
        total += np.maximum(moved[:, *map(slice, corner, corner + places)], np.log(1 - _PRESENCE))
    return np.asarray(total)


def strongest_windows(energy: np.ndarray, side: int, count: int) -> Int[np.ndarray, "part 2"]:
    """Place square parts greedily where the templates' energy is highest, and give their corners.

    Each damps `energy` under it, in place, so that the next overlaps it only where that pays.
    """
    corners = []
    for _ in range(count):
        sums = sliding_window_view(energy, (side, side)).sum(axis=(2, 3))
        corners.append(np.array(np.unravel_index(sums.argmax(), sums.shape)))
        energy[*map(slice, corners[-1], corners[-1] + side)] /= 4
    return np.array(corners)
