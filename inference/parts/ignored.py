"""Regions of marked pictures that are neither examples nor background, such as crowds."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from compjax.inference.parts.tiles import Tiles
from compjax.templates import ImageError

# By the index of their picture, each as top, left, height and width.
Regions = dict[int, Float[np.ndarray, "region 4"]]


def checked_regions(ignore: Sequence[ArrayLike] | None, n_pictures: int) -> Regions:
    """A user's boxes to ignore in each picture."""
    if ignore is None:
        return {}
    if isinstance(ignore, str) or len(ignore) != n_pictures:
        raise ValueError(f"ignore must hold a list of boxes for each of the {n_pictures} pictures")
    regions = {}
    for index, given in enumerate(ignore):
        own = np.asarray(given, float)
        own = own.reshape(-1, 4) if own.size in (0, 4) else own
        if own.shape[1:] != (4,) or not np.isfinite(own).all() or (own[:, 2:] < 0).any():
            cause = "its boxes to ignore must each be a finite top, left, height and width"
            raise ImageError(index, f"{cause}, in an array of shape (n, 4)")
        if len(own):
            regions[index] = own
    return regions


def outside_of(
    regions: Regions, tiles: Tiles, offsets: Float[np.ndarray, "row column 2"]
) -> Bool[np.ndarray, "tile row column"]:
    """Whether the middle of each window, so many cells from its tile's, is in no region.

    A window that lies half in a region has its middle there, and so does one that matches it.
    """
    middles = tiles.in_picture(offsets) + 0.5  # From the picture's corner, as boxes are.
    outside = np.ones(middles.shape[:-1], bool)
    for tile, picture in enumerate(tiles.picture.tolist()):
        for top, left, height, width in regions.get(picture, ()):
            rows, columns = middles[tile, ..., 0] - top, middles[tile, ..., 1] - left
            outside[tile] &= (rows < 0) | (rows > height) | (columns < 0) | (columns > width)
    return outside
