"""The three tests for an object, as pure functions of the evidence on its parts.

`evidence` holds an array for each part: log P(the part's data | its state), with the states on the
last axis and state 0 off. The other axes broadcast. Each test returns a log-ratio. NumPy arrays
keep their float64, and JAX arrays pass through `jit`, `vmap` and `grad`.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Literal, Protocol

import numpy as np
from jaxtyping import Array, Float

Scores = Float[np.ndarray | Array, "*batch"]
Evidence = Sequence[Float[np.ndarray | Array, "*#batch state"]]
Test = Literal["optimal", "parts", "parts_max", "null"]
Form = Literal["sum", "max"]


class Prior(Protocol):
    """What a test knows of a `World`: the law of the parts' states, with the object and without."""

    @property
    def present(self) -> Float[np.ndarray, "*state"]: ...
    @property
    def absent(self) -> Float[np.ndarray, "*state"]: ...
    @property
    def prior(self) -> Float[np.ndarray, "*state"]: ...


def optimal_test(world: Prior, evidence: Evidence) -> Scores:
    """The Neyman-Pearson test: the likelihood ratio of the object against its absence.

    Args:
        world: A `World`, for the law of the parts' states with the object and without.
        evidence: For each part, log P(its data | state), as from `World.evidence`. The states are
            on the last axis, off first, and the other axes broadcast.

    Returns:
        log P(data | object) - log P(data | no object), in the shape of the other axes.
    """
    evidence = _against_off(world, evidence)
    return _log_mean(world.present, evidence) - _log_mean(world.absent, evidence)


def null_test(world: Prior, evidence: Evidence) -> Scores:
    """The likelihood ratio of the object against pure noise.

    Args:
        world: A `World`, for the law of the parts' states with the object and without.
        evidence: For each part, log P(its data | state), as from `World.evidence`. The states are
            on the last axis, off first, and the other axes broadcast.

    Returns:
        log P(data | object) - log P(data | every part off), in the shape of the other axes.
    """
    return _log_mean(world.present, _against_off(world, evidence))


def parts_test(world: Prior, evidence: Evidence, form: Form = "sum") -> Scores:
    """Test each part by its log-ratio of on against off, and score the object by the weakest.

    Where all the parts can be on by chance, one more ratio joins them: that of composed
    arrangements to chance ones.

    Args:
        world: A `World`, for the law of the parts' states with the object and without.
        evidence: For each part, log P(its data | state), as from `World.evidence`. The states are
            on the last axis, off first, and the other axes broadcast.
        form: "sum" adds over a part's states, and "max" takes the best state.

    Returns:
        The least of the log-ratios, in the shape of the other axes.
    """
    if form not in ("sum", "max"):
        raise ValueError(f'form must be "sum" or "max", not {form!r}')
    evidence = _against_off(world, evidence)
    ratios = [part_ratio(world, part, values, form) for part, values in enumerate(evidence)]
    composed, chance = all_on(world.present), all_on(world.absent)
    if chance.any():
        on = [values[..., 1:] for values in evidence]
        ratios.append(_log_mean(composed, on, form) - _log_mean(chance, on, form))
    return reduce(_namespace(evidence).minimum, ratios)


def part_ratio(
    world: Prior, part: int, values: Float[np.ndarray | Array, "*batch state"], form: Form
) -> Scores:
    """log P(a part's data | on) - log P(its data | off), with the parent summed out."""
    on = np.moveaxis(world.prior, part, 0)[1:].reshape(values.shape[-1] - 1, -1).sum(axis=1)
    return _log_mean(on / on.sum(), [values[..., 1:]], form) - values[..., 0]


def all_on(table: Float[np.ndarray, "*state"]) -> Float[np.ndarray, "*on_state"]:
    """The corner of a table of states in which no part is off."""
    return table[(slice(1, None),) * table.ndim]


def named(test: str) -> Callable[[Prior, Evidence], Scores]:
    """The function that a test's name stands for."""
    tests: dict[str, Callable[[Prior, Evidence], Scores]] = {
        "optimal": optimal_test,
        "parts": parts_test,
        "parts_max": partial(parts_test, form="max"),
        "null": null_test,
    }
    if test not in tests:
        raise ValueError(f"test must be one of {', '.join(tests)}, not {test!r}")
    return tests[test]


def _against_off(world: Prior, evidence: Evidence) -> Evidence:
    arrays = [x if isinstance(x, Array) else np.asarray(x, np.float64) for x in evidence]
    if [x.shape[-1:] for x in arrays] != [(states,) for states in world.present.shape]:
        raise ValueError(
            "evidence needs an array for each part, with last axes of sizes "
            f"{world.present.shape}, but has shapes {[x.shape for x in arrays]}"
        )
    rank = max(x.ndim for x in arrays)
    return [(x - x[..., :1])[(None,) * (rank - x.ndim)] for x in arrays]


def _namespace(evidence: Evidence) -> Any:
    return next((x for x in evidence if isinstance(x, Array)), evidence[0]).__array_namespace__()


def _log_mean(table: Float[np.ndarray, "*state"], evidence: Evidence, form: Form = "sum") -> Scores:
    """log of the sum over states of table * likelihood, or of its largest term.

    Parts are summed out one at a time, so a grid of outcomes never meets the whole table.
    """
    xp = _namespace(evidence)
    join = xp.logaddexp if form == "sum" else xp.maximum

    def over(table: np.ndarray, evidence: Evidence) -> Any:
        if not evidence:
            return float(np.log(table))
        states = [state for state in range(table.shape[-1]) if table[..., state].any()]
        terms = (over(table[..., s], evidence[:-1]) + evidence[-1][..., s] for s in states)
        return reduce(join, terms)

    return over(table, evidence)
