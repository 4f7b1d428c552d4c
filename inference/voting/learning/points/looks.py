"""Learning the maps of the points from frames: posed copies of the marks, and mistakes."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Int

from compjax.core.boxes import centered
from compjax.core.matching import einsum
from compjax.core.pytrees import take
from compjax.inference.voting.cells import principal_axes
from compjax.inference.voting.finding import joined
from compjax.inference.voting.learning.corpus import Corpus
from compjax.inference.voting.points.maps import (
    PointLook,
    Window,
    blocks_of,
    cells_of,
    details_of,
    within,
)
from compjax.inference.voting.points.shapes import Alignment, as_pairs
from compjax.inference.voting.ridge import Moments, Ridge, block_gains, solve, unit

_AXES, _WHITENING, _FRAMES_FOR_AXES = 64, 0.25, 8
_PENALTIES = (0.2, 1.0, 5.0, 20.0)  # Frames of one rig bear the first, and birds need more.
_NEAR_SHARE, _NEAR_WIDTH = 0.5, 1.5  # Of the cells learned from, and in bumps.
_CELLS_TO_A_WORD, _ROUNDS = 10, 3
_WORDS_NEAR = 8.0  # The odds in favour of a cell on a point, for being a word.


class Kernel(NamedTuple):
    """What makes two cells alike, and how finely a point is placed.

    Attributes:
        weights: Of the detail at each level, the content, its ring, and the place.
        bump: The deviation of a point's bump, in cells.
    """

    weights: tuple[float, ...]
    sharpness: float
    bump: float


BY_DETAIL = Kernel((1.0, 1.0, 1.0, 0.3, 0.3, 0.6), 1.5, 1.0)
BY_BOTH = Kernel((0.8, 0.6, 0.4, 0.9, 0.4, 0.5), 1.5, 1.0)
BY_TOKENS = Kernel((0.1, 0.1, 0.1, 2.0, 0.3, 0.1), 2.5, 1.6)  # For objects that all look different.


class Shown(NamedTuple):
    """Frames to learn from, with their pictures, and their points in their own units, or NaN."""

    picture: Int[np.ndarray, " frame"]
    poses: Alignment
    points: Complex[np.ndarray, "frame point"]


def learn_look(
    rng: np.random.Generator,
    corpus: Corpus,
    window: Window,
    kernel: Kernel,
    shown: Shown,
    n_words: int,
    n_cells: int,
) -> tuple[PointLook, float]:
    """The look with so many words, from about so many cells of some frames; and its loss.

    That is the squared error on held-out cells, as a share of that of saying nothing.
    """
    some = take(shown, np.sort(rng.permutation(len(shown.picture))[:_FRAMES_FOR_AXES]))
    cuts = [cut for *_, cut in _cuts(corpus, window, some)]
    details = [jax.device_get(details_of(pixels, float(window.edges))) for pixels, _ in cuts]
    rows = [
        np.concatenate([x.reshape(-1, x.shape[-1]) for x in level])
        for level in zip(*details, strict=True)
    ]
    bases = [principal_axes(x[:: len(x) // 4000 + 1], _AXES, _WHITENING) for x in rows]
    means, axes = jax.device_put(tuple(map(np.stack, zip(*bases, strict=True))))
    blocks = jax.eval_shape(blocks_of, *cuts[0], 1.0, means, axes)
    lengths = [x.shape[1] for x in blocks]
    gains = block_gains(lengths, kernel.weights, kernel.sharpness)

    each = n_cells // len(shown.picture) + 1
    cells, targets, folds = joined(
        list(_examples(rng, corpus, window, kernel.bump, shown, each, (means, axes)))
    )
    words = _words(rng, cells, 1 + _WORDS_NEAR * targets.max(axis=1), n_words, gains, lengths)
    ridge = Ridge.of(words, gains)
    moments = ridge.add(
        ridge.blank(corpus.folds.count, targets.shape[1]),
        cells,
        targets,
        np.ones(len(cells)),
        folds,
    )
    solved, loss = _best_solution(moments)
    look = PointLook(
        window, means, axes, ridge.words, ridge.gains, jax.device_put(ridge.readouts(solved))
    )
    return look, 1 + loss / float(np.sum(targets**2) + 1e-9)


def _words(
    rng: np.random.Generator,
    cells: np.ndarray,
    odds: np.ndarray,
    count: int,
    gains: np.ndarray,
    lengths: list[int],
) -> Any:
    """A few rounds of k-means, so that a word is no one object's, and can be held out with none."""
    sample = cells[rng.choice(len(cells), _CELLS_TO_A_WORD * count, p=odds / odds.sum())]
    words = sample[:count]
    for _ in range(_ROUNDS):
        words = _recentred(sample, words, gains, tuple(np.cumsum(lengths)[:-1].tolist()))
    return words


@partial(jax.jit, static_argnames="cuts")
def _recentred(cells: Array, words: Array, gains: Array, cuts: tuple[int, ...]) -> Array:
    nearest = einsum("cf,wf->cw", cells, words * gains[None]).argmax(axis=1)
    sums = jax.ops.segment_sum(cells, nearest, len(words)) + 1e-3 * words
    return jnp.hstack([unit(x) for x in jnp.split(sums, cuts, axis=1)])


def _best_solution(moments: Moments) -> tuple[np.ndarray, float]:
    """Raise the penalty while the held-out loss falls. A lone fold cannot tell."""
    best: Any = None, np.inf
    for penalty in _PENALTIES if len(moments.gram) > 1 else _PENALTIES[1:2]:
        solved = solve(moments, penalty)
        if (loss := moments.loss(solved[:-1])) > best[1]:
            break
        best = solved, loss
    return best


def _cuts(
    corpus: Corpus, window: Window, shown: Shown
) -> Iterator[tuple[int, Alignment, np.ndarray, Any]]:
    for index in np.argsort(shown.picture, kind="stable"):
        picture, pose = int(shown.picture[index]), take(shown.poses, [index])
        yield picture, pose, shown.points[index], window.cut(corpus.scene(picture), pose)


def _examples(
    rng: np.random.Generator,
    corpus: Corpus,
    window: Window,
    bump: float,
    shown: Shown,
    count: int,
    basis: Sequence[Array],
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """From each frame, some cells with their targets and folds. Half of them are near a point."""
    own = window.places
    for picture, pose, points, cut in _cuts(corpus, window, shown):
        cells = cells_of(*cut, float(window.edges), *basis)
        squares = np.nan_to_num(np.abs(own[:, None] - points) / (bump * window.cell), nan=99) ** 2
        places, cell = pose.in_picture(own)[0], abs(pose.factor[0]) * window.cell
        near = np.exp(-squares.min(axis=1) / (2 * _NEAR_WIDTH**2))
        usable = within(corpus.scene(picture), places, cell)
        usable &= (near > 0.1) | ~corpus.marks[picture].ignores(
            centered(as_pairs(places), np.ones(2))
        )
        chances = usable * (
            _NEAR_SHARE * near / max(near.sum(), 1) + (1 - _NEAR_SHARE) / max(usable.sum(), 1)
        )
        kept = rng.random(len(own)) < count * chances
        fold = corpus.folds.at(picture, as_pairs(pose.center))
        yield (
            np.asarray(cells)[kept],
            np.exp(-squares[kept] / 2, dtype="f"),
            fold.repeat(kept.sum()),
        )
