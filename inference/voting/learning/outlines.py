"""Learning outlines from masks, and where there are none, by EM on what is inside the boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.special import expit, logit

from compjax.core.boxes import best_matches, centered, overlapping, overlaps
from compjax.core.chunking import in_batches
from compjax.core.pytrees import take
from compjax.inference.voting.finding import Candidates
from compjax.inference.voting.learning.corpus import Corpus
from compjax.inference.voting.looks import INNER, SIDE, frames_of
from compjax.inference.voting.marks import Marks
from compjax.inference.voting.outlines import (
    DENSITY,
    POINTS,
    STEPS,
    Outlines,
    beliefs,
    ellipse,
    tightened,
)

_MOST_OBJECTS = 320
_PULLS, _NEAR, _LEAST_GAIN = (0.35, 0.65, 1.0), 0.25, 0.01
_ROUNDS = 4
_PENALTY = 0.003  # For each sample.
_ELLIPSES = 3  # A class's shape is the mean of its masks and of so many ellipses.


class _Sample(NamedTuple):
    """Some objects of a picture. `truth` is NaN without a mask; `others` marks their neighbours."""

    picture: int
    boxes: np.ndarray
    classes: np.ndarray
    truth: np.ndarray
    others: np.ndarray


def learn_outlines(rng: np.random.Generator, corpus: Corpus, n_classes: int) -> Outlines:
    """The shapes of the classes, and which tokens lie inside an object."""
    samples = list(_samples(rng, corpus))
    truth, classes = (
        np.concatenate([getattr(x, name) for x in samples]) for name in ("truth", "classes")
    )
    masked = ~np.isnan(truth[:, 0])
    sums = [np.sum(truth[masked & (classes == x)], axis=0) for x in range(n_classes)]
    counts = np.bincount(classes[masked], minlength=n_classes)[:, None]
    chances = ((sums + _ELLIPSES * expit(ellipse().ravel())) / (counts + _ELLIPSES)).reshape(
        -1, POINTS, POINTS
    )
    shapes = logit((chances + chances[:, :, ::-1]) / 2).astype(np.float32)
    outlines = Outlines(shapes, None)
    if corpus.scene(0).tokens is None:
        return outlines
    tokens = [_tokens(corpus, x) for x in samples]
    weights = [~x.others.ravel() for x in samples]
    gram: Any = sum((x * own[:, None]).T @ x for x, own in zip(tokens, weights, strict=True))
    gram += _PENALTY * sum(map(np.sum, weights)) * np.diag(np.append(np.ones(len(gram) - 1), 1e-3))
    for _ in range(1 if masked.all() else _ROUNDS):
        inside = [_inside(corpus, outlines, x).ravel() for x in samples]
        cross = sum(
            (own * (2 * y - 1)).astype("f") @ x
            for x, y, own in zip(tokens, inside, weights, strict=True)
        )
        outlines = Outlines(shapes, jnp.asarray(np.linalg.solve(gram, cross), np.float32))
    return outlines


def with_pull(outlines: Outlines, corpus: Corpus, candidates: Sequence[Candidates]) -> Outlines:
    """Outlines with the pull under which some held-out candidates overlap their marks most."""
    gains = []
    for index, (found, marks) in enumerate(zip(candidates, corpus.marks, strict=True)):
        match, overlap = best_matches(found.boxes, marks.boxes)
        near = np.flatnonzero(overlap > _NEAR)
        near = near[np.unique(match[near], return_index=True)[1]][:_MOST_OBJECTS]
        own, truth = take(found, near), marks.boxes[match[near]]
        moves = tightened(replace(outlines, pull=1.0), corpus.scene(index), own).boxes - own.boxes
        gains.append([overlaps(own.boxes + x * moves, truth) - overlap[near] for x in _PULLS])
    means = np.hstack(gains).sum(axis=1) / corpus.n_marks
    return replace(outlines, pull=_PULLS[means.argmax()] if means.max() > _LEAST_GAIN else 0.0)


def _inside(corpus: Corpus, outlines: Outlines, sample: _Sample) -> np.ndarray:
    """The E-step: the masks, or else the chance of being inside."""
    if not np.isnan(sample.truth).any():
        return sample.truth
    found = beliefs(outlines, corpus.scene(sample.picture), frames_of(sample.boxes), sample.classes)
    return np.where(np.isnan(sample.truth), expit(found.reshape(len(found), -1)), sample.truth)


def _tokens(corpus: Corpus, sample: _Sample) -> np.ndarray:
    scene: Any = corpus.scene(sample.picture)
    found = in_batches(
        lambda x: scene.sample(scene.tokens, x, SIDE, DENSITY), frames_of(sample.boxes), 32
    )
    return np.pad(found.reshape(-1, found.shape[-1]), [(0, 0), (0, 1)], constant_values=1)


def _samples(rng: np.random.Generator, corpus: Corpus) -> Iterator[_Sample]:
    for index, marks in enumerate(corpus.marks):
        count = -(-len(marks.boxes) * _MOST_OBJECTS // corpus.n_marks)
        if len(chosen := rng.permutation(len(marks.boxes))[:count]):
            truth, others = _masks(marks, chosen)
            yield _Sample(index, marks.boxes[chosen], marks.classes[chosen], truth, others)


def _masks(marks: Marks, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places = frames_of(marks.boxes[chosen]).places(STEPS * INNER)
    others, truth = np.zeros(places.shape[:2], bool), np.full(places.shape[:2], np.nan)
    others.flat[overlapping(centered(places.reshape(-1, 2), np.ones(2)), marks.boxes)[0]] = True
    others &= np.abs(STEPS).max(axis=1) > 0.5
    if marks.mask is not None:
        labels = marks.mask[
            *np.clip(places, 0, np.subtract(marks.mask.shape, 1)).astype(int).transpose(2, 0, 1)
        ]
        own = labels == chosen[:, None] + 1
        has_mask = own.any(axis=1)
        truth[has_mask], others[has_mask] = own[has_mask], ((labels > 0) & ~own)[has_mask]
    return truth, others
