"""What held-out figures say of the layout's gains, the tolerance, and every probability."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from compjax.core.boxes import best_matches
from compjax.core.pytrees import take
from compjax.inference.voting.finding import joined
from compjax.inference.voting.learning.calibration import logistic_weights
from compjax.inference.voting.learning.points.copies import Marked
from compjax.inference.voting.learning.points.layout import with_gains
from compjax.inference.voting.marks import Marks
from compjax.inference.voting.points.chances import OBJECT_WEIGHTS, POINT_WEIGHTS, Chances, Modes
from compjax.inference.voting.points.layout import Layout
from compjax.inference.voting.points.placer import Figures

_RIGHT = 0.4  # The overlap of a match.
_OBJECT_DEVIATIONS, _POINT_DEVIATIONS = np.array([1.5, 2, 2, 2]), np.array([1.5, 0.3, 2.5, 1.5])
_BIAS_DEVIATION, _PRIOR_OBJECTS = 0.6, 20
_MEDIANS = 3.0  # The tolerance, in median errors.
_LEAST_TOLERANCE, _MOST_TOLERANCE = 2.0, 0.3  # In pixels, and in units.
_NEAR = 1.3  # In cells: the deviation of a right spot from its point.
_UNSEEN = 0.6  # With no mark to hold out, a new object is taken to have this share of its strength.


class HeldOut(NamedTuple):
    """What was found of some marked objects, by looks that had not seen them.

    Attributes:
        scores: The log-odds of the figure that finds each; minus infinity if there is none.
        errors: For each point of those that are found, in pixels; NaN if it has no label.
        chances: The probability that each of those was given.
        n_false: The number of other figures that are likelier than not.
    """

    scores: Float[np.ndarray, " object"]
    errors: Float[np.ndarray, "found point"]
    chances: Float[np.ndarray, "found point"]
    n_false: int


class Matched(NamedTuple):
    """Each picture's selected figures; and for all of them in turn, the object found, or -1."""

    figures: Sequence[Figures]
    match: Int[np.ndarray, " figure"]
    counts: Bool[np.ndarray, " figure"]
    marked: Marked

    @classmethod
    def of(cls, figures: Sequence[Figures], marks: Sequence[Marks], marked: Marked) -> "Matched":
        """Match best first, and one to one."""
        matches, counts = [], []
        for index, (found, own) in enumerate(zip(figures, marks, strict=True)):
            match, overlap = best_matches(found.poses.squares, own.boxes)
            match[overlap < _RIGHT] = -1
            match[np.setdiff1d(np.arange(len(match)), np.unique(match, return_index=True)[1])] = -1
            matches.append(np.append(np.flatnonzero(marked.picture == index), -1)[match])
            counts.append((match >= 0) | ~own.ignores(found.poses.squares))
        return cls(figures, np.concatenate(matches), np.concatenate(counts), marked)

    def found(self) -> tuple[Figures, np.ndarray]:
        """The figures that are objects, and their true points in their own units."""
        figures = take(joined(list(self.figures)), self.match >= 0)
        places = self.marked.places[self.match[self.match >= 0]]
        return figures, figures.poses.in_object(
            self.marked.aligned.shape.renamed(places, figures.poses.mirrored)
        )


def weighed(layout: Layout, matched: Matched, cell: float) -> Layout:
    """The layout with the gains that place the held-out points best."""
    figures, truth = matched.found()
    if not len(truth):
        return layout
    gaps = np.nan_to_num(np.abs(figures.spots.places - truth[..., None]) / (_NEAR * cell), nan=99)
    right = np.exp(-(gaps**2) / 2)
    return with_gains(layout, figures.spots, np.dstack([right, gaps.min(axis=-1) > 2]))


def calibrate(
    matched: Matched, cell: float, tolerance: float | None, held_out: bool
) -> tuple[Chances, HeldOut]:
    """The chances under which the figures, of which some must be objects, are likeliest."""
    (figures, truth), is_object = matched.found(), matched.match >= 0
    units, modes = np.abs(figures.poses.factor), Modes.of(figures.spots, figures.posterior, cell)
    errors = np.abs(modes.places[..., 0] - truth) * units[:, None]
    if tolerance is None:
        suited = min(_MEDIANS * np.nanmedian(errors), _MOST_TOLERANCE * np.median(units))
        tolerance = float(f"{max(suited, _LEAST_TOLERANCE, cell * np.median(units)):.2g}")
    usual = np.maximum(np.median(figures.strength, axis=0) * (1 if held_out else _UNSEEN), 0.02)
    of_figures = np.vstack([x.cues(usual) for x in matched.figures])
    of_objects, n_points = OBJECT_WEIGHTS, truth.shape[1]
    weights = np.append(POINT_WEIGHTS, np.zeros(n_points, "f"))
    if held_out:
        counts = matched.counts
        of_objects = logistic_weights(
            of_figures[counts], is_object[counts], of_objects, _OBJECT_DEVIATIONS
        )
        cues = modes.cues(tolerance / units, cell)[:, :, 0].reshape(errors.size, -1)
        cues = np.hstack([cues, np.tile(np.eye(n_points), (len(units), 1))])
        deviations = np.append(_POINT_DEVIATIONS, [_BIAS_DEVIATION] * n_points)
        weights = logistic_weights(cues, (errors <= tolerance).ravel(), weights, deviations)
    of_points, biases = np.split(weights, [len(POINT_WEIGHTS)])
    ceiling = 1 - 1 / (len(units) + _PRIOR_OBJECTS)
    chances = Chances(usual.astype("f"), of_objects, of_points, biases, tolerance, ceiling)

    log_odds, scores = of_figures @ of_objects, np.full(len(matched.marked.picture), -np.inf)
    scores[matched.match[is_object]] = log_odds[is_object]
    n_false = int(np.sum((log_odds > 0) & matched.counts & ~is_object))
    return chances, HeldOut(scores, errors, chances.of_modes(modes, units, cell)[..., 0], n_false)
