"""Getting checked pictures into the few shapes that the engine is compiled for."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.images import Images, as_rgb, check_images
from compjax.templates import TemplateMixture


def as_batches(
    pictures: Images, viewer: TemplateMixture
) -> Iterator[tuple[Int[np.ndarray, " picture"], Float[Array, "picture row column channel"]]]:
    """The positions of the pictures of each size, and those pictures as floats, checked."""
    checked: Any = check_images(pictures, 2, viewer.image_channels)
    if isinstance(pictures, jax.Array):  # It stays on its devices.
        checked = pictures.reshape(checked.shape)
    if not isinstance(checked, list):
        yield np.arange(len(checked)), as_floats(checked, viewer)
        return
    by_shape = defaultdict(list)
    for index, picture in enumerate(checked):
        by_shape[picture.shape].append(index)
    for own in by_shape.values():
        yield np.array(own), as_floats(np.stack([checked[index] for index in own]), viewer)


def as_floats(stack: Any, viewer: TemplateMixture) -> Any:
    """A checked batch in JAX's type of float, and in grey or in colour as a front end takes it."""
    channels, dtype = stack.shape[-1], jnp.result_type(float)
    if viewer.front_end is None and channels != viewer.channels:
        raise ValueError(f"the picture has {channels} channels, not {viewer.channels}")
    if viewer.front_end and viewer.front_end.color:
        stack = as_rgb(stack)
    if isinstance(stack, np.ndarray) and stack.itemsize >= 4 and stack.dtype != dtype:
        # A large offset or gain would not survive the change of type.
        stack = stack - stack[:, :1, :1, :1].astype(np.float64)
        largest = np.maximum(
            stack.max((1, 2, 3), keepdims=True), -stack.min((1, 2, 3), keepdims=True)
        )
        stack /= np.where(largest > 0, largest, 1)
    if viewer.front_end and not viewer.front_end.color and channels > 1:
        stack = stack.mean(axis=-1, keepdims=True, dtype=dtype)
    return stack.astype(dtype, copy=False)
