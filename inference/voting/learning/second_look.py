"""Learning the second look and the close one, from held-out proposals and copies of the marks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from compjax.core.boxes import best_matches, centered, centers
from compjax.core.pytrees import take
from compjax.inference.voting import hiding
from compjax.inference.voting.finding import (
    CLOSE_LOOKS,
    Candidates,
    after_close_look,
    for_a_close_look,
    joined,
    second_look,
)
from compjax.inference.voting.learning.corpus import Corpus
from compjax.inference.voting.learning.first_look import FirstLook, held_out_proposals
from compjax.inference.voting.learning.lessons import (
    Lessons,
    covers_for,
    disturbed,
    fit_look,
    posed,
)
from compjax.inference.voting.looks import Look, Sight, judge, see
from compjax.inference.voting.marks import Marks, Poses, share_out

_SPREADS = (0.04, 0.08, 0.12, 0.2, 0.4)  # Copies range from right to clearly wrong.
_RANDOM_SPREAD = 0.3
_CLOSE_COPIES, _UNLIKE_COPIES = 360, 8
_PROPOSALS, _FOR_EACH_MARK = 30, 3  # The best of a picture that are learned from.
_MOST_PROPOSALS = 3000  # Over all the pictures.
# Where others may be unmarked, only proposals that overlap a mark so much are known to be wrong.
_ABOUT_A_MARK = 0.15
_ALIGNED, _APART = 0.6, 0.1  # The overlaps of frames whose cells are an object's, and are not.


def learn_second_look(
    rng: np.random.Generator,
    corpus: Corpus,
    marks: Sequence[Marks],
    first: FirstLook,
    exhaustive: bool,
) -> tuple[Look, Float[np.ndarray, "fold cell channel"], list[Candidates]]:
    """The second look, the discriminants of its cells, and each picture's held-out candidates."""
    proposals = [held_out_proposals(corpus, first.votes, index) for index in range(len(corpus))]
    best = [_best(boxes, own, exhaustive) for (boxes, _), own in zip(proposals, marks, strict=True)]
    share = _MOST_PROPOSALS / max(sum(map(len, best)), _MOST_PROPOSALS)
    shown = [
        np.vstack([x[rng.random(len(x)) < share], _anywhere(rng, corpus, index)])
        for index, x in enumerate(best)
    ]
    look, sights, lessons = _learn(rng, corpus, marks, shown, first.poses)
    objects = (lessons.overlap > _ALIGNED) & lessons.whole
    others = (lessons.overlap < _APART) & (lessons.weight > 0)
    cells = hiding.fit_cells(joined(sights), objects, others, lessons.fold, corpus.folds.count)

    def candidates(index: int) -> Candidates:
        scene, zoom, fold_at = corpus.scene(index), marks[index].zoom, corpus.fold_at(index)
        return second_look(look, cells, scene, proposals[index], zoom, corpus.edges, fold_at)

    return look, cells, list(map(candidates, range(len(corpus))))


def learn_close_look(
    rng: np.random.Generator, corpus: Corpus, candidates: Sequence[Candidates], poses: Poses
) -> tuple[Look, list[Candidates]]:
    """A look for which the network sees each frame by itself, and the candidates after it."""
    chosen = [for_a_close_look(x, CLOSE_LOOKS) for x in candidates]
    shown = [x.boxes[own] for x, own in zip(candidates, chosen, strict=True)]
    look, sights, _ = _learn(rng, corpus, corpus.marks, shown, poses, corpus.front.function)
    after = []
    for index, boxes in enumerate(shown):
        sight = take(sights[index], slice(len(boxes)))
        verdict = judge(look, sight, boxes, corpus.edges, corpus.folds.at(index, centers(boxes)))
        after.append(after_close_look(candidates[index], chosen[index], verdict))
    return look, after


def _learn(
    rng: np.random.Generator,
    corpus: Corpus,
    marks: Sequence[Marks],
    shown: Sequence[np.ndarray],
    poses: Poses,
    network: Any = None,
) -> tuple[Look, list[Sight], Lessons]:
    """A look from some boxes of each picture and from copies of its marks; and what it saw."""
    copied = share_out(rng, marks, _CLOSE_COPIES if network else corpus.effort.second_copies)
    sights, each = [], []
    for index, own in enumerate(marks):
        scene, n_shown = corpus.scene(index), len(shown[index])
        spread = rng.choice(_SPREADS, (len(copied[index]), 1))
        likes = disturbed(rng, own.boxes[copied[index]], spread)
        unlikes = disturbed(rng, own.unlike.repeat(_UNLIKE_COPIES, axis=0), _SPREADS[0])
        boxes = np.vstack([shown[index], likes, unlikes])
        frames, lessons = posed(rng, boxes, poses, n_shown, own)
        covers = covers_for(rng, frames, scene.size, n_shown)
        whole: Any = ~covers[1].any(axis=(1, 2))
        sights.append(see(scene, frames, own.zoom, network, covers))
        each.append(lessons._replace(fold=corpus.folds.at(index, centers(boxes)), whole=whole))
    return fit_look(rng, corpus, joined(sights), joined(each)), sights, joined(each)


def _best(boxes: np.ndarray, marks: Marks, exhaustive: bool) -> np.ndarray:
    """The first of a picture's proposals that are known to be right or wrong."""
    if exhaustive:
        return boxes[: _PROPOSALS + _FOR_EACH_MARK * len(marks.boxes)]
    known = best_matches(boxes, marks.boxes)[1] > _ABOUT_A_MARK
    return boxes[known][: 2 * _FOR_EACH_MARK * len(marks.boxes)]


def _anywhere(rng: np.random.Generator, corpus: Corpus, index: int) -> np.ndarray:
    """Boxes of about the marks' sizes at random places, which are hardly ever an object's."""
    count = max(corpus.effort.random_boxes // len(corpus), 4)
    marked = np.vstack([x.boxes[:, 2:] / x.zoom for x in corpus.marks])
    sizes = rng.choice(marked, count) * corpus.marks[index].zoom
    boxes = centered(rng.random((count, 2)) * corpus.scene(index).size, sizes)
    return disturbed(rng, boxes, _RANDOM_SPREAD)
