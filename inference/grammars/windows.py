"""Windows of pictures' cells: cutting them out, and correlating templates with all of them."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from compjax.core.compiling import stage
from compjax.core.matching import correlation_maps


def cut_windows(
    cells: Float[np.ndarray, "picture row column channel"],
    picture: np.ndarray,
    corner: Int[np.ndarray, "window 2"],
    shape: Sequence[int],
) -> Float[np.ndarray, "window row column channel"]:
    """The windows of `shape` that begin at some corners of some pictures."""
    return np.moveaxis(sliding_window_view(cells, shape, axis=(1, 2))[picture, *corner.T], 1, -1)


@stage("arrays")
def window_correlations(
    templates: Float[Array, "template row column channel"],
    pictures: Float[Array, "picture side side channel"],
) -> Float[Array, "picture template place_row place_column"]:
    """The correlation of each unit template with every window that lies within each picture."""
    places = tuple(pictures.shape[axis] - templates.shape[axis] + 1 for axis in (1, 2))
    footprint = jnp.ones((1, *templates.shape[1:3]))
    s, _ = correlation_maps(jnp.moveaxis(pictures, 0, -1), templates[None], footprint, places)
    return s[:, 0].transpose(3, 1, 0, 2)
