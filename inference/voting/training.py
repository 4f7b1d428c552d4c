"""The steps of learning from a corpus. Each judges a mark only by what was learned without it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from compjax.core.boxes import best_matches, centers
from compjax.core.pytrees import take
from compjax.inference.voting import hiding
from compjax.inference.voting import learning_looks as second
from compjax.inference.voting import learning_votes as first
from compjax.inference.voting.corpus import Corpus
from compjax.inference.voting.finding import (
    CLOSE_LOOKS,
    FLOOR,
    Candidates,
    after_close_look,
    for_a_close_look,
    joined,
    second_look,
)
from compjax.inference.voting.looks import Look, judge, see
from compjax.inference.voting.marks import Marks, Poses, share_out
from compjax.inference.voting.votes import Votes, propose


class Effort(NamedTuple):
    """How much is learned from: words, posed copies for each look, and cells of the background."""

    words: int
    copies: int
    second_copies: int
    cells: int

    @classmethod
    def of(cls, corpus: Corpus) -> "Effort":
        """A few marks in a picture or two call for little, and must be answered at once."""
        return cls(*FEW) if corpus.n_marks < 16 and len(corpus) < 3 else cls(*MANY)


FEW, MANY = (256, 128, 192, 3072), (768, 1024, 768, 30_000)
_SAMPLED_COPIES, _SAMPLED_PICTURES = 160, 10
_SPREADS = (0.04, 0.08, 0.12, 0.2, 0.4)
_TURN_MARGIN, _MIRROR_MARGIN = 0.004, 0.01  # In the held-out loss.
_CLOSE_COPIES = 360
_MOST_PROPOSALS = 3000  # To learn from, over all pictures.


class FirstLook(NamedTuple):
    """The words with their votes; the poses that were chosen; and the held-out loss."""

    dictionary: first.Dictionary
    votes: Votes
    poses: Poses
    loss: float


def draw_words(rng: np.random.Generator, corpus: Corpus, poses: Poses) -> first.Dictionary:
    """A dictionary from copies of the marks, and from anywhere."""
    effort, raw = Effort.of(corpus), first.raw_features(corpus.edges)
    count = min(_SAMPLED_COPIES, effort.words // 4)
    cells = list(first.copies(rng, corpus.scene, corpus.marks, corpus.folds, poses, count, raw))
    for index in rng.permutation(len(corpus))[:_SAMPLED_PICTURES].tolist():
        sizes = corpus.searched(index)
        cells.append(first.anywhere(rng, corpus.scene(index), sizes, corpus.edges))
    return first.Dictionary.of(rng, joined(cells), effort.words, corpus.edges, corpus.has_tokens)


def learn_votes(
    rng: np.random.Generator,
    corpus: Corpus,
    marks: Sequence[Marks],
    dictionary: first.Dictionary,
    choices: Sequence[Poses],
) -> FirstLook:
    """The votes under the best of some poses, each of which allows more than the one before."""
    effort, folds = Effort.of(corpus), corpus.folds

    def background(index: int) -> first.Examples:
        tiles, count = corpus.tiles(index), max(effort.cells // len(corpus), 200)
        cells = lambda number: corpus.cells(index, number, tiles[number], dictionary[:2])  # noqa: E731
        return first.background(rng, tiles, cells, marks[index], corpus.fold_at(index), count)

    def posed(poses: Poses) -> first.Statistics:
        count, features = effort.copies // min(len(choices), 2), first.whole_features(dictionary)
        examples = first.copies(rng, corpus.scene, marks, folds, poses, count, features)
        return dictionary.statistics(examples, folds.count)

    rest = dictionary.statistics(map(background, range(len(corpus))), folds.count)
    groups = [posed(x) for x in choices]
    tried = []
    for count, poses in enumerate(choices, start=1):
        statistics = rest
        for group in groups[:count]:
            statistics = statistics.plus(group, 1 / count)
        weights = first.solved(statistics)
        as_marked = tried[0][2] if tried else statistics
        tried.append((first.held_out_loss(weights, as_marked), poses, statistics, weights))

    loss, poses, statistics, weights = min(tried, key=lambda x: x[0] + _bias(x[1], folds.count > 1))
    return FirstLook(dictionary, dictionary.votes(statistics, weights), poses, loss)


def _bias(poses: Poses, held_out: bool) -> float:
    """Most things may be mirrored, and few turned. A mark that judges itself cannot tell."""
    turned = poses.rotations != (0,)
    return (_TURN_MARGIN * turned - _MIRROR_MARGIN * poses.mirror) * (1 if held_out else 100)


def held_out_proposals(corpus: Corpus, votes: Votes) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each picture's proposals, from words that have not seen its marks."""
    found = []
    for index in range(len(corpus)):
        tiles = enumerate(corpus.tiles(index))
        cells = ((x, corpus.cells(index, n, x, (votes.mean, votes.axes))) for n, x in tiles)
        found.append(propose(votes, cells, FLOOR, corpus.fold_at(index)))
    return found


def learn_look(
    rng: np.random.Generator,
    corpus: Corpus,
    marks: Sequence[Marks],
    proposed: Sequence[np.ndarray],
    poses: Poses,
    network: Any = None,
) -> tuple[Look, Any, Any]:
    """A look at some proposals of each picture and at copies of the marks; and what it saw."""
    effort = Effort.of(corpus)
    shown = share_out(rng, marks, _CLOSE_COPIES if network else effort.second_copies)
    seen = []
    for index, (own, boxes) in enumerate(zip(marks, proposed, strict=True)):
        scene, n_proposed = corpus.scene(index), len(boxes)
        spread = rng.choice(_SPREADS, (len(shown[index]), 1))
        boxes = np.vstack(
            [
                boxes,
                second.disturbed(rng, own.boxes[shown[index]], spread),
                own.unlike.repeat(8, axis=0),
            ]
        )
        frames, lessons = second.posed(rng, boxes, poses, n_proposed, own)
        covers = second.covers_for(rng, frames, scene.size, n_proposed)
        lessons = lessons._replace(
            fold=corpus.folds.at(index, centers(boxes)), whole=~covers[1].any(axis=(1, 2))
        )
        seen.append((see(scene, frames, own.zoom, network, covers), lessons))
    sight, lessons = joined(seen)
    look = second.fit_look(rng, corpus, sight, lessons, effort.words)
    return look, [x for x, _ in seen], lessons


def learn_second_look(
    rng: np.random.Generator,
    corpus: Corpus,
    marks: Sequence[Marks],
    first_look: FirstLook,
    exhaustive: bool,
) -> tuple[Look, np.ndarray, list[Candidates]]:
    """The second look, the discriminants of its cells, and each picture's held-out candidates."""
    proposals, poses = held_out_proposals(corpus, first_look.votes), first_look.poses
    wanted = np.array([30 + 3 * len(x.boxes) for x in marks])
    wanted = np.ceil(wanted * min(_MOST_PROPOSALS / wanted.sum(), 1)).astype(int)
    proposed = []
    for (boxes, _), own, count in zip(proposals, marks, wanted, strict=True):
        best = boxes[: 30 + 3 * len(own.boxes)]
        if not exhaustive:
            best = boxes[best_matches(boxes, own.boxes)[1] > 0.15][: 6 * len(own.boxes)]
        proposed.append(
            np.vstack([rng.permutation(best)[:count], _anywhere(rng, corpus, len(proposed), marks)])
        )
    look, sights, lessons = learn_look(rng, corpus, marks, proposed, poses)
    objects, others = (
        (lessons.overlap > 0.6) & lessons.whole,
        (lessons.overlap < 0.1) & (lessons.weight > 0),
    )
    cells = hiding.fit_cells(joined(sights), objects, others, lessons.fold, corpus.folds.count)
    candidates = [
        second_look(
            look, cells, corpus.scene(i), own, marks[i].zoom, corpus.edges, corpus.fold_at(i)
        )
        for i, own in enumerate(proposals)
    ]
    return look, cells, candidates


def learn_close_look(
    rng: np.random.Generator, corpus: Corpus, candidates: Sequence[Candidates], poses: Poses
) -> tuple[Look, list[Candidates]]:
    """A look for which the network sees each frame by itself, and the candidates after it."""
    front: Any = corpus.front
    chosen = [for_a_close_look(x, CLOSE_LOOKS) for x in candidates]
    proposed = [x.boxes[own] for x, own in zip(candidates, chosen, strict=True)]
    look, sights, _ = learn_look(rng, corpus, corpus.marks, proposed, poses, front.function)
    after = []
    for index, boxes in enumerate(proposed):
        sight, folds = (
            take(sights[index], slice(len(boxes))),
            corpus.folds.at(index, centers(boxes)),
        )
        verdict = judge(look, sight, boxes, corpus.edges, folds)
        after.append(after_close_look(candidates[index], chosen[index], verdict))
    return look, after


def _anywhere(
    rng: np.random.Generator, corpus: Corpus, index: int, marks: Sequence[Marks]
) -> np.ndarray:
    """Boxes of about the marks' sizes at random places, which are hardly ever an object's."""
    count = max(128 // len(corpus), 4)
    sizes = (
        rng.choice(np.vstack([x.boxes[:, 2:] / x.zoom for x in marks]), count) * marks[index].zoom
    )
    return second.disturbed(
        rng, np.hstack([rng.random((count, 2)) * corpus.scene(index).size - sizes / 2, sizes]), 0.4
    )
