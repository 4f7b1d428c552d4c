"""The two kinds of world. Their defaults are the thesis's examples."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from compjax.bricks.brick import as_law
from compjax.io.validation import whole_number
from compjax.models.roc.worlds import World

MAX_PIXELS = 2**15
MAX_STATES = 2**16

Table = ArrayLike | Sequence[Any]


def flat_world(n: int, noise: float = 0.3, prior: Table = 0.3, parts: int | None = None) -> World:
    """Build a world of on-or-off parts, where the object is all of them on (thesis, section 2.3).

    Args:
        n: The number of pixels in each part.
        noise: The probability that a pixel is flipped, between 0 and 0.5.
        prior: The probability that a part is on, whatever the others are. Or the joint law: a
            2x...x2 table, or its entries in a row with the first part changing fastest, as in
            (neither, first, second, both).
        parts: The number of parts: by default that of a joint `prior`, or else 2.

    Returns:
        The world.
    """
    table = np.asarray(prior, np.float64)
    if parts is None:
        parts = max(table.size.bit_length() - 1, 1) if table.ndim else 2
    shape = (2,) * min(whole_number("parts", parts), MAX_STATES.bit_length())
    _check_size(n, noise, shape)
    if not table.ndim:
        on = _probability("prior", table)
        table = reduce(np.multiply.outer, [np.array([1 - on, on])] * parts)
    if table.shape not in (shape, (2**parts,)):
        raise ValueError(f"the prior of {parts} parts has shape {shape} or ({2**parts},)")
    table = np.asarray(as_law(table, "prior")).reshape(shape, order="F")

    present = np.zeros(shape)
    present[(1,) * parts] = 1
    absent = table * (1 - present)
    base_rate = float(table[(1,) * parts])
    if not (base_rate and absent.any()):
        raise ValueError("the prior must give the object, and its absence, some probability")
    return World(int(n), float(noise), present, absent / absent.sum(), base_rate)


def hierarchical_world(
    n: int,
    noise: float = 0.3,
    composed: Table = ((0.4, 0.1), (0.1, 0.4)),
    chance: Sequence[Table] = ((0.2, 0.3, 0.5), (0.3, 0.2, 0.5)),
    base_rate: float = 0.09,
) -> World:
    """Build a world whose object arranges parts that also turn up by chance (thesis, section 2.4).

    Args:
        n: The number of pixels in each part.
        noise: The probability that a pixel is wrong, between 0 and 0.5.
        composed: P(states | object), over on-states alone, with an axis for each part.
        chance: For each part, P(state | no object), with off first. All must be positive.
        base_rate: P(object).

    Returns:
        The world.
    """
    arrangements = np.asarray(as_law(composed, "composed"))
    laws = [np.asarray(as_law(law, f"chance[{part}]")) for part, law in enumerate(chance)]
    shape = tuple(size + 1 for size in arrangements.shape)
    if not laws or [law.shape for law in laws] != [(size,) for size in shape]:
        raise ValueError(
            f"composed has shape {arrangements.shape}, so chance needs laws of lengths {shape}, "
            "each with the off state first"
        )
    if not all(law.all() for law in laws):
        raise ValueError("chance must give every state of every part some probability")
    _check_size(n, noise, shape)
    present, absent = np.pad(arrangements, (1, 0)), reduce(np.multiply.outer, laws)
    return World(int(n), float(noise), present, absent, _probability("base_rate", base_rate))


def _check_size(n: int, noise: float, shape: tuple[int, ...]) -> None:
    if not 0 < noise < 0.5:
        raise ValueError(f"noise must lie strictly between 0 and 0.5, not {noise}")
    if math.prod(shape) > MAX_STATES:
        raise ValueError(f"the parts have more than the limit of {MAX_STATES:,} joint states")
    if whole_number("n", n) * len(shape) > MAX_PIXELS:
        raise ValueError(f"{len(shape)} parts of {n} pixels are over the limit of {MAX_PIXELS:,}")


def _probability(name: str, value: Any) -> float:
    if not 0 < value < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value}")
    return float(value)
