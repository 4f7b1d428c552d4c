"""What an object looks like in one frame: its colours and its outline, band by band."""

import numpy as np
from jaxtyping import Float, Int

from compjax.core.mipmap import Frames, grid

_BANDS, _COLUMNS, _SAMPLES = 4, 2, 6  # And the samples along a band's height.
_SIDE = _BANDS * _SAMPLES
_STEPS = grid(_SIDE) / (_SIDE / 2)
_IN_ELLIPSE = np.square(_STEPS).sum(axis=1) < 1
_OUTSIDE = 0.05  # What a sample beyond the outline counts.

LENGTH = _BANDS * (6 + 2 * _COLUMNS) + 2


def likenesses(
    picture: Float[np.ndarray, "row column channel"],
    frames: Frames,
    masks: Int[np.ndarray, "row column"] | None = None,
) -> Float[np.ndarray, "object feature"]:
    """The features of the objects that reach a step to each side in some frames.

    In `masks`, k marks the kth object. Without them an object is the ellipse in its frame.
    """
    count = len(frames.center)
    rows, columns = np.moveaxis(
        np.clip(frames.places(_STEPS), 0, np.subtract(picture.shape[:2], 1)).astype(int), -1, 0
    )
    channels = np.arange(3) % picture.shape[2]
    usual = picture[:: len(picture) // 48 + 1, :: picture.shape[1] // 48 + 1].astype(float)
    colors = (picture[rows, columns][..., channels] - usual.mean()) / (usual.std() or 1)
    colors = colors @ np.array([(1, 1, 1), (1, -1, 0), (1, 1, -2)]).T / 3
    inside = (
        np.broadcast_to(_IN_ELLIPSE, rows.shape)
        if masks is None
        else masks[rows, columns] == 1 + np.arange(count)[:, None]
    )

    blocks = count, _BANDS, _SAMPLES, _COLUMNS, _SIDE // _COLUMNS
    colors, weights = colors.reshape(*blocks, 3), (inside + _OUTSIDE).reshape(*blocks, 1)

    def mean(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        return np.sum(values * weights, axes, keepdims=True) / weights.sum(axes, keepdims=True)

    means = mean(colors, (2, 3, 4))
    deviations = np.sqrt(mean((colors - means) ** 2, (2, 3, 4)))
    outline, size = weights.mean(axis=(2, 4)), np.log(np.linalg.norm(frames.matrix, axis=1))
    features = means, deviations, mean(colors[..., :1], (2, 4)), outline, size
    return np.hstack([x.reshape(count, np.prod(x.shape[1:])) for x in features]).astype(np.float32)
