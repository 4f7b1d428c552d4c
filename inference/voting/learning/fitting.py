"""Fitting a voter to marked pictures. Held-out marks make every choice."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import expit

from compjax.front_ends.base import AbstractFrontEnd, has_color
from compjax.inference.voting.finding import CLOSE_LOOKS, Candidates
from compjax.inference.voting.learning import adopting
from compjax.inference.voting.learning.calibration import Outcome, calibrate, class_sharpness
from compjax.inference.voting.learning.corpus import Corpus
from compjax.inference.voting.learning.correcting import with_corrections
from compjax.inference.voting.learning.first_look import FirstLook, draw_words, learn_votes
from compjax.inference.voting.learning.outlines import learn_outlines, with_pull
from compjax.inference.voting.learning.second_look import learn_close_look, learn_second_look
from compjax.inference.voting.looks import Look, frames_of, judge, see
from compjax.inference.voting.marks import Marks, Poses
from compjax.inference.voting.odds import Odds, prior_odds
from compjax.inference.voting.outlines import Outlines, tightened
from compjax.inference.voting.scene import features_at, scene_of
from compjax.inference.voting.voter import Voter

STEPS = 5  # How often `fit_voter` reports progress.

# With no mark to hold out, a new object is taken to score so much less than the one that was seen:
# a little, or much if its tokens may come from another picture.
_UNSEEN = 0.5, 2.2
_FRONT_END_MARGIN = 0.04
_GREY_PICTURES, _KEPT_IN_GREY = 3, 0.65


class Fitted(NamedTuple):
    """A voter, its poses, each front end's loss, and the held-out candidates with their odds."""

    voter: Voter
    poses: Poses
    losses: dict[str, float]
    outcomes: list[Outcome]
    odds: Odds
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
    if not exhaustive and any(len(x.unlike) for x in marks):
        # As background they would be learned by heart, while their like was adopted.
        kept = [i for i, x in enumerate(marks) if len(x.boxes) or not len(x.unlike)]
        plain = [marks[i]._replace(unlike=np.zeros((0, 4))) for i in kept]
        shown = [pictures[i] for i in kept]
        fitted = fit_voter(rng, shown, plain, fronts, choices, color, exhaustive, step)
        return fitted._replace(voter=with_corrections(fitted.voter, pictures, marks))
    corpus, first, losses = _choose(
        rng, [Corpus(pictures, marks, x, color) for x in fronts], choices
    )
    step()
    look, cells, candidates = learn_second_look(rng, corpus, corpus.marks, first, exhaustive)
    step()
    as_marked, unaided = exhaustive, candidates
    for done in range(0 if exhaustive else adopting.ROUNDS):
        grown = adopting.adopted(corpus.marks, corpus.selected(candidates))
        if as_marked := not done and adopting.are_mostly_marked(corpus.marks, grown):
            look, cells, candidates = learn_second_look(rng, corpus, corpus.marks, first, True)
            break
        first = learn_votes(rng, corpus, grown, first.dictionary, [first.poses])
        look, cells, candidates = learn_second_look(rng, corpus, grown, first, True)
    outlines = learn_outlines(rng, corpus, len(corpus.sizes.usual))
    step()

    ending, close = _ending(corpus, outlines, candidates, as_marked), None
    is_sparse = np.median([len(x.boxes) for x in marks]) < 0.6 * CLOSE_LOOKS
    if as_marked and corpus.folds.count > 1 and corpus.front.is_pretrained and is_sparse:
        closer, candidates = learn_close_look(rng, corpus, candidates, first.poses)
        if (other := _ending(corpus, outlines, candidates, as_marked)).gain > ending.gain:
            ending, close = other, without_folds(closer)
    step()
    odds = (
        ending.odds if exhaustive == as_marked else adopting.generous(ending.odds, ending.outcomes)
    )
    voter = Voter(
        front_end=corpus.front,
        color=color,
        needs_color=color and _needs_color(corpus, look),
        exposure=corpus.exposure,
        sizes=corpus.sizes,
        votes=without_folds(first.votes),
        look=without_folds(look),
        close=close,
        cells=jax.device_put(cells[-1:]),
        odds=odds,
        outlines=ending.outlines,
    )
    voter = jax.tree.map(lambda x: jax.device_put(x) if isinstance(x, np.ndarray) else x, voter)
    step()
    # What was adopted resembles the marks that chose it, and would vouch for them.
    judged = ending._replace(odds=odds) if as_marked else _ending(corpus, outlines, unaided, False)
    return Fitted(voter, first.poses, losses, judged.outcomes, judged.odds, corpus.folds.count > 1)


def _choose(
    rng: np.random.Generator, corpora: Sequence[Corpus], choices: Sequence[Poses]
) -> tuple[Corpus, FirstLook, dict[str, float]]:
    """The front end whose first look is best, that look, and each one's loss."""
    looks = []
    for corpus in corpora:
        words = draw_words(rng, corpus, choices[-1])
        looks.append(learn_votes(rng, corpus, corpus.marks, words, choices))
        choices = [looks[0].poses]
    losses = np.array([x.loss for x in looks])
    # One mark cannot tell, and a network is the likelier to know others of its kind.
    margin = _FRONT_END_MARGIN if corpora[0].folds.count > 1 else np.inf
    best = int(np.argmin([losses[0], *(losses[1:] + margin)]))
    names = (x.front.name for x in corpora)
    return corpora[best], looks[best], dict(zip(names, losses.tolist(), strict=True))


class _Ending(NamedTuple):
    """The last steps of a search, and what they make of the held-out candidates."""

    outlines: Outlines
    odds: Odds
    outcomes: list[Outcome]

    @property
    def gain(self) -> float:
        """The fall in the Brier score, from that of finding nothing."""
        total = 0.0
        for candidates, match, counts, marks in self.outcomes:
            scores = self.odds.of_classes(candidates, self.odds.of_objects(candidates))
            chances = expit(scores.max(axis=1))
            right = np.append(marks.classes, -1)[match] == candidates.classes.argmax(axis=1)
            total += np.sum(counts * chances * (2 * right - chances))
        return total


def _ending(
    corpus: Corpus, outlines: Outlines, candidates: Sequence[Candidates], exhaustive: bool
) -> _Ending:
    found, held_out = corpus.selected(candidates), corpus.folds.count > 1
    if exhaustive and held_out:
        outlines = with_pull(outlines, corpus, found)
    elif exhaustive and any(x.mask is not None for x in corpus.marks):
        outlines = replace(outlines, pull=1.0)  # One mask says more than one box can.
    found = corpus.selected([tightened(outlines, corpus.scene(i), x) for i, x in enumerate(found)])
    outcomes = list(map(Outcome.of, found, corpus.marks))
    if not held_out:
        return _Ending(
            outlines, prior_odds().shifted(_UNSEEN[corpus.has_tokens and exhaustive]), outcomes
        )
    if exhaustive:
        return _Ending(outlines, calibrate(outcomes), outcomes)
    odds = adopting.odds_from_marks(corpus.marks, found)
    return _Ending(outlines, replace(odds, sharpness=class_sharpness(outcomes)), outcomes)


def _needs_color(corpus: Corpus, look: Look) -> bool:
    """Whether the marks of a few pictures lose much of their score, or their class, in grey."""
    marked = [index for index, x in enumerate(corpus.marks) if len(x.boxes)]
    if not all(has_color([corpus.pictures[x]]) for x in marked):
        return False
    worth = np.zeros(2)
    for index in marked[:: -(-len(marked) // _GREY_PICTURES)]:
        own, pixels = (
            corpus.marks[index],
            corpus.exposure.levelled(corpus.pictures[index], False, corpus.searched(index)[0]),
        )
        grey = scene_of(
            corpus.front, pixels, features_at(corpus.front, pixels, corpus.patch(index))
        )
        for column, scene in enumerate((grey, corpus.scene(index))):
            said = judge(
                look, see(scene, frames_of(own.boxes), own.zoom), own.boxes, corpus.edges, -1
            )
            worth[column] += said.score.clip(0) @ (said.classes.argmax(axis=1) == own.classes)
    return bool(worth[0] < _KEPT_IN_GREY * worth[1])


def without_folds(learned: Any) -> Any:
    """Without the readouts of the folds."""
    return replace(learned, readouts=np.asarray(learned.readouts)[-1:])
