"""Bins for a continuous attribute, and the mass that a distribution gives to each."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.pytrees import is_traced

# By the attribute's number of axes: the most bins along each, and the points in a bin along each.
_BINS_AND_POINTS = {1: (64, 33), 2: (32, 9), 3: (16, 5)}
_MOST_INTEGERS = 100_000
_RESOLUTION = 1e-4  # Values that differ by less than this share of their range are one value.
_LEAST_MASS = 0.9


def is_distribution(target: Any) -> bool:
    """Whether a target is a NumPyro distribution, and not a table."""
    return hasattr(target, "log_prob")


class Bins(NamedTuple):
    """A grid of bins. Each value that the prior allows has its own, unless they are too many.

    Attributes:
        edges: Along each axis. They lie midway between values, and the outer bins are open.
        occupied: The cells of the flattened grid that hold some value.
    """

    edges: tuple[tuple[float, ...], ...]
    occupied: tuple[int, ...]

    @classmethod
    def of(cls, values: Float[np.ndarray, "row axis"], law: Any) -> "Bins":
        """Those for all that an attribute can be."""
        if not len(values) or not np.isfinite(values).all():
            raise ValueError("the event must occur, and the attribute must be finite in it")
        if values.shape[1] not in _BINS_AND_POINTS:
            raise ValueError(f"a continuous attribute has at most {max(_BINS_AND_POINTS)} numbers")
        most = _BINS_AND_POINTS[values.shape[1]][0]
        each = [_whole_edges(x) if law.support.is_discrete else _edges(x, most) for x in values.T]
        index = [np.digitize(x, edges[1:-1]) for x, edges in zip(values.T, each, strict=True)]
        cells = np.ravel_multi_index(index, [len(edges) - 1 for edges in each])
        return cls(tuple(tuple(x.tolist()) for x in each), tuple(np.unique(cells).tolist()))

    def bin_of(self, value: Float[Array, " axis"]) -> Int[Array, " axis"]:
        """The bin of a value."""
        pairs = zip(value, self.edges, strict=True)
        return jnp.stack([jnp.sum(x >= np.array(edges[1:-1])) for x, edges in pairs])

    def masses(self, law: Any, where: str) -> Float[Array, "*bin"]:
        """A distribution's law over the occupied bins, by the midpoint rule. It may be traced."""
        count, is_discrete = len(self.edges), law.support.is_discrete
        if int(np.prod(law.shape())) != count or len(law.shape()) > 1:
            raise ValueError(f"{where}: the attribute gives {count} numbers, not {law.shape()}")
        each = 1 if is_discrete else _BINS_AND_POINTS[count][1]
        widths = [np.diff(edges) for edges in self.edges]
        axes = [
            (np.array(edges)[:-1, None] + np.outer(width, np.arange(each) + 0.5) / each).ravel()
            for edges, width in zip(self.edges, widths, strict=True)
        ]
        points = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, *law.shape())

        def log_density(point: Array) -> Array:
            inside = jnp.all(law.support(point))
            found = law.log_prob(jnp.where(inside, point, law.support.feasible_like(point)))
            return jnp.where(inside, found.sum(), -jnp.inf)

        logs = jax.vmap(log_density)(jnp.asarray(points, int if is_discrete else float))
        logs = logs.reshape([n for width in widths for n in (len(width), each)])
        within = tuple(range(1, 2 * count, 2))  # The axes of the points in a bin.
        volumes = np.prod(np.meshgrid(*widths, indexing="ij"), axis=0) / each**count
        is_occupied = np.isin(np.arange(volumes.size), self.occupied).reshape(volumes.shape)
        logs += np.expand_dims(np.where(is_occupied, np.log(volumes), -np.inf), within)
        if not is_traced(logs):
            self._check_range(float(jax.nn.logsumexp(logs)), where)
        return jax.nn.softmax(logs, axis=None).sum(axis=within)

    def _check_range(self, log_mass: float, where: str) -> None:
        span = " and ".join(f"{edges[0]:.3g} to {edges[-1]:.3g}" for edges in self.edges)
        message = (
            f"{where}: the target has {np.exp(log_mass):.0%} of its mass on the values that the "
            f"prior allows, from {span}"
        )
        if not log_mass > np.log(1 - _LEAST_MASS):
            raise ValueError(message)
        if log_mass < np.log(_LEAST_MASS):
            warnings.warn(f"{message}, and is cut to those", stacklevel=2)


def _edges(values: np.ndarray, most: int) -> np.ndarray:
    distinct = np.unique(values).astype(float)
    span = max(np.ptp(distinct), np.abs(distinct).max() / 10)
    distinct = distinct[np.diff(distinct, prepend=-np.inf) > _RESOLUTION * span]
    if len(distinct) == 1:
        return distinct + np.array([-0.5, 0.5])
    middles = (distinct[1:] + distinct[:-1]) / 2
    first, last = 2 * distinct[[0, -1]] - middles[[0, -1]]
    if len(distinct) > most:
        even = np.linspace(first, last, most + 1)[1:-1]
        middles = middles[np.unique(np.abs(middles - even[:, None]).argmin(axis=1))]
    return np.array([first, *middles, last])


def _whole_edges(values: np.ndarray) -> np.ndarray:
    if (values % 1).any() or np.ptp(values) > _MOST_INTEGERS:
        raise ValueError(f"a discrete target needs whole numbers, at most {_MOST_INTEGERS:,} apart")
    return np.arange(values.min() - 0.5, values.max() + 1, dtype=float)
