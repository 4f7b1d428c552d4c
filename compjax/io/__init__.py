"""Files in and out: pictures, stacks of arrays and models."""

from compjax.io.annotations import Annotations, LabelledPictures, read_annotations
from compjax.io.pictures import read_image
from compjax.io.sources import NamedImages, read_images

__all__ = [
    "Annotations",
    "LabelledPictures",
    "NamedImages",
    "read_annotations",
    "read_image",
    "read_images",
]
