"""Boxes, labels, points and masks, from the files that labelling tools write."""

from compjax.io.annotations.labelled import LabelledPictures
from compjax.io.annotations.reading import read_annotations
from compjax.io.annotations.rows import Annotations

__all__ = ["Annotations", "LabelledPictures", "read_annotations"]
