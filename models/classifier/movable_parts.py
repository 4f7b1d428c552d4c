"""Classes as grids of movable parts. Files of format 1 hold these; nothing fits them now."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import numpy as np
from jaxtyping import Float
from PIL import Image

from compjax.core.images import Images, as_grey
from compjax.inference.scenes.crops import score_crops
from compjax.io.schema import check_shapes
from compjax.io.storage import storable
from compjax.scenes import Grammar

_AT_ONCE = 1024  # Images, which bounds the memory.


@storable("movable_parts")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class MovableParts:
    """A grammar whose objects are the classes, called "0", "1" and so on.

    Attributes:
        grammar: Each class names a terminal for each square of a grid.
        size: The size to which images are resampled.
    """

    grammar: Grammar
    size: tuple[int, ...] = field(metadata={"static": True})

    def log_ratio(self, images: Images) -> Float[np.ndarray, "image class"]:
        """The score of each class's best parse at the middle of each image."""
        grey, front, rows = as_grey(images), self.grammar.front_end, []
        assert front is not None
        for start in range(0, len(grey), _AT_ONCE):
            cells = front(_framed(grey[start : start + _AT_ONCE], self.size, front.stride))
            scores = score_crops(self.grammar, cells)
            rows.append(np.column_stack([scores[name] for name in sorted(scores, key=int)]))
        return np.concatenate(rows)

    def _check_stored(self) -> None:
        check_shapes(self, size=(2,))


def _framed(
    images: Sequence[np.ndarray], size: tuple[int, ...], stride: int
) -> Float[np.ndarray, "image row column"]:
    """Images at `size`, with a margin of one cell for the parts to move into."""
    resized = []
    for image in images:
        values = np.asarray(image, np.float64) - float(image.min())
        picture = Image.fromarray((values / (values.max() or 1)).astype(np.float32))
        resized.append(np.asarray(picture.resize((size[1], size[0]), Image.Resampling.BILINEAR)))
    margin = (stride, stride)
    return np.pad(np.stack(resized), [(0, 0), margin, margin], mode="edge")
