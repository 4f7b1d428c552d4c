"""Teaching a detector a mark at a time. Most marks correct the last fit, and few need a new one."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from compjax.core.boxes import best_matches
from compjax.core.images import ImageError
from compjax.inference.voting.corrections import Corrections, Looks
from compjax.inference.voting.learning.correcting import (
    PROPOSED,
    Marked,
    Verdicts,
    fit_corrections,
    verdicts_on,
)
from compjax.inference.voting.parsing import as_parse, most_doubtful
from compjax.inference.voting.voter import Search, corrected, looks_in
from compjax.models.detector.model import Detector
from compjax.models.detector.training import fit_detector
from compjax.scenes import Node, Parse

Box = tuple[float, float, float, float]
Searcher = Callable[[Detector, int], tuple[Search, Looks]]

_FIRST_MARKS = 3  # So many of each class go into a fit, since they settle its sizes and poses.
_TOO_MANY_UNPROPOSED = 2
_FITS_KEPT, _SEARCHES_KEPT = 8, 16  # A search of a usual picture holds about 15 MB.


class Mark(NamedTuple):
    """A box in the picture of that index. It holds an object of a class, or with None, none."""

    picture: int
    box: Box
    label: str | None


Marks = tuple[Mark, ...]


def objects_in(marks: Marks, picture: int) -> list[Mark]:
    """The marks of a picture's objects, in the order in which they were made."""
    return [x for x in marks if x.picture == picture and x.label is not None]


def others_in(marks: Marks, picture: int) -> list[Mark]:
    """Likewise, those of the things that are no objects."""
    return [x for x in marks if x.picture == picture and x.label is None]


def boxes_of(marks: Sequence[Mark]) -> Float[np.ndarray, "mark 4"]:
    """Some marks as an array."""
    return np.reshape([x.box for x in marks], (-1, 4))


class Fit:
    """A detector that was fitted to some objects, and what it makes of further marks."""

    def __init__(self, marks: Marks, detector: Detector, search: Searcher) -> None:
        self.marks, self._detector = frozenset(marks), detector
        self._searched = partial(search, self._detector)
        # By picture: its marks, their verdicts, and how many new boxes have no candidate.
        self._judged: dict[int, tuple[Marks, Verdicts, int]] = {}

    def is_outgrown(self, marks: Marks) -> bool:
        """Whether corrections cannot take in some marks: they move no box, and make no class."""
        fitted, wanted = (
            Counter(x.label for x in own if x.label is not None) for own in (self.marks, marks)
        )
        if any(fitted[label] < min(count, _FIRST_MARKS) for label, count in wanted.items()):
            return True
        try:
            return sum(count for _, count in self._judge(marks)) >= _TOO_MANY_UNPROPOSED
        except ImageError:  # Such as a grey picture, for a fit that has seen only colour.
            return True

    def model(self, marks: Marks) -> Detector:
        """The detector, corrected by some marks."""
        voter = replace(self._detector.voter, corrections=self._corrections(marks))
        return replace(self._detector, voter=voter)

    def parse(self, marks: Marks, index: int, n_doubtful: int = 0) -> tuple[Parse, list[Node]]:
        """A picture's objects, with the marked ones first; and the most doubtful candidates."""
        voter, own = self.model(marks).voter, objects_in(marks, index)
        found, kinds = corrected(voter, *self._searched(index)), self._detector.kinds
        like, unlike = boxes_of(own), boxes_of(others_in(marks, index))
        parse = as_parse(voter, found, kinds, 0.0, None, like, unlike)
        named = (replace(x, kind=str(y.label)) for x, y in zip(parse.objects, own, strict=False))
        parse = replace(parse, objects=(*named, *parse.objects[len(own) :]))
        return parse, most_doubtful(voter, found, kinds, like, unlike, n_doubtful)

    def _corrections(self, marks: Marks) -> Corrections | None:
        return fit_corrections(self._detector.voter.look, [x for x, _ in self._judge(marks)])

    def _judge(self, marks: Marks) -> list[tuple[Verdicts, int]]:
        indices = sorted({x.picture for x in marks})
        for index in indices:
            own = tuple(x for x in marks if x.picture == index)
            if index not in self._judged or self._judged[index][0] != own:
                self._judged[index] = own, *self._judge_picture(own, index)
        return [self._judged[index][1:] for index in indices]

    def _judge_picture(self, marks: Marks, index: int) -> tuple[Verdicts, int]:
        (found, looks), own = self._searched(index), objects_in(marks, index)
        numbers = {kind: number for number, kind in enumerate(self._detector.kinds)}
        classes = np.array([numbers.get(str(x.label), -1) for x in own], int)
        boxes, is_new = boxes_of(own), np.array([x not in self.marks for x in own], bool)
        marked = Marked(found, looks, boxes, classes, is_new, boxes_of(others_in(marks, index)))
        overlap = best_matches(boxes[is_new], found.candidates.boxes)[1]
        return verdicts_on(marked), int(np.sum(overlap <= PROPOSED))


class Teacher:
    """The last few fits to some pictures, so that taking a mark back brings its result back."""

    def __init__(self, key: PRNGKeyArray, pictures: Sequence[np.ndarray], **options: Any) -> None:
        self._key, self._pictures, self._options = key, pictures, options
        self._fits: list[Fit] = []
        self._search = lru_cache(_SEARCHES_KEPT)(partial(_searched, pictures))

    def best(self, marks: Marks) -> Fit | None:
        """Of the fits that have learned from no other marks than these, that with the most."""
        usable = (x for x in self._fits if x.marks.issubset(marks))
        return max(usable, key=lambda x: len(x.marks), default=None)

    def must_fit(self, marks: Marks, afresh: bool = False) -> bool:
        """Whether some marks need a new fit. With `afresh`, no object may be left out of it."""
        if not (n_objects := sum(x.label is not None for x in marks)):
            return False
        fit = self.best(marks)
        return fit is None or (len(fit.marks) < n_objects and (afresh or fit.is_outgrown(marks)))

    def fit(self, marks: Marks) -> None:
        """Learn afresh from the marked objects. What was rejected only ever corrects a fit."""
        marks = tuple(x for x in marks if x.label is not None)
        indices = sorted({x.picture for x in marks})
        objects = [objects_in(marks, index) for index in indices]
        try:
            detector: Any = fit_detector(
                self._key,
                [self._pictures[index] for index in indices],
                boxes=list(map(boxes_of, objects)),
                labels=[[str(x.label) for x in own] for own in objects],
                exhaustive=False,
                progress=False,
                **self._options,
            )
        except ImageError as error:
            raise ImageError(indices[error.index], error.cause) from None
        self._fits = [*self._fits[1 - _FITS_KEPT :], Fit(marks, detector, self._search)]


def _searched(pictures: Sequence[np.ndarray], model: Detector, index: int) -> tuple[Search, Looks]:
    picture = pictures[index]
    try:
        found = model._search(picture, None, None, None)
    except ValueError as error:
        raise ImageError(index, str(error)) from None
    return found, looks_in(model.voter, found)
