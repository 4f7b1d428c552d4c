"""Fitting a placer to pictures with marked points. Held-out marks make every choice."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from compjax.core.pytrees import take
from compjax.front_ends.base import AbstractFrontEnd
from compjax.inference.voting.finding import joined
from compjax.inference.voting.learning.corpus import Corpus
from compjax.inference.voting.learning.first_look import draw_words, held_out_proposals, learn_votes
from compjax.inference.voting.learning.fitting import without_folds
from compjax.inference.voting.learning.points.calibration import (
    HeldOut,
    Matched,
    calibrate,
    weighed,
)
from compjax.inference.voting.learning.points.copies import Marked
from compjax.inference.voting.learning.points.layout import learn_layout
from compjax.inference.voting.learning.points.looks import (
    BY_BOTH,
    BY_DETAIL,
    BY_TOKENS,
    Kernel,
    learn_look,
)
from compjax.inference.voting.learning.points.shapes import Aligned
from compjax.inference.voting.marks import Marks, Poses
from compjax.inference.voting.points.maps import PointLook, Window
from compjax.inference.voting.points.placer import (
    Placer,
    Sighting,
    figures_of,
    rough_poses,
    worth_a_look,
)
from compjax.inference.voting.points.shapes import as_complex

STEPS = 5  # How often `fit_placer` reports progress.

# The pictures that choose the front end, and those that teach the votes and judge the looks.
_ON_TRIAL, _JUDGED = 24, 160
_JUDGED_POINTS, _FEWEST_JUDGED = 4000, 4
_BOX_ERROR, _POSE_ERROR, _LAYOUT_ERROR = 0.12, 0.07, 0.03  # In units, log-size and radians.
_REACH, _ROUGH_REACH, _ROUGH_SIDE = 1.2, 1.3, 24
_LEAST_CELL = 1.5  # In pixels.
# A network finds objects more surely, but takes long. This is its handicap in the held-out loss
# for each hundred pictures; under a hundred, it is a head start.
_FOR_HUNDRED_PICTURES = 0.025
_MISTAKES = 2  # The best false poses of a picture that the fine look learns from.
_MOST_COPIES, _LAYOUT_COPIES = 2000, 512


class _Effort(NamedTuple):
    """Words, posed copies and cells."""

    words: int
    copies: int
    cells: int


_TRIAL, _ROUGH = _Effort(768, 64, 12_000), _Effort(768, 480, 32_000)
# Without a network to wait for, the words take most of a frame's time.
_FINE, _FINE_WITH_TOKENS = _Effort(1024, 360, 56_000), _Effort(1536, 300, 50_000)


class Fitted(NamedTuple):
    """A placer, each front end's loss, and what it made of marks that may be `held_out`."""

    placer: Placer
    losses: dict[str, float]
    judged: HeldOut
    held_out: bool


def fit_placer(
    rng: np.random.Generator,
    pictures: Sequence[np.ndarray],
    marks: Sequence[Marks],
    marked: Marked,
    fronts: Sequence[AbstractFrontEnd],
    color: bool,
    tolerance: float | None,
    step: Callable[[], Any],
) -> Fitted:
    """Learn everything.

    Args:
        rng: The source of randomness.
        pictures: Checked pixels.
        marks: For each picture, the squares of its objects and the regions to ignore.
        marked: The objects, in the same order.
        fronts: The front ends to choose among. The first is a network if there are two.
        color: Whether colour is used.
        tolerance: The distance in pixels that probabilities speak of, or None to choose one.
        step: Called `STEPS` times.
    """
    corpora = [Corpus(pictures, marks, x, color, in_runs=True) for x in fronts]
    whole, kernel, losses = _choose(rng, corpora, marked)
    step()
    points_each = marked.places.size / len(np.unique(marked.picture))
    judged = whole.spread_over(int(np.clip(_JUDGED_POINTS / points_each, _FEWEST_JUDGED, _JUDGED)))
    corpus, some = whole.subset(judged), marked.within(judged)
    zooms = np.array([x.zoom for x in whole.marks])
    unit = float(np.median(np.abs(marked.aligned.poses.factor) / zooms[marked.picture]))
    shape, poses = replace(marked.aligned.shape, unit=unit), _poses(marked.aligned)
    votes = learn_votes(rng, corpus, corpus.marks, draw_words(rng, corpus, poses), [poses]).votes
    step()

    def sighting(index: int) -> Sighting:
        own = unit * corpus.marks[index].zoom
        return Sighting(corpus.scene(index), (own, own), corpus.fold_at(index))

    rough, found = _rough_look(rng, corpus, some, kernel), []
    for index, own in enumerate(corpus.marks):
        boxes = worth_a_look(held_out_proposals(corpus, votes, index), len(own.boxes))
        posed = rough_poses(shape, rough, sighting(index), boxes)
        found.append(take(posed, slice(len(own.boxes) + _MISTAKES)))
    step()
    where = np.repeat(judged, [len(x.strength) for x in found])
    mistakes = marked.nothing_in(where, joined(found).poses)
    effort = _FINE_WITH_TOKENS if corpus.has_tokens else _FINE
    fine, _ = _fine_look(rng, whole, marked, kernel, effort, mistakes)
    step()

    spots = [sighting(index).spots(fine, own.poses) for index, own in enumerate(found)]
    n_objects, cell, held_out = len(marked.picture), fine.window.cell, corpus.folds.count > 1
    copies = marked.in_poses(rng, max(n_objects, _LAYOUT_COPIES), _LAYOUT_ERROR)
    layout = learn_layout(shape, copies.points, n_objects)

    def matched() -> Matched:
        each = [figures_of(layout, *x).selected() for x in zip(found, spots, strict=True)]
        return Matched.of(each, corpus.marks, some)

    if held_out:
        layout = weighed(layout, matched(), cell)
    if not np.any((outcome := matched()).match >= 0):
        raise ValueError(
            "the model finds none of the marked objects again; check that the points are "
            "(row, column), and lie on the same things in every picture"
        )
    chances, verdict = calibrate(outcome, cell, tolerance, held_out)
    votes, rough, fine = map(without_folds, (votes, rough, fine))
    seen = corpus.front, color, corpus.exposure, corpus.sizes
    placer = Placer(*seen, votes, shape, rough, fine, layout, chances)
    placer = jax.tree.map(lambda x: jax.device_put(x) if isinstance(x, np.ndarray) else x, placer)
    step()
    return Fitted(placer, losses, verdict, held_out)


def _choose(
    rng: np.random.Generator, corpora: Sequence[Corpus], marked: Marked
) -> tuple[Corpus, Kernel, dict[str, float]]:
    """The front end and the kernel whose fine look is best on a few pictures; and the losses."""
    options = [
        (x, y) for x in corpora for y in ((BY_TOKENS, BY_BOTH) if x.has_tokens else (BY_DETAIL,))
    ]
    if len(options) == 1 or corpora[0].folds.count == 1:
        return *options[0], {}
    some, seed = corpora[0].spread_over(_ON_TRIAL), rng.integers(2**32)

    def loss(corpus: Corpus, kernel: Kernel) -> float:
        seen = corpus.subset(some), marked.within(some), kernel._replace(bump=BY_DETAIL.bump)
        return _fine_look(np.random.default_rng(seed), *seen, _TRIAL)[1]

    losses = np.array([loss(*x) for x in options])
    handicap = _FOR_HUNDRED_PICTURES * (len(corpora[0]) / 100 - 1)
    best = np.argmin(losses + [handicap * x.has_tokens for x, _ in options])
    each = {own.front.name: float(losses[[x is own for x, _ in options]].min()) for own in corpora}
    return *options[best], each if len(corpora) > 1 else {}


def _poses(aligned: Aligned) -> Poses:
    """Those that the votes learn."""
    shape = aligned.shape
    if shape.turns:
        return Poses("any", aligned.flips)
    sway = min(math.degrees(shape.stiffness[1] ** -0.5), 15)
    return Poses((-sway, 0.0, sway), aligned.flips)


def _rough_look(
    rng: np.random.Generator, corpus: Corpus, marked: Marked, kernel: Kernel
) -> PointLook:
    shape, effort = marked.aligned.shape, _ROUGH
    radius = np.abs(as_complex(shape.mean)).max() if shape.turns else 1
    window = Window(_ROUGH_SIDE, _ROUGH_REACH * max(float(radius), 1), corpus.edges)
    shown = [
        marked.in_boxes(rng, effort.copies, _BOX_ERROR),
        marked.anywhere(rng, corpus, effort.copies // 5),
    ]
    kernel = kernel._replace(bump=BY_DETAIL.bump)  # Its cells are coarse enough.
    return learn_look(rng, corpus, window, kernel, joined(shown), effort.words, effort.cells)[0]


def _fine_look(
    rng: np.random.Generator,
    corpus: Corpus,
    marked: Marked,
    kernel: Kernel,
    effort: _Effort,
    mistakes: Any = None,
) -> tuple[PointLook, float]:
    """More points get more cells, as far as the object has pixels for them."""
    (n_objects, n_points), unit = marked.places.shape, marked.aligned.shape.unit
    wanted = min(0.8 * math.sqrt(n_points), 2 * _REACH * unit / _LEAST_CELL / 16)
    side = 16 * int(np.clip(math.ceil(wanted), 2, 4))
    copies = marked.in_poses(rng, int(np.clip(n_objects, effort.copies, _MOST_COPIES)), _POSE_ERROR)
    mistakes = mistakes or marked.anywhere(rng, corpus, effort.copies // 5)
    mistakes = take(mistakes, rng.permutation(len(mistakes.picture))[: len(copies.picture) // 5])
    window = Window(side, _REACH, corpus.edges)
    return learn_look(
        rng, corpus, window, kernel, joined([copies, mistakes]), effort.words, effort.cells
    )
