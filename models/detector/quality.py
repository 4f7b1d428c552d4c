"""How well a detector does on the marks that it had not seen."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from compjax.inference.voting.learning.fitting import Fitted
from compjax.io.storage import storable
from compjax.models.metrics import ranked_precision


@storable("quality")
@dataclass(frozen=True)
class Quality:
    """Each mark is judged by what was learned without it, and if there are many, its picture.

    Attributes:
        n_marks: How many were judged.
        proposed: The share of them that had a candidate, however unlikely.
        recall: The share that were found with their class, at the default threshold.
        precision: The share of the objects found that were marked. It is None if none were found,
            or if the pictures hold unmarked objects.
        average_precision: The mean over the classes, at an overlap of one half; None likewise.
        held_out: False if there was only one mark, which was then judged on itself.
    """

    n_marks: int
    proposed: float
    recall: float
    precision: float | None
    average_precision: float | None
    held_out: bool

    @classmethod
    def of(cls, fitted: Fitted, exhaustive: bool) -> Self:
        """That of a fit's held-out candidates."""
        odds, rows = fitted.odds, []
        for candidates, match, counts, marks in fitted.outcomes:
            scores, said = (
                odds.of_classes(candidates, odds.of_objects(candidates)).max(axis=1),
                candidates.classes.argmax(axis=1),
            )
            rows.append([x[counts] for x in (scores, said, np.append(marks.classes, -1)[match])])
        scores, said, true = map(np.concatenate, zip(*rows, strict=True))
        sizes = np.bincount(np.concatenate([x.marks.classes for x in fitted.outcomes]))
        right, kept, count = said == true, scores > 0, int(sizes.sum())
        each = [
            ranked_precision(scores[said == x], right[said == x], n) for x, n in enumerate(sizes)
        ]
        precision = float(right[kept].mean()) if exhaustive and kept.any() else None
        average = float(np.mean(each)) if exhaustive else None
        found = float(np.sum(true >= 0) / count), float(np.sum(right & kept) / count)
        return cls(count, *found, precision, average, fitted.held_out)

    def __str__(self) -> str:
        if not self.held_out:
            return "one mark, so none to hold out"
        text = f"finds {round(self.recall * self.n_marks):,} of {self.n_marks:,} held-out marks"
        if self.precision is not None:
            text += f", precision {self.precision:.2f}"
        if self.average_precision is not None:
            text += f", average precision {self.average_precision:.2f}"
        return text
