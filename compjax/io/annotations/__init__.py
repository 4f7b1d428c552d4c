"""Boxes, labels and points, from the files that labelling tools write."""

from compjax.io.annotations.reading import read_annotations
from compjax.io.annotations.rows import Annotations, LabelledPictures

__all__ = ["Annotations", "LabelledPictures", "read_annotations"]
