"""Refusing a detector that has learned nothing, with the likeliest reason."""

import warnings
from collections.abc import Sequence

import numpy as np

from compjax.core.boxes import best_matches, sides
from compjax.inference.fit import FitWarning
from compjax.inference.voting.marks import Marks
from compjax.models.detector.model import Detector

_ENOUGH_MARKS = 5  # If so many are all missed when held out, they have nothing in common.
_HOPELESS = 0.05  # An average precision.
_PICTURES_TRIED = 3
_SMALL = 8


def check_learned(
    model: Detector, pictures: Sequence[np.ndarray], marks: Sequence[Marks], exhaustive: bool
) -> None:
    """Raise a `ValueError` if a model finds none of its marks, held out or even once seen."""
    quality, marked = (
        model.quality,
        [(x, y) for x, y in zip(pictures, marks, strict=True) if len(y.boxes)],
    )
    if quality.held_out and quality.recall > 0:
        return

    def finds_one(picture: np.ndarray, own: Marks) -> bool:
        found = np.reshape([x.box for x in model.parse(picture).objects], (-1, 4))
        return bool(best_matches(own.boxes, found)[1].max() > 0.3)

    is_flat = all(_is_flat(picture, box) for picture, own in marked for box in own.boxes)
    is_hopeless = quality.n_marks >= _ENOUGH_MARKS and (quality.average_precision or 0) < _HOPELESS
    if not (is_flat or is_hopeless) and any(finds_one(*x) for x in marked[:_PICTURES_TRIED]):
        if quality.held_out:
            message = f"none of the {quality.n_marks} marks is found from the others"
            warnings.warn(f"{message}, so do not trust the model; mark more", FitWarning, 3)
        return
    if is_flat:
        cause = "the pictures are blank in and around the boxes"
    elif np.median(np.concatenate([sides(x.boxes) for x in marks])) < _SMALL:
        cause = f"most boxes are under {_SMALL} pixels a side, and show too little"
    else:
        cause = "nothing tells what is in the boxes from the rest of the pictures"
    advice = "Check that each box is top, left, height and width"
    advice += ", and pass exhaustive=False if some objects have no box" * exhaustive
    raise ValueError(f"the model cannot find its own examples: {cause}. {advice}")


def _is_flat(picture: np.ndarray, box: np.ndarray) -> bool:
    first, last = (box[:2] - 2).clip(0).astype(int), (box[:2] + box[2:] + 3).astype(int)
    return not np.ptp(picture[*map(slice, first, last)], axis=(0, 1)).any()
