"""A brick as its user writes it, and the checks on its probabilities."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from compjax.core.pytrees import is_traced

Probabilities = Float[ArrayLike, "..."] | Sequence[Any]

_SUM_TOLERANCE = 1e-5  # Loose enough for a law that was normalised in float32.


@dataclass(frozen=True, eq=False)
class Brick:
    """A part that is off (state 0) or on in one of its states 1 to n.

    Give either `probs`, or `p_on` with `given_on`. `Backbone` checks them, since it knows the
    brick's name. They may be traced. Arrays with further axes, before that of the states, make
    a batch of backbones, as under a NumPyro plate.

    Attributes:
        probs: epsilon_b, the probability of each state, off first, when no parent names the brick.
        children: For each on-state, the names of the bricks that it turns on. A terminal has none.
        p_on: The probability of being on when no parent names the brick. It keeps its precision
            however small it is, and 0 means on only when named.
        given_on: P(state | on). By default the children sets are equally likely, and a terminal has
            one on-state.
    """

    probs: Probabilities | None = None
    children: Sequence[Sequence[str]] = ()
    _: KW_ONLY
    p_on: Float[ArrayLike, ""] | None = None
    given_on: Probabilities | None = None


def split(name: str, brick: Brick) -> tuple[Any, Any, Any]:
    """P(off), P(on), and weights in proportion to P(state | on)."""
    if not isinstance(brick, Brick):
        raise TypeError(f"brick {name!r} is a {type(brick).__name__}, not a Brick")
    if brick.probs is not None and brick.p_on is None and brick.given_on is None:
        probs = _as_laws(brick.probs, f"brick {name!r}: probs")
        if not probs.ndim or probs.shape[-1] < 2:
            raise ValueError(f"brick {name!r}: probs must list off and at least one on-state")
        return probs[..., 0], probs[..., 1:].sum(axis=-1), probs[..., 1:]
    if brick.probs is not None or brick.p_on is None:
        raise ValueError(f"brick {name!r}: give either probs, or p_on with an optional given_on")
    p_on = _as_floats(brick.p_on, f"brick {name!r}: p_on")
    if not (is_traced(p_on) or ((p_on >= 0) & (p_on <= 1)).all()):
        raise ValueError(f"brick {name!r}: p_on must be a number from 0 to 1, not {brick.p_on}")
    if brick.given_on is None:
        return 1 - p_on, p_on, np.ones(max(len(brick.children), 1))
    given_on = _as_laws(brick.given_on, f"brick {name!r}: given_on")
    if not given_on.ndim:
        raise ValueError(f"brick {name!r}: given_on must list one probability for each on-state")
    return 1 - p_on, p_on, given_on


def as_law(
    values: Probabilities, what: str, axis: int | None = None
) -> Float[np.ndarray | Array, "..."]:
    """`values` as an array that sums to 1. Traced values cannot be checked, and are trusted."""
    law = _as_floats(values, what)
    if is_traced(law):
        return law
    total = np.asarray(law.sum(axis=axis if law.ndim else None, keepdims=True))
    if (wrong := ~(abs(total - 1) <= _SUM_TOLERANCE)).any():
        raise ValueError(f"{what} must sum to 1, not {total[wrong][0]:.7g}")
    if law.min() < 0:
        raise ValueError(f"{what} must not be negative, as {law.min():g} is")
    return law / total


def _as_laws(values: Probabilities, what: str) -> Float[np.ndarray | Array, "*batch state"]:
    """A list of arrays, such as [1 - p, p], could mean either axis to be that of the states."""
    laws = _as_floats(values, what)
    if laws.ndim > 1 and isinstance(values, Sequence):
        raise ValueError(
            f"{what} must list one probability for each state; for a batch, give one array with "
            "the states last, such as jnp.stack([1 - p, p], axis=-1)"
        )
    return as_law(laws, what, axis=-1)


def _as_floats(values: Any, what: str) -> Float[np.ndarray | Array, "..."]:
    try:
        return np.asarray(values, np.float64)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must hold numbers ({error})") from error
