"""What a caller may ask of a search by the detector or the landmarks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from compjax.core.images import Picture, check_picture
from compjax.core.poses import Pose
from compjax.io.validation import whole_number
from compjax.scenes.chart.lattice import Rotations, searched_poses

_ANY_STEP = 30  # Degrees between the views for any rotation. The words bear half of that.


def checked_limits(threshold: float, n_objects: int | None) -> int | None:
    """The number of objects, if it and the threshold are usable."""
    if not math.isfinite(threshold):
        raise ValueError(f"threshold must be a finite number, not {threshold}")
    return None if n_objects is None else whole_number("n_objects", n_objects, 0)


def checked_search(
    model: Any,
    image: Picture,
    scales: Sequence[float] | None,
    rotations: Rotations | None,
    mirror: bool | None,
) -> tuple[np.ndarray, list[Pose]]:
    """A picture's pixels; and the views that were asked for, less the turns that a model knows."""
    picture, scales = check_picture(
        filled(image), (1.0,) if scales is None else scales, channels="color"
    )
    if isinstance(rotations, str) and rotations == "any":
        rotations = range(0, 360, _ANY_STEP)
    asked = searched_poses(
        scales, (0,) if rotations is None else rotations, bool(mirror) and not model.mirror
    )

    def is_learned(angle: float) -> bool:
        return isinstance(model.rotations, str) or angle % 360 in np.mod(model.rotations, 360)

    return picture, [x._replace(rotation=0.0) if is_learned(x.rotation) else x for x in asked]


def filled(image: Any) -> Any:
    """A picture whose masked pixels, if it has any, have its usual colour, and so show nothing."""
    if not np.ma.isMaskedArray(image):
        return image
    usual = np.ma.filled(np.ma.median(image, axis=(0, 1)), 0)
    return np.where(np.ma.getmaskarray(image), usual, image.data).astype(image.dtype)
