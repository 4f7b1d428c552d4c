"""How far a picture's cells are from those of the good layouts, and the metric that says so."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from compjax.core.matching import einsum
from compjax.models.inspector.settings import Settings

# The three ways to compare with a layout: each cell with its cells anywhere, and with those near
# the same place; and each of its cells with the picture's near the same place.
ANYWHERE, IN_PLACE, EXPECTED = range(3)

_SHRINKAGE = 0.3  # Added to the variance along each axis, as a share of the mean one.


@jax.jit
def distances(
    cells: Float[Array, "row column channel"],
    layouts: Float[Array, "layout row column channel"],
    metric: Float[Array, "channel channel"],
    is_own: Bool[Array, " layout"],
    settings: Settings,
) -> Float[Array, "layout 3 row column"]:
    """One less the best cosine, in the three ways. In its own layout no cell meets itself."""
    near, place = _neighbours(cells.shape[:2]), np.arange(cells[..., 0].size)[:, None]
    faint = _faint(einsum("rci,ij->rcj", layouts[0], metric), settings)
    picture = _directions(einsum("rci,ij->rcj", cells, metric), faint)

    def against(layout: tuple[Array, Array]) -> Array:
        good = _directions(einsum("rci,ij->rcj", layout[0], metric), faint)
        cosines = einsum("pc,qc->pq", picture, good)
        cosines = jnp.where(layout[1] & (place == place.T), -1, cosines)
        best = [x.max(axis=1) for x in (cosines, cosines[place, near], cosines[near, place])]
        return (1 - jnp.stack(best)).clip(0).reshape(3, *cells.shape[:2])

    return jax.lax.map(against, (layouts, is_own))


@jax.jit
def matches(
    layouts: Float[Array, "layout row column channel"], settings: Settings
) -> tuple[Float[Array, "layout other cell"], Int[Array, "layout other cell"]]:
    """For each cell, the cosine and the place of the most like it in each layout.

    In its own layout that is another cell, and it ranks below those of all the others.
    """
    directions = jax.vmap(_directions, (0, None))(layouts, _faint(layouts[0], settings))

    def best(pair: Array) -> tuple[Array, Array]:
        cosines = einsum("pc,qc->pq", *directions[pair])
        cosines -= (pair[0] == pair[1]) * (2 + 2 * jnp.eye(len(cosines), dtype=cosines.dtype))
        return cosines.max(axis=1), cosines.argmax(axis=1)

    pairs = jnp.asarray(np.moveaxis(np.indices((len(layouts),) * 2), 0, -1))
    return jax.lax.map(lambda row: jax.lax.map(best, row), pairs)


@jax.jit
def learn_metric(
    layouts: Float[Array, "layout row column channel"],
    matched: tuple[Array, Array],
    used: Bool[Array, " layout"],
    settings: Settings,
) -> Float[Array, "channel channel"]:
    """Whiten the differences between good cells and their `matches`, among the layouts in use.

    So what varies from one good picture to the next counts for little.
    """
    cosines, places = matched
    directions = jax.vmap(_directions, (0, None))(layouts, _faint(layouts[0], settings))[..., :-1]
    other = jnp.where(used[None, :, None], cosines, -jnp.inf).argmax(axis=1)
    place = jnp.take_along_axis(places, other[:, None], axis=1)[:, 0]
    differences = used[:, None, None] * (directions - directions[other, place])
    variances, axes = jnp.linalg.eigh(einsum("lpi,lpj->ij", differences, differences))
    return axes * jax.lax.rsqrt(variances.clip(0) / (variances.mean() + 1e-12) + _SHRINKAGE)[None]


def _faint(cells: Array, settings: Settings) -> Array:
    return settings.faint * jnp.sqrt(jnp.mean(jnp.sum(cells**2, axis=-1))) + 1e-6


def _directions(cells: Array, faint: Array) -> Float[Array, "cell channel+1"]:
    """Unit vectors, with a last channel that blank cells share."""
    rows = cells.reshape(-1, cells.shape[-1])
    rows = jnp.hstack([rows, jnp.full((len(rows), 1), faint)])
    return rows * jax.lax.rsqrt(jnp.sum(rows**2, axis=1, keepdims=True))


def _neighbours(shape: tuple[int, ...]) -> Int[np.ndarray, "cell 9"]:
    places = np.indices(shape).reshape(2, -1, 1)
    steps = np.transpose(list(itertools.product((-1, 0, 1), repeat=2)))[:, None]
    return np.asarray(np.ravel_multi_index(tuple(places + steps), shape, mode="clip"))
