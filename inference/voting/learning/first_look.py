"""Learning the words and their votes, and choosing the poses."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from compjax.core.pytrees import take
from compjax.inference.voting.cells import principal_axes, projected
from compjax.inference.voting.finding import FLOOR, joined
from compjax.inference.voting.learning.corpus import Corpus
from compjax.inference.voting.learning.examples import Examples, anywhere, background, copies
from compjax.inference.voting.marks import Marks, Poses
from compjax.inference.voting.ridge import Moments, Ridge, block_gains, solve
from compjax.inference.voting.votes import Votes, propose

_DETAIL_AXES, _DETAIL_WHITENING = 64, 0.25
# Content, two rings, likeness and detail. Without tokens, content is mere colour, and says less.
_WITH_TOKENS, _WITHOUT_TOKENS = (0.5, 0.45, 0.3, 0.5, 0.6), (0.1, 0.1, 0.1, 0.5, 1.0)
_SHARPNESS = 0.6  # Sharper responses learn the marks by heart.
_PENALTY, _BOX_PENALTY = 0.8, 0.3
_WORDS_ON_OBJECTS = 0.7
_WORDS_TO_A_COPY, _PICTURES_FOR_WORDS = 4, 10
_FEWEST_CELLS = 200  # Of each picture's background.
_LEAST_USUAL = 0.02  # Words that have learned nothing must not let every cell vote.
_TURN_MARGIN, _MIRROR_MARGIN = 0.004, 0.01  # In the held-out loss.


class Dictionary(NamedTuple):
    """The words before they say anything, and the mean and axes of the cells' detail."""

    basis: tuple[Array, Array]
    ridge: Ridge


class FirstLook(NamedTuple):
    """The words with their votes; the poses that were chosen; and the held-out loss."""

    dictionary: Dictionary
    votes: Votes
    poses: Poses
    loss: float


class _Statistics(NamedTuple):
    """The moments for centrality and for the box; and the weighted square of true centrality."""

    centrality: Moments
    box: Moments
    square: float

    @classmethod
    def of(cls, ridge: Ridge, examples: Iterable[Examples], n_folds: int) -> "_Statistics":
        centrality, box, square = ridge.blank(n_folds, 1), ridge.blank(n_folds, 4), 1e-9
        for cells, targets, weights, folds in examples:
            ridge.add(centrality, cells, targets[:, :1], weights, folds)
            ridge.add(box, cells, targets[:, 1:], weights * targets[:, 0], folds)
            square += float(weights @ targets[:, 0] ** 2)
        return cls(centrality, box, square)

    def plus_mean_of(self, others: Sequence["_Statistics"]) -> "_Statistics":
        def total(own: np.ndarray, *rest: np.ndarray) -> np.ndarray:
            return own + sum(rest) / len(rest)

        return jax.tree.map(total, self, *others)


def draw_words(rng: np.random.Generator, corpus: Corpus, poses: Poses) -> Dictionary:
    """A dictionary of cells, most from within copies of the marks, and the rest from anywhere."""
    count = corpus.effort.words
    pieces = list(copies(rng, corpus, corpus.marks, poses, count // _WORDS_TO_A_COPY, None))
    pictures = rng.permutation(len(corpus))[:_PICTURES_FOR_WORDS].tolist()
    raw, targets, *_ = joined(pieces + [anywhere(rng, corpus, index) for index in pictures])
    basis = jax.device_put(principal_axes(raw[-1], _DETAIL_AXES, _DETAIL_WHITENING))
    central = targets[:, 0] + 1e-9
    chances = _WORDS_ON_OBJECTS * central / central.sum() + (1 - _WORDS_ON_OBJECTS) / len(central)
    words = projected(take(raw, rng.choice(len(chances), count, False, chances)), *basis)
    lengths = [x.shape[1] for x in raw[:-1]] + [_DETAIL_AXES]
    gains = block_gains(lengths, _WITH_TOKENS if corpus.has_tokens else _WITHOUT_TOKENS, _SHARPNESS)
    return Dictionary(basis, Ridge.of(words, gains))


def learn_votes(
    rng: np.random.Generator,
    corpus: Corpus,
    marks: Sequence[Marks],
    dictionary: Dictionary,
    choices: Sequence[Poses],
) -> FirstLook:
    """The votes under the best of some poses, each of which allows more than the one before.

    Each choice learns from its own copies and from those of the earlier ones. All are judged on
    the held-out copies of the first, by their squared error as a share of that of saying nothing.
    """
    (basis, ridge), effort, n_folds = dictionary, corpus.effort, corpus.folds.count
    n_cells = max(effort.cells // len(corpus), _FEWEST_CELLS)
    n_copies = effort.copies // min(len(choices), 2)
    cells = (background(rng, corpus, i, own, n_cells, basis) for i, own in enumerate(marks))
    rest = _Statistics.of(ridge, cells, n_folds)
    posed = (copies(rng, corpus, marks, poses, n_copies, basis) for poses in choices)
    groups = [_Statistics.of(ridge, x, n_folds) for x in posed]
    tried = [rest.plus_mean_of(groups[: count + 1]) for count in range(len(choices))]
    weights = [solve(x.centrality, _PENALTY) for x in tried]
    losses = [1 + tried[0].centrality.loss(x[:-1]) / tried[0].square for x in weights]
    # Most things may be mirrored, and few turned. A mark that judges itself cannot tell otherwise.
    biases = [_TURN_MARGIN * (x.rotations != (0,)) - _MIRROR_MARGIN * x.mirror for x in choices]
    best = int(np.argmin(np.add(biases, losses) if n_folds > 1 else biases))

    centrality, box, square = tried[best]
    usual = max(float(np.sum(weights[best][:-1] * centrality.cross) / square), _LEAST_USUAL)
    readouts = ridge.readouts(np.concatenate([weights[best], solve(box, _BOX_PENALTY)], axis=-1))
    votes = Votes(*basis, ridge.words, ridge.gains, jax.device_put(readouts), usual, corpus.edges)
    return FirstLook(dictionary, votes, choices[best], float(losses[best]))


def held_out_proposals(
    corpus: Corpus, votes: Votes, index: int
) -> tuple[Float[np.ndarray, "proposal 4"], Float[np.ndarray, " proposal"]]:
    """A picture's proposals, each from words that have not seen the marks near it."""
    tiles, basis = enumerate(corpus.tiles(index)), (votes.mean, votes.axes)
    cells = ((tile, corpus.cells(index, number, tile, basis)) for number, tile in tiles)
    return propose(votes, cells, FLOOR, corpus.fold_at(index))
