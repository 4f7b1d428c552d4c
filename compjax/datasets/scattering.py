"""Making tidy images untidy, to see whether a method can put them back."""

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from scipy import ndimage

from compjax.core.compiling import stage
from compjax.core.poses import Pose
from compjax.io.conversion import as_images
from compjax.io.validation import check_key

_MOST_COLORS = 4


def scatter(
    key: PRNGKeyArray,
    images: Float[ArrayLike, "image row column"],
    *,
    shift: int = 4,
    rotation: float = 15.0,
    scale: float = 0.1,
    noise: float = 0.1,
) -> Float[np.ndarray, "image padded_row padded_column"]:
    """Give each image a random pose in a larger frame, then noise and a random gain and offset.

    Args:
        key: A JAX random key.
        images: A stack of grey images, with ink in 0..1 on a background of 0.
        shift: The most pixels to move along each axis; the frame grows by as many on each side.
        rotation: The most degrees to turn, either way.
        scale: The largest share by which to grow or shrink.
        noise: The standard deviation of the Gaussian noise that is added to the ink.

    Returns:
        The noisy images, each times a gain in 60..160 and plus an offset in 30..70.
    """
    check_key(key)
    images = np.asarray(as_images(images, channels=1), np.float32)
    if images.ndim != 3 or images.shape[2] <= _MOST_COLORS < min(images.shape[:2]):
        raise ValueError(
            f"images must be a stack of grey 2-D images, not of shape {images.shape}: "
            "a batch axis first, and no colour axis, with channels first or last"
        )
    size = np.array(images.shape[1:])
    frame = tuple(size + 2 * shift)
    draws, grain = jax.device_get(_random_numbers(key, shape=(len(images), *frame)))

    scattered = np.empty(grain.shape, np.float32)
    for index, (turn, growth, *move, gain, offset) in enumerate(draws):
        matrix = Pose(1 / (1 + scale * growth), -rotation * turn).matrix  # From frame to image.
        center = (np.array(frame) - 1) / 2 + shift * np.array(move)
        origin = (size - 1) / 2 - matrix @ center
        ink = ndimage.affine_transform(images[index], matrix, origin, frame, order=1)
        scattered[index] = (ink + noise * grain[index]) * (110 + 50 * gain) + 50 + 20 * offset
    return scattered


@stage("loops", static=("shape",))
def _random_numbers(key: PRNGKeyArray, shape: tuple[int, ...]) -> tuple[Array, Array]:
    pose_key, noise_key = jax.random.split(key)
    draws = jax.random.uniform(pose_key, (shape[0], 6), minval=-1)
    return draws, jax.random.normal(noise_key, shape)
