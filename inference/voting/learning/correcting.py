"""Learning corrections: the least change under which marked candidates fall on their own side."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import nnls

from compjax.core.boxes import best_matches, overlapping
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.inference.voting.corrections import Corrections, Looks, compressed, kernel
from compjax.inference.voting.finding import joined
from compjax.inference.voting.looks import Look
from compjax.inference.voting.marks import Marks
from compjax.inference.voting.parsing import rejected
from compjax.inference.voting.voter import Search, Voter, looks_in, search

PROPOSED = 0.3  # The overlap from which a missed object has a candidate.
_SAME, _APART = 0.5, 0.15  # The overlaps of a box with its own candidate, and with other things.
# In compressed log-odds: the least that a missed object must reach, and where a rejected one goes.
_MISSED, _REJECTED = 2.0, -3.0
_MAY_LOSE, _KEPT = 1.0, 1.0  # One that was found and marked may lose so much, if it keeps so much.
_SLACK = 0.15  # On the kernel's diagonal, since one mistake may be like no other.
_WIDTH = 4.0  # Of the kernel: a squared distance, over the variance among the likely candidates.
_LIKELY, _FEWEST_LIKELY = -1.0, 12
_LEAST_VARIANCE, _LEAST_COLOR_VARIANCE = 0.01, 0.001
_COLOR_SHARE = 0.1
_MOST_WORDS = 1024


class Marked(NamedTuple):
    """An uncorrected search of a picture, the looks of its candidates, and the picture's marks.

    Attributes:
        classes: The index of each box's class; or -1, if the voter has no such class.
        is_new: Whether each box was drawn after the voter was fitted.
    """

    found: Search
    looks: Looks
    boxes: Float[np.ndarray, "box 4"]
    classes: Int[np.ndarray, " box"]
    is_new: Bool[np.ndarray, " box"]
    unlike: Float[np.ndarray, "other 4"]


class Verdicts(NamedTuple):
    """What a user has said of some candidates.

    Attributes:
        signs: 1 for an object, and -1 for anything else.
        gaps: How far the compressed log-odds must move that way. Below 0, they may move back.
        renamings: What must be added to what a look says of the classes.
        likely: The looks of all the picture's likely candidates, which set the kernel's width.
    """

    looks: Looks
    signs: Float[np.ndarray, " verdict"]
    gaps: Float[np.ndarray, " verdict"]
    renamings: Float[np.ndarray, "verdict class"]
    likely: Looks


def with_corrections(voter: Voter, pictures: Sequence[np.ndarray], marks: Sequence[Marks]) -> Voter:
    """A voter, corrected by the marks that it was fitted to."""
    verdicts = []
    for picture, own in zip(pictures, marks, strict=True):
        if len(own.boxes) + len(own.unlike):
            found = search(voter, picture, [Pose(1.0, 0.0, False)])
            boxes = own.boxes, own.classes, np.zeros(len(own.boxes), bool), own.unlike
            verdicts.append(verdicts_on(Marked(found, looks_in(voter, found), *boxes)))
    return replace(voter, corrections=fit_corrections(voter.look, verdicts))


def verdicts_on(marked: Marked) -> Verdicts:
    """Those of one picture. A mark at which there is no candidate has nothing to correct."""
    candidates, log_odds = marked.found.candidates, marked.found.log_odds
    # What was found with a wrong box says nothing of whether its look is wanted.
    is_apart = best_matches(marked.boxes, candidates.boxes[log_odds > 0])[1] < _APART
    is_missed = marked.is_new & is_apart
    box, own, overlap = overlapping(marked.boxes, candidates.boxes, PROPOSED)
    is_pair = ((overlap > _SAME) | is_missed[box]) & (marked.classes[box] >= 0)
    box, own = _likeliest(box[is_pair], own[is_pair], log_odds)
    other = _likeliest(*rejected(marked.unlike, candidates.boxes), log_odds)[1]
    other = np.setdiff1d(other, own)

    now = compressed(log_odds)
    to_find = np.maximum(_MISSED, (_MISSED - now[own]) / 2) - now[own]
    rises = np.where(is_missed[box], to_find, (_KEPT - now[own]).clip(-_MAY_LOSE, 0))
    said, wanted = candidates.classes[own], marked.classes[box]
    renamings = (np.eye(said.shape[1])[wanted] - said) * (said.argmax(axis=1) != wanted)[:, None]
    likely = np.argsort(-log_odds)[: max(np.sum(log_odds > _LIKELY), _FEWEST_LIKELY)]
    if len(missed := own[is_missed[box]]):  # Or the kernel would be too narrow to reach their like.
        likely = np.append(likely, np.resize(missed, len(likely) // 4))
    return Verdicts(
        looks=take(marked.looks, np.append(own, other)),
        signs=np.repeat([1.0, -1.0], [len(own), len(other)]),
        gaps=np.append(rises, now[other] - _REJECTED),
        renamings=np.pad(renamings, [(0, len(other)), (0, 0)]),
        likely=take(marked.looks, likely),
    )


def fit_corrections(look: Look, each: Sequence[Verdicts]) -> Corrections | None:
    """The smoothest corrections that obey the verdicts on some pictures; None if none is needed.

    It is the dual of a support vector machine whose offsets are the present log-odds.
    """
    *verdicts, likely = joined(list(each))
    urgency = verdicts[2] + np.abs(verdicts[3]).sum(axis=1)
    looks, signs, gaps, renamings = take(verdicts, np.sort(np.argsort(-urgency)[:_MOST_WORDS]))
    if not ((gaps > 0).any() or renamings.any()):
        return None
    words, gains = np.hstack(looks), _gains(look, likely)
    gram = kernel(words, words, gains) + _SLACK * np.eye(len(words))
    root = np.linalg.cholesky(gram * signs * signs[:, None])
    shifts = signs * nnls(root.T, np.linalg.solve(root, gaps), maxiter=50 * len(gaps))[0]
    readouts, named = np.column_stack([shifts, renamings]), signs > 0
    readouts[named, 1:] = np.linalg.solve(gram[np.ix_(named, named)], renamings[named])
    used = readouts.any(axis=1)
    return Corrections(words[used], gains, readouts[used].astype(np.float32))


def _likeliest(marks: np.ndarray, candidates: np.ndarray, log_odds: np.ndarray) -> tuple:
    """Of some pairs, each mark with the likeliest of its candidates."""
    order = np.argsort(-log_odds[candidates], kind="stable")
    return take((marks, candidates), order[np.unique(marks[order], return_index=True)[1]])


def _gains(look: Look, likely: Looks) -> Float[np.ndarray, " feature"]:
    """Each block counts about as it does in the score, in units of its variance among objects."""
    lengths = [x.shape[1] for x in likely]
    shares = np.sqrt(np.asarray(look.gains)[0, np.cumsum(lengths[:-1]) - 1])
    shares = np.append((1 - _COLOR_SHARE) * shares / shares.sum(), _COLOR_SHARE)
    floors = [_LEAST_VARIANCE] * (len(likely) - 1) + [_LEAST_COLOR_VARIANCE]
    variances = np.add([x.var(axis=0).sum() for x in likely], floors)
    return np.repeat(shares / (_WIDTH * variances), lengths).astype(np.float32)
