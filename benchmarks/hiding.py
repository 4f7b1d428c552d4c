"""Faces by how much of them is hidden, and a detector that has no model of hiding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from unittest import mock

import numpy as np
from common import pooled, report
from judging import Judged, mean_precision
from marked import Marked

from compjax.scenes import Parse

# By the values of `occlusion`: 1 is some, and 2 is an inner part.
LEVELS = {"clear": [0], "slightly hidden": [1], "much hidden": [2], "hidden": [1, 2]}


@contextmanager
def without_hiding() -> Iterator[None]:
    """No cell is taken to be hidden, and no copy in training is covered."""
    with (
        mock.patch("compjax.inference.voting.odds.P_HIDDEN", 0.0),
        mock.patch("compjax.inference.voting.learning.lessons._COVERED", 0.0),
    ):
        yield


def report_levels(
    name: str, test: Marked, parses: Sequence[Parse], pictures: Sequence[Judged]
) -> None:
    """At each level, hits on the other faces are ignored, and all false alarms count."""
    for level, values in LEVELS.items():
        own, recalls, shares = [], [], []
        for rows, parse, picture in zip(test.rows, parses, pictures, strict=True):
            scores, labels, matches, truth = picture
            wanted = np.isin([int(row["occlusion"]) for row in rows], values)
            hit = (matches >= 0) & wanted[matches]
            counts, found = hit | (matches < 0), hit & (scores > 0)
            own.append(Judged(scores[counts], labels[counts], matches[counts], truth[wanted]))
            recalls.append((found.sum(), wanted.sum()))
            visible = np.array([node.visible for node in parse.objects])
            shares.append((visible[found].sum(), found.sum()))
        report(f"{name}, {level}", own, mean_precision)
        report(f"{name}, {level}: recall", recalls, pooled)
        report(f"{name}, {level}: visible", shares, pooled)
