"""Bounded numbers as free real ones. Each is clipped to where float32 still gives a valid value."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

_MOST_LOG_ODDS = 15.0  # A larger one would round a probability to 1.
_MOST_LOG = 12.0


class Free(NamedTuple):
    """The free form of a value, and the function from any finite such form to a valid value."""

    start: Any
    rebuild: Callable[[Any], Any]


def chance(value: float) -> Free:
    """A probability, by its log-odds."""
    return Free(*_clipped(special.logit(value), _MOST_LOG_ODDS, jax.nn.sigmoid))


def positive(values: Any) -> Free:
    """Numbers above 0, by their logarithms."""
    return Free(*_clipped(np.log(np.maximum(values, np.exp(-_MOST_LOG))), _MOST_LOG, jnp.exp))


def law(odds: Any, axis: int | None = None) -> Free:
    """Probabilities that sum to 1 along an axis or in all, by their logarithms. A 0 stays 0."""
    odds = np.asarray(odds, float)
    shares = np.where(odds > 0, odds / odds.sum(axis, keepdims=True), 1)

    def normalised(logs: Any) -> Any:
        return jax.nn.softmax(logs, axis, where=odds > 0)

    return Free(*_clipped(np.log(shares), 2 * _MOST_LOG_ODDS, normalised))


def within(middle: np.ndarray, reach: np.ndarray) -> Free:
    """Numbers within `reach` of `middle`. Near it, a free step is a step of the same length."""
    scale = np.where(reach > 0, reach, 1)
    return Free(jnp.zeros(middle.shape), lambda free: middle + reach * jnp.tanh(free / scale))


def fields(value: Any, **own: Free | None) -> Free:
    """A dataclass, by some of its fields. Those that are None stay as they are."""
    given = {name: x for name, x in own.items() if x is not None}

    def rebuild(free: Any) -> Any:
        return replace(value, **{name: x.rebuild(free[name]) for name, x in given.items()})

    return Free({name: x.start for name, x in given.items()}, rebuild)


def _clipped(start: Any, most: float, function: Callable) -> tuple[Any, Callable]:
    start = jnp.asarray(np.clip(start, -most, most), float)
    return start, lambda free: function(jnp.clip(free, -most, most))
