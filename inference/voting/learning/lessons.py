"""What frames teach a look, and the look that is fitted to them."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from compjax.core.boxes import best_matches, centered, centers, turned_sizes
from compjax.core.chunking import in_batches
from compjax.core.mipmap import Frames, grid
from compjax.inference.voting.cells import principal_axes
from compjax.inference.voting.learning.corpus import Corpus
from compjax.inference.voting.looks import (
    BATCH,
    INNER,
    SIDE,
    Look,
    Sight,
    blocks_of,
    frames_of,
    standardised,
)
from compjax.inference.voting.marks import Marks, Poses
from compjax.inference.voting.ridge import Ridge, block_gains, solve

_WRONG, _RIGHT = 0.35, 0.75  # The overlaps between which the score should rise from 0 to 1.
_MOVABLE, _NAMABLE = 0.3, 0.45  # Those from which a frame teaches the box, and the class.
_COVERED = 0.25  # The share of the copies of which something hides a part.
_CLOSE_CHANNELS, _CLOSE_WHITENING = 96, 0.3
# For the score, the box and the class: the weight of each of `blocks_of`; and the penalty.
_WITH_TOKENS = (
    (0.3, 0.7, 1.0, 0.25, 0.15, 0.4, 0.2, 0.05, 1.2, 1.0, 0.25),
    (0.0, 0.0, 1.0, 0.5, 0.0, 0.4, 0.2, 0.0, 0.0, 1.0, 0.5),
    (1.0, 0.05, 0.0, 0.0, 0.15, 0.05, 0.0, 0.0, 0.1, 0.0, 0.0),
)
_WITHOUT_TOKENS = (
    (0.1, 0.1, 0.3, 0.25, 0.05, 0.8, 0.6, 0.15),
    (0.0, 0.0, 0.3, 0.5, 0.0, 0.8, 0.6, 0.0),
    (0.7, 0.3, 0.2, 0.1, 0.3, 0.5, 0.5, 0.1),
)
_PENALTIES = (0.5, 0.5, 0.2)
_SHARPNESS = 1.0


class Lessons(NamedTuple):
    """What some frames should say.

    Attributes:
        overlap: Of each with its nearest mark.
        move: To that mark, in its own frame: the offset over its size, and the log-ratio of size.
        label: That mark's class.
        weight: How much it counts.
        whole: Whether nothing was put in front of it.
    """

    overlap: Float[np.ndarray, " frame"]
    move: Float[np.ndarray, "frame 4"]
    label: Int[np.ndarray, " frame"]
    weight: Float[np.ndarray, " frame"]
    fold: Int[np.ndarray, " frame"]
    whole: Bool[np.ndarray, " frame"]


def disturbed(rng: np.random.Generator, boxes: np.ndarray, spread: Any) -> np.ndarray:
    """Boxes that are a little off in place and size."""
    shift, stretch = rng.normal(0, 1, (2, len(boxes), 2)) * spread
    growth = rng.normal(0, 1, (len(boxes), 1)) * spread
    return centered(
        centers(boxes) + 0.8 * shift * boxes[:, 2:], boxes[:, 2:] * np.exp(stretch + growth)
    )


def posed(
    rng: np.random.Generator, boxes: np.ndarray, poses: Poses, n_upright: int, marks: Marks
) -> tuple[Frames, Lessons]:
    """The frames of some boxes, in random poses after the first `n_upright`; and their lessons."""
    turns = poses.draw(rng, len(boxes))
    turns[:n_upright] = np.eye(2)
    inverse = turns.swapaxes(1, 2)
    size = turned_sizes(boxes[:, 2:], inverse)
    match, overlap = best_matches(boxes, marks.boxes)
    truth = np.where(match[:, None] < 0, boxes, np.vstack([marks.boxes, np.ones(4)])[match])
    offset = np.einsum("nij,nj->ni", inverse, centers(truth) - centers(boxes)) / size
    move = np.hstack([offset, np.log(turned_sizes(truth[:, 2:], inverse) / size)])
    weight = np.where(marks.ignores(boxes) & (overlap < _MOVABLE), 0.0, 1.0)
    blank = np.zeros(len(boxes), int)
    lessons = Lessons(overlap, move, np.append(marks.classes, 0)[match], weight, blank, blank == 0)
    return frames_of(centered(centers(boxes), size), turns), lessons


def covers_for(
    rng: np.random.Generator, frames: Frames, size: np.ndarray, n_spared: int
) -> tuple[Frames, Bool[np.ndarray, "frame row column"]]:
    """Pieces from elsewhere in the picture, which hide up to half of some of the frames."""
    count = len(frames.center)
    angle, depth = rng.uniform(0, 2 * np.pi, count), rng.uniform(0, 0.3 * INNER, count)
    along = np.column_stack([np.sin(angle), np.cos(angle)]) @ grid(SIDE).T
    chosen = (rng.random(count) < _COVERED) & (np.arange(count) >= n_spared)
    hidden = (along > depth[:, None]) & chosen[:, None]
    return Frames(rng.random((count, 2)) * size, frames.matrix), hidden.reshape(count, SIDE, SIDE)


def fit_look(rng: np.random.Generator, corpus: Corpus, sight: Sight, lessons: Lessons) -> Look:
    """The look for some frames of a corpus."""
    n_folds, n_classes, edges = corpus.folds.count, len(corpus.sizes.usual), corpus.edges
    n_words = corpus.effort.words
    close: Any = None, None
    if sight.close is not None:
        tokens = np.asarray(sight.close).reshape(-1, sight.close.shape[-1])
        close = principal_axes(
            tokens[:: len(tokens) // 8000 + 1], _CLOSE_CHANNELS, _CLOSE_WHITENING
        )
    blocks = in_batches(lambda x: blocks_of(x, float(edges), *close), sight, BATCH)
    mean, lengths = np.hstack([x.mean(axis=0) for x in blocks]), [x.shape[1] for x in blocks]
    scales = np.ones_like(mean)
    if corpus.has_tokens:
        scales[: lengths[0]] /= np.linalg.norm(corpus.front.projection, axis=0) + 1e-12
    features = in_batches(lambda x: standardised(x, mean, scales), blocks, BATCH)

    overlap, count = lessons.overlap, len(features)
    named = overlap > _NAMABLE
    rarity = (named.sum() / np.bincount(lessons.label[named], minlength=n_classes).clip(1)) ** 0.5
    chances = lessons.weight * np.where(named, rarity[lessons.label], 0.7) + 1e-9
    words = features[
        np.resize(rng.choice(count, min(count, n_words), False, chances / chances.sum()), n_words)
    ]
    heads = (
        (((overlap - _WRONG) / (_RIGHT - _WRONG)).clip(0, 1)[:, None], 1),
        (lessons.move, overlap > _MOVABLE),
        (np.eye(n_classes)[lessons.label], named),
    )
    gains = np.stack(
        [
            block_gains(lengths, x[: len(lengths)], _SHARPNESS)
            for x in (_WITH_TOKENS if corpus.has_tokens else _WITHOUT_TOKENS)
        ]
    )
    readouts: list[np.ndarray] = []
    for own, (targets, taught), penalty in zip(gains, heads, _PENALTIES, strict=True):
        if len(readouts) == 2 and n_classes == 1:
            readouts.append(np.zeros_like(readouts[0]))
            continue
        ridge = Ridge.of(words, own)
        moments = ridge.blank(n_folds, targets.shape[1])
        ridge.add(moments, features, targets, lessons.weight * taught, lessons.fold)
        readouts.append(ridge.readouts(solve(moments, penalty)))
    return Look(
        *jax.device_put((mean, scales, words, gains, np.concatenate(readouts, axis=-1), *close))
    )
