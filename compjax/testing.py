"""Hypothesis strategies for small random models, and a check of Theorem 4.

Each new model is compiled afresh, so give a test `@settings(deadline=None)`, and few examples.
"""

import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from compjax import inference
from compjax.bricks import Backbone, Brick, Constraint
from compjax.bricks.forms import Rule
from compjax.scenes import Choice, Composition, Grammar, Part, Terminal
from compjax.templates import ExponentialLaw, TemplateMixture

try:
    from hypothesis import strategies as st
except ImportError as error:
    raise ImportError('compjax.testing needs: pip install "compjax[testing]"') from error

__all__ = ["backbones", "check_theorem_4", "constraints", "grammars", "systems"]

_MOST_BRICKS = 12  # Each may have three states, and all interpretations are listed.
_MOST_ODDS = 9  # Between two entries of a law. Far more uneven targets can take ages to meet.
_TEMPLATE_SIDE = 5  # Parts are 8 pixels apart and move by 1, so these never overlap.


def backbones(max_bricks: int = 6) -> st.SearchStrategy[Backbone]:
    """A Hypothesis strategy for backbones, with several roots and shared children.

    Args:
        max_bricks: The most bricks, from 2 to 12. They are called "a", "b" and so on, parents
            first.

    Returns:
        A strategy for random acyclic graphs in which every state of every brick has some
        probability.
    """
    if not 2 <= max_bricks <= _MOST_BRICKS:
        raise ValueError(f"max_bricks must be from 2 to {_MOST_BRICKS}, not {max_bricks}")
    return st.integers(2, max_bricks).flatmap(_backbone)


def constraints(backbone: Backbone, max_size: int = 3) -> st.SearchStrategy[list[Constraint]]:
    """A Hypothesis strategy for lists of constraints on distinct bricks of a backbone.

    Each target has the support that the backbone gives its attribute.

    Args:
        backbone: The backbone to constrain. It must be small enough to enumerate.
        max_size: The most constraints in a list. There is at least one.

    Returns:
        A strategy for lists. If all bricks can be off and can be roots, Theorem 3 says that some
        law meets the whole list.
    """
    bricks = st.lists(st.sampled_from(backbone.names), min_size=1, max_size=max_size, unique=True)
    return bricks.flatmap(lambda own: st.tuples(*(_constraint(backbone, x) for x in own))).map(list)


def systems(
    max_bricks: int = 6, max_constraints: int = 3
) -> st.SearchStrategy[tuple[Backbone, list[Constraint]]]:
    """A Hypothesis strategy for pairs of one of `backbones` and its `constraints`.

    Args:
        max_bricks: The most bricks, from 2 to 12.
        max_constraints: The most constraints.

    Returns:
        A strategy for the first two arguments of `inference.perturb`.
    """
    return backbones(max_bricks).flatmap(
        lambda backbone: st.tuples(st.just(backbone), constraints(backbone, max_constraints))
    )


def grammars(max_parts: int = 3) -> st.SearchStrategy[Grammar]:
    """A Hypothesis strategy for small grammars with one kind of object, called "object".

    The object is a row of parts, which may be missing or may be choices.

    Args:
        max_parts: The most parts. They are 8 pixels apart and 5 wide, so they never overlap.

    Returns:
        A strategy for grammars on plain pixels, with no clutter.
    """
    return st.integers(1, max_parts).flatmap(_grammar)


def check_theorem_4(
    backbone: Backbone | Grammar,
    constraints: Iterable[Constraint],
    rule: Rule = "scaling",
    *,
    max_steps: int = 20_000,
) -> inference.PerturbationFit:
    """Assert that a rule never raises KL(witness, P), and ends at a law that meets the constraints.

    Args:
        backbone: P0, the law to start from. For a `Grammar`, the witness is the law of its subtrees
            that "scaling" ends at.
        constraints: Constraints for which `inference.witness` succeeds, as those of `systems` are;
            or for a grammar, any that it can meet.
        rule: As in `inference.perturb`: a name, or a function from log P(a | G) and r(a) to
            log-factors. Both are flat, and padded with cells of probability 0.
        max_steps: The most sweeps.

    Returns:
        The fit that `inference.perturb` made.

    Raises:
        AssertionError: KL rose, or the rule did not converge.
    """
    listed = list(constraints)
    witness = None if isinstance(backbone, Grammar) else inference.witness(backbone, listed)
    with warnings.catch_warnings(action="ignore", category=inference.FitWarning):
        fit = inference.perturb(backbone, listed, rule, witness=witness, max_steps=max_steps)
    if not fit.converged:
        raise AssertionError(f"the rule left a residual of {fit.residuals.max():.2g}: {fit}")
    return fit


def _laws(size: int) -> st.SearchStrategy[np.ndarray]:
    odds = st.lists(st.integers(1, _MOST_ODDS), min_size=size, max_size=size)
    return odds.map(lambda x: np.divide(x, sum(x)))


@st.composite
def _backbone(draw: st.DrawFn, count: int) -> Backbone:
    names, bricks = [chr(ord("a") + index) for index in range(count)], {}
    for index, name in enumerate(names):
        children = []
        if later := names[index + 1 :]:
            sets = st.frozensets(st.sampled_from(later), min_size=1, max_size=2)
            children = draw(st.lists(sets, min_size=index == 0, max_size=2, unique=True))
        n_states = len(children) or 2
        bricks[name] = Brick(draw(_laws(1 + n_states)), [sorted(x) for x in children])
    return Backbone(bricks)


@st.composite
def _constraint(draw: st.DrawFn, backbone: Backbone, brick: str) -> Constraint:
    family = [backbone.names[x] for x in sorted(backbone.graph.below([backbone.index(brick)]))]
    size, weights = draw(st.integers(2, 4)), {name: draw(st.integers(1, 3)) for name in family}
    attribute, rows = partial(_weighted_sum, weights, size), backbone.interpretations()
    states = dict(zip(backbone.names, rows[rows[:, backbone.index(brick)] > 0].T, strict=True))
    target = draw(_laws(size)) * np.isin(range(size), attribute(states))
    return Constraint(brick, attribute=attribute, target=target / target.sum())


def _weighted_sum(weights: Mapping[str, int], modulus: int, x: Any) -> Any:
    return sum(weight * x[name] for name, weight in weights.items()) % modulus


@st.composite
def _grammar(draw: st.DrawFn, count: int) -> Grammar:
    rng, kinds, parts = np.random.default_rng(draw(st.integers(0, 2**16))), {}, []
    for name in ("first", "second"):
        patterns = rng.normal(size=(2, _TEMPLATE_SIDE, _TEMPLATE_SIDE))
        law = ExponentialLaw(np.full(2, draw(st.integers(3, 30)), float))  # type: ignore[arg-type]
        kinds[name] = Terminal(TemplateMixture.from_templates(patterns, law=law), p_on=0)
    for index in range(count):
        at = (draw(st.integers(-2, 2)), 8 * index - 4 * (count - 1))
        kind = draw(st.sampled_from(["either", "first", "second"])) if index else "either"
        chances: Any = {
            "presence": draw(st.sampled_from([1, 0.9, 0.5])),
            "spread": draw(st.floats(0.5, 2)),
        }
        parts.append(Part(kind, at, reach=1, role=f"part {index + 1}", **chances))
    either = Choice(list(kinds), draw(_laws(2)).tolist())
    return Grammar({**kinds, "either": either, "object": Composition(parts)})
