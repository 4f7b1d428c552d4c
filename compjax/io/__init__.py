"""Files in and out: pictures, stacks of arrays, films and models."""

from compjax.io.annotations import Annotations, LabelledPictures, read_annotations
from compjax.io.pictures import read_image
from compjax.io.sources import NamedImages, read_images
from compjax.io.video import Frames, read_frames

__all__ = [
    "Annotations",
    "Frames",
    "LabelledPictures",
    "NamedImages",
    "read_annotations",
    "read_frames",
    "read_image",
    "read_images",
]
