"""A search's candidates as a parse: objects with outlines, probabilities and visible shares."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit

from compjax.core.boxes import best_matches, centers, overlapping, sides
from compjax.core.pytrees import take
from compjax.inference.scenes.ownership import owners
from compjax.inference.voting import hiding
from compjax.inference.voting.finding import SAME_OBJECT, Candidates, joined, second_look
from compjax.inference.voting.looks import STEPS
from compjax.inference.voting.outlines import claims
from compjax.inference.voting.voter import Search, Voter
from compjax.scenes import Count, Node, Parse

_LOOSELY_SAME = 0.3  # The overlap of a box that was drawn by hand with the model's own.
_ITS_OWN = 0.9  # That of a box that was copied from a parse.
_LEAST_RUNNER_UP = 0.02  # As a share of the probability of the likeliest class.
_SURE = 20.0  # The score of an object that the user has marked.


def as_parse(
    voter: Voter,
    found: Search,
    kinds: Sequence[str],
    threshold: float,
    n_objects: int | None,
    like: Float[np.ndarray, "box 4"],
    unlike: Float[np.ndarray, "other 4"],
    runners_up: bool = False,
) -> Parse:
    """The objects of a search.

    Args:
        voter: What searched.
        found: Its candidates.
        kinds: The name of each class.
        threshold: The least score of an object.
        n_objects: If it is given, so many of the best are taken, whatever they score.
        like: Boxes that are known to be objects. They come first.
        unlike: Boxes that are known not to be.
        runners_up: Whether a thing whose class is in doubt comes once for each class that passes.
    """
    scene, (candidates, log_odds) = found.scene, _unmarked(found, like, unlike)
    which, classes, scores = _readings(
        voter.odds.of_classes(candidates, log_odds), runners_up and n_objects is None
    )
    n_kept = np.sum(scores > threshold) if n_objects is None else max(n_objects - len(like), 0)
    which, classes, scores = take((which, classes, scores), slice(n_kept))
    chosen = take(candidates, which)
    if len(like):
        proposals, edges = (like, np.ones(len(like))), voter.votes.edges
        marked = second_look(voter.look, voter.cells, scene, proposals, found.zoom, edges)
        numbers, sure = -1 - np.arange(len(like)), np.full(len(like), _SURE)
        known = marked._replace(boxes=like), numbers, marked.classes.argmax(axis=1), sure
        chosen, which, classes, scores = joined([known, (chosen, which, classes, scores)])

    shape = int(scene.size[0]), int(scene.size[1])
    n_sure = len(scores) if n_objects else int(np.sum(scores > 0))
    labels, kept_shares = owners(
        shape, claims(voter.outlines, scene, chosen.boxes, classes), n_sure
    )
    _, first, same = np.unique(which, return_index=True, return_inverse=True)
    kept_shares = kept_shares[first][same]  # A thing does not hide itself under another name.
    visible = np.minimum(_unhidden(chosen, scene.size, voter.odds.p_hidden), kept_shares).clip(0, 1)
    visible *= voter.sizes.completeness(chosen.boxes, classes, shape)
    scales = sides(chosen.boxes) / np.sqrt(np.prod(voter.sizes.usual, axis=1))[classes]
    rows = zip(
        classes.tolist(),
        scores.tolist(),
        chosen.boxes,
        scales.tolist(),
        visible.tolist(),
        strict=True,
    )
    objects = tuple(_node(kinds[index], *rest) for index, *rest in rows)
    count = (
        voter.odds.count(log_odds, len(like))
        if n_objects is None
        else Count(float(len(objects)), len(objects), len(objects))
    )
    return Parse(
        objects, (), shape, float(scores[len(like) :].sum()), owners=labels, expected=count
    )


def most_doubtful(
    voter: Voter,
    found: Search,
    kinds: Sequence[str],
    like: Float[np.ndarray, "box 4"],
    unlike: Float[np.ndarray, "other 4"],
    count: int,
) -> list[Node]:
    """The unmarked candidates that are nearest to even odds, less other boxes for found objects."""
    candidates, log_odds = _unmarked(found, like, unlike)
    which, classes, scores = _readings(voter.odds.of_classes(candidates, log_odds), False)
    boxes = candidates.boxes[which]
    is_apart = (scores > 0) | (best_matches(boxes, boxes[scores > 0])[1] < _LOOSELY_SAME)
    order = np.argsort(np.abs(scores))
    chosen = order[is_apart[order]][:count]
    return [_node(kinds[classes[x]], float(scores[x]), boxes[x], 1.0, 1.0) for x in chosen]


def rejected(
    unlike: Float[np.ndarray, "other 4"], boxes: Float[np.ndarray, "candidate 4"]
) -> tuple[Int[np.ndarray, " pair"], Int[np.ndarray, " pair"]]:
    """The pairs of an unlike box and a candidate that it rules out.

    A box that is a candidate's own, as after a click, spares that candidate's neighbours.
    """
    other, own, overlap = overlapping(unlike, boxes, _LOOSELY_SAME)
    is_exact = np.isin(other, other[overlap > _ITS_OWN])
    return take((other, own), ~is_exact | (overlap > SAME_OBJECT))


def _unmarked(found: Search, like: np.ndarray, unlike: np.ndarray) -> tuple[Candidates, np.ndarray]:
    """The candidates of which the user has said nothing, and their log-odds."""
    unknown = best_matches(found.candidates.boxes, like)[1] < _LOOSELY_SAME
    unknown[rejected(unlike, found.candidates.boxes)[1]] = False
    return take((found.candidates, found.log_odds), unknown)


def _readings(
    scores: Float[np.ndarray, "candidate class"], runners_up: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The candidate, the class and the score of each way to read some candidates, best first."""
    is_reading = np.arange(scores.shape[1]) == scores.argmax(axis=1, keepdims=True)
    if runners_up:
        is_reading |= expit(scores) > _LEAST_RUNNER_UP * expit(scores.max(axis=1, keepdims=True))
    which, classes = np.nonzero(is_reading)
    order = np.argsort(-scores[is_reading], kind="stable")
    return which[order], classes[order], scores[is_reading][order]


def _node(kind: str, score: float, box: np.ndarray, scale: float, visible: float) -> Node:
    center, size = tuple((centers(box) - 0.5).tolist()), tuple(box[2:].tolist())
    probability = 1.0 if score == _SURE else float(expit(score))
    return Node(
        kind,
        score,
        tuple(box.tolist()),
        center,
        scale,
        {},
        probability=probability,
        size=size,
        visible=visible,
    )


def _unhidden(objects: Candidates, size: Int[np.ndarray, " 2"], p_hidden: float) -> np.ndarray:
    """The expected share of each one's cells in the picture that nothing covers."""
    places = centers(objects.boxes)[:, None] + STEPS * objects.boxes[:, None, 2:]
    weights = hiding.CELL_WEIGHTS * ((places > 0) & (places < size)).all(axis=-1) + 1e-9
    return np.average(hiding.p_seen(objects.cells, p_hidden), axis=1, weights=weights)
