"""How many AND-OR graphs there are, and so how many examples suffice to learn one."""

import math

from compjax.io.validation import whole_number


def capacity(
    depth: int, and_branching: int, or_branching: int, terminals: int, locality: int | None = None
) -> float:
    """A bound on the natural log of the number of graphs within these sizes.

    It is (b_a * b_o)^d * ln n. If all the terminals of a lowest part lie among the l that are near
    its first, it is b_a^(d-1) * b_o^d * ln(n * l^(b_a - 1)).

    Args:
        depth: d, the number of levels, each an OR of ANDs.
        and_branching: b_a, the most children of an AND.
        or_branching: b_o, the most branches of an OR.
        terminals: n, the number of terminals.
        locality: l, the number of terminals near any one. By default a part may reach anywhere.

    Returns:
        The bound in nats, as `sample_size` takes it.
    """
    depth, terminals = whole_number("depth", depth), whole_number("terminals", terminals)
    ands = whole_number("and_branching", and_branching)
    ors = whole_number("or_branching", or_branching)
    near = terminals if locality is None else whole_number("locality", locality)
    if near > terminals:
        raise ValueError(f"locality {near} is more than the {terminals} terminals")
    one_part = math.log(terminals) + (ands - 1) * math.log(near)
    return _power(ands * ors, depth - 1) * ors * one_part if one_part else 0.0


def dnf_capacity(k: int, terminals: int) -> float:
    """A bound on the natural log of the number of k-DNF formulas: ORs of ANDs of k terminals.

    Each of the n^k terms is in or out. Compare it with `capacity`.

    Args:
        k: The number of terminals in an AND.
        terminals: n, the number of terminals.

    Returns:
        n^k * ln 2.
    """
    return _power(whole_number("terminals", terminals), whole_number("k", k)) * math.log(2)


def sample_size(capacity: float, epsilon: float, delta: float) -> int:
    """The number of examples that suffice for learning, by Haussler's bound.

    With probability 1 - delta, every hypothesis that agrees with so many examples errs on less
    than a share epsilon of new ones.

    Args:
        capacity: The natural log of the number of hypotheses, from `capacity` or `dnf_capacity`.
        epsilon: The error rate to allow, above 0 and at most 1.
        delta: The probability of failure to allow, above 0 and at most 1.

    Returns:
        (capacity + ln(1 / delta)) / epsilon, rounded up.
    """
    if not (0 < epsilon <= 1 and 0 < delta <= 1):
        raise ValueError(f"epsilon and delta must be above 0 and at most 1, not {epsilon}, {delta}")
    examples = (capacity - math.log(delta)) / epsilon
    if not (capacity >= 0 and examples < math.inf):
        raise ValueError(f"capacity must be 0 or more, and leave the bound finite, not {capacity}")
    return math.ceil(examples)


def _power(base: int, exponent: int) -> float:
    try:
        return math.pow(base, exponent)
    except OverflowError:
        return math.inf
