"""Whitening that is learned from samples of cells or of features."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.lib.stride_tricks import sliding_window_view

from compjax.front_ends.base import FeatureMap

_SAMPLES = 2**16  # Many for each row of a covariance, which has a few hundred at most.


def zca_filter(
    grids: Sequence[Float[np.ndarray, "row column channel"]], side: int, floor: float, split: int
) -> Float[Array, "channel side side channel"]:
    """The middle cell's part of the inverse square root of the covariance of neighbourhoods.

    Args:
        grids: The cells to whiten.
        side: That of a neighbourhood, in cells.
        floor: What is added to the covariance's eigenvalues, as a share of their mean.
        split: The channels before it have no unit in common with the rest, as gradients have none
            with colours. The two groups get equal variance in all.
    """
    rng, share, channels = np.random.default_rng(0), -(-_SAMPLES // len(grids)), grids[0].shape[-1]
    samples = []
    for cells in filter(np.size, grids):
        padded = np.pad(cells, [(side // 2,) * 2, (side // 2,) * 2, (0, 0)], mode="edge")
        around = sliding_window_view(padded, (side, side), axis=(0, 1))
        around = around.reshape(-1, channels * side**2)
        samples.append(around[rng.integers(len(around), size=share)])
    if not any(map(np.any, samples)):
        raise ValueError("the background photographs are blank, or smaller than a cell")
    covariance = np.cov(np.concatenate(samples), rowvar=False)
    gains = np.ones(len(covariance))
    first, rest = np.split(np.diag(covariance), [split * side**2])
    if first.size and rest.size:
        gains[first.size :] = np.sqrt(first.sum() / max(rest.sum(), 1e-12))
    values, vectors = np.linalg.eigh(covariance * np.outer(gains, gains))
    inverse_root = gains[:, None] * vectors / np.sqrt(values / values.mean() + floor) @ vectors.T
    return jnp.asarray(inverse_root[:, side**2 // 2 :: side**2].reshape(-1, side, side, channels))


def principal_axes(
    maps: Sequence[FeatureMap], most: int
) -> tuple[Float[Array, " feature"], Float[Array, "feature channel"]]:
    """PCA whitening: the mean of some features, and a projection on at most `most` axes.

    Each axis is divided by the root of its variance plus the mean variance, which evens out the
    strong ones and does not magnify the weak.
    """
    rng, share = np.random.default_rng(0), -(-_SAMPLES // len(maps))
    rows = (x.unpadded().reshape(-1, x.values.shape[-1]) for x in maps)
    samples = np.concatenate([x[rng.permutation(len(x))[:share]] for x in rows]).astype(float)
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(samples, rowvar=False, ddof=0)))
    if not values.mean() > 0:
        raise ValueError("the front end gives the same features everywhere in these pictures")
    projection = (vectors / np.sqrt(values + values.mean()))[:, ::-1][:, :most]
    return jnp.asarray(samples.mean(axis=0), float), jnp.asarray(projection, float)
