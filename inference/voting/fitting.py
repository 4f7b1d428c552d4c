"""Fitting a voter to marked pictures. Held-out marks make every choice."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import log_expit

from compjax.core.boxes import clipped, sides
from compjax.front_ends.base import AbstractFrontEnd, has_color
from compjax.inference.voting import adopting, training
from compjax.inference.voting.corpus import Corpus
from compjax.inference.voting.finding import CLOSE_LOOKS, Candidates
from compjax.inference.voting.learning_outlines import learn_outlines
from compjax.inference.voting.looks import Look, frames_of, judge, see
from compjax.inference.voting.marks import Marks, Poses
from compjax.inference.voting.odds import Odds, Outcome, calibrate, class_sharpness, prior_odds
from compjax.inference.voting.scene import features_at, levelled, scene_of
from compjax.inference.voting.voter import Sizes, Voter, tidied

STEPS = 5  # How often `fit_voter` reports progress.

_OVERHANG = 0.02  # Boxes may overhang if this share of those in training does.
_UNSEEN = (
    1.0  # With no mark to hold out, a new object is taken to score so much less than one seen.
)
_FRONT_END_MARGIN = 0.03
_GREY_PICTURES, _KEPT_IN_GREY = 3, 0.65


class Fitted(NamedTuple):
    """A voter, its poses, each front end's held-out loss, and each picture's held-out candidates."""

    voter: Voter
    poses: Poses
    losses: dict[str, float]
    outcomes: list[Outcome]
    held_out: bool


def fit_voter(
    rng: np.random.Generator,
    pictures: Sequence[np.ndarray],
    marks: Sequence[Marks],
    fronts: Sequence[AbstractFrontEnd],
    choices: Sequence[Poses],
    color: bool,
    exhaustive: bool,
    step: Callable[[], Any],
) -> Fitted:
    """Learn everything.

    Args:
        rng: The source of randomness.
        pictures: Checked pixels.
        marks: Those of each picture.
        fronts: The front ends to choose among. The first is kept unless another is clearly better.
        choices: The poses to choose among, each of which allows more than the one before.
        color: Whether colour is used.
        exhaustive: Whether every object is marked.
        step: Called `STEPS` times.
    """
    marks, picture_sides, with_frame = _with_zooms(pictures, marks)
    tried = []
    for front in fronts:
        corpus = Corpus(pictures, marks, front, color)
        words = training.draw_words(rng, corpus, choices[-1])
        tried.append((training.learn_votes(rng, corpus, marks, words, choices), corpus))
    losses = {corpus.front.name: first.loss for first, corpus in tried}
    first, corpus = min(tried, key=lambda x: x[0].loss + _FRONT_END_MARGIN * (x is not tried[0]))
    del tried
    step()

    sizes = _sizes(corpus, picture_sides, with_frame)

    def tidy(found: Sequence[Candidates]) -> list[Candidates]:
        return [
            tidied(x, y.shape[:2], sizes.overhang) for x, y in zip(found, pictures, strict=True)
        ]

    proposals = training.held_out_proposals(corpus, first.votes)
    step()
    look, cells, candidates = training.learn_second_look(
        rng, corpus, marks, proposals, first.poses, exhaustive
    )
    for _ in range(0 if exhaustive else adopting.ROUNDS):
        grown = adopting.adopted(marks, tidy(candidates))
        first = training.learn_votes(rng, corpus, grown, first.dictionary, [first.poses])
        proposals = training.held_out_proposals(corpus, first.votes)
        look, cells, candidates = training.learn_second_look(
            rng, corpus, grown, proposals, first.poses, True
        )
    step()

    held_out, close = corpus.folds.count > 1, None
    outcomes = list(map(Outcome.of, tidy(candidates), marks))
    if exhaustive and held_out:
        odds = calibrate(outcomes)
        if (
            corpus.front.is_pretrained
            and np.median([len(x.boxes) for x in marks]) < CLOSE_LOOKS / 2
        ):
            closer, candidates = training.learn_close_look(rng, corpus, candidates, first.poses)
            after = list(map(Outcome.of, tidy(candidates), marks))
            if _gain(other := calibrate(after), after) > _gain(odds, outcomes):
                close, odds, outcomes = _whole(closer), other, after
    else:
        odds = replace(prior_odds(_UNSEEN * exhaustive), sharpness=class_sharpness(outcomes))
    step()
    outlines = learn_outlines(rng, corpus, len(sizes.usual))
    voter = Voter(
        corpus.front,
        color,
        color and _needs_color(corpus, look),
        sizes,
        _whole(first.votes),
        _whole(look),
        close,
        cells[-1:],
        odds,
        outlines,
    )
    step()
    return Fitted(
        jax.tree.map(lambda x: jax.device_put(x) if isinstance(x, np.ndarray) else x, voter),
        first.poses,
        losses,
        outcomes,
        held_out,
    )


def _needs_color(corpus: Corpus, look: Look) -> bool:
    """Whether the marks of a few pictures lose much of their score, or their class, in grey."""
    marked = [index for index, x in enumerate(corpus.marks) if len(x.boxes)]
    if not all(has_color([corpus.pictures[x]]) for x in marked):
        return False
    worth = np.zeros(2)
    for index in marked[:: -(-len(marked) // _GREY_PICTURES)]:
        own, pixels = corpus.marks[index], levelled(corpus.pictures[index], color=False)
        grey = scene_of(
            corpus.front, pixels, features_at(corpus.front, pixels, corpus.patch * own.zoom)
        )
        for column, scene in enumerate((grey, corpus.scene(index))):
            said = judge(
                look, see(scene, frames_of(own.boxes), own.zoom), own.boxes, corpus.edges, -1
            )
            worth[column] += said.score.clip(0) @ (said.classes.argmax(axis=1) == own.classes)
    return bool(worth[0] < _KEPT_IN_GREY * worth[1])


def _whole(learned: Any) -> Any:
    """Without the readouts of the folds."""
    return replace(learned, readouts=np.asarray(learned.readouts)[-1:])


def _gain(odds: Odds, outcomes: Sequence[Outcome]) -> float:
    """The fall in the Brier score of the held-out objects, from that of finding nothing."""
    total = 0.0
    for candidates, match, counts, marks in outcomes:
        chances = np.exp(log_expit(odds.of_classes(candidates, odds.of_objects(candidates))))
        right = np.append(marks.classes, -1)[match] == candidates.classes.argmax(axis=1)
        total += np.sum(counts * chances * (2 * right - chances))
    return total


def _with_zooms(
    pictures: Sequence[np.ndarray], marks: Sequence[Marks]
) -> tuple[list[Marks], Any, bool]:
    """Measure objects against their pictures, if their sizes vary less so than in pixels."""
    picture_sides = np.sqrt([x.shape[0] * x.shape[1] for x in pictures])
    least, usual, most = np.quantile(picture_sides, [0, 0.5, 1]).tolist()
    logs = np.log(np.concatenate([sides(x.boxes) for x in marks]))
    zooms = picture_sides / usual
    with_frame = bool(
        np.var(logs - np.log(zooms).repeat([len(x.boxes) for x in marks])) < 0.98 * logs.var()
    )
    zoomed = [
        x._replace(zoom=float(zoom) if with_frame else 1.0)
        for x, zoom in zip(marks, zooms, strict=True)
    ]
    return zoomed, (least, usual, most), with_frame


def _sizes(corpus: Corpus, picture_sides: Any, with_frame: bool) -> Sizes:
    marks = corpus.marks
    own = np.vstack([x.boxes[:, 2:] / x.zoom for x in marks])
    classes = np.concatenate([x.classes for x in marks])
    usual = tuple(
        tuple(np.median(own[classes == x], axis=0).tolist()) for x in range(classes.max() + 1)
    )
    pairs = zip(marks, corpus.pictures, strict=True)
    cut = np.vstack([x.boxes[:, 2:] - clipped(x.boxes, y.shape[:2])[:, 2:] for x, y in pairs])
    overhang = bool(np.mean(cut.max(axis=1) > 1.5) > _OVERHANG)
    return Sizes(picture_sides, with_frame, corpus.sides, usual, corpus.patch, overhang)  # type: ignore[arg-type]
